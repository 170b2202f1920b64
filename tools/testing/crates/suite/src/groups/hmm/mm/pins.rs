// SPDX-License-Identifier: GPL-2.0

//! A long-term pin on pages that a region is using in VRAM.

use std::ops::Range;

use gpusim::Placement::Vram;
use svm::LongTermPin;

use super::stats::vmstat;
use crate::{
    catalog::{Group, add},
    support::{implicit::Reach, managed::*, *},
};

const SIZE: usize = 16 * PAGE;
const PINNED: Range<usize> = 4 * PAGE..8 * PAGE;

pub fn tests(group: &Group) {
    add!(group, Reach::ALL => a_region_follows_pages_that_get_pinned);
}

fn a_region_follows_pages_that_get_pinned(reach: Reach) -> Outcome {
    need(LongTermPin::DRIVER, "enable CONFIG_GUP_TEST")?;
    let (_on, nic) = (PeerAccess::set(true)?, Nic::open()?);
    let memory = Managed::in_vram(SIZE)?;
    let (region, pair) = (reach.register(&nic, &memory.view)?, nic.connect()?);
    nic.run(&pair, Op::WRITE, region.at(0..SIZE))?;

    let (returned, pins) = (memory.returned()?, vmstat("nr_foll_pin_acquired")?);
    let pin = LongTermPin::new(&memory.view.mapping, PINNED)?;
    assert_eq!(memory.returned()? - returned, (PINNED.len() / PAGE) as u64);
    eventually("the pins are counted", || {
        Ok(vmstat("nr_foll_pin_acquired")? >= pins + PINNED.len() / PAGE)
    })?;

    for op in Op::ALL {
        assert_eq!(memory.migrate(Vram)?, 0);
        nic.run(&pair, op, region.at(across(PINNED.end, 9001)))?;
        same_bytes(PINNED.start, &pin.read()?, &memory.view.shadow.read(PINNED));
    }
    assert_eq!(memory.outside_vram()?, pages_of(PINNED));

    drop(pin);
    memory.to_vram(PINNED)?;
    nic.run(&pair, Op::WRITE, region.at(1..SIZE))?;
    assert_eq!(memory.outside_vram()?, [0_usize; 0]);
    memory.verify_in_place()
}
