// SPDX-License-Identifier: GPL-2.0

//! Where the project's own files are.

use anyhow::{Context, Result};
use std::{
    env,
    path::{Path, PathBuf},
};

/// The only way in which the stages reach the series, the configs and the guest's crates.
#[derive(Clone)]
pub struct Checkout(PathBuf);

impl Checkout {
    pub fn at(dir: impl Into<PathBuf>) -> Self {
        Self(dir.into())
    }

    /// The checkout around the current folder, or else the one that this program was built in.
    pub fn find() -> Result<Self> {
        let current = env::current_dir().context("the current folder is gone")?;
        let built_in = Path::new(env!("CARGO_MANIFEST_DIR"));
        current
            .ancestors()
            .chain(built_in.parent())
            .find(|dir| dir.join("tools/testing/configs/base.config").is_file())
            .map(Self::at)
            .context("run this inside a checkout of peerbuf")
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.join(path)
    }
}

/// The cargo that started this program, or else the one on the `PATH`.
pub fn cargo() -> PathBuf {
    env::var_os("CARGO").map_or_else(|| "cargo".into(), PathBuf::from)
}
