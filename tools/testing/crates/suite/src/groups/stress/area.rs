// SPDX-License-Identifier: GPL-2.0

//! A piece of registered memory, of any kind, with its shadow.

use std::{fmt, io, ops::Range, os::fd::OwnedFd};

use gpusim::{AllocFlags, Device, Placement};
use rustix::io::Errno;
use svm::Svm;
use verbs::Access;

use super::board::{Count, Desk};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A gpusim buffer that is free to move.
    Movable,
    /// A gpusim buffer that its region pins.
    Pinned,
    Udmabuf,
    Heap,
    /// Ordinary memory in an on-demand region.
    OnDemand,
    /// Ordinary memory in an ordinary region.
    Host,
}

/// What areas are made from, and report to.
pub struct Site {
    pub nic: Nic,
    pub device: Device,
    pub svm: Option<Svm>,
    pub desk: Desk,
}

impl Site {
    /// Lets a request for VRAM be refused, since other workers may take what it has freed.
    #[track_caller]
    pub fn unless_full<T>(&self, result: io::Result<T>) -> Outcome<Option<T>> {
        match result {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOMEM) => {
                self.desk.add(Count::Refusals, 1);
                Ok(None)
            }
            result => Ok(Some(result?)),
        }
    }

    fn alloc(&self, size: usize, flags: AllocFlags) -> Outcome<(OwnedFd, Option<gpusim::Buffer>)> {
        let alloc = |placement| self.device.alloc_with(size, placement, flags);
        let buffer = match self.unless_full(alloc(Placement::Vram))? {
            Some(buffer) => buffer,
            None => alloc(Placement::System)?,
        };
        Ok((buffer.export()?, Some(buffer)))
    }
}

/// The region is dropped last, so it is what frees a dma-buf.
pub struct Area {
    pub kind: Kind,
    number: usize,
    pub view: View,
    pub fd: Option<OwnedFd>,
    pub handle: Option<gpusim::Buffer>,
    /// The bytes that the region covers.
    pub window: Range<usize>,
    region: Option<Registered>,
}

impl Area {
    pub fn new(site: &Site, kind: Kind, number: usize) -> Outcome<Self> {
        // Small buffers move quickly. A few are large enough to have a second extent.
        let large = kind == Kind::Movable && fastrand::u8(..16) == 0;
        let size = fastrand::usize(4..=12) * PAGE + if large { EXTENT } else { 0 };
        site.desk
            .note(format_args!("create {kind:?}#{number} of {size:#x} bytes"));
        let dmabuf = match kind {
            Kind::Movable => Some(site.alloc(size, AllocFlags::empty())?),
            Kind::Pinned => Some(site.alloc(size, AllocFlags::NO_MAP_CPU)?),
            Kind::Udmabuf => Some(Exporter::Udmabuf.export(size)?),
            Kind::Heap => Some(Exporter::Heap.export(size)?),
            Kind::OnDemand | Kind::Host => None,
        };
        let (view, fd, handle) = match dmabuf {
            Some((fd, handle)) => (View::of(&fd, 0..size)?, Some(fd), handle),
            None => (View::host(size)?, None, None),
        };
        let mut area = Self {
            kind,
            number,
            view,
            fd,
            handle,
            window: 0..size,
            region: None,
        };
        area.register(site)?;
        Ok(area)
    }

    pub fn size(&self) -> usize {
        self.view.mapping.size()
    }

    /// Whether it is a dma-buf that has neither a descriptor nor a handle any more.
    pub fn is_closed(&self) -> bool {
        self.fd.is_none() && !matches!(self.kind, Kind::OnDemand | Kind::Host)
    }

    /// Registers an area that is not closed. A region on a dma-buf leaves out a little at each end.
    pub fn register(&mut self, site: &Site) -> Outcome {
        let (nic, view) = (&site.nic, &self.view);
        self.region = Some(match (&self.fd, self.kind) {
            (Some(fd), _) => {
                self.window = fastrand::usize(..200)..self.size() - fastrand::usize(..200);
                let (offset, len) = (self.window.start as u64, self.window.len());
                let domain = &nic.domain;
                let region =
                    domain.register_dmabuf(offset, len, IOVA + offset, fd, Access::FULL)?;
                Registered::new(region, self.window.start, view)
            }
            (None, Kind::OnDemand) => paged::register(nic, view, paged::ON_DEMAND)?,
            (None, _) => paged::register(nic, view, Access::FULL)?,
        });
        Ok(())
    }

    pub fn deregister(&mut self) {
        self.region = None;
    }

    pub fn at(&self, range: Range<usize>) -> Span {
        let region = self.region.as_ref().expect("the area is registered");
        region.at(range)
    }

    /// Asserts that every byte agrees with the shadow.
    pub fn check_all(&self, site: &Site) -> Outcome {
        site.desk.note(format_args!("check all of {self}"));
        self.check(site, 0..self.size())
    }

    /// Asserts that a range agrees with the shadow, and counts the bytes that do not.
    pub fn check(&self, site: &Site, range: Range<usize>) -> Outcome {
        let expected = self.view.shadow.read(range.clone());
        // A look by the CPU takes pages out of VRAM, so the GPU does most of the looking.
        let by_gpu = self.kind == Kind::OnDemand && fastrand::u8(..4) != 0;
        let svm = site.svm.as_ref().filter(|_| by_gpu);
        if let Some(svm) = svm {
            let addresses = svm::addresses(&self.view.mapping, range.clone());
            if svm.checksum(addresses)? == gpusim::checksum(&expected) {
                return Ok(());
            }
        }

        let found = self.view.mapping.read(range.clone());
        if found != expected {
            let wrong = found.iter().zip(&expected).filter(|(a, b)| a != b).count();
            site.desk.add(Count::WrongBytes, wrong);
            eprintln!("{self} differs from its shadow");
            same_bytes(range.start, &found, &expected);
        }
        assert!(
            svm.is_none(),
            "the GPU found wrong bytes in {range:#x?} of {self}, and the CPU did not"
        );
        Ok(())
    }
}

impl fmt::Display for Area {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}#{}", self.kind, self.number)
    }
}
