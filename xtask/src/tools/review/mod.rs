// SPDX-License-Identifier: GPL-2.0

//! The checks that a maintainer would run on the kernel series.

mod builds;
mod checkpatch;

mod history;
mod kbuild;
mod linkage;
mod maintainers;
mod rustdoc;
mod source;
mod variants;

use crate::env::{builder::Builder, cache, extras::Extra};
use anyhow::{Result, ensure};
use serde::Serialize;
use std::path::PathBuf;
use variants::Variant;

pub struct Check {
    pub name: &'static str,
    pub about: &'static str,
    work: Work,
}

enum Work {
    /// Compiles nothing, and needs only the root.
    Quick(fn(&Builder, &str) -> Result<()>),
    Slow(fn(&Builder) -> Result<()>, Option<Extra>),
    /// Compiles the whole series in one configuration.
    Build(&'static Variant),
}

const fn check(name: &'static str, about: &'static str, work: Work) -> Check {
    Check { name, about, work }
}

const fn build(variant: &'static Variant, about: &'static str) -> Check {
    check(variant.name, about, Work::Build(variant))
}

/// `check-drivers` runs this too.
pub const GPU_DRIVERS: Check = build(&variants::GPU, "DRM with amdgpu and xe, and the heaps");

/// In an order in which the builds reuse the most.
pub const CHECKS: &[Check] = &[
    check(
        "patches",
        "Each patch applies, and they agree with rust/ and MAINTAINERS.snippet",
        Work::Quick(source::patches),
    ),
    check(
        "checkpatch",
        "checkpatch.pl --strict",
        Work::Quick(checkpatch::check),
    ),
    check(
        "rustfmt",
        "rustfmt with the kernel's settings",
        Work::Quick(source::rustfmt),
    ),
    check(
        "kernel-doc",
        "kernel-doc -Wall",
        Work::Quick(source::kernel_doc),
    ),
    check(
        "maintainers",
        "get_maintainer.pl covers each new file",
        Work::Quick(maintainers::check),
    ),
    check(
        "min-rustc",
        "The default rustc is the kernel's minimum",
        Work::Quick(source::min_rustc),
    ),
    check(
        "each-patch",
        "Each patch builds with only those before it",
        Work::Slow(builds::each_patch, None),
    ),
    build(&variants::MODULES, "Our options on, as modules"),
    GPU_DRIVERS,
    build(&variants::MLX5, "mlx5 with peer access"),
    check(
        "sparse",
        "sparse on the C files",
        Work::Slow(builds::sparse, Some(Extra::Sparse)),
    ),
    check(
        "rustdoc",
        "rustdoc on the kernel crate",
        Work::Slow(rustdoc::check, None),
    ),
    build(&variants::LEAN, "Our drivers without their optional parts"),
    build(&variants::OFF, "Our options off"),
    build(&variants::BARE, "Rust without RDMA, dma-buf or PCI"),
    build(&variants::NO_RUST, "Rust off"),
    build(
        &variants::BUILT_IN,
        "Our options built in, with a current rustc",
    ),
    build(&variants::ARM64, "Our options on, for arm64"),
];

pub fn quick() -> impl Iterator<Item = &'static Check> {
    CHECKS.iter().filter(|check| check.is_quick())
}

impl Check {
    pub fn is_quick(&self) -> bool {
        matches!(self.work, Work::Quick(_))
    }

    /// The tools that it needs besides the root.
    pub fn extras(&self) -> Vec<Extra> {
        let special = match self.work {
            Work::Quick(_) => return Vec::new(),
            Work::Slow(_, extra) => extra,
            Work::Build(variant) => variant.extra,
        };
        special.into_iter().chain([Extra::Ccache]).collect()
    }

    pub fn run(&self, builder: &Builder, title: &str) -> Result<()> {
        match self.work {
            Work::Quick(run) => run(builder, title),
            Work::Slow(run, _) => run(builder),
            Work::Build(variant) => builds::whole_series(builder, variant),
        }
    }
}

/// Fails with `problems`, if there are any.
fn verdict(problems: &[String]) -> Result<()> {
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(())
}

/// Where a [`cache::memo`] keeps the result for `inputs`. With the root and the kernel's release,
/// whose folder it is in, they have to cover every file that the work could read.
fn record(builder: &Builder, inputs: &impl Serialize) -> Result<PathBuf> {
    let name = cache::digest(&(builder.toolchain(), inputs))?;
    Ok(builder.place("linux/review/results").host.join(name))
}
