// SPDX-License-Identifier: GPL-2.0

//! Passes the user's standard input, or their terminal, to a program in the guest.

use super::qemu::Remote;
use crate::protocol::{Input, Request, Size};
use anyhow::Result;
use rustix::termios::{self, OptionalActions, Termios};
use std::{
    env,
    io::{self, IsTerminal, Read},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

/// Ctrl-], which leaves a guest that no longer answers.
const ESCAPE: u8 = 0x1d;
/// How many keystrokes can wait for the guest.
const TYPE_AHEAD: usize = 1 << 16;
const RESIZE_POLL: Duration = Duration::from_millis(250);

fn size() -> Size {
    let size = termios::tcgetwinsize(io::stdin()).ok();
    let (rows, columns) = size.map_or((24, 80), |size| (size.ws_row, size.ws_col));
    Size { rows, columns }
}

/// A terminal merges the two outputs, so the program gets one only if nothing is redirected.
pub fn input() -> Input {
    if io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal() {
        let term = env::var("TERM").unwrap_or_else(|_| "vt100".into());
        Input::Terminal { size: size(), term }
    } else {
        Input::Pipe
    }
}

/// Forwards input until it is dropped, and then gives the terminal back as it was.
pub struct Forwarding {
    saved: Option<Termios>,
    stopped: Arc<AtomicBool>,
}

impl Forwarding {
    pub fn start(input: &Input, guest: &Remote) -> Result<Self> {
        let mut this = Self {
            saved: None,
            stopped: Arc::default(),
        };
        if let Input::Terminal { size, .. } = *input {
            let mut mode = termios::tcgetattr(io::stdin())?;
            this.saved = Some(mode.clone());
            mode.make_raw();
            termios::tcsetattr(io::stdin(), OptionalActions::Drain, &mode)?;
            let (guest, stopped) = (guest.clone(), Arc::clone(&this.stopped));
            thread::spawn(move || follow_size(size, &guest, &stopped));
        }
        let (guest, stopped) = (guest.clone(), Arc::clone(&this.stopped));
        let raw = this.saved.is_some();
        thread::spawn(move || forward(raw, &guest, &stopped));
        Ok(this)
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        if let Some(saved) = &self.saved {
            let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, saved);
        }
    }
}

fn forward(raw: bool, guest: &Remote, stopped: &AtomicBool) -> io::Result<()> {
    // The escape must be seen even while the guest takes no input. A pipe has to wait instead.
    let (queue, chunks) = mpsc::sync_channel::<Vec<u8>>(if raw { TYPE_AHEAD } else { 0 });
    let sender = guest.clone();
    thread::spawn(move || {
        chunks
            .iter()
            .try_for_each(|chunk| sender.send_input(&chunk))?;
        sender.send(&Request::InputEnd)
    });
    let mut chunk = [0; 16 << 10];
    while let Ok(len @ 1..) = io::stdin().read(&mut chunk) {
        if stopped.load(Ordering::Relaxed) {
            break;
        }
        if raw && chunk[..len].contains(&ESCAPE) {
            guest.quit();
            break;
        }
        queue.send(chunk[..len].into()).map_err(io::Error::other)?;
    }
    Ok(())
}

fn follow_size(mut known: Size, guest: &Remote, stopped: &AtomicBool) -> io::Result<()> {
    while !stopped.load(Ordering::Relaxed) {
        if size() != known {
            known = size();
            guest.send(&Request::Resize(known))?;
        }
        thread::sleep(RESIZE_POLL);
    }
    Ok(())
}
