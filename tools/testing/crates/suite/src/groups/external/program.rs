// SPDX-License-Identifier: GPL-2.0

//! Finding and running a third-party program.

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::support::{Outcome, Stop, need};

/// The path of a file that the harness lays over the Debian root.
pub fn installed(name: &str) -> Outcome<PathBuf> {
    let path = Path::new("/usr/lib/peerbuf").join(name);
    need(&path, "run this test with `cargo xtask qemu-test`")?;
    Ok(path)
}

/// Runs a command that must exit with `status`, and returns its standard output.
///
/// Each line is printed as it comes, so that a program which hangs shows where.
pub fn run(command: &mut Command, status: i32) -> Outcome<String> {
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
    let mut child = child.map_err(|error| Stop::fail(format!("{command:?}: {error}")))?;
    let mut output = String::new();
    for line in BufReader::new(child.stdout.take().expect("it is piped")).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned() + "\n";
        print!("{line}");
        output += &line;
    }
    let end = child.wait()?;
    if end.code() != Some(status) {
        return Err(Stop::fail(format!(
            "{command:?} gave {end}, but should exit with {status}"
        )));
    }
    Ok(output)
}
