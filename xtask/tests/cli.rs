// SPDX-License-Identifier: GPL-2.0

//! Bad input is refused before any provisioning.

use std::{fs, path::Path, process::Command};

/// Runs the harness in `dir` with a cache that cannot be opened, and returns status and stderr.
fn peerbuf(dir: &Path, args: &[&str]) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_peerbuf"))
        .args(args)
        .current_dir(dir)
        .env("PEERBUF_CACHE", "/dev/null/cache")
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn bad_arguments_are_named() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("file"), "").unwrap();
    for (args, cause) in [
        (
            &["qemu-test", "--json", "absent/out"][..],
            "cannot write absent/out: No such file",
        ),
        (&["qemu-test", "--junit", "."], "it is a folder"),
        (
            &["qemu-test", "--json", "x", "--junit", "x"],
            "the same file",
        ),
        (&["qemu-test", "--profile", "slow"], "debug, fast"),
        (&["qemu-test", "--timeout", "0"], "1..=86400"),
        (
            &["run", "--share", "absent"],
            "cannot share absent: No such file",
        ),
        (&["run", "--share", "file"], "not a folder"),
        (&["stress", "--duration", "0"], "1..=86400"),
        (&["stress", "--operations", "0"], "--operations"),
        (&["stress", "--seed", "x"], "--seed"),
        (&["stress", "--json", "."], "it is a folder"),
        (&["stress", "--timeout", "60"], "longer than the run"),
        (&["mutants", "absent"], "no mutant matches `absent`"),
        (&["mutants", "--json", "."], "it is a folder"),
        (&["patches", "edit", "."], "is in the way"),
    ] {
        let (status, stderr) = peerbuf(dir.path(), args);
        assert!(
            status == 2 && stderr.contains(cause),
            "{args:?} gave {status}: {stderr}"
        );
    }
}

#[test]
fn a_run_that_cannot_start_leaves_no_stale_success_behind() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a b,c.json");
    fs::write(&path, "an earlier run").unwrap();
    let (status, stderr) = peerbuf(dir.path(), &["qemu-test", "--json", "a b,c.json"]);
    assert!(status == 125 && stderr.contains("as the cache"), "{stderr}");
    let json: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert_eq!(json["version"], 1);
    assert_eq!(json["tests"][0]["name"], "harness::build");
    assert_eq!(json["tests"][0]["status"], "fail");
}
