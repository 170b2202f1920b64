// SPDX-License-Identifier: GPL-2.0

//! WRITEs that are still under way when something happens to their target.

use std::ops::Range;

use verbs::Status;

use crate::support::*;

/// The range that the WRITEs go to.
pub const TARGET: Range<usize> = 3..128 * KIB - 5;

const WRITES: usize = 8;

/// A queue of WRITEs that alternate between two messages, so that a late one shows.
pub struct Flight {
    pending: Vec<Pending>,
    /// What the target held before, and the two messages.
    versions: [Vec<u8>; 3],
    _pair: Pair,
}

impl Flight {
    /// Returns once the first WRITE is done and the last is not.
    pub fn start(nic: &Nic, region: &Registered) -> Outcome<Self> {
        let (pair, target) = (nic.connect()?, region.at(TARGET));
        let messages = [nic.host(TARGET.len()), nic.host(TARGET.len())];
        let versions = [&target, &messages[0], &messages[1]].map(Span::expected);
        for _ in 0..20 {
            let post = |from: &Span| {
                Transfer::new(Op::WRITE, vec![target.clone()], vec![from.clone()]).post(&pair)
            };
            let pending = messages.iter().cycle().take(WRITES).map(post);
            let mut pending = pending.collect::<Outcome<Vec<_>>>()?;
            pending.remove(0).finish()?;
            while !pending.is_empty() && pending[0].is_done()? {
                pending.remove(0).finish()?;
            }
            if !pending.is_empty() {
                return Ok(Self {
                    pending,
                    versions,
                    _pair: pair,
                });
            }
        }
        Err(Stop::fail("the WRITEs were always done at once"))
    }

    /// Asserts that all the WRITEs succeed, and brings the shadow up to date.
    pub fn finish(&mut self) -> Outcome {
        self.pending.drain(..).try_for_each(Pending::finish)
    }

    /// Waits for the WRITEs, which may be denied from some point on.
    pub fn settle(&mut self) -> Outcome {
        let mut expected = [Status::SUCCESS, Status::REM_ACCESS_ERR];
        for mut write in self.pending.drain(..) {
            let status = write.status()?;
            assert!(expected.contains(&status), "{write:?} gave {status:?}");
            if status != Status::SUCCESS {
                expected = [Status::WR_FLUSH_ERR; 2];
            }
        }
        Ok(())
    }

    /// Asserts that each byte of the target in `found` is from some version, and that all the
    /// others are as in `guard`.
    #[track_caller]
    pub fn assert_explains(&self, found: &[u8], guard: &[u8]) {
        let mut expected = guard.to_vec();
        for (index, at) in TARGET.enumerate() {
            let mut options = self.versions.iter().map(|version| version[index]);
            let matching = options.find(|&byte| byte == found[at]);
            expected[at] = matching.unwrap_or(self.versions[0][index]);
        }
        same_bytes(0, found, &expected);
    }
}
