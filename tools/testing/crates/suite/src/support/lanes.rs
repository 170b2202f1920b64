// SPDX-License-Identifier: GPL-2.0

//! Random verbs on several queue pairs, while another thread disturbs their memory.

use std::{io, ops::Range, thread, time::Duration};

use super::{Nic, Op, Outcome, PAGE, Registered, disturbed};

pub const QUEUE_PAIRS: usize = 4;
/// Each queue pair has a lane of its own, and shares a page with each neighbour.
const LANE: usize = 3 * PAGE + 1001;
/// The size of a region that holds all the lanes.
pub const SIZE: usize = (QUEUE_PAIRS * LANE).next_multiple_of(PAGE);

pub fn lane(index: usize) -> Range<usize> {
    index * LANE..(index + 1) * LANE
}

/// Runs rounds of one transfer in each lane, until `disturb` has run at least `times` times.
/// `verify` checks the region's memory after each round.
pub fn traffic(
    nic: &Nic,
    region: &Registered,
    times: usize,
    disturb: impl Fn() -> io::Result<()> + Sync,
    verify: impl Fn() -> Outcome,
) -> Outcome {
    let pairs = (0..QUEUE_PAIRS).map(|_| nic.connect());
    let pairs = pairs.collect::<Outcome<Vec<_>>>()?;
    let disturb = || {
        thread::sleep(Duration::from_millis(2));
        disturb()
    };
    disturbed(disturb, |disturbances| {
        let mut rounds = 0;
        while rounds < 40 || disturbances() < times {
            let post = |(index, pair)| {
                let op = Op::ALL[fastrand::usize(..Op::ALL.len())];
                nic.post(pair, op, region.at(lane(index)))
            };
            let pending = pairs.iter().enumerate().map(post);
            for transfer in pending.collect::<Outcome<Vec<_>>>()? {
                transfer.finish()?;
            }
            nic.verify();
            verify()?;
            rounds += 1;
        }
        Ok(())
    })
}
