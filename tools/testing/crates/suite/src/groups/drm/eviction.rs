// SPDX-License-Identifier: GPL-2.0

//! TTM takes a registered buffer out of qxl's memory, and out of RAM.

use std::fs;

use devices::drm::Driver;

use super::{
    Rig, SIZE,
    qxl::{Bar, Mover, pins},
};
use crate::{catalog::Group, support::*};

pub fn tests(group: &Group) {
    group.add("qxl::every_verb", every_verb);
    group.add("qxl::evicted_under_traffic", evicted_under_traffic);
    group.add("qxl::surface", surface);
    group.add("qxl::closed_handle", closed_handle);
    group.add("qxl::swapped_out", swapped_out);
}

/// Each verb is the first to touch the buffer after an eviction, and again after its return.
fn every_verb() -> Outcome {
    let bar = Bar::Vram;
    let (mover, rig) = Mover::with_rig(bar)?;
    rig.run_all()?;
    let start = Counters::read(&rig.nic)?;
    for op in Op::ALL {
        mover.evict()?;
        assert!(!bar.is_occupied()?, "the buffer was not evicted");
        rig.run(op)?;
        assert!(!bar.is_occupied()?, "the verb moved the buffer");

        mover.bring_back();
        assert!(bar.is_occupied()?, "the buffer did not return");
        rig.run(op)?;
        assert_eq!(pins()?, [0]);
    }
    let (rise, moves) = (start.rise(&rig.nic)?, 2 * Op::ALL.len() as u64);
    assert_eq!(rise.invalidations, moves);
    assert!(rise.faults >= moves, "{rise:?}");
    rig.buffer.verify()
}

fn evicted_under_traffic() -> Outcome {
    const ROUND_TRIPS: usize = 12;

    let (mover, rig) = Mover::with_rig(Bar::Vram)?;
    let start = Counters::read(&rig.nic)?;
    let round_trip = || mover.round_trip();
    disturbed(round_trip, |trips| {
        // A move invalidates only if something was mapped since the last.
        let enough = || Outcome::Ok(start.rise(&rig.nic)?.invalidations >= ROUND_TRIPS as u64);
        while trips() != usize::MAX && (trips() < ROUND_TRIPS || !enough()?) {
            for op in Op::ALL {
                let end = fastrand::usize(SHARED_EXTENT - 64 * KIB..SIZE) | 1;
                let range = end - fastrand::usize(64..96 * KIB)..end;
                rig.nic.run(&rig.pair, op, rig.region.at(range))?;
            }
        }
        Ok(())
    })?;
    assert_eq!(pins()?, [0]);
    rig.buffer.verify()
}

fn surface() -> Outcome {
    let (mover, rig) = Mover::with_rig(Bar::Surfaces)?;
    evicted_once(Bar::Surfaces, &mover, &rig)
}

/// Without a handle, the GEM object no longer knows its dma-buf.
fn closed_handle() -> Outcome {
    let (mut mover, rig) = Mover::with_rig(Bar::Vram)?;
    mover.handle = None;
    evicted_once(Bar::Vram, &mover, &rig)
}

fn evicted_once(bar: Bar, mover: &Mover, rig: &Rig) -> Outcome {
    rig.run_all()?;
    assert!(bar.is_occupied()?, "the buffer is not in its BAR");
    let start = Counters::read(&rig.nic)?;
    mover.evict()?;
    assert!(!bar.is_occupied()?, "the buffer was not evicted");
    rig.run_all()?;
    assert_eq!(start.rise(&rig.nic)?.invalidations, 1);
    Ok(())
}

/// TTM may keep only one such buffer in RAM, so each of two pushes the other out to shmem.
fn swapped_out() -> Outcome {
    let limit = (3 * SIZE / 2 / PAGE).to_string();
    let _limit = Knob::set("/sys/module/ttm/parameters/pages_limit", &limit, "load ttm")?;
    let card = open_card(Driver::Qxl)?;
    let rig = || Rig::new(Buffer::of(card.alloc_dumb(SIZE)?.export()?, SIZE)?);
    let before = shmem_bytes()?;
    let rigs = [rig()?, rig()?];
    rigs[1].run(Op::READ)?;

    let start = Counters::read(&rigs[0].nic)?;
    for op in Op::ALL {
        for rig in &rigs {
            rig.run(op)?;
        }
    }
    let swaps = 2 * Op::ALL.len() as u64;
    assert_eq!(start.rise(&rigs[0].nic)?.invalidations, swaps);
    assert!(shmem_bytes()? > before + SIZE / 2, "nothing is swapped out");
    assert_eq!(pins()?, [0, 0]);
    rigs.iter().try_for_each(|rig| rig.buffer.verify())
}

fn shmem_bytes() -> Outcome<usize> {
    let text = fs::read_to_string("/proc/vmstat")?;
    let pages = text.lines().find_map(|line| line.strip_prefix("nr_shmem "));
    Ok(pages.unwrap_or_default().parse::<usize>()? * PAGE)
}
