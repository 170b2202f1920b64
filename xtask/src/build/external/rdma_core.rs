// SPDX-License-Identifier: GPL-2.0

//! rdma-core's Python tests, from its tree and unedited, and the script that runs them.

use super::{Parts, extract};
use crate::{
    build::{Builder, tree},
    provision::sources::Project,
};
use anyhow::Result;

/// The guest is slow to compile them, and its copies have other timestamps.
const SCRIPT: &str = r#"
    cp "$1"/tests/*.py .
    python3 -m compileall -q --invalidation-mode unchecked-hash .
"#;

pub fn build(builder: &Builder) -> Result<Parts> {
    let tree = tree::sync(builder, Project::RdmaCore)?;
    let tests = extract(builder, Project::RdmaCore.name(), &tree.digest, SCRIPT)?;
    let runner = (builder.checkout).join("tools/testing/scripts/rdma_core_tests.py");
    Ok(vec![(tests, "rdma-core"), (runner, "rdma_core_tests.py")])
}
