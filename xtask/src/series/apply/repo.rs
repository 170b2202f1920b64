// SPDX-License-Identifier: GPL-2.0

//! The user's repository.
//!
//! git runs with the user's configuration here, for their identity and line ends. Only plumbing
//! writes to the repository, so no hook runs and no setting of `git am` has a say.

use super::{Interrupt, plan::Commit};
use crate::{
    env::{
        files::{File, Tree},
        progress,
    },
    series::{git::Git, replay::Overlay},
};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeSet,
    ffi::OsStr,
    io::Write,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

const BRANCH: &str = "peerbuf";
/// The committer where git knows no other.
const ANONYMOUS: &str = "peerbuf <peerbuf@localhost>";

/// What git keeps in its folder while something is unfinished.
const UNFINISHED: [(&str, &str); 7] = [
    ("rebase-apply/applying", "`git am`"),
    ("rebase-apply", "a rebase"),
    ("rebase-merge", "a rebase"),
    ("MERGE_HEAD", "a merge"),
    ("CHERRY_PICK_HEAD", "a cherry-pick"),
    ("REVERT_HEAD", "a revert"),
    ("sequencer", "a cherry-pick or revert"),
];

/// A move from the commit `base` to the new `branch`, which ends at `tip`.
#[derive(Serialize, Deserialize)]
pub struct Switch {
    base: String,
    tip: String,
    branch: String,
}

impl Switch {
    fn reference(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }
}

pub struct Repo(Git);

impl Repo {
    /// The repository whose top is `tree`. One that only lies around it does not count.
    pub fn open(tree: &Path) -> Result<Option<Self>> {
        if tree.join(".git").symlink_metadata().is_err() {
            return Ok(None);
        }
        let repo = Self(Git::as_user(tree)?);
        let top = repo.path("--show-toplevel");
        let top = top.context("the tree has a .git that git cannot use")?;
        ensure!(
            top == tree,
            "the tree has a .git, but git takes {} for the top of the repository",
            top.display()
        );
        repo.head().context("the repository has no commit")?;
        Ok(Some(repo))
    }

    fn path(&self, option: &str) -> Result<PathBuf> {
        let line = self.0.pipe(&["rev-parse", option], "")?;
        Ok(OsStr::from_bytes(line.strip_suffix(b"\n").unwrap_or(&line)).into())
    }

    /// The folder that has the objects and the branches, and what belongs to each work tree.
    pub fn common_dir(&self) -> Result<PathBuf> {
        Ok(self.0.dir().join(self.path("--git-common-dir")?))
    }

    fn head(&self) -> Result<String> {
        self.0.run(&["rev-parse", "--verify", "HEAD"])
    }

    pub fn check_clean(&self) -> Result<()> {
        let dir = self.path("--absolute-git-dir")?;
        if let Some((_, what)) = UNFINISHED.iter().find(|(name, _)| dir.join(name).exists()) {
            bail!("{what} is in progress: finish or abort it first");
        }
        let lock = dir.join("index.lock");
        ensure!(
            !lock.exists(),
            "{} exists: git is running in this tree, or was killed",
            lock.display()
        );
        let status = self
            .0
            .run(&["status", "--porcelain", "--untracked-files=no"])?;
        let changed: Vec<_> = status.lines().filter_map(|line| line.get(3..)).collect();
        ensure!(
            changed.is_empty(),
            "the tree is dirty: commit or stash the changes to {}{}",
            changed[..changed.len().min(5)].join(", "),
            if changed.len() > 5 { " and others" } else { "" }
        );
        Ok(())
    }

    /// Those of `paths` that `HEAD` has. The tree must be clean.
    pub fn read(&self, paths: &BTreeSet<&str>) -> Result<Tree> {
        let mut list = vec!["ls-files", "-z", "-v", "--stage", "--"];
        list.extend(paths);
        let list = self.0.run(&list)?;
        let mut tree = Tree::new();
        for entry in list.split_terminator('\0') {
            let (details, path) = entry.split_once('\t').unwrap_or_default();
            let [tag, mode, blob, _] = details.split(' ').collect::<Vec<_>>()[..] else {
                bail!("git ls-files printed `{entry}`");
            };
            ensure!(
                tag == "H",
                "git does not look for changes to {path}: it is outside a sparse checkout, or \
                 marked skip-worktree or assume-unchanged"
            );
            ensure!(mode.starts_with("100"), "{path} is not a regular file");
            let file = File {
                bytes: self.0.pipe(&["cat-file", "blob", blob], "")?,
                executable: mode == "100755",
            };
            tree.insert(path.to_owned(), file);
        }
        Ok(tree)
    }

