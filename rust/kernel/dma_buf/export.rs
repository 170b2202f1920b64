// SPDX-License-Identifier: GPL-2.0

//! Exporting a buffer that may move.
//!
//! An [`Exporter`] answers one question: which [`Memory`] holds a given byte of the buffer now.
//! DMA mappings, kernel mappings and user mappings are all built from that answer. Each keeps the
//! storage behind it alive, so an exporter that forgets [`BackingGuard::invalidate`] serves stale
//! data, but never freed memory.
//!
//! A dma-buf is all of a buffer, or else the ranges of one or more buffers in [`Parts`].
//!
//! # Examples
//!
//! A buffer that never moves:
//!
//! ```
//! use core::ops::Range;
//! use kernel::{
//!     dma_buf::export::{
//!         Backing,
//!         ExportOptions,
//!         Exporter,
//!         Extent,
//!         Memory,
//!         Peer, //
//!     },
//!     page::PAGE_SIZE,
//!     sync::Arc, //
//! };
//!
//! struct Fixed;
//!
//! #[vtable]
//! impl Exporter for Fixed {
//!     const NAME: &'static CStr = c"fixed";
//!     type State = Arc<Memory>;
//!     type Storage = Memory;
//!     type Attached = ();
//!
//!     fn attach(&self, _peer: &Peer) -> Result {
//!         Ok(())
//!     }
//!
//!     fn extent(&self, memory: &mut Arc<Memory>, _: Range<usize>) -> Result<Extent<Memory>> {
//!         Extent::new(memory.clone(), 0..memory.size(), 0)
//!     }
//! }
//!
//! let memory = Arc::new(Memory::system(PAGE_SIZE)?, GFP_KERNEL)?;
//! let backing = Backing::new(memory, PAGE_SIZE)?;
//! let dmabuf = backing.export(Arc::new(Fixed, GFP_KERNEL)?, ExportOptions::default())?;
//!
//! assert_eq!(dmabuf.size(), PAGE_SIZE);
//! assert!(dmabuf.is_writable());
//! # Ok::<(), Error>(())
//! ```

use crate::{
    device::Device,
    prelude::*,
    types::Opaque, //
};
use core::ops::Range;

mod backing;
#[cfg(CONFIG_PCI_P2PDMA)]
mod bar;
mod extent;
mod memory;
mod mmap;
mod ops;
mod parts;
mod sg;

pub use self::{
    backing::{
        Backing,
        BackingGuard, //
    },
    extent::Extent,
    memory::Memory,
    parts::Parts, //
};

/// The driver's side of an exported buffer.
///
/// The methods that get the [`Exporter::State`] run under the reservation lock, and the others
/// without it.
#[vtable]
pub trait Exporter: Send + Sync + Sized + 'static {
    /// The name in `fdinfo` and debugfs.
    const NAME: &'static CStr;

    /// What the reservation lock protects: above all, where the buffer is.
    type State: Send;

    /// The claim on a place in [`Memory`].
    ///
    /// It is dropped once nothing maps it, which may be under the reservation lock.
    type Storage: AsRef<Memory> + Send + Sync;

    /// What is kept for each importer until it detaches.
    type Attached: Send;

    /// Accepts or refuses an importer.
    ///
    /// Until the importer detaches, the buffer should stay in memory that it [`Peer::reaches`].
    /// This and [`Exporter::pin`] are called once for each part of the dma-buf.
    fn attach(&self, peer: &Peer) -> Result<Self::Attached>;

    /// Keeps the buffer in place until the matching [`Exporter::unpin`].
    ///
    /// The contents must be usable on return. `revocable` tells whether invalidation would make the
    /// importer let go. A `vmap` takes a pin too, and counts as revocable, because the core does
    /// not say who asks for it.
    fn pin(&self, _state: &mut Self::State, _revocable: bool) -> Result {
        Ok(())
    }

    /// Undoes one [`Exporter::pin`].
    fn unpin(&self, _state: &mut Self::State, _revocable: bool) {}

    /// Returns an extent that holds the first byte of `wanted`, and as much more of it as it can.
    ///
    /// `wanted` is not empty and lies within the buffer. During a move the answer is the new place,
    /// because the caller waits for the move's fence. Once a move has failed, this should fail too.
    fn extent(
        &self,
        state: &mut Self::State,
        wanted: Range<usize>,
    ) -> Result<Extent<Self::Storage>>;
}

/// How a buffer is exported. By default it is writable, and has movable CPU mappings.
#[derive(Clone, Copy, Default)]
pub struct ExportOptions {
    /// Open the file of the dma-buf for reading only.
    pub read_only: bool,
    /// Leave out `map_cpu`, so that an importer has to pin the buffer to reach it with the CPU.
    pub no_map_cpu: bool,
}

/// An importer, as its exporter sees it.
///
/// # Invariants
///
/// The attachment's `dev`, `peer2peer` and `importer_ops` are set, and do not change.
#[repr(transparent)]
pub struct Peer(Opaque<bindings::dma_buf_attachment>);

impl Peer {
    /// # Safety
    ///
    /// `ptr` must be an attachment that the core handed to a callback which outlasts `'a`.
    unsafe fn from_raw<'a>(ptr: *mut bindings::dma_buf_attachment) -> &'a Self {
        // SAFETY: `Self` is transparent, and the core sets those fields before any callback.
        unsafe { &*ptr.cast() }
    }

    fn as_raw(&self) -> *mut bindings::dma_buf_attachment {
        self.0.get()
    }

    fn dev(&self) -> *mut bindings::device {
        // SAFETY: By the type invariant, the field is set and does not change.
        unsafe { (*self.as_raw()).dev }
    }

    /// Returns the importer's device.
    pub fn device(&self) -> &Device {
        // SAFETY: The importer keeps its device alive while it is attached.
        unsafe { Device::from_raw(self.dev()) }
    }

    /// Returns whether the importer has attached for CPU access only.
    ///
    /// Its [`Peer::device`] then only names it.
    pub fn is_cpu_only(&self) -> bool {
        // SAFETY: By the type invariant, what this reads is set and does not change.
        unsafe { bindings::dma_buf_attach_cpu_only(self.as_raw()) }
    }

    fn does_dma(&self) -> bool {
        // SAFETY: The importer keeps its device alive while it is attached.
        !self.is_cpu_only() && !unsafe { (*self.dev()).dma_mask }.is_null()
    }

    /// Returns whether the importer can use the buffer while it is in `memory`.
    ///
    /// The CPU reaches everything. An importer uses that if it [says so](Peer::is_cpu_only),
    /// whatever its device is, or else if its device cannot do DMA.
    pub fn reaches(&self, memory: &Memory) -> bool {
        !self.does_dma() || memory.is_reachable_by(self)
    }
}
