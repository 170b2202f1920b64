// SPDX-License-Identifier: GPL-2.0

//! `hmm::CASE`: ordinary memory that lives in VRAM, and RDMA to it in place.

mod flight;
mod implicit;
mod interference;
mod migration;
mod mm;
mod other_owners;
mod peer;
mod remapping;
mod teardown;

use crate::{
    catalog::{GPUSIM, Group, TestCase},
    support::Feature,
};

pub use mm::SLEEPER;
pub use teardown::TENANT;

pub fn group() -> Vec<TestCase> {
    Group::new("hmm")
        .options(&[
            GPUSIM,
            "CONFIG_GPUSIM_SVM",
            "CONFIG_INFINIBAND_ODP_PEER_ACCESS",
        ])
        .features(&[Feature::SoftRoce, Feature::OnDemand])
        .collect(&[
            migration::tests,
            interference::tests,
            peer::tests,
            other_owners::tests,
            remapping::tests,
            teardown::tests,
            implicit::tests,
            mm::tests,
        ])
}
