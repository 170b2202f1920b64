// SPDX-License-Identifier: GPL-2.0

//! The registration cache.

use std::{os::fd::AsRawFd, sync::Arc};

use rustix::io::Errno;
use verbs::{Access, CacheLimits, Region, RegistrationCache};

use crate::{
    catalog::{Group, add},
    support::*,
};

const SIZE: usize = 4 * PAGE;
const ROOMY: CacheLimits = CacheLimits {
    regions: 8,
    bytes: MIB,
};

pub fn tests(group: &Group) {
    add!(group, &Exporter::any() => cache_hits_and_is_never_stale);
    add!(group, &[Exporter::Vram] => cache_is_bounded, cache_keeps_rights_apart);
}

/// READs `buffer` through `region`, which fails unless that is a region on it.
#[track_caller]
fn read(nic: &Nic, pair: &Pair, region: &Region, buffer: &Buffer) -> Outcome {
    nic.run(
        pair,
        Op::READ,
        Span::new(region, 0, &buffer.view.shadow, 3..SIZE),
    )
}

fn attachments<const N: usize>(buffers: &[Buffer; N]) -> Outcome<Vec<u32>> {
    buffers
        .iter()
        .map(|buffer| Ok(buffer.gpu().query()?.attachments))
        .collect()
}

fn cache_hits_and_is_never_stale(exporter: Exporter) -> Outcome {
    let nic = Nic::open()?;
    let (pair, mut cache) = (nic.connect()?, RegistrationCache::new(&nic.domain, ROOMY));
    let buffer = Buffer::new(exporter, SIZE)?;
    let first = cache.get(&buffer.fd, Access::FULL)?;
    read(&nic, &pair, &first, &buffer)?;

    if Exporter::MOVABLE.contains(&exporter) {
        buffer.gpu().move_to(gpu::elsewhere(buffer.gpu())?)?;
    }
    buffer.view.scribble(0..SIZE);
    let second = cache.get(buffer.fd.try_clone()?, Access::FULL)?;
    assert!(
        Arc::ptr_eq(&first, &second),
        "another descriptor of the buffer missed"
    );
    read(&nic, &pair, &second, &buffer)?;
    if exporter.placement().is_some() {
        assert_eq!(buffer.gpu().query()?.attachments, 1);
    }

    let number = buffer.fd.as_raw_fd();
    drop((first, second, buffer));
    let buffer = Buffer::new(exporter, SIZE)?;
    assert_eq!(
        buffer.fd.as_raw_fd(),
        number,
        "the descriptor's number was not reused"
    );
    read(&nic, &pair, &*cache.get(&buffer.fd, Access::FULL)?, &buffer)?;
    assert_eq!((cache.stats().registrations, cache.stats().hits), (2, 1));
    Ok(())
}

fn cache_is_bounded(exporter: Exporter) -> Outcome {
    let nic = Nic::open()?;
    let new = |size| Buffer::new(exporter, size);
    let buffers = [
        new(SIZE)?,
        new(SIZE)?,
        new(SIZE)?,
        new(4 * SIZE)?,
        new(5 * SIZE)?,
    ];
    let limits = CacheLimits {
        regions: 2,
        bytes: 4 * SIZE,
    };
    let mut cache = RegistrationCache::new(&nic.domain, limits);
    let mut get = |n: usize| cache.get(&buffers[n].fd, Access::FULL);

    for n in [0, 1, 0, 2] {
        get(n)?;
    }
    assert_eq!(
        attachments(&buffers)?,
        [1, 0, 1, 0, 0],
        "the least recently used leaves"
    );
    get(4)?;
    assert_eq!(
        attachments(&buffers)?,
        [1, 0, 1, 0, 0],
        "what cannot fit displaces nothing"
    );

    let held = get(0)?;
    get(3)?;
    assert_eq!(
        attachments(&buffers)?,
        [1, 0, 0, 1, 0],
        "a region in use outlives its entry"
    );
    read(&nic, &nic.connect()?, &held, &buffers[0])?;
    assert_eq!((cache.stats().regions, cache.stats().bytes), (1, 4 * SIZE));

    drop(held);
    cache.clear();
    assert_eq!(attachments(&buffers)?, [0; 5]);
    Ok(())
}

fn cache_keeps_rights_apart(exporter: Exporter) -> Outcome {
    let (nic, buffer) = (Nic::open()?, Buffer::new(exporter, SIZE)?);
    let mut cache = RegistrationCache::new(&nic.domain, ROOMY);
    cache.get(&buffer.fd, Access::FULL)?;
    fails(
        cache.get(buffer.gpu().export_read_only()?, Access::FULL),
        Errno::ACCESS,
    );

    let readable = cache.get(&buffer.fd, Access::REMOTE_READ)?;
    let span = Span::new(&readable, 0, &buffer.view.shadow, 0..100);
    nic.post(&nic.connect()?, Op::WRITE, span)?.denied()?;
    assert_eq!((cache.stats().regions, cache.stats().hits), (2, 0));
    buffer.verify()
}
