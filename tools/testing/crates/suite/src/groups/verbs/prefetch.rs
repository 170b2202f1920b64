// SPDX-License-Identifier: GPL-2.0

//! `ibv_advise_mr` on a dma-buf region.

use std::time::{Duration, Instant};

use gpusim::Move;
use rustix::io::Errno;
use verbs::{Access, Prefetch};

use crate::{
    catalog::{GPUSIM, Group, PEER_DMA, add},
    support::{gpu::Stalled, *},
};

const SIZE: usize = 4 * EXTENT;

pub fn tests(group: &Group) {
    let group = group.options(&[GPUSIM, PEER_DMA]);
    let group = group.features(&[Feature::Implicit]);
    add!(group, Exporter::ALL => prefetch_leaves_no_fault);
    add!(group, &[Exporter::Vram] =>
        prefetch_maps_the_extents_named,
        prefetch_waits_for_a_move,
        prefetch_of_a_stalled_buffer,
    );
    add!(group, &[Exporter::Vram, Exporter::Pinned] => prefetch_is_refused);
}

fn prefetch(nic: &Nic, span: Span, wait: bool) -> std::io::Result<()> {
    nic.domain.advise(&[span.sge()], Prefetch::Write, wait)
}

/// Asserts that a WRITE to each extent finds it mapped.
fn is_mapped(nic: &Nic, buffer: &Buffer, region: &Registered) -> Outcome {
    let (pair, counters) = (nic.connect()?, Counters::read(nic)?);
    for border in [EXTENT, 3 * EXTENT] {
        nic.run(&pair, Op::WRITE, region.at(across(border, 5003)))?;
    }
    assert_eq!(counters.rise(nic)?.faults, 0);
    buffer.verify()
}

fn prefetch_leaves_no_fault(exporter: Exporter) -> Outcome {
    let (nic, buffer) = (Nic::open()?, Buffer::new(exporter, SIZE)?);
    let region = buffer.register(&nic)?;
    let copied = Counters::named(&nic, ["dmabuf_bytes"])?;
    prefetch(&nic, region.at(0..SIZE), true)?;
    assert_eq!(Counters::named(&nic, ["dmabuf_bytes"])?, copied);
    is_mapped(&nic, &buffer, &region)
}

fn prefetch_maps_the_extents_named(exporter: Exporter) -> Outcome {
    let (nic, buffer) = (Nic::open()?, Buffer::new(exporter, SIZE)?);
    let (region, counters) = (buffer.register(&nic)?, Counters::read(&nic)?);
    prefetch(&nic, region.at(across(EXTENT, 99)), true)?;
    assert_eq!(counters.rise(&nic)?.faults, 2);
    prefetch(&nic, region.at(0..SIZE), false)?;
    eventually("the other two are mapped", || {
        Ok(counters.rise(&nic)?.faults == 4)
    })?;
    is_mapped(&nic, &buffer, &region)
}

fn prefetch_waits_for_a_move(exporter: Exporter) -> Outcome {
    let (nic, buffer) = (Nic::open()?, Buffer::new(exporter, SIZE)?);
    let (region, gpu) = (buffer.register(&nic)?, buffer.gpu());
    let slow_move = || Outcome::Ok(Move::to(gpu::elsewhere(gpu)?).after(Duration::from_secs(1)));
    for _ in 0..2 {
        gpu.start_move(slow_move()?)?;
        prefetch(&nic, region.at(0..SIZE), true)?;
        assert!(!gpu::is_moving(gpu)?, "the prefetch did not wait");
        is_mapped(&nic, &buffer, &region)?;
    }
    gpu.start_move(slow_move()?.failing())?;
    fails(prefetch(&nic, region.at(0..SIZE), true), Errno::FAULT);
    Ok(())
}

/// A call that waits gives up, and one that does not keeps nobody from deregistering.
fn prefetch_of_a_stalled_buffer(exporter: Exporter) -> Outcome {
    let (nic, buffer) = (Nic::open()?, Buffer::new(exporter, SIZE)?);
    let region = buffer.register(&nic)?;
    let _stalled = Stalled::start(buffer.gpu())?;
    fails(prefetch(&nic, region.at(0..SIZE), true), Errno::TIMEDOUT);

    let start = Instant::now();
    prefetch(&nic, region.at(0..SIZE), false)?;
    drop(region);
    let took = start.elapsed();
    assert!(took < Duration::from_secs(6), "it was gone after {took:?}");
    Ok(())
}

fn prefetch_is_refused(exporter: Exporter) -> Outcome {
    let (nic, buffer) = (Nic::open()?, Buffer::new(exporter, SIZE)?);
    let region = buffer.register_part(&nic, 0..EXTENT, IOVA, Access::REMOTE_READ)?;
    let read = |range, wait| (nic.domain).advise(&[region.at(range).sge()], Prefetch::Read, wait);
    for wait in [true, false] {
        read(0..EXTENT, wait)?;
        fails(read(1..EXTENT + 1, wait), Errno::FAULT);
        fails(prefetch(&nic, region.at(0..EXTENT), wait), Errno::PERM);
    }
    buffer.gpu().revoke()?;
    fails(read(0..EXTENT, true), Errno::FAULT);
    Ok(())
}
