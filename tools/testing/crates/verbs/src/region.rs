// SPDX-License-Identifier: GPL-2.0

//! Memory regions.

use std::{
    io,
    ops::Range,
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    ptr,
    sync::Arc,
};

use rdma_sys::{ibv_access_flags as Flags, *};
use rustix::io::Errno;

use crate::{Mapping, ProtectionDomain, handle::Handle, uapi};

bitflags::bitflags! {
    /// What a region may be used for. Local reads are always allowed.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Access: u32 {
        /// Receives, READs and atomics may store to it. Remote writes and atomics need this too.
        const LOCAL_WRITE = Flags::IBV_ACCESS_LOCAL_WRITE.0;
        /// A peer may write to it.
        const REMOTE_WRITE = Flags::IBV_ACCESS_REMOTE_WRITE.0;
        /// A peer may read it.
        const REMOTE_READ = Flags::IBV_ACCESS_REMOTE_READ.0;
        /// A peer may run atomics on it.
        const REMOTE_ATOMIC = Flags::IBV_ACCESS_REMOTE_ATOMIC.0;
        /// Windows may be bound to it.
        const MW_BIND = Flags::IBV_ACCESS_MW_BIND.0;
        /// Addresses are offsets from its start.
        const ZERO_BASED = Flags::IBV_ACCESS_ZERO_BASED.0;
        /// Its pages are not pinned, and the device faults them in.
        const ON_DEMAND = Flags::IBV_ACCESS_ON_DEMAND.0;
        /// A promise that an on-demand region has only huge pages.
        const HUGETLB = Flags::IBV_ACCESS_HUGETLB.0;
        /// A peer may flush it for global visibility.
        const FLUSH_GLOBAL = Flags::IBV_ACCESS_FLUSH_GLOBAL.0;
        /// A peer may flush it for persistence.
        const FLUSH_PERSISTENT = Flags::IBV_ACCESS_FLUSH_PERSISTENT.0;
        /// The device may reorder its accesses.
        const RELAXED_ORDERING = Flags::IBV_ACCESS_RELAXED_ORDERING.0;
    }
}

impl Access {
    /// Local write, with remote read, write and atomic.
    pub const FULL: Self = Self::LOCAL_WRITE
        .union(Self::REMOTE_READ)
        .union(Self::REMOTE_WRITE)
        .union(Self::REMOTE_ATOMIC);
}

/// A range of local memory in a work request. The device checks it, and this crate does not.
#[derive(Clone, Copy, Debug)]
pub struct Sge {
    /// The first byte, as the region numbers it.
    pub address: u64,
    /// The length in bytes.
    pub len: usize,
    /// The region's local key.
    pub key: u32,
}

/// A place in the memory of a peer.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    /// The byte, as the peer's region or window numbers it.
    pub address: u64,
    /// The remote key of that region or window.
    pub key: u32,
}

/// What [`Region::reregister`] changes. It keeps whatever is `None`.
#[derive(Clone, Default)]
pub struct Changes<'a> {
    /// Another domain of the same context.
    pub domain: Option<&'a ProtectionDomain>,
    /// Other memory, which the region then names by its own addresses.
    pub memory: Option<(&'a Arc<Mapping>, Range<usize>)>,
    /// Other rights.
    pub access: Option<Access>,
}

