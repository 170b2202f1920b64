// SPDX-License-Identifier: GPL-2.0

//! The kernel's selftests of udmabuf and the dma-buf heaps.

use std::process::Command;

use super::{
    expected::{self, Exception},
    program::{installed, run},
    tap::Status,
};
use crate::{
    catalog::Group,
    support::{Exporter, Outcome},
};

/// How the udmabuf test ends when it cannot map the huge pages for its sixth case.
const KSFT_FAIL: i32 = 1;

pub fn tests(group: &Group) {
    // These test what upstream has.
    let group = group.options(&[]);
    group.add_variant("kselftest", Exporter::Udmabuf, |_| udmabuf());
    group.add("kselftest::dmabuf-heap", dmabuf_heap);
}

fn udmabuf() -> Outcome {
    let output = run(
        &mut Command::new(installed("kselftest/udmabuf")?),
        KSFT_FAIL,
    )?;
    assert!(
        output.contains("ubuf_fd mmap fail"),
        "it stopped for another cause"
    );
    let huge_pages = Exception {
        cases: &["6", "7"],
        status: Status::NotRun,
        remark: "",
        reason: "each takes 2 GiB of huge pages, and the guest has none reserved",
    };
    expected::check(&output, &[huge_pages]).map(drop)
}

fn dmabuf_heap() -> Outcome {
    let output = run(&mut Command::new(installed("kselftest/dmabuf-heap")?), 0)?;
    let import = Exception {
        cases: &["1"],
        status: Status::Skip,
        remark: "Could not open vgem",
        reason: "this machine does not load vgem",
    };
    expected::check(&output, &[import]).map(drop)
}
