// SPDX-License-Identifier: GPL-2.0

//! A second thread that gets in the way of a test.

use std::{
    io,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
};

use super::Outcome;

/// Runs `work` while another thread repeats `disturb`. `work` gets the count of disturbances.
pub fn disturbed(
    disturb: impl Fn() -> io::Result<()> + Sync,
    work: impl FnOnce(&dyn Fn() -> usize) -> Outcome,
) -> Outcome {
    /// Stops the thread even if `work` panics.
    struct Stopper<'a>(&'a AtomicBool);

    impl Drop for Stopper<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let (stop, count) = (AtomicBool::new(false), AtomicUsize::new(0));
    thread::scope(|scope| {
        let stopper = Stopper(&stop);
        let other = scope.spawn(|| {
            while !stop.load(Relaxed) {
                disturb()?;
                count.fetch_add(1, Relaxed);
            }
            io::Result::Ok(())
        });
        // A thread that has failed must not be waited for.
        let outcome = work(&|| match other.is_finished() {
            true => usize::MAX,
            false => count.load(Relaxed),
        });
        drop(stopper);
        other.join().expect("the other thread panicked")?;
        outcome
    })
}