    /// The name `asked` for if it is free, or else the first free one of our own.
    pub fn new_branch(&self, asked: Option<&str>) -> Result<String> {
        let format = "--format=%(refname:lstrip=2)";
        let names = self
            .0
            .run(&["for-each-ref", format, "refs/heads", "refs/tags"])?;
        // git cannot have both `a` and `a/b`.
        let clash = |name: &str| {
            let within = |inner, outer| Path::new(inner).starts_with(outer);
            (names.lines()).find(|&taken| within(taken, name) || within(name, taken))
        };
        let Some(name) = asked else {
            let numbered = (2..).map(|number| format!("{BRANCH}-{number}"));
            let mut all = [BRANCH.to_owned()].into_iter().chain(numbered);
            return all.find(|name| clash(name).is_none()).context("no name");
        };
        // This would expand a name such as `@{-1}`.
        let checked = self.0.run(&["check-ref-format", "--branch", name]);
        ensure!(
            checked.is_ok_and(|checked| checked == name),
            "`{name}` is not a valid branch name"
        );
        if let Some(taken) = clash(name) {
            bail!("the name `{name}` is taken by the branch or tag `{taken}`");
        }
        Ok(name.to_owned())
    }

    fn committer(&self) -> Result<String> {
        self.0.run(&["var", "GIT_COMMITTER_IDENT"]).or_else(|_| {
            progress::note(format!(
                "git has no identity for you, so the committer is {ANONYMOUS}"
            ));
            let now = UNIX_EPOCH.elapsed()?.as_secs();
            Ok(format!("{ANONYMOUS} {now} +0000"))
        })
    }

    /// Stores `commits` on top of `HEAD`, where nothing refers to them yet.
    pub fn import(&self, commits: &[Commit<'_>], branch: &str) -> Result<Switch> {
        // The stream needs a name for the commits, and drops it again before it is ever written.
        const REF: &str = "refs/peerbuf-import";
        let (base, committer) = (self.head()?, self.committer()?);
        let data = |bytes: &[u8]| [format!("data {}\n", bytes.len()).as_bytes(), bytes].concat();
        let mut stream = format!("reset {REF}\nfrom {base}\n").into_bytes();
        for commit in commits {
            writeln!(stream, "\ncommit {REF}\nmark :1")?;
            writeln!(stream, "author {}\ncommitter {committer}", commit.author)?;
            stream.extend(data(commit.message.as_bytes()));
            for (path, file) in &commit.files {
                let Some(file) = file else {
                    writeln!(stream, "D {path}")?;
                    continue;
                };
                let mode = if file.executable { 755 } else { 644 };
                writeln!(stream, "M {mode} inline {path}")?;
                stream.extend(data(&file.bytes));
            }
        }
        writeln!(stream, "\nget-mark :1\nreset {REF}\n\ndone")?;
        let tip = String::from_utf8(self.0.pipe(&["fast-import", "--quiet", "--done"], stream)?)?;
        Ok(Switch {
            base,
            tip: tip.trim_end().to_owned(),
            branch: branch.to_owned(),
        })
    }

    /// Gives `files` the line ends and so on with which git would check them out.
    pub fn convert(&self, to: &Switch, files: &mut Overlay) -> Result<()> {
        for (path, file) in files {
            if let Some(file) = file {
                let object = format!("{}:{path}", to.tip);
                file.bytes = self.0.pipe(&["cat-file", "--filters", &object], "")?;
            }
        }
        Ok(())
    }

    fn set_index(&self, commit: &str, paths: &[&str]) -> Result<()> {
        self.0
            .run(&[&["reset", "--quiet", commit, "--"], paths].concat())?;
        // Without this, plumbing takes the files for changed until the next `git status`.
        self.0.run(&["update-index", "-q", "--refresh"]).map(drop)
    }

    /// Makes the branch and moves to it, once the work tree has its version of `paths`.
    pub fn switch(&self, to: &Switch, paths: &[&str], interrupt: &Interrupt) -> Result<()> {
        let from = self.0.run(&["symbolic-ref", "--quiet", "--short", "HEAD"]);
        let from = from.unwrap_or_else(|_| to.base.clone());
        self.set_index(&to.tip, paths)?;
        let (name, created) = (to.reference(), "branch: Created by peerbuf apply");
        self.0
            .run(&["update-ref", "-m", created, &name, &to.tip, ""])?;
        interrupt.check()?;
        // `git switch -` looks for these words in the reflog.
        let moving = format!("checkout: moving from {from} to {}", to.branch);
        self.0
            .run(&["symbolic-ref", "-m", &moving, "HEAD", &name])?;
        Ok(())
    }

    /// Whether `HEAD` is no longer where `switch` starts.
    pub fn has_left(&self, switch: &Switch) -> Result<bool> {
        Ok(self.head()? != switch.base)
    }

    /// Takes back as much of [`Self::switch`] as has happened.
    pub fn abandon(&self, switch: &Switch, paths: &[&str]) -> Result<()> {
        let staged = ["diff-index", "--cached", "--name-only", &switch.base, "--"];
        if !self.0.run(&[&staged, paths].concat())?.is_empty() {
            self.set_index(&switch.base, paths)?;
        }
        let name = switch.reference();
        let now = self.0.run(&["rev-parse", "--verify", &name]);
        if now.is_ok_and(|commit| commit == switch.tip) {
            self.0.run(&["update-ref", "-d", &name, &switch.tip])?;
        }
        Ok(())
    }
}
