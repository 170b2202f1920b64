// SPDX-License-Identifier: GPL-2.0

//! Memory windows of type 1.

use std::{io, ops::Range, ptr};

use rdma_sys::*;
use rustix::io::Errno;

use crate::{
    Access, ProtectionDomain, QueuePair, Region, Remote,
    handle::{Handle, check},
};

/// A second key to part of a region, which cannot be deregistered while the window is on it.
pub struct Window<'region> {
    handle: Handle<ibv_mw, ProtectionDomain>,
    region: &'region Region,
}

impl<'region> Window<'region> {
    /// Allocates a window for `region`, which gives no access until it is bound.
    pub fn new(region: &'region Region) -> io::Result<Self> {
        let domain = region.domain();
        // SAFETY: The domain is live, and is the only object that the new window points to.
        let handle = unsafe {
            let window = ibv_alloc_mw(domain.as_ptr(), ibv_mw_type::IBV_MW_TYPE_1);
            Handle::new(
                window.unwrap_or(ptr::null_mut()),
                ibv_dealloc_mw,
                domain.clone(),
            )
        }?;
        Ok(Self { handle, region })
    }

    /// Posts a request to open the window on `range`, and returns where a peer will find that.
    pub fn bind(
        &mut self,
        queue: &QueuePair,
        id: u64,
        range: Range<usize>,
        access: Access,
    ) -> io::Result<Remote> {
        if !queue.reliable || queue.domain().as_ptr() != self.region.domain().as_ptr() {
            return Err(Errno::INVAL.into());
        }
        let address = self.region.remote(range.start).address;
        let mut bind = ibv_mw_bind {
            wr_id: id,
            send_flags: ibv_send_flags::IBV_SEND_SIGNALED.0,
            bind_info: ibv_mw_bind_info {
                mr: self.region.as_ptr(),
                addr: address,
                length: range.len() as u64,
                mw_access_flags: access.bits(),
            },
        };
        // SAFETY: The three objects are live and of one domain. The call updates the window's
        // key, and we borrow the window exclusively.
        let key = unsafe {
            check(ibv_bind_mw(queue.as_ptr(), self.handle.as_ptr(), &mut bind))?;
            (*self.handle.as_ptr()).rkey
        };
        Ok(Remote { address, key })
    }
}
