// SPDX-License-Identifier: GPL-2.0

//! Pages that KSM merges under a region.

use std::ops::Range;

use svm::policy;
use verbs::Prefetch;

use super::stats::{number, vmstat};
use crate::{
    catalog::{Group, add},
    support::{implicit::Reach, managed::*, *},
};

const SIZE: usize = 5 * PAGE;
const TRIPLETS: Range<usize> = PAGE..4 * PAGE;

pub fn tests(group: &Group) {
    add!(group, Reach::ALL => a_write_unmerges_one_page);
}

fn a_write_unmerges_one_page(reach: Reach) -> Outcome {
    let (_on, nic) = (PeerAccess::set(true)?, Nic::open()?);
    let memory = Managed::in_ram(SIZE)?;
    let (view, bytes) = (&memory.view, fresh_pattern().bytes(0..PAGE).repeat(3));
    view.mapping.write(TRIPLETS.start, &bytes);
    view.shadow.write(TRIPLETS.start, &bytes);
    memory.to_vram(0..TRIPLETS.start)?;
    memory.to_vram(TRIPLETS.end..SIZE)?;

    // The region has each page for writing when KSM comes to it.
    let (region, pair) = (reach.register(&nic, view)?, nic.connect()?);
    (nic.domain).advise(&[region.at(0..SIZE).sge()], Prefetch::Write, true)?;
    let scanning = Knob::set("/sys/kernel/mm/ksm/run", "1", "enable CONFIG_KSM")?;
    policy::allow_merging(&view.mapping)?;
    eventually("the three pages are merged", || {
        Ok(number("/proc/self/ksm_merging_pages")? == 3)
    })?;
    drop(scanning);

    let copies = vmstat("cow_ksm")?;
    nic.run(&pair, Op::READ, region.at(0..SIZE))?;
    assert_eq!(vmstat("cow_ksm")?, copies);
    nic.run(&pair, Op::WRITE, region.at(across(PAGE, 999)))?;
    assert_eq!(vmstat("cow_ksm")?, copies + 1);
    memory.verify_in_place()?;

    // The copy can migrate, and the other two still cannot.
    memory.to_vram(PAGE..2 * PAGE)?;
    nic.run(&pair, Op::WRITE, region.at(1..2 * PAGE))?;
    nic.run(&pair, Op::READ, region.at(0..SIZE))?;
    assert_eq!(memory.migrate(gpusim::Placement::Vram)?, 0);
    assert_eq!(memory.outside_vram()?, [2, 3]);
    memory.verify_in_place()
}
