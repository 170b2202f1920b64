// SPDX-License-Identifier: GPL-2.0

//! Puts the series on a user's kernel tree, all or nothing.
//!
//! [`plan`] applies the patches to copies, so whatever can be refused is refused before the first
//! write. The tree then changes under a [`journal`], from which a failure or the next run undoes it.

mod journal;
mod plan;
mod repo;
pub mod select;
mod tree;

use super::{
    patch::{self, Patch},
    replay::Overlay,
};
use crate::env::{host, progress};
use anyhow::{Context, Result, ensure};
use journal::Journal;
use repo::{Repo, Switch};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
use std::{
    collections::BTreeSet,
    os::unix::fs::{MetadataExt, lchown},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};
pub use tree::KernelTree;
use walkdir::{DirEntry, WalkDir};

pub struct Request<'a> {
    pub tree: &'a KernelTree,
    /// Every series, since a later one that the tree has may cover the traces of an earlier one.
    pub patches: &'a [Patch],
    /// How many of them, from the first, the tree is to have.
    pub wanted: usize,
    pub branch: Option<&'a str>,
    pub dry_run: bool,
}

/// What was done, or in a dry run what would be.
#[derive(Default)]
pub struct Applied<'a> {
    /// Empty if the tree had them all.
    pub applied: Vec<&'a Patch>,
    /// The new branch of a git tree.
    pub branch: Option<String>,
}

/// Whether the user has asked this program to end.
#[derive(Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// From here on a signal does not end the program, but fails the next [`Self::check`].
    pub fn catch() -> Result<Self> {
        let interrupt = Self::default();
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ] {
            signal_hook::flag::register(signal, Arc::clone(&interrupt.0))?;
        }
        Ok(interrupt)
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.0.load(Ordering::Relaxed), "interrupted");
        Ok(())
    }
}

impl<'a> Request<'a> {
    pub fn run(&self, interrupt: &Interrupt) -> Result<Applied<'a>> {
        let tree = self.tree;
        tree.check_version()?;
        let _lock = tree.lock()?;
        let repo = Repo::open(tree.dir())?;
        let repo = repo.as_ref();
        ensure!(
            repo.is_some() || self.branch.is_none(),
            "--branch needs a git tree, and this one has no .git"
        );
        self.recover(repo)?;

        let paths = patch::paths(self.patches);
        let before = match repo {
            Some(repo) => repo.check_clean().and_then(|()| repo.read(&paths))?,
            None => tree.read(&paths)?,
        };
        let commits = plan::commits(&before, self.patches, self.wanted, interrupt);
        let commits = commits.map_err(|error| tree.blame_release(error))?;
        if commits.is_empty() {
            return Ok(Applied::default());
        }
        let mut after: Overlay = commits.iter().flat_map(|it| it.files.clone()).collect();
        after.retain(|path, file| file.as_ref() != before.get(path));
        for path in after.keys() {
            tree.check_room(path, before.contains_key(path))?;
        }
        let branch = repo.map(|repo| repo.new_branch(self.branch)).transpose()?;

        if !self.dry_run {
            let mut change = || {
                let mut switch = None;
                if let Some((repo, branch)) = repo.zip(branch.as_deref()) {
                    let to = switch.insert(repo.import(&commits, branch)?);
                    repo.convert(to, &mut after)?;
                }
                self.write(repo, &after, switch, interrupt)
            };
            change().and(self.hand_over(repo))?;
        }
        Ok(Applied {
            applied: commits.iter().map(|commit| commit.patch).collect(),
            branch,
        })
    }

    /// Deals with what a killed run has left.
    fn recover(&self, repo: Option<&Repo>) -> Result<()> {
        let Some(journal) = Journal::find(self.tree.dir())? else {
            return Ok(());
        };
        ensure!(
            !self.dry_run,
            "an earlier run was killed halfway. The next one without --dry-run cleans up after it"
        );
        progress::note("cleaning up after an earlier run that was killed");
        settle(journal, repo).and(self.hand_over(repo))
    }

    /// Gives what root has written in somebody else's tree to that user.
    fn hand_over(&self, repo: Option<&Repo>) -> Result<()> {
        let (top, owner) = (self.tree.dir(), self.tree.dir().metadata()?);
        if !host::is_root() || owner.uid() == 0 {
            return Ok(());
        }
        let touched = patch::paths(self.patches).into_iter().map(Path::new);
        let touched = touched.flat_map(Path::ancestors).map(|path| top.join(path));
        // A path through a link is one that this run has not written.
        let mut paths = BTreeSet::from_iter(touched);
        paths.retain(|path| path.canonicalize().is_ok_and(|real| real == *path));
        let is_theirs = |dir: &PathBuf| dir.metadata().is_ok_and(|it| it.uid() == owner.uid());
        if let Some(dir) = repo.map(Repo::common_dir).transpose()?.filter(is_theirs) {
            paths.extend(
                WalkDir::new(dir)
                    .into_iter()
                    .flatten()
                    .map(DirEntry::into_path),
            );
        }
        for path in paths {
            if path.symlink_metadata()?.uid() == 0 {
                lchown(&path, Some(owner.uid()), Some(owner.gid()))
                    .with_context(|| format!("giving {} to the tree's owner", path.display()))?;
            }
        }
        Ok(())
    }

    fn write(
        &self,
        repo: Option<&Repo>,
        files: &Overlay,
        switch: Option<Switch>,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let journal = Journal::begin(self.tree.dir(), files, switch)?;
        let written = journal.install(interrupt).and_then(|()| {
            let git = repo.zip(journal.switch());
            git.map_or(Ok(()), |(repo, to)| {
                repo.switch(to, &journal.paths(), interrupt)
            })
        });
        let Err(error) = written else {
            journal.end();
            return Ok(());
        };
        let undone = settle(journal, repo).with_context(|| {
            format!("{error:#}\nThe tree is partly changed, which the next run undoes. This one could not")
        })?;
        if undone { Err(error) } else { Ok(()) }
    }
}

/// Undoes an unfinished change, and returns whether there was one. In a git tree, moving `HEAD` is
/// the last step, so the change is finished once that has happened.
fn settle(journal: Journal, repo: Option<&Repo>) -> Result<bool> {
    let git = repo.zip(journal.switch());
    if let Some((repo, switch)) = git {
        if repo.has_left(switch)? {
            journal.end();
            return Ok(false);
        }
    }
    journal.restore()?;
    if let Some((repo, switch)) = git {
        repo.abandon(switch, &journal.paths())?;
    }
    journal.end();
    Ok(true)
}
