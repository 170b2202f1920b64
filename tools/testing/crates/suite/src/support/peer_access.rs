// SPDX-License-Identifier: GPL-2.0

//! The switch that lets on-demand regions reach pages in VRAM.

use std::{fs, path::Path};

use super::{Disturbance, Outcome, need};

const PARAMETER: &str = "/sys/module/ib_core/parameters/odp_peer_access";

/// Dropping it puts the switch back as it was.
pub struct PeerAccess {
    pub was_on: bool,
    /// How often [`switch`](Self::switch) has been called.
    pub switches: u64,
}

impl PeerAccess {
    /// Skips the test on a kernel that has no such switch.
    pub fn set(on: bool) -> Outcome<Self> {
        need(PARAMETER, "enable CONFIG_INFINIBAND_ODP_PEER_ACCESS")?;
        Disturbance::Parameters.permit()?;
        let was_on = fs::read_to_string(PARAMETER)?.trim() == "Y";
        write(on)?;
        Ok(Self {
            was_on,
            switches: 0,
        })
    }

    /// Turns it off, or returns `None` on a kernel that has no such switch.
    pub fn find() -> Outcome<Option<Self>> {
        (Path::new(PARAMETER).exists().then(|| Self::set(false))).transpose()
    }

    /// Turns it on and off by turns.
    pub fn switch(&mut self) -> Outcome {
        self.switches += 1;
        write(self.switches % 2 == 1)
    }
}

impl Drop for PeerAccess {
    fn drop(&mut self) {
        if let Err(error) = write(self.was_on) {
            eprintln!("cannot restore {PARAMETER}: {error:?}");
        }
    }
}

fn write(on: bool) -> Outcome {
    Ok(fs::write(PARAMETER, if on { "Y" } else { "N" })?)
}
