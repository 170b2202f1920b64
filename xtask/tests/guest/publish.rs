// SPDX-License-Identifier: GPL-2.0

//! The checkout as others would clone it.

use anyhow::Result;
use peerbuf::env::{checkout::Checkout, files};
use std::{fs, path::Path};
use xshell::{Shell, cmd};

/// Makes `repo` a new git repository with the files of the checkout.
pub fn publish(checkout: &Checkout, repo: &Path) -> Result<()> {
    fs::create_dir_all(repo)?;
    let (sh, names) = (Shell::new()?, files::list(checkout.dir())?);
    sh.change_dir(checkout.dir());
    let copy = cmd!(sh, "cp --no-dereference --parents -t {repo} -- {names...}");
    copy.quiet().run()?;

    sh.change_dir(repo);
    sh.set_var("GIT_CONFIG_GLOBAL", "/dev/null");
    // cargo keeps a copy of each commit, so the same files should give the same one.
    for date in ["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"] {
        sh.set_var(date, "2000-01-01T00:00:00Z");
    }
    for args in ["init --quiet", "add --all", "commit --quiet -m sources"] {
        let git = cmd!(sh, "git -c user.name=test -c user.email=test@localhost");
        git.args(args.split(' ')).quiet().run()?;
    }
    Ok(())
}
