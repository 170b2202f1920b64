// SPDX-License-Identifier: GPL-2.0

//! `cargo xtask qemu-test`.

use super::{
    Guest, SUCCESS, Usage, check, say, shared,
    status::{self, Bisect},
    usage,
};
use crate::{
    build::{
        custom::{self, Custom},
        image::{Additions, Image},
        kconfig::{Config, Importer},
    },
    env::{checkout::Checkout, progress},
    run::{
        Tester,
        plan::{Plan, Unit},
        report::{Results, Status, TestResult, Totals, file, junit, text},
    },
};
use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Options {
    /// For each, run the test of this name, or else those whose names contain it
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Print the tests' names and run nothing
    #[arg(long, conflicts_with_all = ["json", "junit"])]
    list: bool,
    /// Write the results as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Mount this folder, writable, at /share
    #[arg(long, value_name = "DIR")]
    share: Option<PathBuf>,
    #[command(flatten)]
    guest: Guest,
    #[command(flatten)]
    custom: custom::Options,
    #[command(flatten)]
    bisect: Bisect,
}

pub fn main(checkout: &Checkout, options: &Options) -> Result<u8> {
    let custom = check(&options.custom)?;
    if options.list {
        shared(options.share.as_deref())?;
        let flavour = options.guest.flavour;
        let image = Image::build_with(checkout, flavour, &custom, Additions::default())?;
        let plan = select(&Plan::everything(&image)?, options, &custom)?;
        say(plan.names().join("\n"));
        return Ok(SUCCESS);
    }
    for path in options.json.iter().chain(&options.junit) {
        file::check_writable(path).map_err(usage)?;
    }
    if options.json.is_some() && options.json == options.junit {
        return Err(Usage("--json and --junit name the same file".into()).into());
    }
    let (results, complete) = match run(checkout, options, &custom) {
        Ok(run) => run,
        Err(error) if error.is::<Usage>() => return Err(error),
        Err(error) => {
            // The files of an earlier run must not pass for this one's.
            write(&Results::broken(options.guest.flavour, &error), options)?;
            return Err(error);
        }
    };
    let tally = Totals::of(&results.tests);
    say(tally);
    write(&results, options)?;
    Ok(status::of_tests(
        &results.tests,
        complete,
        options.bisect.on,
    ))
}

fn select(all: &Plan, options: &Options, custom: &Custom) -> Result<Plan> {
    // The test may be in another commit of the user's tree, so this one cannot be judged.
    let varies = custom.tree.is_some() || options.bisect.on;
    let plan = all.select_each(&options.filters);
    if varies { plan } else { plan.map_err(usage) }
}

/// Runs the tests, and prints everything but the closing count.
pub fn execute(image: &Image, plan: &Plan, guest: &Guest) -> Result<Results> {
    let mut accel = guest.accel();
    let (release, mut flavour) = (&image.kernel.release, guest.flavour);
    flavour.importer = Importer::of(&image.config);
    let (profile, importer) = (flavour.profile.name(), flavour.importer.name());
    let count = plan.names().len();
    eprintln!(
        "Running {count} test(s) on Linux {release} ({profile}, {importer} importer) under {}",
        accel.name()
    );
    let mut tester = Tester {
        image,
        accel: &mut accel,
        timeout: guest.timeout(),
        observe: &mut |result| say(text::line(result)),
    };
    let tests = tester.run(plan)?;
    let (failures, log) = (text::failures(&tests), image.console_log());
    say(format_args!(
        "{failures}The console's log is {}",
        log.display()
    ));
    Ok(Results::of_run(flavour, image, accel, tests))
}

/// Also tells whether each filter got its answer.
fn run(checkout: &Checkout, options: &Options, custom: &Custom) -> Result<(Results, bool)> {
    let share = shared(options.share.as_deref())?;
    let (mut image, plan) = Plan::build(checkout, options.guest.flavour, custom, None, |all| {
        select(&all, options, custom)
    })?;
    image.share = share;
    let results = execute(&image, &plan, &options.guest)?;
    let mut complete = true;
    if custom.changes_kernel() || options.bisect.on {
        for filter in &options.filters {
            if let Some(reason) = unanswered(&plan.select(filter)?, &results.tests, &image.config) {
                progress::note(format!(
                    "this kernel cannot be judged by `{filter}`: {reason}"
                ));
                complete = false;
            }
        }
    }
    Ok((results, complete))
}

/// Why the verdicts on the tests of `plan` do not amount to a pass, though none failed.
fn unanswered(plan: &Plan, tests: &[TestResult], config: &Config) -> Option<String> {
    let lack = |unit: &Unit| {
        let options = unit.needs().options;
        Some(format!(
            "{} needs {}",
            unit.names()[0],
            config.lacking(&options)?
        ))
    };
    let names = plan.names();
    let ran = |test: &TestResult| test.status != Status::Skip && names.contains(&test.name);
    let none_ran = || (!tests.iter().any(ran)).then(|| "its tests all skipped".into());
    plan.0.iter().find_map(lack).or_else(none_ran)
}

fn write(results: &Results, options: &Options) -> Result<()> {
    let junit = junit::render(results)?;
    file::write_json(options.json.as_deref(), results)?;
    file::write(options.junit.as_deref(), &junit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_is_not_answered_by_tests_that_did_not_run() {
        let mut tests = ["odp::a", "odp::b", "verbs::a"].map(TestResult::pass);
        tests[1..].iter_mut().for_each(|test| test.skip("why"));
        let mut units = tests.each_ref().map(|test| Unit::program(&test.name, &[]));
        if let Unit::Program(test) = &mut units[2] {
            test.needs.options.push("CONFIG_GPUSIM".into());
        }
        let reason = |names: &[&str]| {
            let plan = Plan(units.to_vec()).only(|name| names.contains(&name));
            unanswered(&plan, &tests, &Config::default())
        };
        assert_eq!(reason(&["odp::a", "odp::b"]), None);
        assert_eq!(reason(&["odp::b"]).unwrap(), "its tests all skipped");
        let lacking = reason(&["odp::a", "verbs::a"]).unwrap();
        assert_eq!(lacking, "verbs::a needs CONFIG_GPUSIM");
    }
}
