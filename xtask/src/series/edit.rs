// SPDX-License-Identifier: GPL-2.0

//! Turns the patches into commits in a work tree.

use super::{git::Git, patch::Patch, replay};
use anyhow::{Context, Result, ensure};
use std::{fs, path::Path};
use xshell::{Shell, cmd};

/// The tag of the upstream source.
pub const BASE: &str = "base";
/// A branch or tag of this name, followed by a series' name, marks that series' last commit.
pub const SERIES_PREFIX: &str = "series/";

pub fn ensure_unused(dir: &Path) -> Result<()> {
    let unused = !dir.exists() || fs::read_dir(dir).is_ok_and(|mut list| list.next().is_none());
    ensure!(
        unused,
        "{} is in the way: name a new or empty folder",
        dir.display()
    );
    Ok(())
}

/// Makes `dir` a git tree with the upstream source at [`BASE`], and a commit for each patch.
pub fn create(dir: &Path, pristine: &Path, patches: &[Patch]) -> Result<()> {
    ensure_unused(dir)?;
    // This finds a patch that does not apply before the slow copy does.
    replay::overlay(pristine, patches, None)?;
    fs::create_dir_all(dir).with_context(|| format!("creating {}", dir.display()))?;
    let sh = Shell::new()?;
    cmd!(sh, "cp -a --no-target-directory -- {pristine} {dir}")
        .quiet()
        .run()?;

    let git = Git::init(dir)?;
    git.commit_all(&["--message=Upstream source"])?;
    git.run(&["tag", BASE])?;
    git.run(&["config", "rebase.updateRefs", "true"])?;
    for series in patches.chunk_by(|a, b| a.series == b.series) {
        let name = &series[0].series;
        if !name.is_empty() {
            git.run(&[
                "switch",
                "--quiet",
                "--create",
                &format!("{SERIES_PREFIX}{name}"),
            ])?;
        }
        for patch in series {
            replay::apply(&git, &replay::AM, patch)?;
        }
    }
    Ok(())
}
