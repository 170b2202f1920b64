// SPDX-License-Identifier: GPL-2.0

//! Takes a tarball from a folder of the user's.

use super::pins::{LINUX, LINUX_CONTENT, LINUX_REMOVED, Pin};
use crate::env::{cache::Cache, files, progress, sandbox::Sandbox};
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;

/// Prints a digest of a tarball's files, less the arguments, and packs those again.
const REPACK: &str = r#"
    mkdir tree && cd tree
    tar -xf /run/tarball --strip-components=1 --no-same-owner
    rm -rf -- "$@"
    export LC_ALL=C
    {
        find . ! -type f ! -type d -printf '%p %l\n' | sort
        find . -type f -print0 | sort -z | xargs -0 sha256sum
    } | sha256sum
    tar -C .. -I 'zstd -T0' -cf ../repacked tree
"#;

pub fn take(cache: &Cache, sandbox: &Sandbox, pin: &Pin, folder: &Path, to: &Path) -> Result<()> {
    let debians = folder.join(pin.file());
    if debians.exists() {
        return files::copy(&debians, &to.join(pin.file())).and_then(|()| super::verify(pin, to));
    }
    let mut names = vec![pin.file()];
    if pin.package == LINUX.package {
        for compression in ["xz", "gz"] {
            let name = format!("linux-{}.tar.{compression}", pin.version);
            if folder.join(&name).exists() {
                return repack(cache, sandbox, &folder.join(&name), to).context(name);
            }
            names.push(name);
        }
    }
    bail!("it has no {}", names.join(" or "))
}

/// kernel.org's tarball is accepted for its content, which has to be that of Debian's.
fn repack(cache: &Cache, sandbox: &Sandbox, tarball: &Path, to: &Path) -> Result<()> {
    let scratch = cache.scratch()?;
    let sandbox = (sandbox.bind(scratch.path(), "/mnt").dir("/mnt"))
        .bind_read_only(&tarball.canonicalize()?, "/run/tarball");
    let command = sandbox.command("sh").args(["-ec", REPACK, "sh"]);
    let (title, log) = ("Checking kernel.org's tarball", cache.log("download"));
    let output = progress::run_logged(title, command.args(LINUX_REMOVED), &log)?;
    let digest = output.lines().last().unwrap_or_default();
    let (digest, version) = (digest.trim_end_matches([' ', '-']), LINUX.version);
    ensure!(
        digest == LINUX_CONTENT,
        "its files are not those of Linux {version}: their digest is {digest}"
    );
    let name = format!("linux_{version}.orig.tar.zst");
    files::copy(&scratch.path().join("repacked"), &to.join(name))
}
