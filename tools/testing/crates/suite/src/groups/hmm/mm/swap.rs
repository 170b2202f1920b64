// SPDX-License-Identifier: GPL-2.0

//! Pages that are swapped out next to pages in VRAM.

use std::{
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use gpusim::Placement::{System, Vram};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use verbs::Paging;

use super::stats::vmstat;
use crate::{
    catalog::{Group, add},
    support::{implicit::Reach, link::tool, managed::*, *},
};

const SIZE: usize = 16 * PAGE;
const IN_RAM: Range<usize> = 0..SIZE / 2;

/// A RAM disk that is swapped to until this is dropped.
pub struct Swap(());

impl Swap {
    pub fn on() -> Outcome<Self> {
        need("/proc/swaps", "enable CONFIG_SWAP")?;
        tool("modprobe brd rd_nr=1 rd_size=32768")?;
        let swap = Self(());
        tool("mkswap /dev/ram0")?;
        tool("swapon /dev/ram0")?;
        Ok(swap)
    }
}

impl Drop for Swap {
    fn drop(&mut self) {
        if let Err(error) = tool("swapoff /dev/ram0").and(tool("rmmod brd")) {
            eprintln!("cannot remove the swap device: {error:?}");
        }
    }
}

pub fn tests(group: &Group) {
    add!(group, Reach::ALL => every_verb_swaps_pages_in, swapping_and_migration_under_traffic);
}

/// Asks for all the pages to be reclaimed, until those in RAM have gone.
fn swap_out(memory: &Managed) -> Outcome {
    let allowed = sched_getaffinity(None)?;
    eventually("the pages in RAM are swapped out", || {
        // Only the CPU that faulted a page in can reclaim it straight away.
        for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
            let mut only = CpuSet::new();
            only.set(cpu);
            sched_setaffinity(None, &only)?;
            memory.view.mapping.repage(0..SIZE, Paging::Reclaim)?;
        }
        sched_setaffinity(None, &allowed)?;
        let places = memory.svm.residency(memory.addresses(IN_RAM))?;
        Ok(places.iter().all(Option::is_none))
    })
}

fn every_verb_swaps_pages_in(reach: Reach) -> Outcome {
    let (swap, _on, nic) = (Swap::on()?, PeerAccess::set(true)?, Nic::open()?);
    let memory = Managed::in_ram(SIZE)?;
    let (region, pair) = (reach.register(&nic, &memory.view)?, nic.connect()?);
    memory.to_vram(IN_RAM.end..SIZE)?;
    let (returned, written) = (memory.returned()?, vmstat("pswpout")?);

    for op in Op::ALL {
        swap_out(&memory)?;
        let read = vmstat("pswpin")?;
        nic.run(&pair, op, region.at(across(IN_RAM.end, 9001)))?;
        assert!(vmstat("pswpin")? > read, "{op:?} swapped nothing in");
        // What the verb wrote has to survive the next trip, too.
        swap_out(&memory)?;
        memory.verify_in_place()?;
    }
    assert!(vmstat("pswpout")? - written >= Op::ALL.len() + IN_RAM.len() / PAGE);
    assert_eq!(memory.returned()?, returned);

    // A page migrates only once it is back, and `swapoff` brings back the others.
    swap_out(&memory)?;
    assert_eq!(memory.migrate(Vram)?, 0);
    nic.run(&pair, Op::READ, region.at(0..PAGE))?;
    memory.to_vram(0..PAGE)?;
    drop(swap);
    assert_eq!(memory.places()?[..2], [Some(Vram), Some(System)]);
    nic.run(&pair, Op::READ, region.at(0..SIZE))?;
    memory.verify_in_place()
}

fn swapping_and_migration_under_traffic(reach: Reach) -> Outcome {
    let (_swap, _on, nic) = (Swap::on()?, PeerAccess::set(true)?, Nic::open()?);
    let memory = Managed::in_ram(SIZE)?;
    let region = reach.register(&nic, &memory.view)?;
    let (svm, mapping, all) = (&memory.svm, &memory.view.mapping, memory.addresses(0..SIZE));
    let counts = || {
        Outcome::Ok([
            vmstat("pswpout")?,
            vmstat("pswpin")?,
            svm.info()?.to_vram as usize,
        ])
    };
    let (before, step) = (counts()?, AtomicUsize::new(0));

    let disturb = || match step.fetch_add(1, Relaxed) % 3 {
        0 => svm.migrate(all.clone(), Vram).map(drop),
        1 => svm.migrate(all.clone(), System).map(drop),
        _ => mapping.repage(0..SIZE, Paging::Reclaim),
    };
    lanes::traffic(&nic, &region, 200, disturb, || memory.verify_in_place())?;

    let after = counts()?;
    let rises = [0, 1, 2].map(|it| after[it] - before[it]);
    println!("pages swapped out, swapped in and migrated: {rises:?}");
    assert!(rises.iter().all(|&pages| pages >= 100));
    memory.view.verify();
    Ok(())
}
