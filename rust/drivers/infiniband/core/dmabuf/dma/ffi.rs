// SPDX-License-Identifier: GPL-2.0

//! The C interface of [`Region`], which is that of `umem_dmabuf.c`.
//!
//! C header: [`include/rdma/ib_umem.h`](srctree/include/rdma/ib_umem.h)

use super::{
    Region,
    Request, //
};
use crate::state::State;
use core::mem;
use kernel::{
    bindings::{
        self,
        dma_buf_attach_ops,
        ib_device,
        ib_umem_dmabuf, //
    },
    device::Device,
    dma_resv::Locked,
    error::from_result,
    prelude::*, //
};

const PINNED: &dma_buf_attach_ops = &dma_buf_attach_ops {
    allow_peer2peer: true,
    cpu_only: false,
    invalidate_mappings: None,
};

const REVOCABLE: &dma_buf_attach_ops = &dma_buf_attach_ops {
    allow_peer2peer: true,
    cpu_only: false,
    invalidate_mappings: Some(invalidate_pinned),
};

/// # Safety
///
/// `umem` must come from one of the constructors here, and not be released during `'a`.
unsafe fn region<'a>(umem: *mut ib_umem_dmabuf) -> &'a Region {
    // SAFETY: The structure is the first field of a `Region`.
    unsafe { &*umem.cast() }
}

/// # Safety
///
/// As for [`region`], and the current task must hold the reservation lock during `'a`.
unsafe fn locked_region<'a>(umem: *mut ib_umem_dmabuf) -> (&'a Region, Locked<'a>) {
    // SAFETY: The caller guarantees it.
    let region = unsafe { region(umem) };
    // SAFETY: The caller guarantees it.
    (region, unsafe { region.resv().assume_locked() })
}

/// # Safety
///
/// Only the dma-buf core may call this, for an attachment that was made with [`REVOCABLE`].
unsafe extern "C" fn invalidate_pinned(attachment: *mut bindings::dma_buf_attachment) {
    // SAFETY: `importer_priv` is a region that outlives its attachment. The core holds the lock.
    let (region, locked) = unsafe { locked_region((*attachment).importer_priv.cast()) };
    // Until the region is mapped, the exporter may move the buffer in order to pin it.
    if region.state.is(State::Mapped) {
        region.revoke(&locked);
    }
}

/// # Safety
///
/// `dma_device`, unless it is null, and `ops` must meet the requirements of [`Region::new`].
unsafe fn get(
    device: *mut ib_device,
    dma_device: *mut bindings::device,
    (offset, size, fd, access): (usize, usize, c_int, c_int),
    ops: *const dma_buf_attach_ops,
) -> Result<*mut ib_umem_dmabuf> {
    // A software device has none.
    if dma_device.is_null() {
        return Err(EINVAL);
    }
    let request = Request {
        device,
        offset,
        size,
        fd,
        // SAFETY: The helper only looks at the flags.
        writable: unsafe { bindings::ib_access_writable(access) },
    };
    // SAFETY: The caller guarantees it.
    unsafe { Region::new(request, Device::from_raw(dma_device), ops) }.map(<*mut _>::cast)
}

/// Pins and maps a new region, or else releases it. With `keep_lock`, the lock stays held.
///
/// # Safety
///
/// `umem` must be a region that nobody else has yet, made with [`PINNED`] or [`REVOCABLE`].
unsafe fn pin_and_map(umem: *mut ib_umem_dmabuf, keep_lock: bool) -> Result<*mut ib_umem_dmabuf> {
    // SAFETY: The caller guarantees it, and the borrow ends before the release.
    let region = unsafe { region(umem) };
    let guard = region.resv().lock();

    // SAFETY: The region has `ops`. It is not mapped yet, so neither of those can have revoked it.
    let pinned = unsafe { region.pin(&guard) };
    if let Err(error) = pinned.and_then(|()| region.map(&guard)) {
        drop(guard);
        // SAFETY: Nobody else has the region.
        unsafe { ib_umem_dmabuf_release(umem) };
        return Err(error);
    }
    if keep_lock {
        mem::forget(guard);
    }
    Ok(umem)
}

