// SPDX-License-Identifier: GPL-2.0

//! The region, and the fences that keep it in place during a transfer.

use crate::engine::{
    Direction,
    Piece, //
};
use kernel::{
    dma::DmaAddress,
    dma_fence::{
        Fence,
        Signaller, //
    },
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    rdma::{
        odp::{
            self,
            Access,
            Odp, //
        },
        umem::{
            self,
            Mode,
            Umem, //
        },
        DmaDevice, //
    },
    sync::{
        aref::ARef,
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex, //
    }, //
};

/// What an invalidation needs to know about the device.
#[pin_data]
pub(crate) struct Activity {
    /// The fence of the latest transfer.
    #[pin]
    transfer: Mutex<Option<ARef<Fence>>>,
    pub(crate) invalidations: Atomic<u32>,
}

impl Activity {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let activity = pin_init!(Self {
            transfer <- new_mutex!(None),
            invalidations: Atomic::new(0),
        });
        Arc::pin_init(activity, GFP_KERNEL)
    }

    pub(crate) fn in_flight(&self) -> Option<ARef<Fence>> {
        let latest = self.transfer.lock().clone();
        latest.filter(|fence| fence.status().is_none())
    }

    /// Waits for the device, which cannot be stopped.
    fn stop(&self) {
        self.invalidations.add(1, Relaxed);
        if let Some(fence) = self.in_flight() {
            fence.wait();
        }
    }
}

impl umem::Driver for Activity {
    fn stop_dma(&self) {
        self.stop();
    }
}

impl odp::Driver for Activity {
    fn stop_dma(&self) {
        self.stop();
    }
}

enum Memory {
    Dmabuf(Umem<Activity>),
    OnDemand(Odp<Activity>),
}

/// A range of a dma-buf, or of the memory of a process.
pub(crate) struct Region {
    memory: Memory,
    activity: Arc<Activity>,
}

impl Region {
    /// Imports `size` bytes at `offset` of a dma-buf.
    pub(crate) fn import(
        nic: Arc<DmaDevice>,
        fd: c_int,
        offset: usize,
        size: usize,
        mode: Mode,
        activity: Arc<Activity>,
    ) -> Result<Self> {
        let memory = Memory::Dmabuf(Umem::new(nic, fd, offset, size, mode, activity.clone())?);
        Ok(Self { memory, activity })
    }

    /// Follows `size` bytes at `address` in the current process.
    pub(crate) fn on_demand(
        nic: Arc<DmaDevice>,
        address: usize,
        size: usize,
        activity: Arc<Activity>,
    ) -> Result<Self> {
        let memory = Memory::OnDemand(Odp::new(nic, address, size, activity.clone())?);
        Ok(Self { memory, activity })
    }

    /// Maps the pages of an on-demand region that need no fault.
    pub(crate) fn snapshot(&self) -> Result {
        match &self.memory {
            Memory::Dmabuf(_) => Err(ENXIO),
            Memory::OnDemand(odp) => odp.snapshot(),
        }
    }

    /// Calls `dma` with the bus addresses of `len` bytes at `offset`, and returns the first.
    ///
    /// The addresses stay valid during the call, which must neither allocate nor take a lock.
    pub(crate) fn transfer(
        &mut self,
        offset: usize,
        len: usize,
        way: Direction,
        dma: impl FnOnce(&[Piece]) -> Result,
    ) -> Result<DmaAddress> {
        let signaller = Signaller::new()?;
        let fence = signaller.fence();
        let mut pieces = KVec::new();

        // The fence is published before the mapping is dropped, which lets invalidations in.
        match &self.memory {
            Memory::Dmabuf(umem) => {
                let mapping = umem.map(offset, len)?;
                for (address, len) in mapping.segments() {
                    pieces.push(Piece { address, len }, GFP_KERNEL)?;
                }
                mapping.add_fence(&fence)?;
                *self.activity.transfer.lock() = Some(fence.clone());
            }
            Memory::OnDemand(odp) => {
                let access = match way {
                    Direction::FromBus => Access::Read,
                    Direction::ToBus => Access::Write,
                };
                // There is at most a piece for each page, and the mapping allows no allocation.
                pieces.reserve(len.div_ceil(PAGE_SIZE) + 1, GFP_KERNEL)?;
                let mapping = odp.map(offset, len, access)?;
                for (address, len) in mapping.segments() {
                    pieces.push_within_capacity(Piece { address, len })?;
                }
                *self.activity.transfer.lock() = Some(fence.clone());
            }
        }
        let first = pieces.first().ok_or(EINVAL)?.address;

        signaller.signal_after(|| dma(&pieces));
        fence.status().unwrap_or(Err(EIO)).map(|()| first)
    }
}
