// SPDX-License-Identifier: GPL-2.0

//! The ends that an area comes to. Each starts with a check of all its bytes.

use std::time::Duration;

use verbs::Status;

use super::{
    area::Area,
    board::Count,
    traffic::{ATOMIC_LEN, Job, Place, random_op},
    worker::{HOST, Worker},
};
use crate::support::{KIB, Op, Outcome, Stop};

/// The READs that race with the loss of their memory.
const RACERS: usize = 4;

#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// The descriptor and the handle are closed, and the region stays in use.
    Close,
    Revoke,
    /// The region goes, and the same memory is registered again.
    Deregister,
    /// The area is freed: one that was closed, if there is one.
    Replace,
}

impl Event {
    /// In this order at most one area is closed, so every event finds an area that suits it.
    pub const CYCLE: [Self; 5] = [
        Self::Close,
        Self::Revoke,
        Self::Deregister,
        Self::Replace,
        Self::Replace,
    ];
}

impl Worker {
    pub fn undergo(&mut self, event: Event) -> Outcome {
        let index = match event {
            Event::Close | Event::Deregister => self.choose(|area| area.fd.is_some()),
            Event::Revoke => self.choose(|area| area.handle.is_some()),
            Event::Replace => self.choose(Area::is_closed).or(self.choose(|_| true)),
        };
        let index = index.ok_or_else(|| Stop::fail(format!("no area suits {event:?}")))?;
        self.areas[index].check_all(&self.site)?;

        let count = match event {
            Event::Close => {
                let area = &mut self.areas[index];
                self.site.desk.note(format_args!("close {area}"));
                (area.fd, area.handle) = (None, None);
                Count::Closes
            }
            Event::Revoke => {
                self.take_away(index, "revoke", random_op(), |area| {
                    Ok(area.handle.as_ref().expect("it was chosen so").revoke()?)
                })?;
                self.renew(index)?;
                Count::Revocations
            }
            Event::Deregister => {
                self.take_away(index, "deregister", Op::WRITE, |area| {
                    area.deregister();
                    Ok(())
                })?;
                self.areas[index].register(&self.site)?;
                self.areas[index].check_all(&self.site)?;
                Count::Deregistrations
            }
            Event::Replace => {
                self.renew(index)?;
                Count::Replacements
            }
        };
        self.site.desk.add(count, 1);
        Ok(())
    }

    /// Has `take` put an area out of reach while READs of it are in flight.
    ///
    /// Each READ brings the right bytes or fails. If none fails, `probe` follows and has to.
    fn take_away(
        &mut self,
        index: usize,
        what: &str,
        probe: Op,
        take: impl FnOnce(&mut Area) -> Outcome,
    ) -> Outcome {
        let pair = fastrand::usize(..self.pairs.len());
        // Each is one packet, so one that fails has stored nothing.
        let job = |op, lane: usize| {
            let (start, len) = (lane * KIB + 1, fastrand::usize(ATOMIC_LEN..KIB));
            let range = start..start + len;
            self.areas[HOST].view.scribble(range.clone());
            Job {
                op,
                pair,
                subject: self.random_place(index, len),
                other: Place { area: HOST, range },
            }
        };
        let racers: Vec<_> = (0..RACERS).map(|lane| job(Op::READ, lane)).collect();
        let probe = self.transfer(&job(probe, RACERS));

        if fastrand::bool() {
            // The READs are then likely to be waiting for the fence.
            self.start_move(&self.areas[index], Duration::from_millis(20))?;
        }
        let racers = racers.iter().map(|job| self.post(job));
        let racers = racers.collect::<Outcome<Vec<_>>>()?;
        let area = &mut self.areas[index];
        self.site.desk.note(format_args!("{what} {area}"));
        take(area)?;

        let mut denials = 0;
        for mut racer in racers {
            match (racer.status()?, denials) {
                (Status::SUCCESS, 0) => racer.finish()?,
                (Status::REM_ACCESS_ERR, 0) | (Status::WR_FLUSH_ERR, 1..) => denials += 1,
                (status, _) => {
                    let message = format!("{racer:?} gave {status:?} after {denials} failures");
                    return Err(Stop::fail(message));
                }
            }
        }
        if denials == 0 {
            probe.post(&self.pairs[pair])?.denied()?;
            denials += 1;
        }
        self.site.desk.add(Count::Denials, denials);
        self.reconnect(pair)?;
        self.areas[HOST].check_all(&self.site)
    }
}
