// SPDX-License-Identifier: GPL-2.0

//! One device: its memory, and the buffers that compete for it.

use crate::{
    budget::{
        Budget,
        Charge, //
    },
    mover::{
        Move,
        Quirks, //
    },
    state::{
        self,
        Shared, //
    },
    storage::{
        Placement,
        Storage,
        Vram, //
    },
    svm::Svm, //
};
use core::{
    mem,
    ptr, //
};
use kernel::{
    capability::{
        capable,
        Capability, //
    },
    dma_buf::export::Memory,
    mm::totalram_pages,
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex, //
    },
    uapi,
    workqueue::OwnedQueue, //
};

/// Buffers in the order of eviction: by whether they are in VRAM, and then by their arrival.
type Victims = RBTree<(bool, u64), Arc<Shared>>;

struct Registry {
    /// [`None`] once the device has shut down.
    vram: Option<Arc<Vram>>,
    buffers: RBTree<u64, Arc<Shared>>,
}

/// A device. Open files and dma-bufs keep it after unbind, but by then it has let go of its VRAM.
#[pin_data]
pub(crate) struct Gpu {
    #[pin]
    registry: Mutex<Registry>,
    #[pin]
    pub(crate) svm: Svm,
    queue: OwnedQueue,
    vram_size: usize,
    system_size: usize,
    vram_used: Budget,
    vram_pinned: Budget,
    system_used: Budget,
    pub(crate) buffers: Budget,
    moves: Atomic<u64>,
    evictions: Atomic<u64>,
    clock: Atomic<u64>,
}

impl Gpu {
    pub(crate) fn new(vram: Memory) -> Result<Arc<Self>> {
        Arc::pin_init(
            try_pin_init!(Self {
                vram_size: vram.size(),
                registry <- new_mutex!(Registry {
                    vram: Some(Vram::new(vram)?),
                    buffers: RBTree::new(),
                }),
                svm <- Svm::new(),
                queue: OwnedQueue::new(c"gpusim")?,
                system_size: totalram_pages() / 2 * PAGE_SIZE,
                vram_used: Budget::new()?,
                vram_pinned: Budget::new()?,
                system_used: Budget::new()?,
                buffers: Budget::new()?,
                moves: Atomic::new(0),
                evictions: Atomic::new(0),
                clock: Atomic::new(0),
            }),
            GFP_KERNEL,
        )
    }

    pub(crate) fn info(&self) -> uapi::gpusim_info {
        self.svm.sweep();
        uapi::gpusim_info {
            vram_size: self.vram_size as u64,
            vram_used: self.vram_used.used() as u64,
            vram_pinned: self.vram_pinned.used() as u64,
            system_size: self.system_size as u64,
            system_used: self.system_used.used() as u64,
            buffers: self.buffers.used() as u64,
            moves: self.moves.load(Relaxed),
            evictions: self.evictions.load(Relaxed),
            reserved: [0; 8],
        }
    }

    /// Returns a number that is higher than any it returned before.
    pub(crate) fn tick(&self) -> u64 {
        self.clock.fetch_add(1, Relaxed)
    }

    pub(crate) fn vram(&self) -> Result<Arc<Vram>> {
        self.registry.lock().vram.clone().ok_or(ENODEV)
    }

    /// Makes a buffer subject to eviction and to shutdown. Returns its key.
    pub(crate) fn register(&self, shared: Arc<Shared>) -> Result<u64> {
        let key = self.tick();
        let mut registry = self.registry.lock();
        registry.vram.as_ref().ok_or(ENODEV)?;
        registry
            .buffers
            .try_create_and_insert(key, shared, GFP_KERNEL_ACCOUNT)?;
        Ok(key)
    }

    pub(crate) fn unregister(&self, key: u64) {
        self.registry.lock().buffers.remove(&key);
    }

    pub(crate) fn run(&self, job: Arc<Move>) {
        self.moves.add(1, Relaxed);
        // This only fails for work that is queued already.
        let _ = self.queue.enqueue(job);
    }