/// # Safety
///
/// `device` must be valid. Its `dma_device` must be null, or be able to do DMA and stay bound until
/// the region is released. `ops` must be as [`Region::new`] requires.
#[export]
unsafe extern "C" fn ib_umem_dmabuf_get(
    device: *mut ib_device,
    offset: c_ulong,
    size: usize,
    fd: c_int,
    access: c_int,
    ops: *const dma_buf_attach_ops,
) -> *mut ib_umem_dmabuf {
    // SAFETY: The caller guarantees it.
    unsafe {
        get(
            device,
            (*device).dma_device,
            (offset, size, fd, access),
            ops,
        )
    }
    .unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// `dma_device` must be able to do DMA, and stay bound until the region is revoked.
#[export]
unsafe extern "C" fn ib_umem_dmabuf_get_pinned_with_dma_device(
    device: *mut ib_device,
    dma_device: *mut bindings::device,
    offset: c_ulong,
    size: usize,
    fd: c_int,
    access: c_int,
) -> *mut ib_umem_dmabuf {
    // When mlx5 loses such a device, it revokes the regions but leaves them attached.
    let hold = |&umem: &*mut ib_umem_dmabuf| {
        // SAFETY: The region is new, and the device that it was made for is bound.
        let (region, dev) = unsafe { (region(umem), <Device>::from_raw(dma_device)) };
        region.held.set(Some(dev.into()));
    };

    // SAFETY: The caller keeps the device bound, and `hold` keeps it valid after that. `PINNED` is
    // static, and the region is new.
    unsafe {
        get(device, dma_device, (offset, size, fd, access), PINNED)
            .inspect(hold)
            .and_then(|umem| pin_and_map(umem, false))
    }
    .unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// `device` must be as for [`ib_umem_dmabuf_get`].
#[export]
unsafe extern "C" fn ib_umem_dmabuf_get_pinned(
    device: *mut ib_device,
    offset: c_ulong,
    size: usize,
    fd: c_int,
    access: c_int,
) -> *mut ib_umem_dmabuf {
    let request = (offset, size, fd, access);
    // SAFETY: The caller answers for the device, `PINNED` is static, and the region is new.
    unsafe {
        get(device, (*device).dma_device, request, PINNED).and_then(|umem| pin_and_map(umem, false))
    }
    .unwrap_or_else(Error::to_ptr)
}

/// On success the reservation lock is held, so that the driver can set its callback in time.
///
/// # Safety
///
/// `device` must be as for [`ib_umem_dmabuf_get`].
#[export]
unsafe extern "C" fn ib_umem_dmabuf_get_pinned_revocable_and_lock(
    device: *mut ib_device,
    offset: c_ulong,
    size: usize,
    fd: c_int,
    access: c_int,
) -> *mut ib_umem_dmabuf {
    // SAFETY: The caller answers for the device, `REVOCABLE` is static, and the region is new.
    unsafe {
        get(
            device,
            (*device).dma_device,
            (offset, size, fd, access),
            REVOCABLE,
        )
        .and_then(|umem| pin_and_map(umem, true))
    }
    .unwrap_or_else(Error::to_ptr)
}

/// # Safety
///
/// As for [`locked_region`], and `revoke` must accept `private` until the region is released.
#[export]
unsafe extern "C" fn ib_umem_dmabuf_set_revoke_locked(
    umem: *mut ib_umem_dmabuf,
    revoke: Option<unsafe extern "C" fn(*mut c_void)>,
    private: *mut c_void,
) {
    // SAFETY: The structure is valid, and the caller holds the lock that protects the fields.
    unsafe {
        let _asserted = locked_region(umem);
        (*umem).pinned_revoke = revoke;
        (*umem).private = private;
    }
}

/// # Safety
///
/// As for [`locked_region`].
#[export]
unsafe extern "C" fn ib_umem_dmabuf_map_pages(umem: *mut ib_umem_dmabuf) -> c_int {
    // SAFETY: The caller guarantees it.
    let (region, locked) = unsafe { locked_region(umem) };
    from_result(|| region.map(&locked).map(|()| 0))
}

/// # Safety
///
/// As for [`locked_region`], and the device must have stopped using the mapping.
#[export]
unsafe extern "C" fn ib_umem_dmabuf_unmap_pages(umem: *mut ib_umem_dmabuf) {
    // SAFETY: The caller guarantees it.
    let (region, locked) = unsafe { locked_region(umem) };
    region.unmap(&locked);
}

/// # Safety
///
/// As for [`region`].
#[export]
unsafe extern "C" fn ib_umem_dmabuf_revoke_lock(umem: *mut ib_umem_dmabuf) {
    // SAFETY: The caller guarantees it.
    mem::forget(unsafe { region(umem) }.resv().lock());
}

/// # Safety
///
/// As for [`region`], and the current task must hold the reservation lock.
#[export]
unsafe extern "C" fn ib_umem_dmabuf_revoke_unlock(umem: *mut ib_umem_dmabuf) {
    // SAFETY: The region is attached, and the caller holds the lock of its buffer.
    unsafe { bindings::dma_resv_unlock((*(*(*umem).attach).dmabuf).resv) };
}

/// # Safety
///
/// As for [`region`]. The device must have stopped using the mapping, unless the callback from
/// [`ib_umem_dmabuf_set_revoke_locked`] stops it.
#[export]
unsafe extern "C" fn ib_umem_dmabuf_revoke(umem: *mut ib_umem_dmabuf) {
    // SAFETY: The caller guarantees it.
    let region = unsafe { region(umem) };
    region.revoke(&region.resv().lock());
}

/// # Safety
///
/// As for [`ib_umem_dmabuf_revoke`], and the region must not be used again.
#[export]
unsafe extern "C" fn ib_umem_dmabuf_release(umem: *mut ib_umem_dmabuf) {
    // SAFETY: The caller guarantees it.
    unsafe { ib_umem_dmabuf_revoke(umem) };
    // SAFETY: The region is from `Region::new` and is revoked, and the caller is done with it.
    unsafe { Region::free(umem.cast()) };
}
