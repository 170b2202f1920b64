// SPDX-License-Identifier: GPL-2.0

//! How a test ends, and the assertions that the standard library lacks.

use std::{
    error::Error,
    io,
    panic::Location,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use rustix::io::Errno;

use super::PATIENCE;

pub type Outcome<T = ()> = Result<T, Stop>;

/// Why a test ended early, other than by a failed assertion.
#[derive(Debug)]
pub enum Stop {
    Skip(String),
    Fail(String),
}

impl Stop {
    #[track_caller]
    pub fn fail(message: impl std::fmt::Display) -> Self {
        Self::Fail(format!("{}: {message}", Location::caller()))
    }
}

/// Names the `?` that the error went through, since an errno alone says little.
impl<E: Error> From<E> for Stop {
    #[track_caller]
    fn from(error: E) -> Self {
        Self::fail(error)
    }
}

/// Skips the test unless `path` exists.
pub fn need(path: impl AsRef<Path>, remedy: &str) -> Outcome {
    let path = path.as_ref();
    if !path.try_exists()? {
        return Err(Stop::Skip(format!(
            "{} is missing; {remedy}",
            path.display()
        )));
    }
    Ok(())
}

/// Asserts that a call failed with exactly `errno`.
#[track_caller]
pub fn fails<T>(result: io::Result<T>, errno: Errno) {
    match result {
        Ok(_) => panic!("the call succeeded, but should give: {errno}"),
        Err(error) => assert!(
            Errno::from_io_error(&error) == Some(errno),
            "the call gave: {error}, but should give: {errno}"
        ),
    }
}

/// Waits for something that the kernel does in the background.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> Outcome<bool>) -> Outcome {
    let start = Instant::now();
    while !holds()? {
        if start.elapsed() > PATIENCE {
            return Err(Stop::fail(format!("waited in vain until {what}")));
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// Asserts that memory which starts at offset `base` holds what it should.
#[track_caller]
pub fn same_bytes(base: usize, found: &[u8], expected: &[u8]) {
    assert_eq!(found.len(), expected.len());
    if found == expected {
        return;
    }
    let wrong: Vec<_> = (0..found.len())
        .filter(|&at| found[at] != expected[at])
        .collect();
    let sample = wrong[0]..found.len().min(wrong[0] + 16);
    panic!(
        "{} wrong bytes from {:#x} to {:#x}\n   found {:02x?}\nexpected {:02x?}",
        wrong.len(),
        base + wrong[0],
        base + wrong[wrong.len() - 1],
        &found[sample.clone()],
        &expected[sample],
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "2 wrong bytes from 0x101 to 0x103")]
    fn wrong_bytes_are_counted_and_located() {
        same_bytes(0x100, &[1, 0, 3, 0], &[1, 2, 3, 4]);
    }

    #[test]
    #[should_panic(expected = "but should give")]
    fn another_errno_is_a_failure() {
        fails::<()>(Err(Errno::OPNOTSUPP.into()), Errno::BADF);
    }
}
