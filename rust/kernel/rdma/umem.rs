// SPDX-License-Identifier: GPL-2.0

//! Ranges of dma-bufs that a device reaches by DMA.
//!
//! This works with either importer of the RDMA core. `Documentation/infiniband/dmabuf.rst`
//! describes them.
//!
//! C header: [`include/rdma/ib_umem.h`](srctree/include/rdma/ib_umem.h)

use super::DmaDevice;
use crate::{
    dma::DmaAddress,
    dma_buf::DmaBuf,
    dma_fence::Fence,
    dma_resv::{
        ResvGuard,
        Usage, //
    },
    error::{
        from_err_ptr,
        to_result, //
    },
    page::PAGE_SIZE,
    prelude::*,
    scatterlist::SGTable,
    sync::Arc, //
};
use core::{
    cell::Cell,
    ops::Range, //
};

/// How a [`Umem`] holds its buffer.
#[derive(Clone, Copy)]
pub enum Mode {
    /// The buffer may move. [`Umem::map`] maps it on first use, and again after each move.
    Dynamic,
    /// The buffer is pinned and mapped at once, and the exporter cannot take it back.
    Pinned,
    /// The buffer is pinned and mapped at once, and an invalidation ends the region for good.
    Revocable,
}

/// The part of a driver that the exporter's invalidations reach.
pub trait Driver: Send + Sync + 'static {
    /// Returns once the device has stopped using the region, which is then unmapped.
    ///
    /// This runs under the reservation lock, and perhaps from memory reclaim.
    ///
    /// - For [`Mode::Dynamic`] it runs on each invalidation, whether anything is mapped or not.
    /// - For [`Mode::Revocable`] it runs once: on the first invalidation, or else on drop.
    /// - For [`Mode::Pinned`] it never runs.
    fn stop_dma(&self);
}

/// A range of a dma-buf that a device may read and write, which is a `struct ib_umem_dmabuf`.
///
/// The device must be done with it when it is dropped. Neither creating nor dropping it may happen
/// under the buffer's reservation lock.
///
/// # Invariants
///
/// - `raw` is a region that we own, made for `_device`.
/// - Its `private` is null or points to `_driver`, and changes only under the reservation lock.
pub struct Umem<T: Driver> {
    raw: *mut bindings::ib_umem_dmabuf,
    /// Whether a move has failed. The table stays mapped, and the buffer may forget the fence.
    lost: Cell<bool>,
    _driver: Arc<T>,
    _device: Arc<DmaDevice>,
}

// SAFETY: Any thread may use and release a region, and `T` is both `Send` and `Sync`.
unsafe impl<T: Driver> Send for Umem<T> {}

