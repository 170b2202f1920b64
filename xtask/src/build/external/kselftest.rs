// SPDX-License-Identifier: GPL-2.0

//! The kernel's selftests, from its tree and unedited.

use super::{Parts, extract};
use crate::build::{Builder, kernel::Kbuild};
use anyhow::Result;

const SCRIPT: &str = r#"
    tests=$1/tools/testing/selftests
    gcc -O2 -D_GNU_SOURCE= -I "$tests" "$tests/drivers/dma-buf/udmabuf.c" -o udmabuf
    gcc -O2 -D_GNU_SOURCE= -I "$tests" "$tests/dmabuf-heaps/dmabuf-heap.c" -o dmabuf-heap
    install -D -t rdma "$tests"/rdma/*.sh
    install -D -t kselftest "$tests/kselftest/ktap_helpers.sh"
"#;

pub fn build(builder: &Builder, kbuild: &Kbuild<'_>) -> Result<Parts> {
    let out = extract(builder, "linux", &kbuild.tree.digest, SCRIPT)?;
    Ok(vec![(out, "kselftest")])
}
