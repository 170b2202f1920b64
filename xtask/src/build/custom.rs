// SPDX-License-Identifier: GPL-2.0

//! What a user brings: a kernel tree, config fragments, drivers, packages or a bundle.

use super::kconfig::Config;
use crate::{
    env::{bundle_file::BundleFile, cache, files::MAX_FILE, packages},
    source::{user_kernel, user_module},
};
use anyhow::{Context, Result, ensure};
use std::{
    collections::BTreeSet,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

#[derive(Default, clap::Args)]
#[group(id = "custom")]
pub struct Options {
    /// Build this kernel tree as it stands, in place of the series. It is only read
    #[arg(long, value_name = "PATH")]
    kernel_tree: Option<PathBuf>,
    /// Lay this config fragment over the profile; may be repeated
    #[arg(long, value_name = "FRAGMENT")]
    config: Vec<PathBuf>,
    /// Build the out-of-tree driver in this folder, and load it; may be repeated
    #[arg(long, value_name = "DIR")]
    module: Vec<PathBuf>,
    /// Add this Debian package to the guest; may be repeated
    #[arg(long, value_name = "NAME", value_parser = packages::parse_name)]
    package: Vec<String>,
}

/// [`Options`], checked. The paths are absolute.
#[derive(Default)]
pub struct Custom {
    pub tree: Option<PathBuf>,
    pub config: Config,
    pub modules: Vec<PathBuf>,
    pub packages: BTreeSet<String>,
    /// With this, nothing is built.
    pub bundle: Option<BundleFile>,
}

impl Options {
    /// Finds what is wrong with the options, as far as that is quick.
    pub fn check(&self) -> Result<Custom> {
        let mut custom = Custom {
            packages: self.package.iter().cloned().collect(),
            ..Custom::default()
        };
        if let Some(path) = &self.kernel_tree {
            let context = || format!("cannot use {} as the kernel tree", path.display());
            custom.tree = Some(folder(path, user_kernel::check).with_context(context)?);
        }
        for path in &self.config {
            let context = || format!("cannot use {} as a config fragment", path.display());
            custom.config.extend(fragment(path).with_context(context)?);
        }
        for path in &self.module {
            let context = || format!("cannot use {} as a module", path.display());
            let dir = folder(path, user_module::check).with_context(context)?;
            if !custom.modules.contains(&dir) {
                custom.modules.push(dir);
            }
        }
        Ok(custom)
    }
}

impl Custom {
    /// Whether the kernel may lack something that the tests count on.
    pub fn changes_kernel(&self) -> bool {
        self.tree.is_some() || !self.config.is_empty()
    }

    /// Fails if building would write into one of the user's folders.
    pub fn ensure_apart_from_cache(&self) -> Result<()> {
        for dir in self.tree.iter().chain(&self.modules) {
            ensure!(
                !cache::nearest_existing(&cache::default_dir()?)?.starts_with(dir),
                "the cache is inside {}: set PEERBUF_CACHE to a folder elsewhere",
                dir.display()
            );
        }
        Ok(())
    }
}

fn folder(path: &Path, check: fn(&Path) -> Result<()>) -> Result<PathBuf> {
    let dir = path.canonicalize()?;
    ensure!(dir.is_dir(), "it is not a folder");
    dir.read_dir()?;
    check(&dir).map(|()| dir)
}

/// It may be a pipe, as in `<(echo CONFIG_X=y)`. Only its comments can be other than ASCII.
fn fragment(path: &Path) -> Result<Config> {
    let mut bytes = Vec::new();
    (File::open(path)?.take(MAX_FILE + 1)).read_to_end(&mut bytes)?;
    let limit = MAX_FILE >> 20;
    ensure!(
        bytes.len() as u64 <= MAX_FILE,
        "it is larger than the limit of {limit} MiB"
    );
    ensure!(!bytes.contains(&0), "it is not UTF-8 text");
    let config = Config::parse(&String::from_utf8_lossy(&bytes))?;
    ensure!(!config.is_empty(), "it sets no option");
    Ok(config)
}
