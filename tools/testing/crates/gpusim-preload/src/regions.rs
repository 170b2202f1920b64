// SPDX-License-Identifier: GPL-2.0

//! The registration functions of libibverbs. Each keeps the contract of its namesake.

use std::{
    ffi::{c_int, c_uint, c_void},
    io, mem,
    os::fd::{AsRawFd, OwnedFd},
};

use crate::{blocks, errno_of, fail, glibc, say};

/// The start of `struct ibv_mr`.
#[repr(C)]
struct Region {
    context: *mut c_void,
    pd: *mut c_void,
    addr: *mut c_void,
}

type Register = unsafe extern "C" fn(*mut c_void, *mut c_void, usize, u64, c_uint) -> *mut Region;

#[link(name = "ibverbs")]
unsafe extern "C" {
    fn ibv_reg_dmabuf_mr(
        pd: *mut c_void,
        offset: u64,
        length: usize,
        iova: u64,
        fd: c_int,
        access: c_int,
    ) -> *mut Region;
}

/// The dma-buf that holds `address`, and the offset in it.
fn locate(address: usize) -> Option<io::Result<(OwnedFd, usize)>> {
    let blocks = blocks::lock();
    let (start, block) = blocks.range(..=address).next_back()?;
    let found = || Ok((block.dmabuf()?.try_clone_to_owned()?, address - start));
    block.range().contains(&address).then(found)
}

/// The kernel refuses a range that is partly in a block: it checks the size of a dma-buf, and
/// cannot pin a mapping of one.
///
/// # Safety
///
/// As for `ibv_reg_mr_iova2`.
unsafe fn register(
    pd: *mut c_void,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
) -> *mut Region {
    let Some(place) = locate(addr.addr()) else {
        say(format_args!(
            "the region of {length} bytes at {addr:p} is not in VRAM; align its buffer to a page, \
             or set GPUSIM_MALLOC_MIN"
        ));
        // SAFETY: That is the function's type, and the arguments are the caller's.
        return unsafe {
            let ordinary = glibc::hidden(c"ibv_reg_mr_iova2");
            mem::transmute::<*mut c_void, Register>(ordinary)(pd, addr, length, iova, access)
        };
    };
    let region = place.and_then(|(dmabuf, offset)| {
        let fd = dmabuf.as_raw_fd();
        // SAFETY: The caller passes a live domain. The kernel checks the rest.
        let region = unsafe { ibv_reg_dmabuf_mr(pd, offset as u64, length, iova, fd, access as _) };
        if region.is_null() {
            return Err(io::Error::last_os_error());
        }
        // Programs take their buffer's address from this field, where libibverbs put the offset.
        // SAFETY: The region is new, so nothing else uses it.
        unsafe { (*region).addr = addr };
        Ok(region)
    });
    region.unwrap_or_else(|error| {
        say(format_args!(
            "cannot register {length} bytes of VRAM at {addr:p} with access {access:#x}: {error}"
        ));
        fail(errno_of(&error))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr(
    pd: *mut c_void,
    addr: *mut c_void,
    length: usize,
    access: c_uint,
) -> *mut Region {
    // SAFETY: The contract is the same, for a region whose iova is its address.
    unsafe { register(pd, addr, length, addr.addr() as u64, access) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova(
    pd: *mut c_void,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
) -> *mut Region {
    // SAFETY: The contract is the same.
    unsafe { register(pd, addr, length, iova, access) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_reg_mr_iova2(
    pd: *mut c_void,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    access: c_uint,
) -> *mut Region {
    // SAFETY: The contract is the same.
    unsafe { register(pd, addr, length, iova, access) }
}
