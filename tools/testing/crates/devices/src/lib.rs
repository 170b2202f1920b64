// SPDX-License-Identifier: GPL-2.0

//! PCI devices for peer-to-peer DMA: [`edu`] as the bus master, and any BAR as a [`vfio`] target.
//! [`drm`] allocates buffers on real GPU drivers.

pub mod drm;
pub mod edu;
pub mod vfio;

use std::{
    ffi::c_void,
    io,
    os::fd::{AsFd, AsRawFd},
};

#[allow(dead_code, non_camel_case_types, non_upper_case_globals)]
#[allow(clippy::undocumented_unsafe_blocks)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/sys.rs"));
}

/// # Safety
///
/// `argument` must be what `request` takes, and any memory that it names must be valid for that.
unsafe fn ioctl(fd: impl AsFd, request: u32, argument: *mut c_void) -> io::Result<i32> {
    // SAFETY: The caller guarantees it.
    match unsafe { libc::ioctl(fd.as_fd().as_raw_fd(), request.into(), argument) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}