/// Registered memory. Dropping it deregisters.
///
/// # It cannot outlive its domain
///
/// A region shares the ownership of its domain, which is deallocated only after its last region.
/// So the caller's own handle may go first:
///
/// ```no_run
/// # use verbs::*;
/// # fn example(domain: ProtectionDomain, fd: std::os::fd::OwnedFd) -> std::io::Result<()> {
/// let region = domain.register_dmabuf(0, 4096, 0, fd, Access::FULL)?;
/// drop(domain);
/// let at = region.remote(0);
/// # Ok(()) }
/// ```
///
/// Dropping is the only way to let go of a domain. The pointer that `ibv_dealloc_pd` would take is
/// out of the caller's reach:
///
/// ```compile_fail,E0624
/// # use verbs::*;
/// # fn example(domain: ProtectionDomain, fd: std::os::fd::OwnedFd) -> std::io::Result<()> {
/// let region = domain.register_dmabuf(0, 4096, 0, fd, Access::FULL)?;
/// drop(domain.as_ptr());
/// let at = region.remote(0);
/// # Ok(()) }
/// ```
///
/// # It cannot outlive its memory
///
/// The kernel holds the dma-buf of a region. Any other region shares the ownership of a
/// [`Mapping`], which is unmapped only after its last region:
///
/// ```no_run
/// # use {std::sync::Arc, verbs::*};
/// # fn example(domain: ProtectionDomain) -> std::io::Result<()> {
/// let memory = Arc::new(Mapping::anonymous(4096)?);
/// let region = domain.register(&memory, 0..4096, 0, Access::FULL)?;
/// drop(memory);
/// let at = region.remote(0);
/// # Ok(()) }
/// ```
///
/// Memory that the region could not keep alive is refused, be it a mapping with a single owner:
///
/// ```compile_fail,E0308
/// # use {std::sync::Arc, verbs::*};
/// # fn example(domain: ProtectionDomain) -> std::io::Result<()> {
/// let memory = Mapping::anonymous(4096)?;
/// let region = domain.register(&memory, 0..4096, 0, Access::FULL)?;
/// drop(memory);
/// let at = region.remote(0);
/// # Ok(()) }
/// ```
///
/// or memory that Rust's references point to:
///
/// ```compile_fail,E0308
/// # use {std::sync::Arc, verbs::*};
/// # fn example(domain: ProtectionDomain) -> std::io::Result<()> {
/// let memory = Arc::new(vec![0u8; 4096]);
/// let region = domain.register(&memory, 0..4096, 0, Access::FULL)?;
/// drop(memory);
/// let at = region.remote(0);
/// # Ok(()) }
/// ```
///
/// Nor can the caller take the mapping back out of the `Arc` to unmap it:
///
/// ```compile_fail,E0507
/// # use {std::sync::Arc, verbs::*};
/// # fn example(domain: ProtectionDomain) -> std::io::Result<()> {
/// let memory = Arc::new(Mapping::anonymous(4096)?);
/// let region = domain.register(&memory, 0..4096, 0, Access::FULL)?;
/// drop(*memory);
/// let at = region.remote(0);
/// # Ok(()) }
/// ```
pub struct Region {
    handle: Handle<ibv_mr, (ProtectionDomain, Option<Arc<Mapping>>)>,
    iova: u64,
}

impl ProtectionDomain {
    /// Registers a range of `mapping`, whose first byte gets the address `iova`.
    pub fn register(
        &self,
        mapping: &Arc<Mapping>,
        range: Range<usize>,
        iova: u64,
        access: Access,
    ) -> io::Result<Region> {
        if range.is_empty() || range.end > mapping.size() {
            return Err(Errno::INVAL.into());
        }
        let start = mapping.as_ptr().wrapping_add(range.start).cast();
        let parents = (self.clone(), Some(Arc::clone(mapping)));
        // SAFETY: The domain is live. The range is inside the mapping, which tolerates writes by
        // a device at any time. Those two are the parents of the new region.
        let handle = unsafe {
            let region = ibv_reg_mr_iova2(self.as_ptr(), start, range.len(), iova, access.bits());
            Handle::new(region, |it| ibv_dereg_mr(it), parents)
        }?;
        Ok(Region { handle, iova })
    }

    /// Registers the whole address space on demand. An offset in the region is an address.
    ///
    /// # Safety
    ///
    /// No request, local or remote, may use the region to write anywhere but to a [`Mapping`] or
    /// to addresses that are not mapped for writing.
    pub unsafe fn register_implicit(&self, access: Access) -> io::Result<Region> {
        let access = (access | Access::ON_DEMAND).bits();
        // SAFETY: The domain is live, and is the only parent of the new region, which holds no
        // memory. The caller answers for what is written through it.
        let handle = unsafe {
            let region = ibv_reg_mr_iova2(self.as_ptr(), ptr::null_mut(), usize::MAX, 0, access);
            Handle::new(region, |it| ibv_dereg_mr(it), (self.clone(), None))
        }?;
        Ok(Region { handle, iova: 0 })
    }

    /// Registers `len` bytes at `offset` in a dma-buf; the first gets the address `iova`.
    ///
    /// The arguments reach the kernel unchecked. The region does not need `fd` to stay open.
    pub fn register_dmabuf(
        &self,
        offset: u64,
        len: usize,
        iova: u64,
        fd: impl AsFd,
        access: Access,
    ) -> io::Result<Region> {
        self.register_raw(offset, len, iova, fd.as_fd().as_raw_fd(), access)
    }

    /// Registers the descriptor -1, which gives `EBADF` if the device supports dma-bufs.
    pub fn probe_dmabuf(&self, len: usize, access: Access) -> io::Result<()> {
        self.register_raw(0, len, 0, -1, access).map(drop)
    }

    fn register_raw(
        &self,
        offset: u64,
        len: usize,
        iova: u64,
        fd: RawFd,
        access: Access,
    ) -> io::Result<Region> {
        let access = access.bits() as i32;
        // SAFETY: The domain is live, and is the only parent of the new region: the kernel takes
        // its own reference to the dma-buf.
        let handle = unsafe {
            let region = ibv_reg_dmabuf_mr(self.as_ptr(), offset, len, iova, fd, access);
            Handle::new(region, |it| ibv_dereg_mr(it), (self.clone(), None))
        }?;
        Ok(Region { handle, iova })
    }
}

