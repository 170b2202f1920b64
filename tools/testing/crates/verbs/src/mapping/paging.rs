// SPDX-License-Identifier: GPL-2.0

//! Changing which pages lie behind a mapping.
//!
//! None of this takes the mapping's lock: to a reader it looks like a write by a device.

use std::{
    ffi::c_void,
    fs::File,
    io,
    ops::Range,
    os::fd::{AsFd, FromRawFd, RawFd},
    ptr,
};

use rustix::{
    io::Errno,
    mm::{self, Advice, MapFlags, MprotectFlags, MremapFlags, ProtFlags},
};

use super::Mapping;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Something to do to whole pages of a mapping. An access that it forbids raises `SIGSEGV`.
#[derive(Clone, Copy, Debug)]
pub enum Paging {
    /// `MADV_DONTNEED`: private pages become zeroes, and shared ones are only unmapped.
    Discard,
    /// `MADV_FREE`: reclaim may discard private pages until they are written again.
    LazyFree,
    /// `MADV_PAGEOUT`: reclaims them now.
    Reclaim,
    /// `MADV_HUGEPAGE`.
    PreferHuge,
    /// `MADV_NOHUGEPAGE`.
    ForbidHuge,
    /// `mlock`.
    Lock,
    /// Takes away the right to write.
    WriteProtect,
    /// Gives the right to write back.
    Unprotect,
    /// Unmaps them. The addresses stay reserved, so that a region never reaches other memory.
    Unmap,
    /// Unmaps them, and maps private zeroes in their place.
    Replace,
}

impl Mapping {
    /// Maps part of a DAX file with `MAP_SYNC`, so that a flush alone makes a write durable.
    pub fn synchronous(fd: impl AsFd, offset: u64, size: usize) -> io::Result<Self> {
        let flags = MapFlags::SHARED_VALIDATE | MapFlags::SYNC;
        // SAFETY: The kernel picks the address, so no existing memory is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), size, READ_WRITE, flags, fd, offset) }?;
        Ok(Self::own(start.cast(), size, READ_WRITE))
    }

    /// Maps memory from `memfd_secret`, which the kernel itself has no mapping of.
    pub fn secret(size: usize) -> io::Result<Self> {
        // SAFETY: The call takes only flags, and returns a new descriptor.
        let file = match unsafe { libc::syscall(libc::SYS_memfd_secret, 0) } {
            ..0 => return Err(io::Error::last_os_error()),
            // SAFETY: Nobody else owns it.
            fd => unsafe { File::from_raw_fd(fd as RawFd) },
        };
        file.set_len(size as u64)?;
        Self::shared(file, 0, size)
    }

    /// Changes the pages of `range`, which starts on a page boundary.
    pub fn repage(&self, range: Range<usize>, change: Paging) -> io::Result<()> {
        let (start, len) = self.pages(range)?;
        let fixed = MapFlags::PRIVATE | MapFlags::FIXED;
        // SAFETY: The pages are ours, and stay so. No reference points to them, and whoever copies
        // from them expects any bytes.
        Ok(unsafe {
            match change {
                Paging::Discard => mm::madvise(start, len, Advice::LinuxDontNeed),
                Paging::LazyFree => mm::madvise(start, len, Advice::LinuxFree),
                Paging::Reclaim => mm::madvise(start, len, Advice::LinuxPageOut),
                Paging::PreferHuge => mm::madvise(start, len, Advice::LinuxHugepage),
                Paging::ForbidHuge => mm::madvise(start, len, Advice::LinuxNoHugepage),
                Paging::Lock => mm::mlock(start, len),
                Paging::WriteProtect => mm::mprotect(start, len, MprotectFlags::READ),
                Paging::Unprotect => {
                    mm::mprotect(start, len, MprotectFlags::READ | MprotectFlags::WRITE)
                }
                Paging::Unmap => {
                    mm::mmap_anonymous(start, len, ProtFlags::empty(), fixed).map(drop)
                }
                Paging::Replace => mm::mmap_anonymous(start, len, READ_WRITE, fixed).map(drop),
            }
        }?)
    }

    /// Unmaps the pages of `range`, and maps the same range of a file in their place, shared.
    pub fn map_again(&self, range: Range<usize>, fd: impl AsFd) -> io::Result<()> {
        let offset = range.start as u64;
        let (start, len) = self.pages(range)?;
        let flags = MapFlags::SHARED | MapFlags::FIXED;
        // SAFETY: As in `repage`.
        unsafe { mm::mmap(start, len, READ_WRITE, flags, fd, offset) }?;
        Ok(())
    }

    /// Moves private pages to the same range of `to`, with `mremap`, and leaves zeroes behind.
    pub fn move_pages(&self, range: Range<usize>, to: &Self) -> io::Result<()> {
        let ((from, len), (to, _)) = (self.pages(range.clone())?, to.pages(range)?);
        let flags = MremapFlags::MAYMOVE | MremapFlags::DONTUNMAP;
        // SAFETY: As in `repage`, for both mappings.
        unsafe { mm::mremap_fixed(from, len, len, flags, to) }?;
        Ok(())
    }

    /// The kernel refuses a start within a page, and rounds the end up as it did for the mapping.
    fn pages(&self, range: Range<usize>) -> io::Result<(*mut c_void, usize)> {
        if range.is_empty() || range.end > self.size {
            return Err(Errno::INVAL.into());
        }
        Ok((self.start.wrapping_add(range.start).cast(), range.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: usize = 4096;

    #[test]
    fn changes_only_the_pages_named() {
        for change in [Paging::Discard, Paging::Replace] {
            let mapping = Mapping::anonymous(3 * PAGE).unwrap();
            mapping.write(0, &[7; 3 * PAGE]);
            mapping.repage(PAGE..2 * PAGE, change).unwrap();
            let expected = [[7; PAGE], [0; PAGE], [7; PAGE]].concat();
            assert_eq!(mapping.read(0..3 * PAGE), expected);
        }
    }

    #[test]
    fn refuses_pages_beyond_the_mapping() {
        let mapping = Mapping::anonymous(PAGE).unwrap();
        assert!(mapping.repage(0..PAGE + 1, Paging::Replace).is_err());
    }
}
