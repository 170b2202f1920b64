// SPDX-License-Identifier: GPL-2.0

//! rdma-core's Python tests: a test here is a module there.

use std::process::Command;

use super::{
    expected::{self, Exception},
    program::{installed, run},
    tap::{Case, Status},
};
use crate::{
    catalog::Group,
    support::{Counters, Nic, Outcome, gpu},
};

const fn skips(remark: &'static str, reason: &'static str, cases: &'static [&str]) -> Exception {
    Exception {
        cases,
        status: Status::Skip,
        remark,
        reason,
    }
}

const fn xrc(cases: &'static [&str]) -> Exception {
    skips("Create XRCD is not supported", "rxe has no XRC", cases)
}

const MR: &[Exception] = &[skips(
    "Device memory is not supported",
    "rxe has no memory of its own",
    &[
        "DeviceMemoryAPITest.test_create_dm_mr",
        "DeviceMemoryAPITest.test_dm_bad_access",
        "DeviceMemoryAPITest.test_dm_bad_registration",
        "DeviceMemoryAPITest.test_dm_export_dmabuf_fd",
        "DeviceMemoryTest.test_dm_atomic_cmp_swp",
        "DeviceMemoryTest.test_dm_atomic_fetch_add",
        "DeviceMemoryTest.test_dm_remote_read_traffic",
        "DeviceMemoryTest.test_dm_remote_traffic",
        "DeviceMemoryTest.test_dm_remote_write_traffic_imm",
        "DeviceMemoryTest.test_dm_traffic",
    ],
)];

const ODP: &[Exception] = &[
    skips(
        "There are no huge pages of size 2M allocated",
        "none are reserved, since rxe refuses IBV_ACCESS_HUGETLB",
        &[
            "OdpTestCase.test_mrex_odp_rc_huge_traffic",
            "OdpTestCase.test_odp_rc_huge_traffic",
            "OdpTestCase.test_odp_rc_huge_user_addr_traffic",
        ],
    ),
    xrc(&["OdpTestCase.test_odp_xrc_traffic"]),
];

const ATOMIC: &[Exception] = &[xrc(&[
    "AtomicTest.test_xrc_atomic_cmp_and_swap",
    "AtomicTest.test_xrc_atomic_fetch_and_add",
])];

const QPEX: &[Exception] = &[xrc(&[
    "QpExTestCase.test_qp_ex_xrc_send",
    "QpExTestCase.test_qp_ex_xrc_send_imm",
])];

pub fn tests(group: &Group) {
    let slow = &group.slow().deadline_secs(900);
    slow.add("rdma-core::test_mr", test_mr);
    for (group, name, exceptions) in [
        (slow, "test_odp", ODP),
        (group, "test_atomic", ATOMIC),
        (slow, "test_qpex", QPEX),
    ] {
        let test = move || module(&Nic::open()?, name, exceptions).map(drop);
        group.add(&format!("rdma-core::{name}"), test);
    }
}

fn test_mr() -> Outcome {
    gpu::open(gpu::SMALL)?;
    let nic = Nic::open()?;
    let counters = Counters::read(&nic)?;
    let cases = module(&nic, "test_mr", MR)?;

    let passed = cases.iter().filter(|case| case.status == Status::Pass);
    let on_gpu = passed.filter(|case| case.name.starts_with("DmaBuf"));
    assert_eq!(on_gpu.count(), 10, "all the DmaBuf cases pass");
    // Two of them have traffic, each between two regions.
    let faults = counters.rise(&nic)?.faults;
    assert!(faults >= 4, "rxe mapped {faults} dma-buf extents");
    Ok(())
}

fn module(nic: &Nic, name: &str, exceptions: &[Exception]) -> Outcome<Vec<Case>> {
    let mut python = Command::new("python3");
    python
        .env("LD_PRELOAD", installed("libpyverbs_gpusim.so")?)
        .arg(installed("rdma_core_tests.py")?)
        .arg(installed("rdma-core")?)
        // Without a GID, each case would query the whole table.
        .args([
            name,
            "--dev",
            &nic.name,
            "--gid",
            &nic.gid.index.to_string(),
        ]);
    expected::check(&run(&mut python, 0)?, exceptions)
}
