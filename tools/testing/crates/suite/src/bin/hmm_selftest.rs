// SPDX-License-Identifier: GPL-2.0

//! `hmm-selftest CASE`: runs one case of the kernel's `hmm-tests`, and ends as our tests do.
//!
//! kselftest exits with 0 for a skip, and for a name that matches nothing.
//!
//! `hmm-selftest --describe PATH/hmm-tests.c` prints the cases and their needs as JSON.

#![forbid(unsafe_code)]

use std::{
    env,
    error::Error,
    fs,
    path::Path,
    process::{Command, ExitCode, Stdio},
};

use peerbuf_protocol::{DESCRIBE, Needs, Record, Test};

const SKIPPED: u8 = 77;

/// The cases that CI leaves out.
const SLOW: &[&str] = &["migrate_remap_fault"];

/// The cases for device-private memory, less the benchmark. The guest has no coherent device.
///
/// The program can list them too, but reserves huge pages on whichever kernel it starts under.
fn cases(source: &str) -> Vec<Test> {
    let case = |line: &str| {
        let (_, arguments) = line.strip_prefix("TEST_F")?.split_once('(')?;
        let mut arguments = arguments.split([',', ')']).map(str::trim);
        let (fixture, name) = (arguments.next()?, arguments.next()?);
        let id = format!("{fixture}.{fixture}_device_private.{name}");
        (!name.starts_with("benchmark")).then(|| Test {
            name: format!("kselftest::hmm-tests::{name}"),
            argv: vec!["hmm-selftest".into(), id],
            needs: Needs {
                slow: SLOW.contains(&name),
                ..Needs::default()
            },
        })
    };
    source.lines().filter_map(case).collect()
}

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
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [flag, path] if flag == DESCRIBE => describe(path),
        [case] if case != DESCRIBE => run(case),
        _ => Err("usage: hmm-selftest CASE, or hmm-selftest --describe PATH/hmm-tests.c".into()),
    }
}

fn describe(path: &str) -> Result<ExitCode, Box<dyn Error>> {
    let source = fs::read_to_string(path).map_err(|error| format!("reading {path}: {error}"))?;
    let cases = cases(&source);
    if cases.is_empty() {
        return Err(format!("{path} has no TEST_F").into());
    }
    println!("{}", serde_json::json!(cases));
    Ok(ExitCode::SUCCESS)
}

fn run(case: &str) -> Result<ExitCode, Box<dyn Error>> {
    let loaded = Path::new("/dev/hmm_dmirror0").exists();
    if !loaded && !Command::new("modprobe").arg("test_hmm").status()?.success() {
        return Err("cannot load test_hmm".into());
    }
    let mut command = Command::new("hmm-tests");
    let output = command
        .args(["-r", case])
        .stderr(Stdio::inherit())
        .output()?;
    let tap = String::from_utf8_lossy(&output.stdout);
    print!("{tap}");
    Ok(match verdict(&tap, case) {
        Verdict::Pass if output.status.success() => ExitCode::SUCCESS,
        Verdict::Skip(reason) if output.status.success() => {
            println!("skip: {reason}");
            Record::Skip(reason.into()).send()?;
            ExitCode::from(SKIPPED)
        }
        _ => ExitCode::FAILURE,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_case_but_the_benchmark() {
        let source = "FIXTURE(hmm)\nTEST_F(hmm2, a)\n{\nTEST_F_TIMEOUT(hmm, b, 9)\n\
                      TEST_F_TIMEOUT(hmm, benchmark_c, 120)\n";
        let commands: Vec<_> = cases(source).iter().map(|it| it.argv.join(" ")).collect();
        assert_eq!(
            commands,
            [
                "hmm-selftest hmm2.hmm2_device_private.a",
                "hmm-selftest hmm.hmm_device_private.b"
            ]
        );
    }

    #[test]
    fn a_mark_takes_the_whole_name() {
        let source = "TEST_F(hmm, migrate_remap_fault)\nTEST_F(hmm, migrate_remap_fault_2)\n";
        let found: Vec<_> = cases(source).iter().map(|it| it.needs.slow).collect();
        assert_eq!(found, [true, false]);
    }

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
