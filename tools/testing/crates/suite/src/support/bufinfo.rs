// SPDX-License-Identifier: GPL-2.0

//! The kernel's list of dma-bufs.

use std::fs;

use verbs::dmabuf::Identity;

use super::{Outcome, need};

const BUFINFO: &str = "/sys/kernel/debug/dma_buf/bufinfo";

/// Whether the kernel still lists any of these dma-bufs.
pub fn any_alive(identities: &[Identity]) -> Outcome<bool> {
    need(BUFINFO, "mount debugfs")?;
    let list = fs::read_to_string(BUFINFO)?;
    let mut inodes = list
        .lines()
        .filter_map(|line| line.split('\t').nth(5)?.parse().ok());
    Ok(inodes.any(|inode: u64| identities.iter().any(|it| it.inode == inode)))
}
