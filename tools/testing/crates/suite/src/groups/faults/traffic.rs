// SPDX-License-Identifier: GPL-2.0

//! Transfers that go on while something else happens.

use std::{ops::Range, thread};

use verbs::Status;

use crate::support::*;

/// The size of a buffer that carries traffic.
pub const SIZE: usize = 2 * EXTENT;

const WRITTEN: [Range<usize>; 2] = [1..9001, EXTENT - 3001..EXTENT + 6000];

/// WRITEs to a region, each of which is read back.
pub struct Traffic {
    pub pair: Pair,
    pub region: Registered,
    pub nic: Nic,
}

impl Traffic {
    /// Registers a buffer, and checks that traffic reaches it.
    pub fn new(nic: Nic, buffer: &Buffer) -> Outcome<Self> {
        let region = buffer.register(&nic)?;
        let pair = nic.connect()?;
        let this = Self { pair, region, nic };
        assert_eq!(this.burst()?, Status::SUCCESS);
        buffer.verify()?;
        Ok(this)
    }

    /// Runs several transfers at once, and returns the status of the first that fails.
    ///
    /// A READ that succeeds must have the right bytes, whatever becomes of the others.
    pub fn burst(&self) -> Outcome<Status> {
        let mut posted = Vec::new();
        for range in WRITTEN {
            for op in [Op::WRITE, Op::READ] {
                let (span, host) = (self.region.at(range.clone()), self.nic.host(range.len()));
                let transfer = Transfer::new(op, vec![span], vec![host.clone()]);
                posted.push((transfer.post(&self.pair)?, host));
            }
        }
        for (mut pending, host) in posted {
            match pending.status()? {
                Status::SUCCESS => pending.finish()?,
                failure => return Ok(failure),
            }
            same_bytes(
                host.range.start,
                &self.nic.peek(host.range.clone()),
                &host.expected(),
            );
        }
        Ok(Status::SUCCESS)
    }

    /// Runs `event` on another thread, and bursts until one fails or has followed the event.
    ///
    /// Returns what the last burst gave, and what the event did.
    pub fn during<T: Send>(&self, event: impl FnOnce() -> T + Send) -> (Outcome<Status>, T) {
        thread::scope(|scope| {
            let event = scope.spawn(event);
            let last = loop {
                let over = event.is_finished();
                match self.burst() {
                    Ok(Status::SUCCESS) if !over => {}
                    last => break last,
                }
            };
            (last, event.join().expect("the event does not panic"))
        })
    }
}

/// Checks a buffer whose traffic was cut off, apart from where a WRITE may have stopped halfway.
pub fn verify_after_cut(buffer: &Buffer) -> Outcome {
    WRITTEN
        .into_iter()
        .for_each(|range| buffer.view.scribble(range));
    buffer.verify()
}
