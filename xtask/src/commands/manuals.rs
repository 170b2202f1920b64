// SPDX-License-Identifier: GPL-2.0

//! `peerbuf completions` and `peerbuf man`.

use super::{SUCCESS, say, usage};
use anyhow::{Context, Result};
use clap_complete::Shell;
use std::{fs, path::Path};

pub fn completions(mut command: clap::Command, shell: Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "peerbuf", &mut script);
    say(String::from_utf8(script)?.trim_end());
    Ok(SUCCESS)
}

pub fn man(command: clap::Command, dir: &Path) -> Result<u8> {
    let written = fs::create_dir_all(dir).and_then(|()| clap_mangen::generate_to(command, dir));
    let written = written.with_context(|| format!("cannot write in {}", dir.display()));
    written.map(|()| SUCCESS).map_err(usage)
}
