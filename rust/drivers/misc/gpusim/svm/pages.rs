// SPDX-License-Identifier: GPL-2.0

//! What the pagemap calls. None of it sleeps.

use crate::storage::{
    Vram,
    POISON, //
};
use kernel::{
    device::Device,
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
            Full,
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

pub(super) struct Counters {
    to_vram: Atomic<u64>,
    to_system: Atomic<u64>,
    evicted: Atomic<u64>,
    /// The blocks that became vacant since the last sweep.
    vacancies: Atomic<usize>,
}

impl Counters {
    pub(super) fn new() -> Result<Arc<Self>> {
        let counters = Self {
            to_vram: Atomic::new(0),
            to_system: Atomic::new(0),
            evicted: Atomic::new(0),
            vacancies: Atomic::new(0),
        };
        Ok(Arc::new(counters, GFP_KERNEL)?)
    }

    pub(super) fn take_vacancies(&self) -> bool {
        self.vacancies.xchg(0, Full) != 0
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

/// Tells whether a [`Lease`] has ended.
pub(super) struct Vacancy(Arc<Atomic<bool>>);

impl Vacancy {
    pub(super) fn has_come(&self) -> bool {
        self.0.load(Acquire)
    }
}

/// What the pages of one block share.
pub(super) struct Lease {
    vacancy: Vacancy,
    counters: Arc<Counters>,
    no_peer: bool,
}

impl Lease {
    pub(super) fn new(counters: Arc<Counters>, no_peer: bool) -> Result<(Arc<Self>, Vacancy)> {
        let vacant = Arc::new(Atomic::new(false), GFP_KERNEL)?;
        let lease = Self {
            vacancy: Vacancy(vacant.clone()),
            counters,
            no_peer,
        };
        Ok((Arc::new(lease, GFP_KERNEL)?, Vacancy(vacant)))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.vacancy.0.store(true, Release);
        self.counters.vacancies.fetch_add(1, Full);
    }
}

pub(super) struct Pages {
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
