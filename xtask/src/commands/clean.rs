// SPDX-License-Identifier: GPL-2.0

//! `peerbuf clean`.

use super::{SUCCESS, say};
use crate::env::cache::{self, Cache};
use anyhow::Result;
use indicatif::HumanBytes;

pub fn main() -> Result<u8> {
    let dir = cache::default_dir()?;
    if !dir.join(cache::LOCK).exists() {
        say(format_args!("There is no cache in {}.", dir.display()));
        return Ok(SUCCESS);
    }
    let cache = Cache::open(&dir)?;
    let before = cache::room(&dir)?;
    cache.empty()?;
    let freed = HumanBytes(cache::room(&dir)?.saturating_sub(before));
    say(format_args!("Freed {freed} in {}.", dir.display()));
    Ok(SUCCESS)
}
