// SPDX-License-Identifier: GPL-2.0

//! The cache outside the checkout, and the rules that keep it whole.
//!
//! Only the holder of a [`Cache`] changes what is in it. Whatever is made in one go appears by
//! [`Cache::publish`]; whatever is built in place is vouched for by a [`memo`], which is absent
//! while the work goes on. `installed/` has a lock of its own, and belongs to [`crate::env::checkout`].

use super::{files, progress};
use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, flock};
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    time::SystemTime,
};
use tempfile::TempDir;

/// The file that makes a folder a cache.
pub const LOCK: &str = "peerbuf.lock";
/// The folders that only the holder of the lock uses.
const WHOLE: [&str; 5] = ["apt", "build", "downloads", "extras", "logs"];
/// The folders whose entries a guest may still be using.
const HELD: [&str; 5] = ["bundles", "installed", "packaged", "roots", "runs"];

/// The cache, locked against other runs until this is dropped.
pub struct Cache {
    dir: PathBuf,
    _lock: File,
}

/// Where the user wants the cache.
pub fn default_dir() -> Result<PathBuf> {
    let var = |name| {
        env::var_os(name)
            .filter(|v| !v.is_empty())
            .map(PathBuf::from)
    };
    var("PEERBUF_CACHE")
        .or_else(|| Some(var("XDG_CACHE_HOME")?.join("peerbuf")))
        .or_else(|| Some(var("HOME")?.join(".cache/peerbuf")))
        .context("there is no place for the cache: set PEERBUF_CACHE or HOME")
}

fn unusable(dir: &Path) -> String {
    format!("cannot use {} as the cache", dir.display())
}

/// Makes `dir` a cache if it is none yet. Returns its real path, and its lock file, unlocked.
pub fn claim(dir: &Path) -> Result<(PathBuf, File)> {
    let unusable = || unusable(dir);
    fs::create_dir_all(dir).with_context(unusable)?;
    let dir = dir.canonicalize().with_context(unusable)?;
    // The harness deletes things in here, so it must not take over a folder of the user's.
    let lock = dir.join(LOCK);
    let empty = fs::read_dir(&dir).with_context(unusable)?.next().is_none();
    anyhow::ensure!(
        empty || lock.exists(),
        "{}: it holds other files. Set PEERBUF_CACHE to a new or empty folder",
        unusable()
    );
    Ok((dir, File::create(lock).with_context(unusable)?))
}

impl Cache {
    pub fn open_default() -> Result<Self> {
        Self::open(&default_dir()?)
    }

    pub fn open(dir: &Path) -> Result<Self> {
        let unusable = || unusable(dir);
        let (dir, lock) = claim(dir)?;
        if flock(&lock, FlockOperation::NonBlockingLockExclusive).is_err() {
            let _step = progress::Step::start("Waiting for another run that uses the cache");
            flock(&lock, FlockOperation::LockExclusive).with_context(unusable)?;
        }
        // A child of a killed run may still be writing here. The next run will try again.
        let _ = files::remove(&dir.join("tmp"));
        for name in ["build", "logs", "tmp"] {
            fs::create_dir_all(dir.join(name)).with_context(unusable)?;
        }
        Ok(Self { dir, _lock: lock })
    }

    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.dir.join(path)
    }

    /// The log of the latest run of a step.
    pub fn log(&self, step: &str) -> PathBuf {
        self.join(format!("logs/{step}.log"))
    }

    pub fn scratch(&self) -> Result<TempDir> {
        tempfile::tempdir_in(self.join("tmp")).context("making a scratch folder in the cache")
    }

    /// Replaces the folder `to` with one that `fill` has completed.
    pub fn publish<T>(&self, to: &Path, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let scratch = self.scratch()?;
        let new = scratch.path().join("new");
        fs::create_dir(&new)?;
        let value = fill(&new)?;
        if to.exists() {
            self.discard(to)?;
        }
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        fs::rename(&new, to).with_context(|| format!("creating {}", to.display()))?;
        Ok(value)
    }

    /// Marks `dir` as just used, and keeps only `count` of it and the idle folders beside it.
    pub fn keep_latest(&self, dir: &Path, count: usize) -> Result<()> {
        File::open(dir)?.set_modified(SystemTime::now())?;
        let mut others = idle(dir.parent().unwrap_or(dir))?;
        others.retain(|other| other != dir);
        others.sort_by_key(|other| fs::metadata(other).and_then(|it| it.modified()).ok());
        let mut old = others.iter().rev().skip(count - 1);
        old.try_for_each(|other| self.discard(other))
    }

    /// Removes all that the harness has put here, but for what a run [`hold`]s.
    pub fn empty(&self) -> Result<()> {
        let mut doomed = Vec::from(WHOLE.map(|name| self.join(name)));
        for parent in HELD
            .map(|name| self.join(name))
            .iter()
            .filter(|it| it.exists())
        {
            doomed.extend(idle(parent)?);
        }
        doomed.retain(|dir| dir.exists());
        doomed.iter().try_for_each(|dir| self.discard(dir))
    }

    /// Removes a folder so that it is never seen half gone.
    pub fn discard(&self, dir: &Path) -> Result<()> {
        fs::rename(dir, self.scratch()?.path().join("old"))
            .with_context(|| format!("removing {}", dir.display()))
    }
}

