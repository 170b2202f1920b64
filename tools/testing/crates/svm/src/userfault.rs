// SPDX-License-Identifier: GPL-2.0

//! Handling the page faults of a mapping, with `userfaultfd`.

use std::{
    io,
    ops::Range,
    os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
    sync::Arc,
};

use verbs::Mapping;

use crate::{addresses, ioctl, mm::*};

/// A fault that waits for its handler, and the offset of its page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Missing(usize),
    Protected(usize),
}

/// The handler of a private mapping's missing and write-protected pages, for the kernel's accesses
/// too. Dropping it lets every fault go on.
pub struct Userfault {
    fd: OwnedFd,
    mapping: Arc<Mapping>,
}

impl Userfault {
    pub fn watch(mapping: &Arc<Mapping>) -> io::Result<Self> {
        let flags = libc::O_CLOEXEC | libc::O_NONBLOCK;
        // SAFETY: The call takes only flags, and returns a new descriptor.
        let fd = match unsafe { libc::syscall(libc::SYS_userfaultfd, flags) } {
            ..0 => return Err(io::Error::last_os_error()),
            // SAFETY: Nobody else owns it.
            fd => unsafe { OwnedFd::from_raw_fd(fd as RawFd) },
        };
        let mapping = Arc::clone(mapping);
        let this = Self { fd, mapping };
        let api = uffdio_api {
            api: MM_UFFD_VERSION.into(),
            ..Default::default()
        };
        let register = uffdio_register {
            range: this.range(0..this.mapping.size()),
            mode: MM_UFFD_WATCH.into(),
            ioctls: 0,
        };
        // SAFETY: The requests take these types, and change no byte.
        unsafe {
            ioctl(&this.fd, MM_UFFD_API, api)?;
            ioctl(&this.fd, MM_UFFD_REGISTER, register)?;
        }
        Ok(this)
    }

    /// The next fault that has not been reported yet.
    pub fn poll(&self) -> io::Result<Option<Fault>> {
        let mut message = uffd_msg::default();
        let (target, size) = ((&raw mut message).cast(), size_of_val(&message));
        // SAFETY: The message has that size, and any bytes are valid for it.
        if unsafe { libc::read(self.fd.as_raw_fd(), target, size) } < 0 {
            let error = io::Error::last_os_error();
            return match error.kind() {
                io::ErrorKind::WouldBlock => Ok(None),
                _ => Err(error),
            };
        }
        // SAFETY: It is all integers, and no other event than a fault was asked for.
        let fault = unsafe { message.arg.pagefault };
        let offset = fault.address as usize - self.mapping.as_ptr().addr();
        Ok(Some(match fault.flags & u64::from(MM_UFFD_PROTECTED) {
            0 => Fault::Missing(offset),
            _ => Fault::Protected(offset),
        }))
    }

    /// Fills whole missing pages, and lets their faults go on.
    pub fn supply(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let target = self.range(offset..offset + bytes.len());
        let request = uffdio_copy {
            dst: target.start,
            src: bytes.as_ptr().expose_provenance() as u64,
            len: target.len,
            ..Default::default()
        };
        // SAFETY: The request takes this type, and reads `bytes`. A mapping tolerates any write.
        unsafe { ioctl(&self.fd, MM_UFFD_COPY, request) }.map(drop)
    }

    /// Write-protects whole pages, or ends that and lets their faults go on.
    pub fn protect(&self, range: Range<usize>, on: bool) -> io::Result<()> {
        let request = uffdio_writeprotect {
            range: self.range(range),
            mode: if on { MM_UFFD_PROTECT.into() } else { 0 },
        };
        // SAFETY: The request takes this type, and changes no byte.
        unsafe { ioctl(&self.fd, MM_UFFD_WRITEPROTECT, request) }.map(drop)
    }

    fn range(&self, range: Range<usize>) -> uffdio_range {
        let range = addresses(&self.mapping, range);
        uffdio_range {
            start: range.start as u64,
            len: range.len() as u64,
        }
    }
}
