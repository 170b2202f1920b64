// SPDX-License-Identifier: GPL-2.0

//! Gathers what the `external::` tests need beyond Debian's packages.

mod kselftest;
mod rdma_core;

use super::{Builder, guest::Cargo, kernel::Kbuild};
use crate::{cache, files, progress};
use anyhow::Result;
use std::{fs, path::PathBuf};

/// Where the guest has these files.
pub const HOME: &str = "usr/lib/peerbuf";

/// Files and folders, each with its path under [`HOME`].
pub type Parts = Vec<(PathBuf, &'static str)>;

pub fn build(builder: &Builder, kbuild: &Kbuild<'_>, cargo: &Cargo<'_>) -> Result<Parts> {
    let library = |name| (cargo.programs().host.join(name), name);
    let mut parts = Parts::new();
    parts.extend(kselftest::build(builder, kbuild)?);
    parts.extend(rdma_core::build(builder)?);
    parts.push(library("libpyverbs_gpusim.so"));
    parts.push(library("libgpusim_preload.so"));
    Ok(parts)
}

/// Has `script` fill the empty folder `out` from a project's source, which it gets as `$1`.
fn extract(builder: &Builder, project: &str, digest: &str, script: &str) -> Result<PathBuf> {
    let home = builder.place(&format!("{project}/external"));
    let out = home.host.join("out");
    fs::create_dir_all(&home.host)?;
    let inputs = (digest, builder.toolchain(), script);
    cache::memo(&home.host.join("build.json"), &inputs, || {
        files::remove(&out)?;
        fs::create_dir(&out)?;
        let source = builder.place(&format!("{project}/src")).inside;
        let sandbox = builder.sandbox.dir(&format!("{}/out", home.inside));
        let command = sandbox.command("sh").args(["-ec", script, "sh", &source]);
        let title = format!("Building the tests of {project}");
        progress::run_logged(&title, command, &builder.cache.log("external")).map(drop)
    })?;
    Ok(out)
}
