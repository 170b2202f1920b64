// SPDX-License-Identifier: GPL-2.0

//! Pages in VRAM behind an implicit region, and prefetching them.

use verbs::{Paging, Prefetch};

use crate::{
    catalog::{Group, add},
    support::{
        implicit::{self, CHUNK, Reach, border, settles_at, span},
        managed::*,
        *,
    },
};

pub fn tests(group: &Group) {
    let group = group.features(&[Feature::Implicit]);
    add!(
        group,
        implicit_region_in_place,
        implicit_region_without_peer_access
    );
    add!(group, Reach::ALL => prefetch_leaves_pages_in_vram);
}

fn implicit_region_in_place() -> Outcome {
    let (_on, nic) = (PeerAccess::set(true)?, Nic::open()?);
    let (region, pair) = (implicit::register(&nic)?, nic.connect()?);
    let memory = Managed::in_ram(2 * CHUNK)?;
    let (border, returned) = (border(&memory.view), memory.returned()?);
    let pages = border - 2 * PAGE..border + 2 * PAGE;
    memory.to_vram(pages.clone())?;

    for op in Op::ALL {
        memory.scribble(pages.clone())?;
        nic.run(&pair, op, span(&region, &memory.view, across(border, 9001)))?;
        let due = gpusim::checksum(&memory.view.shadow.read(pages.clone()));
        assert_eq!(memory.svm.checksum(memory.addresses(pages.clone()))?, due);
    }
    assert_eq!(memory.returned()?, returned);
    assert_eq!(implicit::chunks(&nic)?, 2);

    memory.view.mapping.repage(memory.all(), Paging::Unmap)?;
    eventually("VRAM is free", || Ok(memory.svm.info()?.resident == 0))?;
    settles_at(&nic, 0)
}

fn implicit_region_without_peer_access() -> Outcome {
    let (_off, nic) = (PeerAccess::set(false)?, Nic::open()?);
    let memory = Managed::in_vram(16 * PAGE)?;
    let (region, range) = (
        Reach::Implicit.register(&nic, &memory.view)?,
        across(5 * PAGE, 9001),
    );
    nic.run(&nic.connect()?, Op::WRITE, region.at(range.clone()))?;
    assert_eq!(memory.outside_vram()?, pages_of(range));
    memory.verify_in_place()
}

fn prefetch_leaves_pages_in_vram(reach: Reach) -> Outcome {
    let (_on, nic) = (PeerAccess::set(true)?, Nic::open()?);
    let memory = Managed::in_ram(16 * PAGE)?;
    let (region, pair) = (reach.register(&nic, &memory.view)?, nic.connect()?);
    memory.to_vram(memory.all())?;

    let all = region.at(memory.all());
    nic.domain.advise(&[all.sge()], Prefetch::Write, true)?;
    let waits = Counters::named(&nic, ["mr_waits"])?;
    nic.run(&pair, Op::WRITE, all)?;
    assert_eq!(Counters::named(&nic, ["mr_waits"])?, waits);
    assert_eq!(memory.outside_vram()?, [0_usize; 0]);
    memory.verify_in_place()
}
