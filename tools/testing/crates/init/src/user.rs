// SPDX-License-Identifier: GPL-2.0

//! What the user's programs get, and the tests do not.

use std::{ffi::OsString, fs, os::unix::ffi::OsStringExt, sync::OnceLock};

static VARIABLES: OnceLock<Vec<(OsString, OsString)>> = OnceLock::new();

pub fn environment() -> Vec<(OsString, OsString)> {
    VARIABLES.get().cloned().unwrap_or_default()
}

pub fn prepare(variables: Vec<(Vec<u8>, Vec<u8>)>) {
    let text = |(name, value)| (OsString::from_vec(name), OsString::from_vec(value));
    VARIABLES.get_or_init(|| variables.into_iter().map(text).collect());
    // This lets MAP_HUGETLB take free memory, with none set aside. The user's kernel may lack it.
    let _ = fs::write("/proc/sys/vm/nr_overcommit_hugepages", "1000000");
}
