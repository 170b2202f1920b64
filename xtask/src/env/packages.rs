// SPDX-License-Identifier: GPL-2.0

//! The Debian root with more packages, as the guest's file system.
//!
//! dpkg installs them in a copy whose `/usr` is hard links, since it replaces files and never
//! writes to one. So a copy takes seconds and little room, and the root itself stays as it is.

use super::{
    archive::{Archive, Index},
    cache::{self, Cache},
    extras::{self, Extra},
    progress,
    root::SUITE,
    sandbox::Sandbox,
};
use anyhow::{Result, bail};
use std::{collections::BTreeSet, fmt, fs, path::Path};
use xshell::{Shell, cmd};

/// How many sets of packages stay in the cache.
const KEPT: usize = 8;
/// The folders of a root that dpkg changes.
pub const WRITTEN: [&str; 3] = ["usr", "etc", "var"];
const INSTALL: &[&str] = &[
    "install",
    "--yes",
    "--no-install-recommends",
    "--no-remove",
    "--option=APT::Cmd::Pattern-Only=true",
];
const DPKG: &[&str] = &[
    "--option=Dpkg::Use-Pty=false",
    "--option=Dpkg::Options::=--force-unsafe-io",
];

/// apt's reason why the packages cannot be had.
#[derive(Debug)]
pub struct Unavailable(String);

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "cannot add the packages from Debian {SUITE}:\n{}",
            self.0
        )
    }
}

impl std::error::Error for Unavailable {}

/// Accepts what apt takes for nothing but the name of a package.
pub fn parse_name(name: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid = name.starts_with(plain)
        && !name.ends_with('-')
        && name.chars().all(|c| plain(c) || "+-.".contains(c));
    valid
        .then(|| name.to_owned())
        .ok_or("a Debian package's name has lower-case letters, digits, `+`, `-` and `.`")
}

/// Returns a root that has `packages` as well as all that `root` has.
pub fn provide(cache: &Cache, root: &Sandbox, packages: &BTreeSet<String>) -> Result<Sandbox> {
    if packages.is_empty() {
        return Ok(root.clone());
    }
    let all = cache.join("packaged");
    let name = root.root().strip_prefix(cache.join(""))?;
    let dir = all.join(cache::digest(&(name, packages))?);
    if !dir.exists() {
        cache.publish(&dir, |dir| install(cache, root, packages, dir))?;
    }
    let packaged = Sandbox::new(dir)?;
    cache.keep_latest(packaged.root(), KEPT)?;
    Ok(packaged)
}

/// Fills `dir` with a copy of `root`, and returns a sandbox in which dpkg can change that.
fn copy(cache: &Cache, root: &Sandbox, dir: &Path) -> Result<Sandbox> {
    let sh = Shell::new()?;
    for entry in fs::read_dir(root.root())? {
        let from = entry?.path();
        let link = from.ends_with("usr").then_some("--link");
        cmd!(sh, "cp --archive {link...} {from} {dir}")
            .quiet()
            .run()?;
    }
    // The sandbox has one user, and packages give files to others.
    let mut sandbox = extras::provide(&[Extra::Fakeroot], cache, root)?
        .env("FAKEROOTDONTTRYCHOWN", "1")
        .env("DEBIAN_FRONTEND", "noninteractive");
    for name in WRITTEN {
        sandbox = sandbox.bind(&dir.join(name), &format!("/{name}"));
    }
    Ok(sandbox)
}

/// Fills `dir` with `root`, less those of `packages` that no other needs, and all that only they do.
pub fn without(cache: &Cache, root: &Sandbox, packages: &[&str], dir: &Path) -> Result<()> {
    let (sandbox, downloads) = (copy(cache, root, dir)?, cache.scratch()?);
    let archive = Archive::unread(cache, &sandbox, downloads.path())?;
    let mark = archive.apt_under(extras::FAKEROOT, "apt-mark").arg("auto");
    mark.args(packages).ignore_stdout().run()?;
    let apt = archive.apt_under(extras::FAKEROOT, "apt-get");
    let kinds = ["Recommends", "Suggests"];
    let apt = apt.args(kinds.map(|it| format!("-oAPT::AutoRemove::{it}Important=false")));
    let apt = apt.args(["autopurge", "--yes"]).args(DPKG);
    let title = "Removing the compilers from a copy of the root";
    progress::run_logged(title, apt, &cache.log("packages")).map(drop)
}

fn install(cache: &Cache, root: &Sandbox, packages: &BTreeSet<String>, dir: &Path) -> Result<()> {
    let (sh, downloads) = (Shell::new()?, cache.scratch()?);
    let archive = Archive::open(cache, root, Index::Binaries, &[SUITE], downloads.path())?;
    let trial = archive
        .apt("apt-get")
        .args(INSTALL)
        .arg("--simulate")
        .args(packages);
    let trial = trial.ignore_status().output()?;
    if !trial.status.success() {
        bail!(Unavailable(
            String::from_utf8_lossy(&trial.stderr).trim_end().into()
        ));
    }

    let sandbox = copy(cache, root, dir)?;
    let archive = Archive::open(cache, &sandbox, Index::Binaries, &[SUITE], downloads.path())?;
    let names = Vec::from_iter(packages.iter().map(String::as_str)).join(", ");
    let apt = archive
        .apt_under(extras::FAKEROOT, "apt-get")
        .args(INSTALL)
        .args(DPKG)
        .args(packages);
    progress::run_logged(&format!("Installing {names}"), apt, &cache.log("packages"))?;

    // On the host, such a program would run with the rights of the cache's owner.
    let unprivileged =
        cmd!(sh, "find {dir} -type f -perm /6000 -exec chmod ug-s").args(["{}", "+"]);
    Ok(unprivileged.quiet().run()?)
}
