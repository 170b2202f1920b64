// SPDX-License-Identifier: GPL-2.0

//! rxe's dma-buf counters.

use std::{fs, thread, time::Duration};

use super::{Feature, Nic, Outcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counters {
    /// Extents that were mapped.
    pub faults: u64,
    /// Times that an exporter invalidated a region.
    pub invalidations: u64,
}

impl Counters {
    pub fn read(nic: &Nic) -> Outcome<Self> {
        Feature::Counters.need()?;
        let read = |counter| -> Outcome<u64> {
            let path = format!(
                "/sys/class/infiniband/{}/ports/1/hw_counters/{counter}",
                nic.name
            );
            Ok(fs::read_to_string(path)?.trim().parse()?)
        };
        // sysfs repeats its last answer for `lifespan` milliseconds, rounded up to whole ticks.
        thread::sleep(Duration::from_millis(read("lifespan")? + 25));
        Ok(Self {
            faults: read("dmabuf_faults")?,
            invalidations: read("dmabuf_invalidations")?,
        })
    }

    /// How far the counters have risen since `self` was read.
    pub fn rise(self, nic: &Nic) -> Outcome<Self> {
        let now = Self::read(nic)?;
        Ok(Self {
            faults: now.faults - self.faults,
            invalidations: now.invalidations - self.invalidations,
        })
    }
}
