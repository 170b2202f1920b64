// SPDX-License-Identifier: GPL-2.0

//! The switch that lets on-demand regions reach pages in VRAM.

use std::{fs, io};

use crate::support::{Disturbance, Outcome};

const PARAMETER: &str = "/sys/module/ib_core/parameters/odp_peer_access";

/// Dropping it puts the switch back as it was.
pub struct PeerAccess {
    original: String,
    pub switches: u64,
}

impl PeerAccess {
    /// Returns `None` on a kernel that has no such switch.
    pub fn find() -> Outcome<Option<Self>> {
        Disturbance::Parameters.permit()?;
        match fs::read_to_string(PARAMETER) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            original => Ok(Some(Self {
                original: original?,
                switches: 0,
            })),
        }
    }

    /// Turns it on and off by turns.
    pub fn switch(&mut self) -> Outcome {
        fs::write(PARAMETER, if self.switches % 2 == 0 { "Y" } else { "N" })?;
        self.switches += 1;
        Ok(())
    }
}

impl Drop for PeerAccess {
    fn drop(&mut self) {
        if let Err(error) = fs::write(PARAMETER, &self.original) {
            eprintln!("cannot restore {PARAMETER}: {error}");
        }
    }
}
