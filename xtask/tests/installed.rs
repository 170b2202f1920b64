// SPDX-License-Identifier: GPL-2.0

//! The program as `cargo install` leaves it, once its sources are gone.

use peerbuf::env::{
    checkout::{self, Checkout},
    files::{self, File},
};
use std::{fs, path::Path};
use xshell::{Shell, cmd};

#[path = "guest/publish.rs"]
mod publish;

/// Builds in a folder of its own that outlives the test, so that only the first run has to compile
/// the dependencies.
fn shell(dir: &Path) -> Shell {
    let sh = Shell::new().unwrap();
    sh.change_dir(dir);
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("installed");
    sh.set_var("CARGO_TARGET_DIR", target);
    sh.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
    sh.set_var("CARGO_INCREMENTAL", "0");
    sh
}

fn check(program: &Path, checkout: &Checkout) {
    let dir = tempfile::tempdir().unwrap();
    let (sh, cache) = (shell(dir.path()), dir.path().join("cache"));
    let expect = |args: &[&str], status, text: &str| {
        let command = sh.cmd(program).args(args).env("PEERBUF_CACHE", &cache);
        let output = command.ignore_status().output().unwrap();
        let said = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        assert!(
            output.status.code() == Some(status) && said.contains(text),
            "{args:?} gave {}: {said}",
            output.status
        );
    };

    for name in ["Makefile", "Kconfig", "MAINTAINERS"] {
        let version = "VERSION = 7\nPATCHLEVEL = 3\nSUBLEVEL = 0\n";
        sh.write_file(format!("linux/{name}"), version).unwrap();
    }
    expect(&["apply", "linux"], 1, "patches/linux/1-fixes/0001-");
    expect(&["test"], 2, "inside a checkout");
    expect(&["patches", "update"], 2, "inside a checkout");
    assert!(!cache.exists());

    // Builds go by content, so with the same files they are the same as a checkout's.
    expect(&["mutants", "absent"], 2, "`peerbuf mutants --list`");
    let mut unpacked = fs::read_dir(cache.join("installed")).unwrap();
    let unpacked = unpacked.next().unwrap().unwrap().path();
    for part in ["patches", "rust", "tools/testing"] {
        let read = |top: &Path| files::read_tree(&top.join(part), File::read).unwrap();
        let (ours, theirs) = (read(checkout.dir()), read(&unpacked));
        let names = ours.keys().chain(theirs.keys());
        let differing: Vec<_> = names
            .filter(|it| ours.get(*it) != theirs.get(*it))
            .collect();
        assert!(differing.is_empty(), "in {part}: {differing:?}");
    }
    assert!(!unpacked.join("tools/testing/target").exists());
    let exceptions = "xtask/checkpatch-exceptions.txt";
    let read = |path| fs::read(path).unwrap();
    assert!(read(unpacked.join(exceptions)) == read(checkout.join(exceptions)));
}

#[test]
fn it_carries_its_files_from_a_package_and_from_git() -> anyhow::Result<()> {
    let (checkout, cargo) = (Checkout::find()?, checkout::cargo());
    let (sources, installed) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let repo = sources.path().join("repo");
    publish::publish(&checkout, &repo)?;
    let sh = shell(&repo);
    sh.write_file("tools/testing/target/debug/junk", "")?;

    // Without this, each run would leave a build for its own path behind.
    cmd!(sh, "{cargo} clean --quiet --package peerbuf").run()?;
    // Installing the package builds it, which is what verifying it would do.
    cmd!(sh, "{cargo} package --quiet --locked --no-verify").run()?;
    let package = concat!("peerbuf-", env!("CARGO_PKG_VERSION"));
    let file = Path::new(&sh.var("CARGO_TARGET_DIR")?).join(format!("package/{package}.crate"));
    sh.change_dir(sources.path());
    cmd!(sh, "tar -xf {file}").run()?;

    let url = format!("file://{}", repo.display());
    let ways = [
        ("package", &["--path", package][..]),
        ("git", &["--git", &url, "peerbuf"]),
    ];
    for (name, source) in ways {
        let root = installed.path().join(name);
        let install = cmd!(sh, "{cargo} install --quiet --debug --locked --root {root}");
        install.args(source).run()?;
    }
    sources.close()?;
    for (name, _) in ways {
        check(&installed.path().join(name).join("bin/peerbuf"), &checkout);
    }
    Ok(())
}

#[test]
fn a_clone_has_no_crlf_and_one_with_no_links_says_so() -> anyhow::Result<()> {
    let (checkout, cargo, dir) = (Checkout::find()?, checkout::cargo(), tempfile::tempdir()?);
    publish::publish(&checkout, &dir.path().join("repo"))?;
    let sh = shell(dir.path());
    let settings = ["-ccore.autocrlf=true", "-ccore.symlinks=false"];
    cmd!(sh, "git clone --quiet {settings...} repo clone").run()?;
    sh.change_dir("clone");
    assert!(!sh.read_file(".ci/run")?.contains('\r'));

    // The other test's folder has the dependencies, and cargo makes the two take turns.
    let build = cmd!(sh, "{cargo} build --quiet --locked").ignore_status();
    let error = build.read_stderr()?;
    assert!(error.contains("core.symlinks=true"), "{error}");
    Ok(())
}
