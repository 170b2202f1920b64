// SPDX-License-Identifier: GPL-2.0

//! `cargo xtask qemu-test`.

use super::{FAILURE, Guest, SUCCESS, Usage, say, usage};
use crate::{
    build::{image::Image, kconfig::Importer},
    checkout::Checkout,
    report::{Outcome, Results, Tally, file, junit, text},
    suite::{self, plan::Plan},
};
use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args, Default)]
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
    #[command(flatten)]
    guest: Guest,
    /// If there are any, only the tests whose names start with one of these.
    #[arg(skip)]
    prefixes: &'static [&'static str],
    #[arg(skip)]
    left_out: &'static [&'static str],
}

impl Options {
    /// All tests but those whose names start with one of `left_out`.
    pub fn without(left_out: &'static [&'static str]) -> Self {
        Self {
            left_out,
            ..Self::default()
        }
    }

    /// The tests that reach the DMA importer, with upstream's in place of ours.
    pub fn on_c_importer() -> Self {
        let mut options = Self {
            prefixes: &["kunit::ib_umem_dmabuf::", "p2p::"],
            ..Self::default()
        };
        options.guest.flavour.importer = Importer::C;
        options
    }
}

pub fn main(checkout: &Checkout, options: &Options) -> Result<u8> {
    if options.list {
        say(prepare(checkout, options)?.1.names().join("\n"));
        return Ok(SUCCESS);
    }
    for path in options.json.iter().chain(&options.junit) {
        file::check_writable(path).map_err(usage)?;
    }
    if options.json.is_some() && options.json == options.junit {
        return Err(Usage("--json and --junit name the same file".into()).into());
    }
    let results = match run(checkout, options) {
        Ok(results) => results,
        Err(error) if error.is::<Usage>() => return Err(error),
        Err(error) => {
            // The files of an earlier run must not pass for this one's.
            write(&Results::broken(options.guest.flavour, &error), options)?;
            return Err(error);
        }
    };
    let tally = Tally::of(&results.tests);
    say(tally);
    write(&results, options)?;
    Ok(if tally.failed == 0 { SUCCESS } else { FAILURE })
}

fn prepare(checkout: &Checkout, options: &Options) -> Result<(Image, Plan)> {
    let image = Image::build(checkout, options.guest.flavour, false)?;
    let plan = Plan::everything(&image)?.only(|name| {
        let prefixes = options.prefixes;
        prefixes.is_empty() || prefixes.iter().any(|prefix| name.starts_with(prefix))
    });
    let plan = plan.only(|name| !options.left_out.iter().any(|it| name.starts_with(it)));
    let plan = plan.select_each(&options.filters).map_err(usage)?;
    Ok((image, plan))
}

/// Runs the tests, and prints everything but the closing count.
pub fn run(checkout: &Checkout, options: &Options) -> Result<Results> {
    let (image, plan) = prepare(checkout, options)?;
    let mut accel = options.guest.accel();
    let (release, flavour) = (&image.kernel.release, options.guest.flavour);
    let (profile, importer) = (flavour.profile.name(), flavour.importer.name());
    let count = plan.names().len();
    eprintln!(
        "Running {count} test(s) on Linux {release} ({profile}, {importer} importer) under {}",
        accel.name()
    );
    let observe = &mut |outcome: &Outcome| say(text::line(outcome));
    let tests = suite::run(&image, &plan, &mut accel, options.guest.timeout(), observe)?;
    let log = image.console_log().display().to_string();
    say(format_args!(
        "{}The console's log is {log}",
        text::failures(&tests)
    ));

    Ok(Results::of_run(flavour, &image, accel, tests))
}

fn write(results: &Results, options: &Options) -> Result<()> {
    let junit = junit::render(results)?;
    file::write_json(options.json.as_deref(), results)?;
    file::write(options.junit.as_deref(), &junit)
}
