// SPDX-License-Identifier: GPL-2.0

//! Page migration, with each allocation failing in turn.

use std::ops::Range;

use gpusim::{Placement, checksum};
use svm::Svm;

use super::sweep::Sweep;
use crate::{
    runner::{Group, add},
    support::*,
};

const PAGES: usize = 4;
const SIZE: usize = PAGES * PAGE;

pub fn tests(group: &mut Group) {
    add!(
        group,
        no_memory_to_migrate_to_vram,
        no_memory_to_migrate_to_system,
        no_memory_to_fault_back
    );
}

/// Ordinary memory with known contents, and a device that it can migrate to.
struct Pages {
    svm: Svm,
    view: View,
    /// The pages that the device held before it had any of these.
    others: u64,
}

impl Pages {
    fn new() -> Outcome<Self> {
        let svm = gpu::open_svm(gpu::SMALL)?;
        Ok(Self {
            others: svm.info()?.resident,
            view: View::host(SIZE)?,
            svm,
        })
    }

    fn addresses(&self) -> Range<usize> {
        svm::addresses(&self.view.mapping, 0..SIZE)
    }

    /// Gives the pages new contents, so that an old copy is wrong, and puts them in `place`.
    fn renew(&self, place: Placement) -> Outcome {
        self.view.scribble(0..SIZE);
        self.svm.migrate(self.addresses(), place)?;
        assert_eq!(self.count_in(place)?, PAGES);
        Ok(())
    }

    fn count_in(&self, place: Placement) -> Outcome<usize> {
        let places = self.svm.residency(self.addresses())?;
        assert!(!places.contains(&None), "a page is nowhere: {places:?}");
        Ok(places.iter().filter(|&&its| its == Some(place)).count())
    }

    /// Checks the bytes where they are, and again once the CPU has fetched them from VRAM.
    fn verify(&self) -> Outcome {
        self.device_holds(self.count_in(Placement::Vram)?)?;
        assert_eq!(
            self.svm.checksum(self.addresses())?,
            checksum(&self.view.shadow.read(0..SIZE))
        );
        self.view.verify();
        self.device_holds(0)
    }

    #[track_caller]
    fn device_holds(&self, pages: usize) -> Outcome {
        eventually("the device holds no page that is not mapped", || {
            Ok(self.svm.info()?.resident <= self.others + pages as u64)
        })
    }
}

/// A migration that lacks memory either fails or leaves pages behind.
fn migrate(from: Placement, to: Placement) -> Outcome {
    let (mut sweep, pages) = (Sweep::new()?, Pages::new()?);

    while !sweep.is_done() {
        pages.renew(from)?;
        if let Some(moved) = sweep.attempt(|| pages.svm.migrate(pages.addresses(), to))? {
            assert_eq!(pages.count_in(to)?, moved);
            assert!(
                moved == PAGES || !sweep.is_done(),
                "only {moved} pages moved"
            );
        }
        pages.verify()?;
    }
    sweep.assert_injected();
    Ok(())
}

fn no_memory_to_migrate_to_vram() -> Outcome {
    migrate(Placement::System, Placement::Vram)
}

fn no_memory_to_migrate_to_system() -> Outcome {
    migrate(Placement::Vram, Placement::System)
}

/// A page fault has no errno to give, so it has to be tried again.
fn no_memory_to_fault_back() -> Outcome {
    let (mut sweep, pages) = (Sweep::new()?, Pages::new()?);
    let range = PAGE + 1..PAGE + 100;

    while !sweep.is_done() {
        pages.renew(Placement::Vram)?;
        let found = sweep.attempt(|| Ok(pages.view.mapping.read(range.clone())))?;
        assert_eq!(found, Some(pages.view.shadow.read(range.clone())));
        pages.verify()?;
    }
    sweep.assert_injected();
    Ok(())
}
