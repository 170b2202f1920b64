// SPDX-License-Identifier: GPL-2.0

//! The C interface of [`Region`].
//!
//! C header: [`include/rdma/ib_umem_cpu.h`](srctree/include/rdma/ib_umem_cpu.h)

use super::{
    access::AtomicOp,
    Driver,
    Region, //
};
use crate::window::Window;
use core::slice;
use kernel::{
    bindings,
    device::Device,
    dma_buf::DmaBuf,
    error::from_result,
    prelude::*,
    sync::SpinLock,
    types::ForeignOwnable, //
};

/// A driver in C.
///
/// # Invariants
///
/// `device` and the code that `ops` points to outlive `Self`.
struct CDriver {
    device: *mut bindings::ib_device,
    ops: bindings::ib_umem_cpu_ops,
}

// SAFETY: The header lets the callbacks run on any thread.
unsafe impl Send for CDriver {}

// SAFETY: The header does not serialise the callbacks.
unsafe impl Sync for CDriver {}

impl Driver for CDriver {
    fn faulted(&self) {
        if let Some(faulted) = self.ops.faulted {
            // SAFETY: By the type invariant, both the callback and the device are valid.
            unsafe { faulted(self.device) };
        }
    }

    fn invalidated(&self) {
        if let Some(invalidated) = self.ops.invalidated {
            // SAFETY: By the type invariant, both the callback and the device are valid.
            unsafe { invalidated(self.device) };
        }
    }
}

/// What a `struct ib_umem_cpu *` is.
type Handle = Pin<KBox<Region<CDriver>>>;

/// Returns the region behind a handle, and the check for cancellation of one access to it.
///
/// # Safety
///
/// - `umem` must come from [`ib_umem_cpu_get`], and not be released during `'a`.
/// - During `'a`, the region's `cancelled` callback must accept `ctx`.
unsafe fn borrow<'a>(
    umem: *mut bindings::ib_umem_cpu,
    ctx: *mut c_void,
) -> (&'a Region<CDriver>, impl Fn() -> bool + 'a) {
    // SAFETY: The caller guarantees it.
    let region = unsafe { Handle::borrow(umem.cast()) }.get_ref();
    let cancelled = move || {
        let callback = region.core().driver.ops.cancelled;
        // SAFETY: The callback is valid by the invariant of `CDriver`, and accepts `ctx`.
        callback.is_some_and(|cancelled| unsafe { cancelled(ctx) })
    };
    (region, cancelled)
}

/// # Safety
///
/// `device` and `ops` must be valid until the region is released.
#[export]
unsafe extern "C" fn ib_umem_cpu_get(
    device: *mut bindings::ib_device,
    offset: u64,
    size: u64,
    fd: c_int,
    writable: bool,
    ops: *const bindings::ib_umem_cpu_ops,
) -> *mut bindings::ib_umem_cpu {
    // SAFETY: Both are valid. A software device has no `dma_device`, so it attaches as itself.
    let (dev, ops) = unsafe {
        let dev = &raw mut (*device).__bindgen_anon_1.dev;
        (Device::from_raw(dev.cast()), *ops)
    };

    // Libraries probe for support with a bad descriptor and no length, and look for `EBADF`.
    DmaBuf::get(fd)
        .and_then(|dmabuf| {
            let window = Window::new(offset, size, dmabuf.size())?;
            // INVARIANT: The caller keeps both valid until the region is released.
            Region::new(dmabuf, dev, window, writable, CDriver { device, ops })
        })
        .map_or_else(Error::to_ptr, |region| region.into_foreign().cast())
}

/// # Safety
///
/// `umem` and `ctx` must be as [`borrow`] requires, and `dst` must point to `len` bytes that
/// nothing else accesses during the call.
#[export]
unsafe extern "C" fn ib_umem_cpu_read(
    umem: *mut bindings::ib_umem_cpu,
    offset: u64,
    dst: *mut c_void,
    len: usize,
    ctx: *mut c_void,
) -> c_int {
    // SAFETY: The caller guarantees it.
    let (region, cancelled) = unsafe { borrow(umem, ctx) };
    // SAFETY: The caller guarantees it.
    let dst = unsafe { slice::from_raw_parts_mut(dst.cast(), len) };
    from_result(|| region.read(offset, dst, &cancelled).map(|()| 0))
}

/// # Safety
///
/// `umem` and `ctx` must be as [`borrow`] requires, and `src` must point to `len` bytes that do not
/// change during the call.
#[export]
unsafe extern "C" fn ib_umem_cpu_write(
    umem: *mut bindings::ib_umem_cpu,
    offset: u64,
    src: *const c_void,
    len: usize,
    ctx: *mut c_void,
) -> c_int {
    // SAFETY: The caller guarantees it.
    let (region, cancelled) = unsafe { borrow(umem, ctx) };
    // SAFETY: The caller guarantees it.
    let src = unsafe { slice::from_raw_parts(src.cast(), len) };
    from_result(|| region.write(offset, src, &cancelled).map(|()| 0))
}

/// # Safety
///
/// `umem` and `ctx` must be as [`borrow`] requires. `atomic` must be valid and not shared during
/// the call, and its `lock` must be initialised and never be taken from an interrupt.
#[export]
unsafe extern "C" fn ib_umem_cpu_do_atomic(
    umem: *mut bindings::ib_umem_cpu,
    offset: u64,
    atomic: *mut bindings::ib_umem_cpu_atomic,
    ctx: *mut c_void,
) -> c_int {
    // SAFETY: The caller guarantees it.
    let (region, cancelled) = unsafe { borrow(umem, ctx) };
    // SAFETY: The caller guarantees it.
    let atomic = unsafe { &mut *atomic };
    // SAFETY: The caller guarantees it.
    let lock = unsafe { SpinLock::<()>::from_raw(atomic.lock) };

    from_result(|| {
        let op = match atomic.opcode {
            bindings::ib_umem_cpu_opcode_IB_UMEM_CPU_COMPARE_SWAP => AtomicOp::CompareSwap {
                compare: atomic.compare,
                swap: atomic.operand,
            },
            bindings::ib_umem_cpu_opcode_IB_UMEM_CPU_FETCH_ADD => {
                AtomicOp::FetchAdd(atomic.operand)
            }
            bindings::ib_umem_cpu_opcode_IB_UMEM_CPU_STORE => AtomicOp::Store(atomic.operand),
            _ => return Err(EINVAL),
        };
        atomic.original = region.atomic(offset, op, || lock.lock(), &cancelled)?;
        Ok(0)
    })
}

/// # Safety
///
/// `umem` must come from [`ib_umem_cpu_get`], and not be released during the call.
#[export]
unsafe extern "C" fn ib_umem_cpu_revoke(umem: *mut bindings::ib_umem_cpu) {
    // SAFETY: The caller guarantees it.
    unsafe { Handle::borrow(umem.cast()) }.revoke();
}

/// # Safety
///
/// `umem` must come from [`ib_umem_cpu_get`], and not be used during or after the call.
#[export]
unsafe extern "C" fn ib_umem_cpu_release(umem: *mut bindings::ib_umem_cpu) {
    // SAFETY: The caller guarantees it.
    drop(unsafe { Handle::from_foreign(umem.cast()) });
}
