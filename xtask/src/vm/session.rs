// SPDX-License-Identifier: GPL-2.0

//! The conversation with one boot of the guest, step by step.

use super::{
    accel::Accel,
    console::{self, Line},
    ktap::Verdict,
};
use crate::{
    env::progress::{self, TAIL_LINES},
    protocol::{self, Action, Done, Exit, Reply, Request, Stream},
};
use anyhow::Result;
use std::{
    fmt, io, mem,
    path::Path,
    time::{Duration, Instant},
};

#[derive(Clone, Debug)]
pub enum Event {
    Console(String),
    Reply(Reply),
    /// QEMU has ended, and everything that it printed has been delivered.
    Exited,
    /// The user wants to leave.
    Quit,
}

/// A guest, real or scripted.
pub trait Link {
    fn send(&mut self, request: &Request) -> io::Result<()>;
    /// Returns `None` once the deadline has passed.
    fn next(&mut self, deadline: Option<Instant>) -> Option<Event>;
    fn log(&self) -> &Path;
}

/// Why a step has no end.
#[derive(Debug)]
pub enum Lost {
    Died,
    Quiet(Duration),
    Quit,
    /// The output had nowhere to go.
    Output(io::Error),
}

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Died => write!(f, "the guest died"),
            Self::Quiet(limit) => write!(f, "the guest went quiet for {} s", limit.as_secs()),
            Self::Quit => write!(f, "the guest was stopped"),
            Self::Output(error) => write!(f, "cannot pass on the output: {error}"),
        }
    }
}

pub struct Step {
    /// What the console showed since the step before.
    pub console: Vec<Line>,
    pub end: Result<Done, Lost>,
    /// What the program wrote to its pipe for records.
    pub records: Vec<u8>,
}

impl Step {
    /// What went wrong with a step that has no exit status of its own.
    pub fn problem(&self) -> Option<String> {
        match &self.end {
            Err(lost) => Some(lost.to_string()),
            Ok(Done {
                exit: Exit::Error(error),
                ..
            }) => Some(error.clone()),
            Ok(_) => None,
        }
    }
}

/// Takes a program's output.
pub type Sink<'a> = &'a mut dyn FnMut(Stream, &[u8]) -> io::Result<()>;

pub struct Session<L> {
    pub link: L,
    steps: u32,
    console: Vec<Line>,
    records: Vec<u8>,
}

impl<L: Link> Session<L> {
    /// Boots the guest and sets it up. If KVM cannot run it, this changes `accel` and tries again.
    pub fn boot(
        launch: &mut dyn FnMut(Accel) -> Result<L>,
        accel: &mut Accel,
        setup: &Action,
    ) -> Result<(Self, Step)> {
        loop {
            let mut session = Self {
                link: launch(*accel)?,
                steps: 0,
                console: Vec::new(),
                records: Vec::new(),
            };
            let limit = Some(accel.deadline());
            let step = match session.wait(None, limit, &mut |_, _| Ok(())) {
                Ok(_) => session.step(setup.clone(), limit),
                Err(lost) => session.close(Err(lost)),
            };
            let kernel_ran = step.console.iter().any(|line| line.time.is_some());
            let kvm_broke = step.console.iter().any(is_kvm_error);
            if *accel == Accel::Tcg || step.end.is_ok() || kernel_ran && !kvm_broke {
                return Ok((session, step));
            }
            let reason = step.console.last().map(|line| line.text.as_str());
            *accel = Accel::fall_back(reason.unwrap_or("the kernel did not start"));
        }
    }

    /// Runs a step that has no output of interest.
    pub fn step(&mut self, action: Action, limit: Option<Duration>) -> Step {
        self.step_into(action, limit, &mut |_, _| Ok(()))
    }

    pub fn step_into(&mut self, action: Action, limit: Option<Duration>, sink: Sink<'_>) -> Step {
        self.begin(action);
        self.finish(limit, sink)
    }

    pub fn begin(&mut self, action: Action) {
        self.steps += 1;
        let id = self.steps;
        // If the guest is gone, the wait that follows finds out, with its last words.
        let _ = self.link.send(&Request::Step { id, action });
    }

    /// Waits for the step that was begun. `limit` starts anew with each KUnit case.
    pub fn finish(&mut self, limit: Option<Duration>, sink: Sink<'_>) -> Step {
        let marker = protocol::marker(self.steps);
        let end = self.wait(Some(&marker), limit, sink);
        self.close(end.and_then(|done| done.ok_or(Lost::Died)))
    }

    /// Keeps the console for the next step, for as long as `wanted`. Returns whether the guest lives.
    pub fn idle_while(&mut self, mut wanted: impl FnMut() -> bool) -> bool {
        while wanted() {
            let limit = Some(Duration::from_millis(100));
            if !matches!(
                self.wait(Some(&protocol::marker(0)), limit, &mut |_, _| Ok(())),
                Err(Lost::Quiet(_))
            ) {
                return false;
            }
        }
        true
    }

    fn close(&mut self, end: Result<Done, Lost>) -> Step {
        let marker = protocol::marker(self.steps);
        let last = self
            .console
            .iter()
            .position(|line| line.text.ends_with(&marker));
        // What came after the marker belongs to the next step, if there is to be one.
        let count = last
            .filter(|_| end.is_ok())
            .map_or(self.console.len(), |last| last + 1);
        Step {
            console: self.console.drain(..count).collect(),
            end,
            records: mem::take(&mut self.records),
        }
    }

    /// Waits for both ends of a step, or without a marker for init's greeting.
    fn wait(
        &mut self,
        marker: Option<&str>,
        limit: Option<Duration>,
        sink: Sink<'_>,
    ) -> Result<Option<Done>, Lost> {
        let from_now = || limit.map(|limit| Instant::now() + limit);
        let mut deadline = from_now();
        let (mut done, mut marked) = (None, false);
        while !(done.is_some() && marked) {
            let event = self.link.next(deadline);
            match event.ok_or(Lost::Quiet(limit.unwrap_or_default()))? {
                Event::Console(raw) => {
                    let line = Line::parse(&raw);
                    marked |= marker.is_some_and(|marker| line.text.ends_with(marker));
                    if Verdict::of_case(&line).is_some() {
                        deadline = from_now();
                    }
                    // After an error of KVM's, QEMU pauses for good.
                    let paused = is_kvm_error(&line);
                    self.console.push(line);
                    if paused {
                        return Err(Lost::Died);
                    }
                }
                Event::Reply(Reply::Hello) if marker.is_none() => break,
                Event::Reply(Reply::Hello) | Event::Exited => return Err(Lost::Died),
                Event::Reply(Reply::Output(Stream::Records, bytes)) => self.records.extend(bytes),
                Event::Reply(Reply::Output(stream, bytes)) => {
                    sink(stream, &bytes).map_err(Lost::Output)?;
                }
                Event::Reply(Reply::Done(end)) => done = Some(end),
                Event::Reply(Reply::InputTaken) => {}
                Event::Quit => return Err(Lost::Quit),
            }
        }
        Ok(done)
    }

    /// The end of the console, and where the rest is.
    pub fn last_words(&self, console: &[Line]) -> String {
        let tail = progress::last_lines(&console::text(console), TAIL_LINES);
        format!(
            "{tail}\nThe console's log is {}\n",
            self.link.log().display()
        )
    }
}

fn is_kvm_error(line: &Line) -> bool {
    line.time.is_none()
        && ["KVM: ", "KVM internal error"]
            .iter()
            .any(|s| line.text.starts_with(s))
}
