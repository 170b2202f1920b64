// SPDX-License-Identifier: GPL-2.0

//! What the pagemap calls. None of it sleeps.

use crate::storage::{
    Vram,
    POISON, //
};
use kernel::{
    device::Device,
    dma_buf::export::Memory,
    io::{
        Io,
        IoSysMap, //
    },
    mm::pagemap::{
        Migration,
        Owner, //
    },
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Relaxed,
            Release, //
        },
        barrier::{
            mb,
            Write, //
        },
        Arc, //
    },
    uapi, //
};

/// Ends the list of vacant blocks. No block has this arrival.
const END: u64 = u64::MAX;

pub(super) struct Counters {
    to_vram: Atomic<u64>,
    to_system: Atomic<u64>,
    evicted: Atomic<u64>,
    /// The arrival of the block that became vacant last, whose [`Link`] names the one before.
    ///
    /// Blocks are added one by one and taken all at once, so the list needs no lock.
    vacant: Atomic<u64>,
    /// How often eviction or a sweep has looked at a block.
    pub(super) visits: Atomic<u64>,
}

impl Counters {
    pub(super) fn new() -> Result<Arc<Self>> {
        let counters = Self {
            to_vram: Atomic::new(0),
            to_system: Atomic::new(0),
            evicted: Atomic::new(0),
            vacant: Atomic::new(END),
            visits: Atomic::new(0),
        };
        Ok(Arc::new(counters, GFP_KERNEL)?)
    }

    pub(super) fn has_vacancies(&self) -> bool {
        self.vacant.load(Relaxed) != END
    }

    /// Takes the whole list of vacant blocks, and returns the arrival of its first.
    pub(super) fn take_vacancies(&self) -> u64 {
        self.vacant.xchg(END, Acquire)
    }

    pub(super) fn report(&self) -> uapi::gpusim_svm_info {
        uapi::gpusim_svm_info {
            to_vram: self.to_vram.load(Relaxed),
            to_system: self.to_system.load(Relaxed),
            evicted: self.evicted.load(Relaxed),
            ..Default::default()
        }
    }
}

/// A block's link in the list of vacant blocks.
#[derive(Clone)]
pub(super) struct Link(Arc<Atomic<u64>>);

impl Link {
    pub(super) fn new() -> Result<Self> {
        Ok(Self(Arc::new(Atomic::new(END), GFP_KERNEL)?))
    }

    /// Returns the arrival of the next block in the list.
    pub(super) fn next(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// What the pages of one block share. Dropping it adds the block to the list of vacant ones.
pub(crate) struct Lease {
    arrival: u64,
    link: Link,
    counters: Arc<Counters>,
    no_peer: bool,
}

impl Lease {
    pub(super) fn new(arrival: u64, link: Link, counters: Arc<Counters>, no_peer: bool) -> Self {
        Self {
            arrival,
            link,
            counters,
            no_peer,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let list = &self.counters.vacant;
        let mut first = list.load(Relaxed);
        loop {
            self.link.0.store(first, Relaxed);
            match list.cmpxchg(first, self.arrival, Release) {
                Ok(_) => break,
                Err(now) => first = now,
            }
        }
    }
}

pub(crate) struct Pages {
    vram: Arc<Vram>,
    counters: Arc<Counters>,
}

impl Pages {
    pub(super) fn new(vram: Arc<Vram>, counters: Arc<Counters>) -> Self {
        Self { vram, counters }
    }
}

impl Owner for Pages {
    type Lease = Lease;

    fn memory(&self, index: usize) -> Result<IoSysMap<'_, [u8]>> {
        self.vram.memory.view(index * PAGE_SIZE, PAGE_SIZE)
    }

    fn bar_offset(&self, index: usize) -> Option<(&Memory, usize)> {
        Some((&self.vram.memory, index * PAGE_SIZE))
    }

    fn allows_peer(&self, lease: &Lease, _peer: &Device) -> bool {
        !lease.no_peer
    }

    fn migrated(&self, why: Migration, pages: usize) {
        let (counters, pages) = (&self.counters, pages as u64);
        match why {
            Migration::In => counters.to_vram.add(pages, Relaxed),
            Migration::Out | Migration::Evicted => counters.to_system.add(pages, Relaxed),
        }
        if why == Migration::Evicted {
            counters.evicted.add(pages, Relaxed);
        }
    }

    fn freed(&self, index: usize) {
        if let Ok(memory) = self.memory(index) {
            memory.copy_from_slice(&POISON);
            // The poison must land before the next user's data does.
            mb(Write);
        }
    }
}
