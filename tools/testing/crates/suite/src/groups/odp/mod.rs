// SPDX-License-Identifier: GPL-2.0

//! `odp::CASE`: RDMA on regions whose pages are faulted in on demand.

mod data;
mod flush;
mod invalidation;
mod races;
mod registration;

use crate::runner::Group;

pub fn group() -> Group {
    Group::new(
        "odp",
        &[
            data::tests,
            registration::tests,
            invalidation::tests,
            races::tests,
            flush::tests,
        ],
    )
}