impl Region {
    /// Names a range, counted from the start of the region, for a local request.
    pub fn sge(&self, range: Range<usize>) -> Sge {
        Sge {
            address: self.iova.wrapping_add(range.start as u64),
            len: range.len(),
            key: self.fields().lkey,
        }
    }

    /// Names a byte, counted from the start of the region, for a peer's request.
    pub fn remote(&self, offset: usize) -> Remote {
        Remote {
            address: self.iova.wrapping_add(offset as u64),
            key: self.fields().rkey,
        }
    }

    /// Calls `ibv_rereg_mr`, after which the region may have other keys.
    ///
    /// After an error, rxe leaves the region as it was. On other devices it may only be dropped.
    pub fn reregister(&mut self, changes: Changes<'_>) -> io::Result<()> {
        use ibv_rereg_mr_flags as Change;

        let Changes {
            domain,
            memory,
            access,
        } = changes;
        let (mut flags, mut start, mut len) = (0, ptr::null_mut(), 0);
        if let Some(domain) = domain {
            if domain.context().as_ptr() != self.domain().context().as_ptr() {
                return Err(Errno::INVAL.into());
            }
            flags |= Change::IBV_REREG_MR_CHANGE_PD.0;
        }
        if let Some((mapping, range)) = &memory {
            if range.is_empty() || range.end > mapping.size() {
                return Err(Errno::INVAL.into());
            }
            (start, len) = (mapping.as_ptr().wrapping_add(range.start), range.len());
            flags |= Change::IBV_REREG_MR_CHANGE_TRANSLATION.0;
        }
        if access.is_some() {
            flags |= Change::IBV_REREG_MR_CHANGE_ACCESS.0;
        }
        let (flags, rights) = (flags as i32, access.map_or(0, |it| it.bits() as i32));
        let new_domain = domain.map_or(ptr::null_mut(), ProtectionDomain::as_ptr);

        // SAFETY: We borrow the region exclusively. The domain is live and of the same context,
        // and the range is inside a mapping. Both become the region's parents if it now has them.
        unsafe {
            let code = ibv_rereg_mr(self.as_ptr(), flags, new_domain, start.cast(), len, rights);
            // This one only says that the old memory is still kept from `fork`.
            if code != 0 && code != ibv_rereg_mr_err_code::IBV_REREG_MR_ERR_DO_FORK_OLD {
                return Err(io::Error::last_os_error());
            }
            let parents = self.handle.parents_mut();
            if let Some(domain) = domain {
                parents.0 = domain.clone();
            }
            if let Some((mapping, _)) = memory {
                parents.1 = Some(Arc::clone(mapping));
                self.iova = start.addr() as u64;
            }
        }
        Ok(())
    }

    /// Asks the kernel to re-register the region with other access rights.
    ///
    /// This writes the uverbs command itself. `ibv_rereg_mr` would not ask the kernel about a
    /// dma-buf region, nor with an unpatched provider about any region on rxe.
    pub fn change_access(&mut self, access: Access) -> io::Result<()> {
        #[repr(C)]
        struct Command(uapi::ib_uverbs_cmd_hdr, uapi::ib_uverbs_rereg_mr);

        let mut response = uapi::ib_uverbs_rereg_mr_resp::default();
        let command = Command(
            uapi::ib_uverbs_cmd_hdr {
                command: uapi::IB_USER_VERBS_CMD_REREG_MR,
                in_words: (size_of::<Command>() / 4) as u16,
                out_words: (size_of_val(&response) / 4) as u16,
            },
            uapi::ib_uverbs_rereg_mr {
                response: (&raw mut response).expose_provenance() as u64,
                mr_handle: self.fields().handle,
                flags: ibv_rereg_mr_flags::IBV_REREG_MR_CHANGE_ACCESS.0,
                access_flags: access.bits(),
                ..Default::default()
            },
        );
        // SAFETY: Both structs are integers without padding, and the first is 8 bytes long.
        let bytes = unsafe {
            std::slice::from_raw_parts((&raw const command).cast(), size_of::<Command>())
        };
        // SAFETY: The region keeps its context alive, and the context its descriptor open.
        let device = unsafe { BorrowedFd::borrow_raw((*self.fields().context).cmd_fd) };
        rustix::io::write(device, bytes)?;

        // SAFETY: The region is live, and we borrow it exclusively.
        let region = unsafe { &mut *self.as_ptr() };
        (region.lkey, region.rkey) = (response.lkey, response.rkey);
        Ok(())
    }

    pub(crate) fn domain(&self) -> &ProtectionDomain {
        &self.handle.parents().0
    }

    pub(crate) fn as_ptr(&self) -> *mut ibv_mr {
        self.handle.as_ptr()
    }

    fn fields(&self) -> &ibv_mr {
        // SAFETY: The region is live, and its fields only change under a mutable borrow.
        unsafe { &*self.as_ptr() }
    }
}