impl<T: Driver> Umem<T> {
    const DYNAMIC: &'static bindings::dma_buf_attach_ops = &bindings::dma_buf_attach_ops {
        allow_peer2peer: true,
        cpu_only: false,
        invalidate_mappings: Some(Self::invalidate_mappings),
    };

    /// # Safety
    ///
    /// `private` must point to a `T`.
    unsafe extern "C" fn stop_dma(private: *mut c_void) {
        // SAFETY: The caller guarantees it.
        unsafe { &*private.cast::<T>() }.stop_dma();
    }

    /// # Safety
    ///
    /// `attachment` must have been made with [`Self::DYNAMIC`], and its buffer must be locked.
    unsafe extern "C" fn invalidate_mappings(attachment: *mut bindings::dma_buf_attachment) {
        // SAFETY: The attachment is valid.
        let raw: *mut bindings::ib_umem_dmabuf = unsafe { (*attachment).importer_priv }.cast();
        // SAFETY: The importer makes `importer_priv` the region, which outlives the attachment.
        // The lock protects the field.
        let private = unsafe { (*raw).private };

        // Until `new` sets it, the region is not fit for use, and nothing is mapped.
        if !private.is_null() {
            // SAFETY: By the type invariant it points to a `T`, which is dropped after the detach.
            unsafe { Self::stop_dma(private) };
            // SAFETY: The region is attached and locked, so no `Mapping` borrows its table.
            unsafe { bindings::ib_umem_dmabuf_unmap_pages(raw) };
        }
    }

    /// Imports `size` bytes at `offset` of the dma-buf `fd` of the current task.
    ///
    /// Fails with [`EBADF`] if `fd` is not open, with [`EINVAL`] if it is no dma-buf or the range
    /// is empty or outside it, with [`EACCES`] if it is read-only, with [`EIO`] if it is to be
    /// pinned and a move failed, with [`ENODEV`] if `device` does no DMA, or with the exporter's
    /// error.
    pub fn new(
        device: Arc<DmaDevice>,
        fd: c_int,
        offset: usize,
        size: usize,
        mode: Mode,
        driver: Arc<T>,
    ) -> Result<Self> {
        let ibdev = device.raw.get();
        // SAFETY: By the invariant of `DmaDevice`, both pointers are valid.
        if unsafe { (*(*ibdev).dma_device).dma_mask }.is_null() {
            return Err(ENODEV);
        }
        let access = bindings::ib_access_flags_IB_ACCESS_LOCAL_WRITE as c_int;
        let private = Arc::as_ptr(&driver).cast_mut().cast();

        // SAFETY:
        // - The importer reads nothing of `ibdev` but `dma_device`. That has a DMA mask, and by
        //   the invariant of `DmaDevice` it keeps its driver while the result holds `device`.
        // - `DYNAMIC` is static, and copes with a call before this one has returned.
        // - The importer checks the other arguments.
        let raw = from_err_ptr(unsafe {
            match mode {
                Mode::Dynamic => {
                    bindings::ib_umem_dmabuf_get(ibdev, offset, size, fd, access, Self::DYNAMIC)
                }
                Mode::Pinned => {
                    bindings::ib_umem_dmabuf_get_pinned(ibdev, offset, size, fd, access)
                }
                Mode::Revocable => bindings::ib_umem_dmabuf_get_pinned_revocable_and_lock(
                    ibdev, offset, size, fd, access,
                ),
            }
        })?;

        match mode {
            // SAFETY: The region is valid, and the field is written under the lock.
            Mode::Dynamic => unsafe {
                bindings::ib_umem_dmabuf_revoke_lock(raw);
                (*raw).private = private;
                bindings::ib_umem_dmabuf_revoke_unlock(raw);
            },
            Mode::Pinned => {}
            // SAFETY: The region is valid, and its constructor left it locked. `private` points to
            // a `T` that is dropped after the release, which is the last time for the callback.
            Mode::Revocable => unsafe {
                bindings::ib_umem_dmabuf_set_revoke_locked(raw, Some(Self::stop_dma), private);
                bindings::ib_umem_dmabuf_revoke_unlock(raw);
            },
        }

        // INVARIANT: The region is new, and `private` was set just above or is still null.
        let this = Self {
            raw,
            lost: Cell::new(false),
            _driver: driver,
            _device: device,
        };

        // The importer does not check this. Looking `fd` up beforehand might find another file.
        if !this.dmabuf().is_writable() {
            return Err(EACCES);
        }
        // The exporter may have moved the buffer in order to pin it.
        if !matches!(mode, Mode::Dynamic) && this.dmabuf().resv().lock().pending_move().is_err() {
            return Err(EIO);
        }
        Ok(this)
    }

    fn dmabuf(&self) -> &DmaBuf {
        // SAFETY: The region holds its attachment and its buffer, neither of which ever changes.
        unsafe { DmaBuf::from_raw((*(*self.raw).attach).dmabuf) }
    }

    /// Locks the buffer, maps it if need be, and waits for the end of any move.
    ///
    /// The result describes `len` bytes at `offset` of the region. Fails with [`EINVAL`] if those
    /// are not within it, with [`ENODEV`] if it is revoked, with [`EIO`] for good once a move has
    /// failed, or with the exporter's error.
    pub fn map(&self, offset: usize, len: usize) -> Result<Mapping<'_>> {
        let raw = self.raw;
        // SAFETY: The region is valid, and these fields never change.
        let (address, size) = unsafe { ((*raw).umem.address, (*raw).umem.length) };
        let end = offset.checked_add(len).filter(|&end| end <= size);
        let end = end.ok_or(EINVAL)?;

        let guard = self.dmabuf().resv().lock();
        // SAFETY: The region is valid, and the lock protects the flag.
        if unsafe { bindings::ib_umem_dmabuf::revoked_raw(raw) } != 0 {
            return Err(ENODEV);
        }
        // SAFETY: The region is valid and locked.
        to_result(unsafe { bindings::ib_umem_dmabuf_map_pages(raw) })?;
        // The importer has waited for the move, but does not say whether it failed.
        if self.lost.get() || guard.pending_move().is_err() {
            self.lost.set(true);
            return Err(EIO);
        }

        // The table starts with the whole of the region's first page.
        let skip = address % PAGE_SIZE;
        Ok(Mapping {
            // SAFETY: The region is mapped. It takes the lock to change that, and the table is
            // only reached through a `Mapping`, which holds the lock.
            table: unsafe { SGTable::from_raw(&raw mut (*raw).umem.sgt_append.sgt) },
            bytes: skip + offset..skip + end,
            guard,
        })
    }
}

impl<T: Driver> Drop for Umem<T> {
    fn drop(&mut self) {
        // SAFETY: We own the region. No callback runs once this has returned.
        unsafe { bindings::ib_umem_release(&raw mut (*self.raw).umem) };
    }
}

/// Where some bytes of a [`Umem`] are on the bus. This holds the reservation lock.
///
/// The addresses stay valid beyond it, until [`Driver::stop_dma`] returns or the region is dropped.
pub struct Mapping<'a> {
    table: &'a SGTable,
    /// Counted from the start of `table`.
    bytes: Range<usize>,
    guard: ResvGuard<'a>,
}

impl Mapping<'_> {
    /// Returns the address and the length of each contiguous piece, in order.
    pub fn segments(&self) -> impl Iterator<Item = (DmaAddress, usize)> + '_ {
        let mut end = 0;
        self.table.iter().filter_map(move |entry| {
            let start = end;
            end += entry.dma_len() as usize;

            let common = self.bytes.start.max(start)..self.bytes.end.min(end);
            let skip = (common.start - start) as DmaAddress;
            (!common.is_empty()).then(|| (entry.dma_address() + skip, common.len()))
        })
    }

    /// Has the next move of the buffer wait for `fence`.
    #[inline]
    pub fn add_fence(&self, fence: &Fence) -> Result {
        self.guard.add_fence(fence, Usage::Bookkeep)
    }
}
