// SPDX-License-Identifier: GPL-2.0

//! One region for the whole address space, and the kernel memory that it takes.

use std::{
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use rustix::io::Errno;
use verbs::{Access, Mapping, MemoryWindow, Paging, Prefetch, Region, Sge, Status, WindowType};

use crate::{
    catalog::{GPUSIM, Group, PEER_DMA, add},
    support::{
        implicit::{self, CHUNK, Reach, border, chunks, settles_at, span},
        paged::*,
        *,
    },
};

/// Above all that a process gets without asking for it, and below the kernel.
const NOWHERE: usize = 1 << 60;

pub fn tests(group: &Group) {
    let group = group.options(&[GPUSIM, PEER_DMA]);
    let group = group.features(&[Feature::Implicit]);
    add!(group.slow(), implicit_chunks_are_limited);
    add!(
        group,
        implicit_region_takes_every_verb,
        implicit_packet_finds_one_of_two_chunks,
        implicit_region_keeps_to_the_rights,
        implicit_chunks_follow_the_pages,
        implicit_chunks_are_not_kept_for_failed_faults,
        implicit_chunks_come_and_go_under_traffic,
    );
}

/// Two chunks of memory whose pages keep their bytes when they are discarded.
fn shared_view() -> Outcome<View> {
    View::of(memfd(2 * CHUNK)?, 0..2 * CHUNK)
}

/// A byte in each of some chunks, counted from `start`.
fn bytes_from(region: &Region, start: usize, chunks: Range<usize>) -> Vec<Sge> {
    let byte = |chunk| region.sge(start + chunk * CHUNK..start + chunk * CHUNK + 1);
    chunks.map(byte).collect()
}

fn implicit_region_takes_every_verb() -> Outcome {
    let (nic, view) = (Nic::open()?, shared_view()?);
    let region = Reach::Implicit.register(&nic, &view)?;
    let [before] = Counters::named(&nic, ["mr_waits"])?;
    sweep(&nic, &view, &region, border(&view), || {
        Ok(view.mapping.repage(0..2 * CHUNK, Paging::Discard)?)
    })?;
    let waits = Counters::named(&nic, ["mr_waits"])?[0] - before;
    assert!(waits >= 2 * Op::ALL.len() as u64, "parked {waits} times");
    Ok(())
}

/// Behind a window, the queue pair makes the access itself after each wait.
fn implicit_packet_finds_one_of_two_chunks() -> Outcome {
    let (nic, view) = (Nic::open()?, shared_view()?);
    let region = svm::register_address_space(&nic.domain, Access::FULL | Access::MW_BIND)?;
    let (pair, border, start) = (nic.connect()?, border(&view), address(&view) as usize);

    let mut window = MemoryWindow::new(&nic.domain, WindowType::Two)?;
    let (all, rights) = (
        start..start + 2 * CHUNK,
        Access::REMOTE_READ | Access::REMOTE_WRITE,
    );
    let opening = window.bind(&pair.responder, 1, &region, all, rights)?;
    let bound = pair.responder.completions().wait(PATIENCE)?;
    assert_eq!(bound.map(|it| it.status), Some(Status::SUCCESS));

    let direct = span(&region, &view, across(border, 999));
    let mut through_window = direct.clone();
    through_window.remote_key = opening.key;
    let copies = Op::ALL.into_iter().filter(|op| !op.verb().is_atomic());
    let cases = copies.map(|op| (op, &direct));
    for (op, target) in cases.chain([Op::READ, Op::WRITE].map(|op| (op, &through_window))) {
        for absent in [0..border, border..2 * CHUNK, 0..2 * CHUNK] {
            nic.domain.advise(&[direct.sge()], Prefetch::Write, true)?;
            view.mapping.repage(absent, Paging::Discard)?;
            nic.run(&pair, op, target.clone())?;
            let near = border - PAGE..border + PAGE;
            let (found, due) = (view.mapping.read(near.clone()), view.shadow.read(near));
            same_bytes(border - PAGE, &found, &due);
        }
    }
    view.verify();
    Ok(())
}

fn implicit_region_keeps_to_the_rights() -> Outcome {
    let (nic, view) = (Nic::open()?, View::host(PAGE)?);
    let refuses_writes = |region: &Region| -> Outcome {
        let bytes = span(region, &view, 9..99);
        nic.run(&nic.connect()?, Op::READ, bytes.clone())?;
        let advice = nic.domain.advise(&[bytes.sge()], Prefetch::Write, true);
        fails(advice, Errno::PERM);
        for op in [Op::WRITE, Op::RECEIVE, Op::Remote(Verb::FetchAdd)] {
            nic.post(&nic.connect()?, op, bytes.clone())?.denied()?;
        }
        Ok(())
    };
    refuses_writes(&svm::register_address_space(
        &nic.domain,
        Access::REMOTE_READ,
    )?)?;

    let region = implicit::register(&nic)?;
    nic.run(&nic.connect()?, Op::WRITE, span(&region, &view, 0..PAGE))?;
    view.mapping.repage(0..PAGE, Paging::WriteProtect)?;
    refuses_writes(&region)?;
    view.verify();
    Ok(())
}

fn implicit_chunks_follow_the_pages() -> Outcome {
    const TOUCHED: usize = 24;

    let nic = Nic::open()?;
    let (region, pair) = (implicit::register(&nic)?, nic.connect()?);
    settles_at(&nic, 0)?;

    // It is mapped after the registration, and only every other chunk of it is touched.
    let mapping = Mapping::anonymous(2 * TOUCHED * CHUNK)?;
    mapping.repage(0..mapping.size(), Paging::ForbidHuge)?;
    let (start, offset_of) = (mapping.as_ptr().addr(), |n: usize| 2 * n * CHUNK + 7);
    let write = |n| -> Outcome {
        let source = nic.host(99);
        let request = verbs::Request::Write {
            from: &[source.sge()],
            to: region.remote(start + offset_of(n)),
            immediate: None,
        };
        assert_eq!(complete(&pair, request)?, Status::SUCCESS);
        let found = mapping.read(offset_of(n)..offset_of(n) + 99);
        same_bytes(offset_of(n), &found, &source.expected());
        Ok(())
    };
    (0..TOUCHED).try_for_each(write)?;
    assert_eq!(chunks(&nic)?, TOUCHED as u64);

    // A chunk stays for as long as it has any page.
    mapping.repage(PAGE..2 * PAGE, Paging::Discard)?;
    mapping.repage(8 * CHUNK..16 * CHUNK, Paging::Discard)?;
    mapping.repage(16 * CHUNK..24 * CHUNK, Paging::Replace)?;
    settles_at(&nic, TOUCHED as u64 - 8)?;
    (0..TOUCHED).try_for_each(write)?;
    assert_eq!(chunks(&nic)?, TOUCHED as u64);

    drop(mapping);
    settles_at(&nic, 0)?;

    let view = shared_view()?;
    let both = span(&region, &view, across(border(&view), 99));
    nic.domain.advise(&[both.sge()], Prefetch::Read, false)?;
    settles_at(&nic, 2)?;
    drop(region);
    assert_eq!(chunks(&nic)?, 0);
    Ok(())
}

fn implicit_chunks_are_not_kept_for_failed_faults() -> Outcome {
    const KERNEL: [usize; 3] = [0xffff_8880_0010_0000, 0xffff_ffff_8100_0000, !0xfff];

    let (nic, view) = (Nic::open()?, View::host(PAGE)?);
    let region = implicit::register(&nic)?;
    for address in [0, 1 << 47, NOWHERE].into_iter().chain(KERNEL) {
        for op in [Op::READ, Op::WRITE, Op::Local(Verb::Send)] {
            let mut target = span(&region, &view, 0..99);
            target.address = address as u64;
            nic.post(&nic.connect()?, op, target)?.denied()?;
        }
    }
    nic.verify();

    for byte in bytes_from(&region, NOWHERE, 0..200) {
        fails(
            nic.domain.advise(&[byte], Prefetch::Read, true),
            Errno::FAULT,
        );
    }
    let left = chunks(&nic)?;
    assert!(left <= 1, "{left} empty chunks have piled up");
    settles_at(&nic, 0)
}

/// The zero page fills any number of chunks. rxe keeps as many as would cover RAM four times.
fn implicit_chunks_are_limited() -> Outcome {
    let (nic, view) = (Nic::open()?, View::host(4 * PAGE)?);
    let (region, pair) = (implicit::register(&nic)?, nic.connect()?);
    let limit = meminfo("MemTotal:")? / CHUNK * 4;
    nic.run(&pair, Op::WRITE, span(&region, &view, 0..2 * PAGE))?;

    let mut mappings = Vec::new();
    while mappings.len() * (GIB / CHUNK) < limit + 100 {
        let mapping = Mapping::anonymous(GIB)?;
        mapping.repage(0..GIB, Paging::ForbidHuge)?;
        let bytes = bytes_from(&region, mapping.as_ptr().addr(), 0..GIB / CHUNK);
        for list in bytes.chunks(32) {
            nic.domain.advise(list, Prefetch::Read, true)?;
        }
        mappings.push(mapping);
    }
    assert_eq!(chunks(&nic)?, limit as u64);

    // This region goes on working, and so does another.
    for region in [&region, &implicit::register(&nic)?] {
        for op in [Op::READ, Op::WRITE] {
            nic.run(&pair, op, span(region, &view, across(2 * PAGE, 5003)))?;
        }
    }
    view.verify();
    Ok(())
}

/// A fault in another chunk frees the empty ones at once, which a discard alone would not.
fn implicit_chunks_come_and_go_under_traffic() -> Outcome {
    let (nic, view) = (Nic::open()?, View::of(memfd(lanes::SIZE)?, 0..lanes::SIZE)?);
    let region = Reach::Implicit.register(&nic, &view)?;
    let (mapping, domain, times) = (&view.mapping, &nic.domain, AtomicUsize::new(0));
    let elsewhere = bytes_from(&region.region, NOWHERE, 0..2);
    let [before] = Counters::named(&nic, ["odp_chunk_frees"])?;

    let disturb = || {
        mapping.repage(0..lanes::SIZE, Paging::Discard)?;
        let byte = elsewhere[times.fetch_add(1, Relaxed) % 2];
        fails(domain.advise(&[byte], Prefetch::Read, true), Errno::FAULT);
        Ok(())
    };
    lanes::traffic(&nic, &region, 200, disturb, || {
        view.verify();
        Ok(())
    })?;

    let frees = Counters::named(&nic, ["odp_chunk_frees"])?[0] - before;
    let under_traffic = frees.saturating_sub(times.into_inner() as u64);
    assert!(under_traffic >= 20, "freed only {under_traffic} times");
    Ok(())
}
