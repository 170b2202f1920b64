// SPDX-License-Identifier: GPL-2.0

//! A project's patched source tree, which is changed in place so that make redoes the least.
//!
//! `src` starts as hard links to `pristine`. Files in it are only ever replaced, never written to.

use super::mutant::Mutant;
use crate::{
    env::{
        builder::{Builder, Place},
        cache,
        files::{self, sync::Entry},
        progress,
        sources::{self, Project, Tarball},
    },
    series::{
        added, patch,
        replay::{self, Overlay},
    },
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// Vouches for `src`, beside which it lies.
pub const RECORD: &str = "src.json";

/// How `src` differs from `pristine`.
#[derive(Serialize, Deserialize)]
pub struct TreeDiff {
    /// Stands for the content of the whole tree.
    pub digest: String,
    /// The files that the series, or a user's tree, adds.
    pub added: BTreeSet<String>,
    /// The upstream files that it changes.
    pub changed: BTreeSet<String>,
}

impl TreeDiff {
    pub(super) fn new(pristine: &Path, paths: BTreeSet<String>, digest: String) -> Self {
        let meta = |path: &String| pristine.join(path).symlink_metadata();
        let is_upstreams = |path: &String| meta(path).is_ok_and(|meta| !meta.is_dir());
        let (changed, added) = paths.into_iter().partition(is_upstreams);
        Self {
            digest,
            added,
            changed,
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.added.union(&self.changed).map(String::as_str)
    }

    /// `text`, with the checkout's path for each added file that it names in `src`.
    pub fn with_checkout_paths(&self, src: &Place, text: String) -> String {
        self.added.iter().fold(text, |text, path| {
            text.replace(&format!("{}/{path}", src.inside), &added::shown(path))
        })
    }

    /// Changes whenever one of the files in `src` does whose paths `pick` accepts. It reads none of
    /// them: a file there gets a new time only together with new content.
    pub fn stamp(&self, src: &Path, pick: impl Fn(&str) -> bool) -> Result<String> {
        let time = |path| fs::symlink_metadata(src.join(path))?.modified();
        let picked = self.paths().filter(|path| pick(path));
        let times: Vec<_> = picked.map(|path| (path, time(path).ok())).collect();
        cache::digest(&times)
    }
}

pub fn source(builder: &Builder, project: Project) -> Place {
    builder.place(&format!("{}/src", project.name()))
}

/// Unpacks the project if need be, and returns its untouched source. Another release of it
/// replaces everything that was built from the earlier one.
pub fn pristine(builder: &Builder, project: Project) -> Result<PathBuf> {
    let tarball = sources::provide(&builder.cache, &builder.root, project.pin())?;
    let home = builder.place(project.name()).host;
    let version = fs::read_to_string(home.join("version")).ok();
    // With this file, older harnesses marked a `src` that no journal accounts for.
    if version.as_ref() != Some(&tarball.version) || home.join("src.foreign").exists() {
        builder.cache.publish(&home, |dir| {
            unpack(builder, project, &tarball, dir)?;
            Ok(fs::write(dir.join("version"), &tarball.version)?)
        })?;
    }
    Ok(home.join("pristine"))
}

/// Fills `dir/pristine` and `dir/src` from the tarball.
pub fn unpack(builder: &Builder, project: Project, tarball: &Tarball, dir: &Path) -> Result<()> {
    let sandbox = builder.root.bind(dir, "/mnt").dir("/mnt");
    let sandbox = sandbox.bind_read_only(&tarball.path, "/run/tarball");
    let script = "mkdir pristine
        tar -xf /run/tarball -C pristine --strip-components=1 --no-same-owner
        cp -al pristine src";
    let title = format!("Unpacking {} {}", project.name(), tarball.version);
    let unpack = sandbox.command("sh").args(["-ec", script]);
    progress::run_logged(
        &title,
        unpack,
        &builder.cache.log(&format!("unpack-{}", project.name())),
    )
    .map(drop)
    // It may be damaged, and the next run can fetch it again.
    .inspect_err(|_| drop(files::remove(&tarball.path)))
}

/// Brings the project's `src` up to date with the checkout.
pub fn sync(builder: &Builder, project: Project) -> Result<TreeDiff> {
    sync_with(builder, project, None)
}

/// Like [`sync`], with a fault seeded. That is one of the inputs, so the next sync undoes it.
pub fn sync_with(builder: &Builder, project: Project, mutant: Option<&Mutant>) -> Result<TreeDiff> {
    let patches = patch::load(&builder.checkout, project)?;
    let ours = (project == Project::Linux).then(|| added::in_checkout(&builder.checkout));
    let ours = ours.transpose()?;
    let pristine = pristine(builder, project)?;
    let home = builder.place(project.name()).host;
    cache::memo(&home.join(RECORD), &(&patches, &ours, mutant), || {
        let mut overlay = replay::overlay(&pristine, &patches, ours.as_ref())?;
        if let Some(mutant) = mutant {
            mutant.apply(&mut overlay)?;
        }
        write_overlay(&home, &overlay)
    })
}

/// Makes `home/src` equal to `home/pristine` with `overlay` on it.
pub(super) fn write_overlay(home: &Path, overlay: &Overlay) -> Result<TreeDiff> {
    let (pristine, paths) = (home.join("pristine"), overlay.keys().cloned().collect());
    let read = |path: &str| Ok(overlay[path].clone().map(Entry::File));
    files::sync::overlay(&pristine, &home.join("src"), &paths, read)?;
    Ok(TreeDiff::new(&pristine, paths, cache::digest(overlay)?))
}
