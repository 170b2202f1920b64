// SPDX-License-Identifier: GPL-2.0

//! A round of random transfers, all in flight at once.
//!
//! No two of a round share a byte, so the result does not depend on their order.

use std::ops::Range;

use super::{area::Kind, board::Count, worker::Worker};
use crate::support::{EXTENT, Op, Outcome, PAGE, Pending, Transfer};

const TRANSFERS: usize = 12;
/// The bytes on each side of a transfer that are checked with it.
const GUARD: usize = 64;
/// Enough bytes to hold an aligned word, wherever they start.
pub const ATOMIC_LEN: usize = 16;

/// A range of one of the worker's areas.
#[derive(Clone)]
pub struct Place {
    pub area: usize,
    pub range: Range<usize>,
}

impl Place {
    fn overlaps(&self, other: &Self) -> bool {
        let (a, b) = (&self.range, &other.range);
        self.area == other.area && a.start < b.end && b.start < a.end
    }
}

/// A transfer that has yet to be posted. [`Op`] says at which end `subject` is.
pub struct Job {
    pub op: Op,
    pub pair: usize,
    pub subject: Place,
    pub other: Place,
}

pub fn random_op() -> Op {
    Op::ALL[fastrand::usize(..Op::ALL.len())]
}

/// Most messages are small, since soft-RoCE takes its time by the packet.
fn random_len(op: Op) -> usize {
    match fastrand::u8(..100) {
        _ if op.verb().is_atomic() => ATOMIC_LEN,
        ..80 => fastrand::usize(1..=256),
        80..97 => fastrand::usize(257..=1500),
        _ => fastrand::usize(1501..=9001),
    }
}

/// `len` bytes of `window`: mostly at an odd offset, and often across a border or at an end.
fn random_range(window: &Range<usize>, len: usize) -> Range<usize> {
    let across = |border: usize| border.saturating_sub(fastrand::usize(..=len));
    let start = match fastrand::u8(..32) {
        0 => window.start,
        1 => window.end,
        2..8 if window.end > EXTENT => across(EXTENT),
        2..12 => across(fastrand::usize(1..=window.end / PAGE) * PAGE),
        12..16 => fastrand::usize(window.start..=window.end - len),
        _ => fastrand::usize(window.start..=window.end - len) | 1,
    };
    let start = start.clamp(window.start, window.end - len);
    start..start + len
}

impl Worker {
    pub fn round(&self) -> Outcome {
        let jobs = self.plan();
        let disturbance = fastrand::usize(..=jobs.len());
        let post =
            |jobs: &[Job]| -> Outcome<Vec<_>> { jobs.iter().map(|job| self.post(job)).collect() };
        let early = post(&jobs[..disturbance])?;
        self.disturb()?;
        let late = post(&jobs[disturbance..])?;

        self.site.desk.note(format_args!("wait for completions"));
        let mut posted = early.into_iter().chain(late);
        posted.try_for_each(Pending::finish)?;
        jobs.iter().try_for_each(|job| self.confirm(job))
    }

    pub fn random_place(&self, area: usize, len: usize) -> Place {
        let range = random_range(&self.areas[area].window, len);
        Place { area, range }
    }

    pub fn post(&self, job: &Job) -> Outcome<Pending> {
        self.transfer(job).post(&self.pairs[job.pair])
    }

    /// Notes a job, and names its memory by the keys that its areas have now.
    pub fn transfer(&self, job: &Job) -> Transfer {
        let (op, pair, subject, other) = (job.op, job.pair, &job.subject, &job.other);
        self.site.desk.note(format_args!(
            "pair {pair}: {op:?} of {:#x} bytes at {}+{:#x}, with {}+{:#x}",
            subject.range.len(),
            self.areas[subject.area],
            subject.range.start,
            self.areas[other.area],
            other.range.start,
        ));
        let spans = |place: &Place, local: bool| {
            let (area, Range { start, end }) = (&self.areas[place.area], place.range.clone());
            if local && !op.verb().is_atomic() && end - start > 1 && fastrand::u8(..8) == 0 {
                let cut = fastrand::usize(start + 1..end);
                vec![area.at(cut..end), area.at(start..cut)]
            } else {
                vec![area.at(start..end)]
            }
        };
        let local = matches!(op, Op::Local(_));
        Transfer::new(op, spans(subject, local), spans(other, !local))
    }

    /// Checks both ends of a finished job, with their guard bytes, and counts it.
    fn confirm(&self, job: &Job) -> Outcome {
        for Place { area, range } in [&job.subject, &job.other] {
            let area = &self.areas[*area];
            let guarded = range.start.saturating_sub(GUARD)..area.size().min(range.end + GUARD);
            area.check(&self.site, guarded)?;
        }
        let atomic = job.op.verb().is_atomic();
        let bytes = if atomic { 8 } else { job.subject.range.len() };
        self.site.desk.add(Count::Bytes, bytes);
        self.site.desk.add(Count::Operations, 1);
        Ok(())
    }

    fn plan(&self) -> Vec<Job> {
        let mut jobs = Vec::<Job>::new();
        while jobs.len() < TRANSFERS {
            let op = random_op();
            let len = random_len(op);
            let place = || self.random_place(fastrand::usize(..self.areas.len()), len);
            let (subject, other) = (place(), place());
            let clashes = |place: &Place| place.overlaps(&subject) || place.overlaps(&other);
            let taken = |job: &Job| clashes(&job.subject) || clashes(&job.other);
            if subject.overlaps(&other) || jobs.iter().any(taken) {
                continue;
            }

            // With fresh data at one end, a transfer that does nothing cannot pass. A store to
            // on-demand memory would take its pages out of VRAM.
            let on_demand = self.areas[other.area].kind == Kind::OnDemand;
            let fresh = if on_demand { &subject } else { &other };
            self.areas[fresh.area].view.scribble(fresh.range.clone());
            jobs.push(Job {
                op,
                pair: fastrand::usize(..self.pairs.len()),
                subject,
                other,
            });
        }
        jobs
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_stay_in_the_window_and_reach_its_ends() {
        fastrand::seed(1);
        for window in [199..4 * PAGE - 199, 0..EXTENT + 4 * PAGE] {
            for len in [1, ATOMIC_LEN, 9001] {
                let ranges: Vec<_> = (0..2000).map(|_| random_range(&window, len)).collect();
                assert!(ranges.iter().all(|range| range.len() == len));
                assert_eq!(ranges.iter().map(|it| it.start).min(), Some(window.start));
                assert_eq!(ranges.iter().map(|it| it.end).max(), Some(window.end));
            }
        }
    }
}
