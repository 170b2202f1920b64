// SPDX-License-Identifier: GPL-2.0

//! The user's kernel folder, and what about its files rules the series out.

use crate::env::{
    files::{File, Tree},
    sources::Project,
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::{
    fs::{Access, FlockOperation, access, flock},
    io::Errno,
};
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// A folder of headers or of build output has only some of these.
const LANDMARKS: [&str; 3] = ["Makefile", "Kconfig", "MAINTAINERS"];

pub struct KernelTree {
    dir: PathBuf,
    /// Such as `7.3`.
    branch: String,
    /// Such as `7.3.8`, or `7.3.0-rc2`.
    pub release: String,
}

impl KernelTree {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let dir = path.canonicalize()?;
            ensure!(dir.is_dir(), "it is not a folder");
            for name in LANDMARKS {
                ensure!(dir.join(name).is_file(), "it has no {name}");
            }
            let makefile = File::read_edited(&dir.join("Makefile"))?;
            let (branch, release) = version(&String::from_utf8_lossy(&makefile.bytes))
                .context("its Makefile gives no version")?;
            Ok(Self {
                dir,
                branch,
                release,
            })
        };
        open().with_context(|| format!("{} is not the top of a kernel source tree", path.display()))
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn check_version(&self) -> Result<()> {
        let pinned = Project::Linux.pinned();
        let (branch, _) = pinned.rsplit_once('.').unwrap_or((pinned, ""));
        ensure!(
            self.branch == branch,
            "the tree is Linux {}, and the series is for {branch}.y",
            self.release
        );
        Ok(())
    }

    /// Adds to a patch's failure that the tree is not the release which the patches are for.
    pub(super) fn blame_release(&self, error: anyhow::Error) -> anyhow::Error {
        let (release, base) = (&self.release, Project::Linux.pinned());
        if release == base || !error.to_string().contains("does not apply") {
            return error;
        }
        anyhow!(
            "{error:#}\nThe tree is Linux {release}, and the series is made against {base}. Apply \
             it to that release: in a clone of the stable kernel, first run `git switch --detach v{base}`"
        )
    }

    /// Keeps other runs out, on a file system that can lock a folder.
    pub(super) fn lock(&self) -> Result<fs::File> {
        let dir = fs::File::open(&self.dir)?;
        let locked = flock(&dir, FlockOperation::NonBlockingLockExclusive);
        ensure!(
            locked != Err(Errno::WOULDBLOCK),
            "another run is working on this tree"
        );
        Ok(dir)
    }

    /// Those of `paths` that exist.
    pub(super) fn read(&self, paths: &BTreeSet<&str>) -> Result<Tree> {
        let present = paths.iter().filter(|path| self.dir.join(path).exists());
        present
            .map(|&path| Ok((path.to_owned(), File::read(&self.dir.join(path))?)))
            .collect()
    }

    /// Checks that `path` can be written, and that this loses nothing but the file that is `known`
    /// to be there.
    pub(super) fn check_room(&self, path: &str, known: bool) -> Result<()> {
        let mut folder = self.dir.clone();
        let mut so_far = PathBuf::new();
        for name in Path::new(path) {
            so_far.push(name);
            let Ok(meta) = self.dir.join(&so_far).symlink_metadata() else {
                break;
            };
            let shown = so_far.display();
            if meta.is_symlink() {
                bail!("{shown} is a symbolic link, and the series would write through or over it");
            } else if so_far == Path::new(path) {
                ensure!(
                    known,
                    "{shown} is in the way of a file that the series adds"
                );
            } else {
                ensure!(meta.is_dir(), "{shown} is in the way of {path}");
                folder.push(name);
            }
        }
        for folder in [&self.dir, &folder] {
            access(folder, Access::WRITE_OK | Access::EXEC_OK)
                .with_context(|| format!("cannot write in {}", folder.display()))?;
        }
        Ok(())
    }
}

/// The branch and the release that a top Makefile gives.
fn version(makefile: &str) -> Option<(String, String)> {
    let value = |name| {
        let mut settings = makefile.lines().filter_map(|line| line.split_once('='));
        let (_, value) = settings.find(|(key, _)| key.trim() == name)?;
        Some(value.trim())
    };
    let branch = format!("{}.{}", value("VERSION")?, value("PATCHLEVEL")?);
    let extra = value("EXTRAVERSION").unwrap_or_default();
    let release = format!("{branch}.{}{extra}", value("SUBLEVEL")?);
    Some((branch, release))
}
