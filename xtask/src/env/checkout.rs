// SPDX-License-Identifier: GPL-2.0

//! Where the project's own files are: in a checkout, or inside an installed program.

mod embedded;
#[allow(dead_code, reason = "the rest is for the build script and a test")]
mod layout;
#[cfg(test)]
mod links;

use anyhow::{Context, Result};
use embedded::Unpacked;
pub use layout::CARRIED;
use std::{
    env,
    path::{Path, PathBuf},
    sync::Arc,
};

/// The folder of this package at the time it was compiled.
const BUILT_IN: &str = env!("CARGO_MANIFEST_DIR");

/// The only way in which the stages reach the series, the configs and the guest's crates.
#[derive(Clone)]
pub struct Checkout {
    dir: PathBuf,
    _unpacked: Option<Arc<Unpacked>>,
}

impl Checkout {
    pub fn at(dir: impl Into<PathBuf>) -> Self {
        Self {
            dir: dir.into(),
            _unpacked: None,
        }
    }

    /// The checkout around the current folder, or else the files that this program was built with.
    pub fn find() -> Result<Self> {
        // A cache that cannot be used is reported by the step that needs it, as in a checkout.
        Self::or_unpack(|| Unpacked::in_cache().or_else(|_| Unpacked::temporary()))
    }

    /// Like [`Self::find`], for a command that has no other use for the cache.
    pub fn find_without_cache() -> Result<Self> {
        Self::or_unpack(Unpacked::temporary)
    }

    /// A real checkout, for a command that checks or changes the project itself.
    pub fn editable() -> Result<Self> {
        Self::on_disk()?.context(
            "this command works on the sources of peerbuf itself: run it inside a checkout of them",
        )
    }

    fn on_disk() -> Result<Option<Self>> {
        let current = env::current_dir().context("the current folder is gone")?;
        // What an installed program was built from may have changed since.
        let built_in = Path::new(BUILT_IN).parent().filter(|_| !is_installed());
        let mut candidates = current.ancestors().chain(built_in);
        Ok(candidates
            .find(|dir| dir.join("tools/testing/configs/base.config").is_file())
            .map(Self::at))
    }

    fn or_unpack(unpack: impl FnOnce() -> Result<Unpacked>) -> Result<Self> {
        match Self::on_disk()? {
            Some(checkout) => Ok(checkout),
            None if cfg!(feature = "embedded") => {
                let unpacked = unpack().context("unpacking the files of peerbuf")?;
                Ok(Self {
                    dir: unpacked.dir().to_owned(),
                    _unpacked: Some(Arc::new(unpacked)),
                })
            }
            None => anyhow::bail!("run this inside a checkout of peerbuf"),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.dir.join(path)
    }
}

/// Whether this program carries its files, and was not started from its sources by `cargo run` or
/// `cargo test`.
fn is_installed() -> bool {
    cfg!(feature = "embedded") && env::var_os("CARGO_MANIFEST_DIR").is_none_or(|it| it != BUILT_IN)
}

/// What the user types to start this program, for messages.
pub fn program() -> &'static str {
    if is_installed() {
        "peerbuf"
    } else {
        "cargo xtask"
    }
}

/// The cargo that started this program, or else the one on the `PATH`.
pub fn cargo() -> PathBuf {
    env::var_os("CARGO").map_or_else(|| "cargo".into(), PathBuf::from)
}
