// SPDX-License-Identifier: GPL-2.0

//! `cargo xtask qemu-test`.

use super::{FAILURE, Guest, SUCCESS, Usage, say, usage};
use crate::{
    build::{image::Image, kconfig::Importer},
    checkout::Checkout,
    report::{Outcome, Results, Tally, junit, text},
    suite::{self, plan::Plan},
};
use anyhow::{Context, Result, ensure};
use std::{
    fs,
    path::{Path, PathBuf},
};

/// The one entry of a report when no test could start.
pub(super) const BUILD: &str = "harness::build";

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
        check_writable(path).map_err(usage)?;
    }
    if options.json.is_some() && options.json == options.junit {
        return Err(Usage("--json and --junit name the same file".into()).into());
    }
    let results = match run(checkout, options) {
        Ok(results) => results,
        Err(error) if error.is::<Usage>() => return Err(error),
        Err(error) => {
            // The files of an earlier run must not pass for this one's.
            let mut outcome = Outcome::pass(BUILD);
            outcome.fail(&format!("{error:#}"));
            write(&Results::new(options.guest.flavour, vec![outcome]), options)?;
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

    let mut results = Results::new(flavour, tests);
    results.accelerator = Some(accel.name());
    results.kernel = Some(release.clone());
    results.console_log = Some(log);
    Ok(results)
}

/// Finds out before a long run, and without touching the file, that it could not be written.
pub(super) fn check_writable(path: &Path) -> Result<()> {
    let context = || format!("cannot write {}", path.display());
    let name = path.as_os_str().as_encoded_bytes();
    ensure!(
        !path.is_dir() && !name.ends_with(b"/"),
        "{}: it is a folder",
        context()
    );
    if path.exists() {
        return rustix::fs::access(path, rustix::fs::Access::WRITE_OK).with_context(context);
    }
    let absolute = std::path::absolute(path).with_context(context)?;
    tempfile::tempfile_in(absolute.parent().unwrap_or(path))
        .map(drop)
        .with_context(context)
}

fn write(results: &Results, options: &Options) -> Result<()> {
    let json = serde_json::to_string_pretty(results)? + "\n";
    for (path, text) in [
        (&options.json, json),
        (&options.junit, junit::render(results)?),
    ] {
        if let Some(path) = path {
            fs::write(path, text).with_context(|| format!("writing {}", path.display()))?;
        }
    }
    Ok(())
}
