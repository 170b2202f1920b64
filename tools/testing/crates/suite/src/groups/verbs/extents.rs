// SPDX-License-Identifier: GPL-2.0

//! Exporters whose attachments share the kernel's mappings.

use crate::{
    catalog::{Group, add},
    support::*,
};

pub fn tests(group: &Group) {
    let group = group.features(&[Feature::Counters]);
    add!(group, &[Exporter::Udmabuf, Exporter::Heap] => mapped_in_extents);
}

/// The buffer ends with an extent of three pages.
pub fn mapped_in_extents(exporter: Exporter) -> Outcome {
    const SIZE: usize = SHARED_EXTENT + 3 * PAGE;

    let (nic, buffer) = (Nic::open()?, Buffer::new(exporter, SIZE)?);
    let start = Counters::read(&nic)?;
    let (pair, region) = (nic.connect()?, buffer.register(&nic)?);
    let steps = [
        (Op::WRITE, SIZE - 99..SIZE, 1),
        (Op::READ, across(SHARED_EXTENT, 9001), 2),
        (Op::WRITE, across(SHARED_EXTENT, 5001), 2),
    ];
    for (op, range, faults) in steps {
        nic.post(&pair, op, region.at(range))?.finish()?;
        assert_eq!(start.rise(&nic)?.faults, faults);
    }

    // Regions share the kernel's mappings, which must outlast the first of them.
    let second = buffer.register(&nic)?;
    let write = |len| nic.post(&pair, Op::WRITE, second.at(across(SHARED_EXTENT, len)));
    write(301)?.finish()?;
    drop(region);
    write(703)?.finish()?;
    nic.verify();
    buffer.verify()
}
