// SPDX-License-Identifier: GPL-2.0

//! What happens to memory under a round of transfers, and must not change their result.

use std::time::Duration;

use gpusim::{Move, Placement};
use svm::Svm;

use super::{
    area::{Area, Kind},
    board::Count,
    worker::{ON_DEMAND, Worker},
};
use crate::support::{Outcome, PAGE};

fn random_placement() -> Placement {
    match fastrand::u8(..4) {
        0 => Placement::System,
        _ => Placement::Vram,
    }
}

impl Worker {
    pub fn disturb(&self) -> Outcome {
        if let Some(svm) = self.site.svm.as_ref().filter(|_| fastrand::u8(..3) == 0) {
            self.migrate(svm)?;
        }
        if fastrand::u8(..16) == 0 {
            self.squeeze()?;
        }
        let delay = match fastrand::u8(..8) {
            0 => Duration::from_micros(fastrand::u64(1..4000)),
            _ => Duration::ZERO,
        };
        match self.choose(|area| area.kind == Kind::Movable && !area.is_closed()) {
            Some(index) => self.start_move(&self.areas[index], delay),
            None => Ok(()),
        }
    }

    /// Starts to move an area, if it is one that can be told to.
    pub fn start_move(&self, area: &Area, delay: Duration) -> Outcome {
        let (Kind::Movable, Some(handle)) = (area.kind, &area.handle) else {
            return Ok(());
        };
        let (desk, to) = (&self.site.desk, random_placement());
        desk.note(format_args!("move {area} to {to:?} after {delay:?}"));
        let started = handle.start_move(Move::to(to).after(delay));
        if self.site.unless_full(started)?.is_some() {
            desk.add(Count::Moves, 1);
        }
        Ok(())
    }

    fn migrate(&self, svm: &Svm) -> Outcome {
        let (area, to) = (&self.areas[ON_DEMAND], random_placement());
        let pages = area.size() / PAGE;
        let first = fastrand::usize(..pages);
        let end = fastrand::usize(first + 1..=pages);
        let desk = &self.site.desk;
        desk.note(format_args!(
            "migrate pages {first}..{end} of {area} to {to:?}"
        ));
        let addresses = svm::addresses(&area.view.mapping, first * PAGE..end * PAGE);
        self.site.unless_full(svm.migrate(addresses, to))?;
        Ok(())
    }

    /// Briefly takes more VRAM than is free, which evicts the buffers and pages of any worker.
    fn squeeze(&self) -> Outcome {
        let (site, info) = (&self.site, self.site.device.info()?);
        let free = info.vram_size.saturating_sub(info.vram_used) as usize;
        let unpinned = (info.vram_size - info.vram_pinned) as usize;
        let size = unpinned.min(free + fastrand::usize(1..=32) * PAGE);
        site.desk.note(format_args!("take {size:#x} bytes of VRAM"));
        site.unless_full(site.device.alloc(size, Placement::Vram))?;
        Ok(())
    }
}
