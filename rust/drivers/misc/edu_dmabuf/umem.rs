// SPDX-License-Identifier: GPL-2.0

//! The boundary to the RDMA core's importer, which is used as mlx5, efa and irdma use it.
//!
//! This is here and not in the `kernel` crate because `ib_core` is usually a module.

use core::ops::Range;
use kernel::{
    bindings,
    device::Device,
    dma::DmaAddress,
    dma_buf::DmaBuf,
    dma_fence::{
        Fence,
        Signaller, //
    },
    dma_resv::{
        Locked,
        Usage, //
    },
    error::{
        from_err_ptr,
        to_result, //
    },
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex, //
    },
    types::Opaque, //
};

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    Dynamic,
    Pinned,
    Revocable,
}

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
    ///
    /// # Safety
    ///
    /// `this` must point to an `Activity`.
    unsafe extern "C" fn quiesce(this: *mut c_void) {
        // SAFETY: The caller guarantees it.
        let this = unsafe { &*this.cast::<Self>() };
        this.invalidations.add(1, Relaxed);
        if let Some(fence) = this.in_flight() {
            fence.wait();
        }
    }
}

/// Bytes of a transfer that are contiguous on the bus.
pub(crate) struct Piece {
    pub(crate) address: DmaAddress,
    pub(crate) bytes: Range<usize>,
}

/// An imported range of a dma-buf.
///
/// # Invariants
///
/// `umem` is a region that we own. Its `private` is null or `activity`.
pub(crate) struct Region {
    umem: *mut bindings::ib_umem_dmabuf,
    size: usize,
    /// Where the region starts in its first page.
    skip: usize,
    activity: Arc<Activity>,
    /// The importer reads nothing but `dma_device` in it.
    _nic: Pin<KBox<Opaque<bindings::ib_device>>>,
}

// SAFETY: Any thread may use and release a region.
unsafe impl Send for Region {}

