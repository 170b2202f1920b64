// SPDX-License-Identifier: GPL-2.0

//! A dma-buf whose contents are known, and regions on it.

use std::{ops::Range, os::fd::OwnedFd};

use verbs::{Access, dmabuf};

use super::{Exporter, IOVA, Nic, Outcome, Registered, View};

/// A dma-buf, filled with a pattern. Dropping it closes the descriptor, mapping and handle.
pub struct Buffer {
    pub fd: OwnedFd,
    pub view: View,
    handle: Option<gpusim::Buffer>,
}

impl Buffer {
    pub fn new(exporter: Exporter, size: usize) -> Outcome<Self> {
        let (fd, handle) = exporter.export(size)?;
        Self::fill(fd, handle, size)
    }

    pub fn on_gpu(handle: gpusim::Buffer) -> Outcome<Self> {
        let size = handle.size();
        Self::fill(handle.export()?, Some(handle), size)
    }

    /// Takes a dma-buf of `size` bytes that is not gpusim's.
    pub fn of(fd: OwnedFd, size: usize) -> Outcome<Self> {
        Self::fill(fd, None, size)
    }

    pub fn size(&self) -> usize {
        self.view.mapping.size()
    }

    #[track_caller]
    pub fn gpu(&self) -> &gpusim::Buffer {
        self.handle.as_ref().expect("the buffer is not gpusim's")
    }

    /// Registers the whole buffer at [`IOVA`], for every kind of access.
    pub fn register(&self, nic: &Nic) -> Outcome<Registered> {
        self.register_part(nic, 0..self.size(), IOVA, Access::FULL)
    }

    pub fn register_part(
        &self,
        nic: &Nic,
        range: Range<usize>,
        iova: u64,
        access: Access,
    ) -> Outcome<Registered> {
        let offset = range.start;
        let region =
            nic.domain
                .register_dmabuf(offset as u64, range.len(), iova, &self.fd, access)?;
        Ok(Registered::new(region, offset, &self.view))
    }

    /// Asserts that every byte agrees with the shadow.
    pub fn verify(&self) -> Outcome {
        Ok(dmabuf::cpu_access(&self.fd, || self.view.verify())?)
    }

    /// Has the reservation object forget the fence of the last move, and with it how that ended.
    pub fn forget_move(&self) -> Outcome {
        Ok(dmabuf::import_fence(
            &self.fd,
            dmabuf::export_fence(&self.fd)?,
        )?)
    }

    fn fill(fd: OwnedFd, handle: Option<gpusim::Buffer>, size: usize) -> Outcome<Self> {
        let view = dmabuf::cpu_access(&fd, || View::of(&fd, 0..size))??;
        Ok(Self { fd, view, handle })
    }
}
