// SPDX-License-Identifier: GPL-2.0

//! `hmm-selftest CASE`: runs one case of the kernel's `hmm-tests`, and ends as our tests do.
//!
//! kselftest exits with 0 for a skip, and for a name that matches nothing.

#![forbid(unsafe_code)]

use std::{
    env,
    error::Error,
    path::Path,
    process::{Command, ExitCode, Stdio},
};

const SKIPPED: u8 = 77;

#[derive(Debug, PartialEq)]
enum Verdict<'a> {
    Pass,
    Skip(&'a str),
    Fail,
}

fn verdict<'a>(tap: &'a str, case: &str) -> Verdict<'a> {
    let prefix = format!("ok 1 {case}");
    match tap.lines().find_map(|line| line.strip_prefix(&prefix)) {
        Some("") => Verdict::Pass,
        Some(rest) => rest
            .strip_prefix(" # SKIP ")
            .map_or(Verdict::Fail, Verdict::Skip),
        None => Verdict::Fail,
    }
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let case = env::args().nth(1).ok_or("usage: hmm-selftest CASE")?;
    let loaded = Path::new("/dev/hmm_dmirror0").exists();
    if !loaded && !Command::new("modprobe").arg("test_hmm").status()?.success() {
        return Err("cannot load test_hmm".into());
    }
    let mut command = Command::new("hmm-tests");
    let output = command
        .args(["-r", &case])
        .stderr(Stdio::inherit())
        .output()?;
    let tap = String::from_utf8_lossy(&output.stdout);
    print!("{tap}");
    Ok(match verdict(&tap, &case) {
        Verdict::Pass if output.status.success() => ExitCode::SUCCESS,
        Verdict::Skip(reason) if output.status.success() => {
            println!("skip: {reason}");
            ExitCode::from(SKIPPED)
        }
        _ => ExitCode::FAILURE,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_ok_for_the_case_is_a_pass() {
        for (tap, expected) in [
            ("1..1\nok 1 a.b\n", Verdict::Pass),
            (
                "1..1\nok 1 a.b # SKIP no pages\n",
                Verdict::Skip("no pages"),
            ),
            ("1..1\nnot ok 1 a.b\n", Verdict::Fail),
            ("1..1\nok 1 a.bc\n", Verdict::Fail),
            ("1..0\n# PASSED: 0 / 0 tests passed.\n", Verdict::Fail),
        ] {
            assert_eq!(verdict(tap, "a.b"), expected);
        }
    }
}
