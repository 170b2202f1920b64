// SPDX-License-Identifier: GPL-2.0

//! The files that a user asks to have the results in.

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::{
    fs,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

/// Whether `path` stands for standard output.
pub fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Whether two paths, which need not exist yet, lead to one file that cannot take both results.
pub fn are_same(a: &Path, b: &Path) -> bool {
    let inode = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let identity = |path: &Path| {
        let (whole, absolute) = (inode(path), std::path::absolute(path).ok()?);
        let entry = || {
            Some((
                inode(absolute.parent()?)?,
                Some(absolute.file_name()?.to_owned()),
            ))
        };
        whole.map(|it| (it, None)).or_else(entry)
    };
    let is_stream = a.exists() && !a.is_file();
    !is_stream && is_stdout(a) == is_stdout(b) && identity(a) == identity(b)
}

/// Finds out before a long run, and without touching the file, that it could not be written.
pub fn check_writable(path: &Path) -> Result<()> {
    let context = || format!("cannot write {}", path.display());
    let name = path.as_os_str().as_encoded_bytes();
    ensure!(
        !path.is_dir() && !name.ends_with(b"/"),
        "{}: it is a folder",
        context()
    );
    if path.exists() {
        return rustix::fs::access(path, rustix::fs::Access::WRITE_OK).with_context(context);
    }
    let absolute = std::path::absolute(path).with_context(context)?;
    tempfile::tempfile_in(absolute.parent().unwrap_or(path))
        .map(drop)
        .with_context(context)
}

/// Does nothing if there is no `path`.
pub fn write(path: Option<&Path>, text: &str) -> Result<()> {
    let Some(path) = path else {
        return Ok(());
    };
    let written = match is_stdout(path) {
        true => io::stdout().write_all(text.as_bytes()),
        false => fs::write(path, text),
    };
    written.with_context(|| format!("writing {}", path.display()))
}

pub fn write_json(path: Option<&Path>, value: &impl Serialize) -> Result<()> {
    write(path, &(serde_json::to_string_pretty(value)? + "\n"))
}