    pub(crate) fn charge_pin(&self, size: usize) -> Result<Charge> {
        let charge = |limit| self.vram_pinned.charge(size, limit);
        charge(self.vram_size / 2).or_else(|error| match capable(Capability::IpcLock) {
            true => charge(self.vram_size),
            false => Err(error),
        })
    }

    pub(crate) fn allocate_system(&self, size: usize) -> Result<Arc<Storage>> {
        Storage::system(size, &self.system_used, self.system_size)
    }

    /// Allocates VRAM, and evicts shared pages and any buffer but `spare` to make room.
    ///
    /// The caller must hold no reservation lock.
    pub(crate) fn allocate_vram(
        &self,
        size: usize,
        contiguous: bool,
        spare: Option<&Shared>,
    ) -> Result<Arc<Storage>> {
        let vram = self.vram()?;
        if size > self.vram_size.saturating_sub(self.vram_pinned.used()) {
            return Err(ENOMEM);
        }

        let attempt = || Storage::vram(&vram, size, contiguous, &self.vram_used);
        let mut victims = Victims::new();
        // Whether the list of victims may be out of date, so that a new one could help.
        let mut stale = true;
        loop {
            match attempt() {
                Err(ENOSPC) => (),
                result => return result,
            }
            if current!().signal_pending() {
                return Err(EINTR);
            }

            if victims.is_empty() && mem::take(&mut stale) {
                victims = self.victims(spare)?;
                continue;
            }
            let rival = victims.keys().next().copied();
            if self
                .svm
                .evict_one(|arrival| rival.is_none_or(|rank| (true, arrival) < rank))?
            {
                continue;
            }
            let Some(first) = victims.cursor_front_mut() else {
                // Somebody else may have swept up a block since the attempt above.
                return attempt().map_err(|error| if error == ENOSPC { ENOMEM } else { error });
            };
            let (_, victim) = first.remove_current().1.to_key_value();
            stale |= self.evict(&victim)?;
        }
    }

    /// Lists the buffers that may give up VRAM.
    fn victims(&self, spare: Option<&Shared>) -> Result<Victims> {
        let mut all = KVVec::new();
        for shared in self.registry.lock().buffers.values() {
            if !spare.is_some_and(|spare| ptr::eq(spare, &**shared)) {
                all.push(shared.clone(), GFP_KERNEL)?;
            }
        }

        let mut victims = Victims::new();
        for shared in all {
            let state = shared.lock();
            let resident = state.is_in(Placement::Vram);
            // A buffer that is on its way out costs nothing but a wait, so it goes first.
            if (resident && state.pins == 0) || state.running_move().is_some() {
                let rank = (resident, state.arrival);
                victims.try_create_and_insert(rank, shared.clone(), GFP_KERNEL)?;
            }
        }
        Ok(victims)
    }

    /// Gets `victim` out of VRAM if it can. Returns whether that took a move.
    fn evict(&self, victim: &Shared) -> Result<bool> {
        let mut state = match state::lock_still(victim) {
            Ok(state) => state,
            Err(ENODEV | EIO) => return Ok(false),
            Err(error) => return Err(error),
        };
        if !state.is_in(Placement::Vram) || state.pins != 0 {
            return Ok(false);
        }
        // A smaller victim may still fit.
        let Ok(to) = self.allocate_system(victim.size()) else {
            return Ok(false);
        };

        let job = state::start_move(&mut state, self, to, Quirks::NONE)?;
        drop(state);
        self.evictions.add(1, Relaxed);
        job.wait_interruptible().map(|()| true)
    }

    /// Revokes every buffer, evicts every shared page and lets go of VRAM.
    pub(crate) fn shut_down(&self) {
        let mut registry = self.registry.lock();
        registry.vram = None;
        let buffers = mem::take(&mut registry.buffers);
        drop(registry);

        for shared in buffers.values() {
            state::revoke(&mut shared.lock());
        }
        self.svm.shut_down();
    }
}
