// SPDX-License-Identifier: GPL-2.0

//! The counters that show that a feature has acted.

use std::fs;

use crate::support::{Outcome, Stop};

/// The number after `name`, in a file that has a name and a number on each line.
pub fn field(path: &str, name: &str) -> Outcome<usize> {
    let text = fs::read_to_string(path)?;
    match text
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))
    {
        Some(number) => Ok(number.parse()?),
        None => Err(Stop::fail(format!("{path} lacks {name}"))),
    }
}

pub fn vmstat(name: &str) -> Outcome<usize> {
    field("/proc/vmstat", name)
}

/// The number that a file holds.
pub fn number(path: &str) -> Outcome<usize> {
    Ok(fs::read_to_string(path)?.trim().parse()?)
}
