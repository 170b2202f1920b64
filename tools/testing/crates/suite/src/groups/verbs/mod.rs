// SPDX-License-Identifier: GPL-2.0

//! `verbs::CASE::EXPORTER`: RDMA on dma-buf regions.

mod access;
mod counters;
mod data;
mod datagram;
mod fences;
mod lifetime;
mod moves;
mod pressure;
mod registration;
mod revocation;

pub use lifetime::IMPORTER;

use crate::runner::Group;

pub fn group() -> Group {
    Group::new(
        "verbs",
        &[
            registration::tests,
            data::tests,
            datagram::tests,
            access::tests,
            counters::tests,
            lifetime::tests,
            moves::tests,
            pressure::tests,
            fences::tests,
            revocation::tests,
        ],
    )
}
