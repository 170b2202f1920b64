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
/// Until the region is released, which drops every copy of `Self`, the callbacks in `ops` are valid
/// and accept `ctx`.
#[derive(Clone)]
struct CDriver {
    ctx: *mut c_void,
    ops: bindings::ib_umem_cpu_ops,
}

// SAFETY: The header lets the callbacks run on any thread.
unsafe impl Send for CDriver {}

// SAFETY: The header does not serialise the callbacks.
unsafe impl Sync for CDriver {}

impl Driver for CDriver {
    fn faulted(&self) {
        if let Some(faulted) = self.ops.faulted {
            // SAFETY: By the type invariant, the callback accepts `ctx`.
            unsafe { faulted(self.ctx) };
        }
    }

    fn invalidated(&self) {
        if let Some(invalidated) = self.ops.invalidated {
            // SAFETY: By the type invariant, the callback accepts `ctx`.
            unsafe { invalidated(self.ctx) };
        }
    }

    fn ready(&self) {
        if let Some(ready) = self.ops.ready {
            // SAFETY: By the type invariant, the callback accepts `ctx`.
            unsafe { ready(self.ctx) };
        }
    }

    fn wanted(&self) -> Option<u64> {
        let (wanted, mut offset) = (self.ops.wanted?, 0);
        // SAFETY: By the type invariant the callback accepts `ctx`, and `offset` is writable.
        unsafe { wanted(self.ctx, &mut offset) }.then_some(offset)
    }

    fn resume(&self, offset: u64, mapped: Result) {
        if let Some(resume) = self.ops.resume {
            // SAFETY: By the type invariant, the callback accepts `ctx`.
            unsafe {
                resume(
                    self.ctx,
                    offset,
                    mapped.map_or_else(Error::to_errno, |()| 0),
                )
            };
        }
    }
}

/// What a `struct ib_umem_cpu *` is.
type Handle = Pin<KBox<Region<CDriver>>>;

/// Returns the region behind a handle.
///
/// # Safety
///
/// `umem` must come from [`ib_umem_cpu_get`], and not be released during `'a`.
unsafe fn borrow<'a>(umem: *mut bindings::ib_umem_cpu) -> &'a Region<CDriver> {
    // SAFETY: The caller guarantees it.
    unsafe { Handle::borrow(umem.cast()) }.get_ref()
}

/// Turns the result of a copy, which a slice limits to `isize::MAX` bytes, into an `ssize_t`.
fn to_ssize(copied: Result<usize>) -> isize {
    copied.map_or_else(|error| error.to_errno() as isize, |count| count as isize)
}

/// # Safety
///
/// Until the region is released, `device` and `ops` must be valid, and the callbacks must accept
/// `ctx`.
#[export]
unsafe extern "C" fn ib_umem_cpu_get(
    device: *mut bindings::ib_device,
    offset: u64,
    size: u64,
    fd: c_int,
    writable: bool,
    ops: *const bindings::ib_umem_cpu_ops,
    ctx: *mut c_void,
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
            // INVARIANT: The caller guarantees it.
            Region::new(dmabuf, dev, window, writable, CDriver { ctx, ops })
        })
        .map_or_else(Error::to_ptr, |region| region.into_foreign().cast())
}

/// # Safety
///
/// `umem` must be as [`borrow`] requires.
#[export]
unsafe extern "C" fn ib_umem_cpu_map(
    umem: *mut bindings::ib_umem_cpu,
    offset: u64,
    len: usize,
) -> isize {
    // SAFETY: The caller guarantees it.
    let region = unsafe { borrow(umem) };
    to_ssize(region.prefetch(offset, len.min(isize::MAX as usize)))
}

/// # Safety
///
/// `umem` must be as [`borrow`] requires, and `dst` must point to `len` bytes that
/// nothing else accesses during the call.
#[export]
unsafe extern "C" fn ib_umem_cpu_read(
    umem: *mut bindings::ib_umem_cpu,
    offset: u64,
    dst: *mut c_void,
    len: usize,
) -> isize {
    // SAFETY: The caller guarantees it.
    let region = unsafe { borrow(umem) };
    // SAFETY: The caller guarantees it.
    let dst = unsafe { slice::from_raw_parts_mut(dst.cast(), len) };
    to_ssize(region.read(offset, dst))
}

/// # Safety
///
/// `umem` must be as [`borrow`] requires, and `src` must point to `len` bytes that do not
/// change during the call.
#[export]
unsafe extern "C" fn ib_umem_cpu_write(
    umem: *mut bindings::ib_umem_cpu,
    offset: u64,
    src: *const c_void,
    len: usize,
) -> isize {
    // SAFETY: The caller guarantees it.
    let region = unsafe { borrow(umem) };
    // SAFETY: The caller guarantees it.
    let src = unsafe { slice::from_raw_parts(src.cast(), len) };
    to_ssize(region.write(offset, src))
}

/// # Safety
///
/// `umem` must be as [`borrow`] requires. `atomic` must be valid and not shared during
/// the call, and its `lock` must be initialised and never be taken from an interrupt.
#[export]
unsafe extern "C" fn ib_umem_cpu_do_atomic(
    umem: *mut bindings::ib_umem_cpu,
    offset: u64,
    atomic: *mut bindings::ib_umem_cpu_atomic,
) -> c_int {
    // SAFETY: The caller guarantees it.
    let region = unsafe { borrow(umem) };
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
        atomic.original = region.atomic(offset, op, || lock.lock())?.ok_or(EAGAIN)?;
        Ok(0)
    })
}

/// # Safety
///
/// `umem` must be as [`borrow`] requires.
#[export]
unsafe extern "C" fn ib_umem_cpu_serve(umem: *mut bindings::ib_umem_cpu) {
    // SAFETY: The caller guarantees it.
    unsafe { borrow(umem) }.serve();
}

/// # Safety
///
/// `umem` must come from [`ib_umem_cpu_get`], and not be used during or after the call.
#[export]
unsafe extern "C" fn ib_umem_cpu_release(umem: *mut bindings::ib_umem_cpu) {
    // SAFETY: The caller guarantees it.
    drop(unsafe { Handle::from_foreign(umem.cast()) });
}
