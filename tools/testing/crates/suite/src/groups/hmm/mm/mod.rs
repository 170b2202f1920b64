// SPDX-License-Identifier: GPL-2.0

//! Managed memory under RDMA, together with other features of the kernel's memory management.

mod cgroup;
mod hugetlb;
mod ksm;
mod pins;
mod stats;
mod swap;
mod userfault;

use crate::{catalog::Group, support::Feature};

pub use userfault::SLEEPER;

pub fn tests(group: &Group) {
    let group = group.guest_only().features(&[Feature::Implicit]);
    swap::tests(&group);
    ksm::tests(&group);
    userfault::tests(&group);
    hugetlb::tests(&group);
    pins::tests(&group);
    cgroup::tests(&group);
}
