// SPDX-License-Identifier: GPL-2.0

//! Failing each of the kernel's allocations for a call, one at a time.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use rustix::io::Errno;

use crate::support::{Disturbance, Outcome, Stop, need};

const FAIL_NTH: &str = "/proc/thread-self/fail-nth";
const DEBUGFS: &str = "/sys/kernel/debug";

/// These let any allocation fail, silently. With no probability set, only `fail-nth` picks one.
const SETTINGS: [(&str, &str); 6] = [
    ("failslab/verbose", "0"),
    ("failslab/ignore-gfp-wait", "N"),
    ("fail_page_alloc/verbose", "0"),
    ("fail_page_alloc/ignore-gfp-wait", "N"),
    ("fail_page_alloc/ignore-gfp-highmem", "N"),
    ("fail_page_alloc/min-order", "0"),
];

/// A file of debugfs that gets its old value back when this is dropped.
struct Setting {
    path: PathBuf,
    old: String,
}

impl Setting {
    fn change(name: &str, value: &str) -> Outcome<Self> {
        let path = Path::new(DEBUGFS).join(name);
        need(
            &path,
            "use a kernel that injects faults, such as the debug profile's",
        )?;
        let old = fs::read_to_string(&path)?;
        fs::write(&path, value)?;
        Ok(Self { path, old })
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        if let Err(error) = fs::write(&self.path, &self.old) {
            eprintln!("cannot restore {}: {error}", self.path.display());
        }
    }
}

/// Attempts at one call, by the thread that made the sweep. The Nth loses its Nth allocation.
pub struct Sweep {
    control: File,
    errors: Vec<Errno>,
    attempts: u32,
    refusals: u32,
    done: bool,
    _settings: Vec<Setting>,
}

impl Sweep {
    pub fn new() -> Outcome<Self> {
        Disturbance::Faults.permit()?;
        let settings = SETTINGS
            .iter()
            .map(|(name, value)| Setting::change(name, value));
        Ok(Self {
            _settings: settings.collect::<Outcome<_>>()?,
            control: File::options().read(true).write(true).open(FAIL_NTH)?,
            errors: vec![Errno::NOMEM],
            attempts: 0,
            refusals: 0,
            done: false,
        })
    }

    /// Accepts `errno` as well as `ENOMEM`.
    pub fn allow(&mut self, errno: Errno) {
        self.errors.push(errno);
    }

    /// Whether the last attempt ended before it reached the allocation that was to fail.
    pub fn is_done(&self) -> bool {
        self.done
    }

    /// Makes the next attempt, and returns `None` if it was refused for lack of memory.
    ///
    /// An attempt may succeed all the same, since the kernel can do without some allocations.
    #[track_caller]
    pub fn attempt<T>(&mut self, call: impl FnOnce() -> io::Result<T>) -> Outcome<Option<T>> {
        self.attempts += 1;
        let (nth, mut left) = (self.attempts.to_string(), [0; 16]);

        self.control.write_all_at(nth.as_bytes(), 0)?;
        let result = call();
        let len = self.control.read_at(&mut left, 0);
        self.control.write_all_at(b"0", 0)?;
        self.done = left[..len?] != *b"0\n";

        let is_clean =
            |error| Errno::from_io_error(error).is_some_and(|it| self.errors.contains(&it));
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error) if self.done => Err(Stop::fail(format!("with no fault: {error}"))),
            Err(ref error) if is_clean(error) => {
                self.refusals += 1;
                Ok(None)
            }
            Err(error) => Err(Stop::fail(format!("without allocation {nth}: {error}"))),
        }
    }

    /// Asserts that an allocation was failed.
    #[track_caller]
    pub fn assert_injected(&self) {
        let (failed, refusals) = (self.attempts - 1, self.refusals);
        println!("{failed} allocations failed, and {refusals} calls with them");
        assert!(failed > 0, "no fault was injected");
    }

    /// Asserts that a call failed along with its allocation.
    #[track_caller]
    pub fn assert_refused(&self) {
        self.assert_injected();
        assert!(self.refusals > 0, "no call was refused");
    }
}