impl Region {
    const DYNAMIC: &'static bindings::dma_buf_attach_ops = &bindings::dma_buf_attach_ops {
        allow_peer2peer: true,
        invalidate_mappings: Some(Self::invalidate_mappings),
    };

    /// # Safety
    ///
    /// Only the dma-buf core may call this, for an attachment that was made with `DYNAMIC`.
    unsafe extern "C" fn invalidate_mappings(attachment: *mut bindings::dma_buf_attachment) {
        // SAFETY: `importer_priv` is the region, whose `private` is null until the import is over
        // and an `Activity` from then on. The core holds the reservation lock.
        unsafe {
            let umem = (*attachment)
                .importer_priv
                .cast::<bindings::ib_umem_dmabuf>();
            if !(*umem).private.is_null() {
                Activity::quiesce((*umem).private);
                bindings::ib_umem_dmabuf_unmap_pages(umem);
            }
        }
    }

    /// Imports `size` bytes at `offset` of a dma-buf.
    ///
    /// # Safety
    ///
    /// `dev` must be able to do DMA, and stay bound until the result is dropped.
    pub(crate) unsafe fn new(
        dev: &Device,
        (fd, offset, size): (c_int, usize, usize),
        mode: Mode,
        activity: Arc<Activity>,
    ) -> Result<Self> {
        let nic = KBox::pin_init(pin_init::init_zeroed::<Opaque<_>>(), GFP_KERNEL)?;
        let raw: *mut bindings::ib_device = nic.get();
        let access = bindings::ib_access_flags_IB_ACCESS_LOCAL_WRITE as c_int;
        let private = Arc::as_ptr(&activity).cast_mut().cast();

        // SAFETY:
        // - The caller answers for `dev`, whose type is a transparent wrapper.
        // - `nic` outlives the region.
        // - `DYNAMIC` is static, and `private` is set under the lock and outlives the region.
        // - Each arm unlocks what it, or the constructor that it calls, has locked.
        let umem = unsafe {
            (*raw).dma_device = core::ptr::from_ref(dev).cast_mut().cast();
            match mode {
                Mode::Pinned => from_err_ptr(bindings::ib_umem_dmabuf_get_pinned(
                    raw, offset, size, fd, access,
                ))?,
                Mode::Dynamic => {
                    let get = bindings::ib_umem_dmabuf_get;
                    let umem = from_err_ptr(get(raw, offset, size, fd, access, Self::DYNAMIC))?;
                    bindings::ib_umem_dmabuf_revoke_lock(umem);
                    (*umem).private = private;
                    bindings::ib_umem_dmabuf_revoke_unlock(umem);
                    umem
                }
                Mode::Revocable => {
                    let get = bindings::ib_umem_dmabuf_get_pinned_revocable_and_lock;
                    let umem = from_err_ptr(get(raw, offset, size, fd, access))?;
                    bindings::ib_umem_dmabuf_set_revoke_locked(
                        umem,
                        Some(Activity::quiesce),
                        private,
                    );
                    bindings::ib_umem_dmabuf_revoke_unlock(umem);
                    umem
                }
            }
        };

        // INVARIANT: The region is new.
        let region = Self {
            umem,
            size,
            skip: offset % PAGE_SIZE,
            activity,
            _nic: nic,
        };
        match region.dmabuf().is_writable() {
            true => Ok(region),
            false => Err(EACCES),
        }
    }

    fn dmabuf(&self) -> &DmaBuf {
        // SAFETY: The region keeps its attachment, and so the buffer, alive. `DmaBuf` is a
        // transparent wrapper.
        unsafe { &*(*(*self.umem).attach).dmabuf.cast() }
    }

    /// Maps the region, and returns where `bytes` of it are on the bus.
    fn locate(&self, bytes: Range<usize>, locked: &Locked<'_>) -> Result<KVec<Piece>> {
        // SAFETY: The region is valid, and the caller holds its lock, which protects the flag.
        unsafe {
            if bindings::ib_umem_dmabuf::revoked_raw(self.umem) != 0 {
                return Err(ENODEV);
            }
            to_result(bindings::ib_umem_dmabuf_map_pages(self.umem))?;
        }
        // The importer has waited for the move, but does not say whether it failed.
        locked.pending_move()?;

        // SAFETY: The region is mapped, and stays so while the lock is held.
        let table = unsafe { (*self.umem).umem.sgt_append.sgt };
        let wanted = self.skip + bytes.start..self.skip + bytes.end;
        let (mut sg, mut start) = (table.sgl, 0);
        let mut pieces = KVec::new();

        for _ in 0..table.nents {
            // SAFETY: `sg` is one of the table's `nents` entries.
            let (address, len, next) = unsafe {
                (
                    bindings::sg_dma_address(sg),
                    bindings::sg_dma_len(sg),
                    bindings::sg_next(sg),
                )
            };
            let end = start + len as usize;
            let common = wanted.start.max(start)..wanted.end.min(end);
            if !common.is_empty() {
                let piece = Piece {
                    address: address + (common.start - start) as DmaAddress,
                    bytes: common.start - wanted.start..common.end - wanted.start,
                };
                pieces.push(piece, GFP_KERNEL)?;
            }
            (sg, start) = (next, end);
        }
        Ok(pieces)
    }

    /// Calls `dma` with the bus addresses of `len` bytes at `offset`, and returns the first.
    ///
    /// The addresses stay valid during the call, which must neither allocate nor take a lock.
    pub(crate) fn transfer(
        &mut self,
        offset: usize,
        len: usize,
        dma: impl FnOnce(&[Piece]) -> Result,
    ) -> Result<DmaAddress> {
        let end = offset.checked_add(len).filter(|&end| end <= self.size);
        let signaller = Signaller::new()?;

        let guard = self.dmabuf().resv().lock();
        let pieces = self.locate(offset..end.ok_or(EINVAL)?, &guard)?;
        let first = pieces.first().ok_or(EINVAL)?.address;
        guard.add_fence(&signaller.fence(), Usage::Bookkeep)?;
        *self.activity.transfer.lock() = Some(signaller.fence());
        drop(guard);

        let fence = signaller.fence();
        signaller.signal_after(|| dma(&pieces));
        fence.status().unwrap_or(Err(EIO)).map(|()| first)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: We own the region, and `transfer` only returns once the device is done with it.
        unsafe { bindings::ib_umem_release(&raw mut (*self.umem).umem) };
    }
}
