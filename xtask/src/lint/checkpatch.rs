// SPDX-License-Identifier: GPL-2.0

//! The kernel's `checkpatch.pl` on the kernel's patches.

use super::tools;
use crate::{
    build::{Builder, tree},
    files::{self, File},
    provision::sources::Project,
    series::patch,
};
use anyhow::{Context, Result, ensure};

const EXCEPTIONS: &str = "xtask/checkpatch-exceptions.txt";

pub fn check(builder: &Builder, title: &str) -> Result<()> {
    let exceptions = files::read_text(&builder.checkout.join(EXCEPTIONS))?;
    let ignored = types(&exceptions).with_context(|| format!("reading {EXCEPTIONS}"))?;
    let patches = patch::load(&builder.checkout, Project::Linux)?;
    ensure!(
        !patches.is_empty(),
        "there are no patches in {}",
        patch::dir(Project::Linux)
    );
    let dir = builder.cache.scratch()?;
    for patch in &patches {
        File::new(patch.text.as_str()).write(&dir.path().join(&patch.path))?;
    }
    let src = tree::source(builder, Project::Linux).inside;
    let sandbox = builder
        .sandbox
        .bind_read_only(dir.path(), "/mnt")
        .dir("/mnt");
    let checkpatch = (sandbox.command(&format!("{src}/scripts/checkpatch.pl")))
        .args([
            "--quiet",
            "--show-types",
            "--emacs",
            "--root",
            &src,
            "--ignore",
            &ignored.join(","),
        ])
        .args(patches.iter().map(|patch| &patch.path));
    tools::check(title, checkpatch, &builder.cache.log("lint"))
}

fn types(exceptions: &str) -> Result<Vec<&str>> {
    let lines = exceptions.lines().map(str::trim);
    lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| {
            Ok(line
                .split_once(' ')
                .with_context(|| format!("{line} has no reason"))?
                .0)
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exception_needs_a_reason() {
        assert_eq!(
            types("# Comment\n\nA Because.\nB Why not.\n").unwrap(),
            ["A", "B"]
        );
        assert_eq!(types("A \n").unwrap_err().to_string(), "A has no reason");
    }
}
