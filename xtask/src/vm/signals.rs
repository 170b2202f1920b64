// SPDX-License-Identifier: GPL-2.0

//! Passes a signal that would end the harness on to the program in the guest.

use super::qemu::Remote;
use crate::protocol::Request;
use anyhow::{Context, Result};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM},
    iterator::Signals,
    low_level::emulate_default_handler,
};
use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI32, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

/// How long the program has to end, unless a second signal comes.
const GRACE: Duration = Duration::from_secs(10);
/// How long the harness then has to end by itself.
const LAST_RESORT: Duration = Duration::from_secs(5);
/// `timeout` signals a process and then its group, which is no second signal.
const ECHO: Duration = Duration::from_millis(200);

static RECEIVED: AtomicI32 = AtomicI32::new(0);

/// The last signal that was passed on.
pub fn received() -> Option<i32> {
    Some(RECEIVED.load(SeqCst)).filter(|&signal| signal != 0)
}

/// The mask of the signals that this process was told to ignore, as by `nohup`.
fn ignored() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    Ok(u64::from_str_radix(mask.context("no SigIgn")?.trim(), 16)?)
}

fn after(delay: Duration, action: impl FnOnce() + Send + 'static) {
    thread::spawn(move || {
        thread::sleep(delay);
        action();
    });
}

/// Passes signals on until it is dropped. After that they end the harness again.
pub struct Relay(Arc<AtomicBool>);

impl Relay {
    pub fn start(guest: &Remote) -> Result<Self> {
        let ignored = ignored()?;
        let wanted = [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter();
        let mut signals = Signals::new(wanted.filter(|it| ignored & (1 << (it - 1)) == 0))?;
        let (this, guest) = (Self(Arc::default()), guest.clone());
        let stopped = Arc::clone(&this.0);
        thread::spawn(move || {
            let mut latest = None;
            for signal in &mut signals {
                if stopped.load(SeqCst) {
                    let _ = emulate_default_handler(signal);
                }
                let grace = match latest.replace(Instant::now()) {
                    None => GRACE,
                    Some(last) if last.elapsed() < ECHO => continue,
                    Some(_) => Duration::ZERO,
                };
                RECEIVED.store(signal, SeqCst);
                // A guest that hangs blocks the first, and output that nobody reads the second.
                let (told, quitting) = (guest.clone(), guest.clone());
                thread::spawn(move || told.send(&Request::Signal(signal)));
                after(grace, move || quitting.quit());
                after(grace + LAST_RESORT, move || {
                    drop(emulate_default_handler(signal))
                });
            }
        });
        Ok(this)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
