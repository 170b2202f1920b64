// SPDX-License-Identifier: GPL-2.0

//! The process's blocks, by their first address.

use std::{
    cell::Cell,
    collections::BTreeMap,
    mem::ManuallyDrop,
    process,
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::{block::Block, say};

type Guard = MutexGuard<'static, BTreeMap<usize, Block>>;

static BLOCKS: Mutex<BTreeMap<usize, Block>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The lock, while this thread forks. To register a destructor would call `calloc`.
    static FORKING: Cell<Option<ManuallyDrop<Guard>>> = const { Cell::new(None) };
}

pub fn lock() -> Guard {
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// VRAM cannot be copied on write, so a child would see its parent's later stores, and spoil the
/// parent's data with its own. It loses the blocks instead.
pub fn watch_forks() -> Result<(), String> {
    // SAFETY: The handlers are functions of this library, and glibc drops them if it is unloaded.
    match unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) } {
        0 => Ok(()),
        errno => Err(format!("pthread_atfork gave error {errno}")),
    }
}

extern "C" fn before() {
    FORKING.set(Some(ManuallyDrop::new(lock())));
}

extern "C" fn in_parent() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let mut blocks = FORKING.take().map_or_else(lock, ManuallyDrop::into_inner);
    if let Err(error) = blocks.values_mut().try_for_each(Block::withdraw) {
        say(format_args!("cannot take VRAM from a child: {error}"));
        process::abort();
    }
}