/// Marks a folder as in use, for as long as the returned file is open.
pub fn hold(dir: &Path) -> Result<File> {
    let file = File::open(dir).with_context(|| format!("opening {}", dir.display()))?;
    flock(&file, FlockOperation::LockShared)?;
    Ok(file)
}

/// The folders in `parent` that nobody [`hold`]s, in name order.
pub fn idle(parent: &Path) -> Result<Vec<PathBuf>> {
    let mut dirs = Vec::new();
    for entry in fs::read_dir(parent)? {
        let dir = entry?.path();
        let file = File::open(&dir)?;
        if dir.is_dir() && flock(&file, FlockOperation::NonBlockingLockExclusive).is_ok() {
            dirs.push(dir);
        }
    }
    dirs.sort();
    Ok(dirs)
}

/// The real path of `dir`, or of the nearest thing above it that exists.
pub fn nearest_existing(dir: &Path) -> Result<PathBuf> {
    let dir = std::path::absolute(dir)?;
    let found = dir.ancestors().find_map(|it| it.canonicalize().ok());
    Ok(found.unwrap_or(dir))
}

/// The bytes that are free for `dir`, which need not exist yet.
pub fn room(dir: &Path) -> Result<u64> {
    let disk = rustix::fs::statvfs(nearest_existing(dir)?)?;
    Ok(disk.f_bavail * disk.f_frsize)
}

pub fn digest(inputs: &impl Serialize) -> Result<String> {
    let hash = Sha256::digest(postcard::to_stdvec(inputs)?);
    Ok(format!("{hash:x}")[..16].to_owned())
}

/// Returns what `work` last returned if `inputs` are still the same, and otherwise runs it.
pub fn memo<T: Serialize + DeserializeOwned>(
    record: &Path,
    inputs: &impl Serialize,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let key = digest(inputs)?;
    let saved = fs::read(record).unwrap_or_default();
    match serde_json::from_slice::<(String, T)>(&saved) {
        Ok((saved, value)) if saved == key => return Ok(value),
        _ => files::remove(record)?,
    }
    let value = work()?;
    files::save_json(record, &(key, &value))?;
    Ok(value)
}

/// What the [`memo`] at `record` vouches for, whatever its inputs were.
pub fn recall<T: DeserializeOwned>(record: &Path) -> Option<T> {
    let (_, value): (String, T) = serde_json::from_slice(&fs::read(record).ok()?).ok()?;
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use anyhow::bail;

    #[test]
    fn work_that_broke_off_is_redone_even_for_the_earlier_inputs() {
        let dir = tempfile::tempdir().unwrap();
        let record = dir.path().join("record");
        assert_eq!(memo(&record, &"a", || Ok(1)).unwrap(), 1);
        assert_eq!(memo(&record, &"a", || Ok(2)).unwrap(), 1);
        assert!(memo::<i32>(&record, &"b", || bail!("interrupted")).is_err());
        assert_eq!(memo(&record, &"a", || Ok(3)).unwrap(), 3);
    }

    #[test]
    fn a_folder_that_was_not_completed_leaves_the_old_one() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::open(dir.path()).unwrap();
        let to = cache.join("thing");
        let fill = |dir: &Path, text| Ok(fs::write(dir.join("file"), text)?);
        cache.publish(&to, |dir| fill(dir, "old")).unwrap();
        let broken = cache.publish::<()>(&to, |dir| fill(dir, "new").and_then(|()| bail!("no")));
        assert!(broken.is_err());
        assert_eq!(fs::read(to.join("file")).unwrap(), b"old");
    }

    #[test]
    fn an_open_cache_is_locked() {
        let dir = tempfile::tempdir().unwrap();
        let _cache = Cache::open(dir.path()).unwrap();
        let other = File::open(dir.path().join("peerbuf.lock")).unwrap();
        assert!(flock(&other, FlockOperation::NonBlockingLockShared).is_err());
    }

    #[test]
    fn a_folder_with_other_files_is_not_taken_over() {
        let dir = tempfile::tempdir().unwrap();
        files::File::new("mine")
            .write(&dir.path().join("tmp/notes"))
            .unwrap();
        let error = Cache::open(dir.path()).err().unwrap().to_string();
        assert!(error.contains("holds other files"), "{error}");
        assert!(dir.path().join("tmp/notes").exists());
    }

    #[test]
    fn emptying_spares_what_is_in_use_and_what_is_the_users() {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::open(dir.path()).unwrap();
        let paths = ["build/a/f", "runs/1/f", "runs/2/f", "my.bundle"].map(|it| cache.join(it));
        for path in &paths {
            files::File::new("").write(path).unwrap();
        }
        let _held = hold(&cache.join("runs/2")).unwrap();
        cache.empty().unwrap();
        assert_eq!(paths.map(|path| path.exists()), [false, false, true, true]);
    }

    #[test]
    fn a_held_folder_is_not_idle() {
        let dir = tempfile::tempdir().unwrap();
        let [busy, free] = ["busy", "free"].map(|name| dir.path().join(name));
        fs::create_dir(&busy).unwrap();
        fs::create_dir(&free).unwrap();
        let _held = hold(&busy).unwrap();
        assert_eq!(idle(dir.path()).unwrap(), [free]);
    }
}
