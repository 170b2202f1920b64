// SPDX-License-Identifier: GPL-2.0

//! `odp::CASE`: RDMA on regions whose pages are faulted in on demand.

mod data;
mod flush;
mod implicit;
mod invalidation;
mod races;
mod registration;

use crate::{
    catalog::{Group, TestCase},
    support::Feature,
};

pub fn group() -> Vec<TestCase> {
    Group::new("odp")
        .options(&[])
        .features(&[Feature::OnDemand])
        .collect(&[
            data::tests,
            registration::tests,
            invalidation::tests,
            races::tests,
            flush::tests,
            implicit::tests,
        ])
}
