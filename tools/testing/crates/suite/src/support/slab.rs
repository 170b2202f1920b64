// SPDX-License-Identifier: GPL-2.0

//! The kernel's memory, and the checkers that watch it.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::Path,
};

use super::{KIB, Outcome, Stop};

/// The bytes of slab that cannot be reclaimed, which is where packets are.
pub fn unreclaimable_slab() -> Outcome<usize> {
    meminfo("SUnreclaim:")
}

/// The most slab that KASAN's quarantine and kmemleak's records take, on a kernel that has them.
///
/// KASAN keeps up to 1/32 of RAM in freed objects, which are padded and scattered over slabs.
pub fn slab_for_checkers() -> Outcome<usize> {
    match has_checkers() {
        true => Ok(meminfo("MemTotal:")? / 8),
        false => Ok(0),
    }
}

/// Whether the kernel has kmemleak or KASAN.
pub fn has_checkers() -> bool {
    let names_kasan = |file| {
        let mut lines = BufReader::new(file).lines().map_while(Result::ok);
        lines.any(|line| line.contains(" __kasan_"))
    };
    Path::new("/sys/kernel/debug/kmemleak").exists()
        || File::open("/proc/kallsyms").is_ok_and(names_kasan)
}

/// The bytes on a line of `/proc/meminfo`.
pub fn meminfo(label: &str) -> Outcome<usize> {
    let text = fs::read_to_string("/proc/meminfo")?;
    let mut lines = text.lines();
    match lines.find_map(|line| line.strip_prefix(label)?.strip_suffix("kB")) {
        Some(kib) => Ok(kib.trim().parse::<usize>()? * KIB),
        None => Err(Stop::fail(format!("/proc/meminfo lacks {label}"))),
    }
}
