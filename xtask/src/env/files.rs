// SPDX-License-Identifier: GPL-2.0

//! Small trees of source files, held in memory and written by content.

mod clutter;
pub mod sync;

use anyhow::{Context, Result, ensure};
pub use clutter::is_clutter;
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind, Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};
pub use sync::mirror;
use walkdir::WalkDir;

/// The largest source file, patch or config fragment.
pub const MAX_FILE: u64 = 16 << 20;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct File {
    pub bytes: Vec<u8>,
    pub executable: bool,
}

/// Files by relative path.
pub type Tree = BTreeMap<String, File>;

impl File {
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            bytes: bytes.into(),
            executable: false,
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let reading = || format!("reading {}", path.display());
        let meta = fs::metadata(path).with_context(reading)?;
        ensure!(meta.is_file(), "{} is not a regular file", path.display());
        ensure!(
            meta.len() <= MAX_FILE,
            "{} is larger than the limit of {} MiB",
            path.display(),
            MAX_FILE >> 20
        );
        Ok(Self {
            bytes: fs::read(path).with_context(reading)?,
            executable: meta.permissions().mode() & 0o100 != 0,
        })
    }

    /// Reads a file that a person edits, without the BOM and CRLF that their editor may add.
    pub fn read_edited(path: &Path) -> Result<Self> {
        let mut file = Self::read(path)?;
        if let Ok(text) = std::str::from_utf8(&file.bytes) {
            let text = text.strip_prefix('\u{feff}').unwrap_or(text);
            // In a patch, a CR on some lines only is part of the change.
            let crlf = text.split('\n').next().is_some_and(|l| l.ends_with('\r'));
            file.bytes = match crlf {
                true => text.replace("\r\n", "\n").into(),
                false => text.into(),
            };
        }
        Ok(file)
    }

    /// Replaces `path` in one step, unless it has this content already and so keeps its mtime.
    /// Other hard links to the old file keep the old content.
    pub fn write(&self, path: &Path) -> Result<bool> {
        if Self::read(path).is_ok_and(|old| old == *self) {
            return Ok(false);
        }
        let replace = || -> Result<()> {
            let dir = path.parent().context("the path has no folder")?;
            fs::create_dir_all(dir)?;
            let mode = if self.executable { 0o777 } else { 0o666 };
            let mut new = tempfile::Builder::new()
                .suffix("~")
                .permissions(fs::Permissions::from_mode(mode))
                .tempfile_in(dir)?;
            new.write_all(&self.bytes)?;
            new.persist(path)?;
            Ok(())
        };
        replace().with_context(|| format!("writing {}", path.display()))?;
        Ok(true)
    }
}

/// Reads a text file that a person edits.
pub fn read_text(path: &Path) -> Result<String> {
    String::from_utf8(File::read_edited(path)?.bytes)
        .with_context(|| format!("{} is not UTF-8 text", path.display()))
}

/// Reads what [`save_json`] wrote, or gives the default if there is no such file.
pub fn load_json<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    match path.exists() {
        true => Ok(serde_json::from_slice(&fs::read(path)?)?),
        false => Ok(T::default()),
    }
}

pub fn save_json(path: &Path, value: &impl Serialize) -> Result<()> {
    File::new(serde_json::to_vec(value)?).write(path).map(drop)
}

/// The relative paths of the files under `dir`, without what editors and cargo leave behind.
pub fn list(dir: &Path) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    if !dir.exists() {
        return Ok(paths);
    }
    let walk = WalkDir::new(dir).min_depth(1).sort_by_file_name();
    for entry in walk
        .into_iter()
        .filter_entry(|entry| !is_clutter(entry.path()))
    {
        let entry = entry?;
        if !entry.file_type().is_dir() {
            let path = entry.path().strip_prefix(dir)?.to_str();
            let path = path.with_context(|| format!("{:?} is not a UTF-8 name", entry.path()))?;
            paths.push(path.to_owned());
        }
    }
    Ok(paths)
}

/// Reads each file that [`list`] finds with `read`.
pub fn read_tree(dir: &Path, read: fn(&Path) -> Result<File>) -> Result<Tree> {
    let entry = |path: String| Ok((path.clone(), read(&dir.join(path))?));
    list(dir)?.into_iter().map(entry).collect()
}

/// The number of bytes that are left to read, and their SHA-256.
pub fn sha256(mut reader: impl Read) -> Result<(u64, String)> {
    let mut hash = Sha256::new();
    let size = io::copy(&mut reader, &mut hash)?;
    Ok((size, format!("{:x}", hash.finalize())))
}

/// Removes a file or a folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match fs::symlink_metadata(path) {
        Ok(meta) if meta.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
    .with_context(|| format!("removing {}", path.display()))
}

/// Copies a file, and makes the folders above the copy.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    to.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::copy(from, to).map(drop))
        .with_context(|| format!("copying {} to {}", from.display(), to.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_editors_bom_and_crlf_are_dropped_but_a_lone_cr_stays() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (saved, read) in [("\u{feff}a\r\nb\r\n", "a\nb\n"), ("a\nb\r\n", "a\nb\r\n")] {
            fs::write(&file, saved).unwrap();
            assert_eq!(read_text(file.path()).unwrap(), read);
        }
    }

    #[test]
    fn a_file_over_the_limit_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_FILE + 1).unwrap();
        let error = File::read(file.path()).unwrap_err().to_string();
        assert!(
            error.ends_with("larger than the limit of 16 MiB"),
            "{error}"
        );
    }
}
