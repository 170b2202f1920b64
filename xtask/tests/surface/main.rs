// SPDX-License-Identifier: GPL-2.0

//! Snapshots of what users' scripts rely on. A release may add to them, and may take nothing away.
//!
//! To renew them all: `cargo snapshots`.

mod bundles;

use insta::assert_snapshot;
use peerbuf::{
    build::kconfig::Flavour,
    protocol::{Record, Timing},
    run::report::{Results, TestResult, junit},
    tools::{
        bench::{
            figures::Figures,
            json::Document,
            keys::{Key, Measure},
        },
        mutants::{trial::Trial, verdict::Verdict},
        stress::Summary,
    },
};
use serde::Serialize;
use xshell::{Shell, cmd};

const PEERBUF: &str = env!("CARGO_BIN_EXE_peerbuf");

/// The help of `command`, and then that of each command below it.
fn help(sh: &Shell, command: &[&str]) -> String {
    let own = cmd!(sh, "{PEERBUF} {command...} --help").read().unwrap();
    let listed = own.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next());
    let mut all = format!(
        "$ {} --help\n{own}\n\n",
        [&["peerbuf"], command].concat().join(" ")
    );
    all.extend(
        (names.filter(|name| *name != "help")).map(|name| help(sh, &[command, &[name]].concat())),
    );
    all
}

#[test]
fn snapshot_of_help() {
    assert_snapshot!(help(&Shell::new().unwrap(), &[]));
}

#[test]
fn snapshot_of_check_and_mutant_names() {
    let sh = Shell::new().unwrap();
    let list = |command| cmd!(sh, "{PEERBUF} {command} --list").read().unwrap();
    assert_snapshot!(["review", "mutants"].map(list).join("\n\n"));
}

#[test]
#[ignore = "needs the built kernel"]
fn snapshot_of_test_names() {
    let sh = Shell::new().unwrap();
    assert_snapshot!(cmd!(sh, "{PEERBUF} qemu-test --list").read().unwrap());
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).unwrap()
}

fn results(name: &str) -> Results {
    let mut tests = [name, "group::fails", "group::skips"].map(TestResult::pass);
    tests[1].fail_with_report("BUG: headline", "the report\n");
    (tests[1].seconds, tests[1].output) = (1.25, "what it printed\n".into());
    tests[2].skip("the reason");
    let mut results = Results::new(Flavour::default(), tests.into());
    results.accelerator = Some("tcg");
    results.kernel = Some("7.3.8".into());
    results.console_log = Some("/cache/console.log".into());
    results
}

#[test]
fn snapshot_of_qemu_test_results() {
    let results = results("group::passes");
    assert_snapshot!(json(&results) + "\n" + &junit::render(&results).unwrap());
}

#[test]
fn snapshot_of_stress_results() {
    let mut results = results("stress");
    results.tests.truncate(1);
    let counts = [
        ("operations", 90),
        ("moves", 7),
        ("wrong_bytes", 0),
        ("kills", 1),
    ];
    let counts = counts.map(|(name, count)| (name.into(), count));
    results.tests[0].records = vec![Record::Counts(counts.into())];
    assert_snapshot!(json(&Summary::new(5, results, "", 1)));
}

#[test]
fn snapshot_of_bench_results() {
    let records = [
        Record::Timing(Timing {
            case: "all".into(),
            rounds: vec![[20.0, 10.0]],
            ..Timing::default()
        }),
        Record::Memory {
            name: "memory".into(),
            bytes: 512,
        },
    ];
    let mut figures = Figures::default();
    for measure in [Measure::Instructions, Measure::Wall] {
        figures.add(Key::Latency, measure, &records);
    }
    let results = Results::new(Flavour::default(), Vec::new());
    assert_snapshot!(json(&Document::new(&results, &figures)));
}

#[test]
fn snapshot_of_mutants_results() {
    let (sh, file) = (
        Shell::new().unwrap(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    let path = file.path();
    let run = cmd!(sh, "{PEERBUF} mutants --json {path}").env("PEERBUF_CACHE", "/dev/null/cache");
    run.ignore_status().output().unwrap();
    let trial = Trial {
        name: "a-fault".into(),
        verdict: Verdict::Caught,
        caught_by: vec!["group::fails".into()],
        error: None,
        console_log: Some("/cache/console.log".into()),
        tests: vec![TestResult::pass("group::passes")],
    };
    assert_snapshot!(sh.read_file(path).unwrap() + &json(&trial));
}
