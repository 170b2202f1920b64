// SPDX-License-Identifier: GPL-2.0

//! Naming, selecting and running the tests.

use std::{
    env,
    fmt::Display,
    process::{self, ExitCode},
    sync::{
        OnceLock,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::{
    admission::admit,
    support::{Outcome, Stop, gpu, settings},
};

const BAD_USAGE: u8 = 2;
const SKIPPED: u8 = 77;

/// Ends a test that is stuck in a call which has no timeout of its own.
const WATCHDOG: Duration = Duration::from_secs(280);

static FIRST_SKIP: OnceLock<String> = OnceLock::new();

/// The tests whose names start with one word.
pub struct Group {
    name: &'static str,
    trials: Vec<Trial>,
}

/// Adds test functions to a group: each by itself, or once for each of a list of variants.
macro_rules! add {
    ($group:expr, $variants:expr => $($test:ident),+ $(,)?) => {
        $($group.add_each(stringify!($test), $variants, $test);)+
    };
    ($group:expr, $($test:ident),+ $(,)?) => {
        $($group.add(stringify!($test), $test);)+
    };
}
pub(crate) use add;

impl Group {
    pub fn new(name: &'static str, files: &[fn(&mut Group)]) -> Self {
        let mut group = Self {
            name,
            trials: Vec::new(),
        };
        files.iter().for_each(|add_tests| add_tests(&mut group));
        group
    }

    pub fn add(&mut self, case: &str, test: impl FnOnce() -> Outcome + Send + 'static) {
        let name = format!("{}::{case}", self.name);
        self.trials
            .push(Trial::ignorable_test(name.clone(), move || {
                run_one(&name, test)
            }));
    }

    #[cfg(test)]
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.trials.iter().map(Trial::name)
    }

    pub fn add_each<T>(&mut self, case: &str, variants: &[T], test: fn(T) -> Outcome)
    where
        T: Copy + Display + Send + 'static,
    {
        for &variant in variants {
            self.add(&format!("{case}::{variant}"), move || test(variant));
        }
    }
}

pub fn run(groups: Vec<Group>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    if let Err(problem) = settings::check() {
        eprintln!("error: {problem}");
        return ExitCode::from(BAD_USAGE);
    }
    // The tests share the devices and read their counters.
    arguments.test_threads = Some(1);
    let trials = groups.into_iter().flat_map(|group| group.trials).collect();
    let result = libtest_mimic::run(&arguments, trials);

    if arguments.list || result.has_failed() || result.num_passed > 0 {
        result.exit_code()
    } else if let Some(reason) = FIRST_SKIP.get() {
        println!("skip: {reason}");
        ExitCode::from(SKIPPED)
    } else {
        eprintln!("error: no test ran");
        ExitCode::FAILURE
    }
}

fn run_one(name: &str, test: impl FnOnce() -> Outcome) -> Result<Completion, Failed> {
    let (_running, finished) = mpsc::channel::<()>();
    thread::spawn(move || {
        if finished.recv_timeout(WATCHDOG) == Err(RecvTimeoutError::Timeout) {
            eprintln!("error: the test is still running after {WATCHDOG:?}");
            process::exit(1);
        }
    });

    // The name goes into the seed, so that what one test leaves in memory is wrong for the next.
    let seed = match env::var("PEERBUF_SEED") {
        Ok(text) => text.parse().map_err(|_| "PEERBUF_SEED is not a number")?,
        Err(_) => 0,
    };
    fastrand::seed(seed ^ gpusim::checksum(name.as_bytes()));

    match admit(name).and_then(|()| gpu::without_leaks(test)) {
        Ok(()) => Ok(Completion::Completed),
        Err(Stop::Fail(message)) => Err(message.into()),
        Err(Stop::Skip(reason)) => {
            FIRST_SKIP.get_or_init(|| reason.clone());
            Ok(Completion::ignored_with(reason))
        }
    }
}
