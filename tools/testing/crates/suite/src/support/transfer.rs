// SPDX-License-Identifier: GPL-2.0

//! Work requests, and a model of what each does to memory.

use std::{fmt, ops::Range};

use verbs::{Completion, CompletionQueue, Region, Remote, Request, Sge, Status};

use super::{Feature, Outcome, PATIENCE, Pair, Stop, view::Shadow};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Send,
    Write,
    WriteWithImmediate,
    Read,
    FetchAdd,
    /// A compare-and-swap that finds what it expects.
    Swap,
    /// A compare-and-swap that does not.
    FailedSwap,
    AtomicWrite,
}

impl Verb {
    pub fn is_atomic(self) -> bool {
        matches!(
            self,
            Self::FetchAdd | Self::Swap | Self::FailedSwap | Self::AtomicWrite
        )
    }
}

/// A verb, and the end of it at which the buffer under test is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// In the requester's scatter list.
    Local(Verb),
    /// At the responder: behind the remote key, or in the receive request.
    Remote(Verb),
}

impl Op {
    pub const WRITE: Self = Self::Remote(Verb::Write);
    pub const READ: Self = Self::Remote(Verb::Read);
    pub const RECEIVE: Self = Self::Remote(Verb::Send);

    /// Every way in which a reliable connection reaches memory.
    pub const ALL: [Self; 13] = [
        Self::Local(Verb::Send),
        Self::Local(Verb::Write),
        Self::Local(Verb::Read),
        Self::Local(Verb::FetchAdd),
        Self::Local(Verb::Swap),
        Self::RECEIVE,
        Self::WRITE,
        Self::Remote(Verb::WriteWithImmediate),
        Self::READ,
        Self::Remote(Verb::FetchAdd),
        Self::Remote(Verb::Swap),
        Self::Remote(Verb::FailedSwap),
        Self::Remote(Verb::AtomicWrite),
    ];

    pub fn verb(self) -> Verb {
        let (Self::Local(verb) | Self::Remote(verb)) = self;
        verb
    }
}

/// A range of a buffer, as a region names it.
#[derive(Clone)]
pub struct Span {
    pub range: Range<usize>,
    pub address: u64,
    pub local_key: u32,
    pub remote_key: u32,
    shadow: Shadow,
}

impl Span {
    /// A range of the buffer that has `shadow`, through a region that starts at `offset` in it.
    pub fn new(region: &Region, offset: usize, shadow: &Shadow, range: Range<usize>) -> Self {
        let remote = region.remote(range.start.wrapping_sub(offset));
        Self {
            range,
            address: remote.address,
            local_key: region.sge(0..0).key,
            remote_key: remote.key,
            shadow: shadow.clone(),
        }
    }

    pub fn sge(&self) -> Sge {
        Sge {
            address: self.address,
            len: self.range.len(),
            key: self.local_key,
        }
    }

    pub fn remote(&self) -> Remote {
        Remote {
            address: self.address,
            key: self.remote_key,
        }
    }

    /// What the range should hold.
    pub fn expected(&self) -> Vec<u8> {
        self.shadow.read(self.range.clone())
    }

    /// Records that the range should now start with `bytes`.
    pub fn expect(&self, bytes: &[u8]) {
        self.shadow.write(self.range.start, bytes);
    }

    /// Narrows the span to 8 bytes at the first multiple of `alignment`.
    fn narrow_to_word(&mut self, alignment: usize) {
        let start = self.range.start.next_multiple_of(alignment);
        assert!(start + 8 <= self.range.end, "{self:?} holds no word");
        self.address = self.address.wrapping_add((start - self.range.start) as u64);
        self.range = start..start + 8;
    }

    fn word(&self) -> u64 {
        u64::from_ne_bytes(self.expected().try_into().expect("the span is one word"))
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}+{:#x}", self.range.start, self.range.len())
    }
}

/// One work request. Only a SEND has more than one remote span.
#[derive(Debug)]
pub struct Transfer {
    op: Op,
    local: Vec<Span>,
    remote: Vec<Span>,
    /// The request's id, its immediate value and its atomic operand.
    token: u64,
}

impl Transfer {
    /// A transfer that has `subject` at the end that `op` names, and `other` at the other.
    pub fn new(op: Op, subject: Vec<Span>, other: Vec<Span>) -> Self {
        let (mut local, mut remote) = match op {
            Op::Local(_) => (subject, other),
            Op::Remote(_) => (other, subject),
        };
        if op.verb().is_atomic() {
            local[0].narrow_to_word(1);
            remote[0].narrow_to_word(8);
        }
        Self {
            op,
            local,
            remote,
            token: fastrand::u64(1..),
        }
    }

    pub fn post(self, pair: &Pair) -> Outcome<Pending> {
        match self.op.verb() {
            Verb::AtomicWrite => Feature::Placement.need()?,
            verb if verb.is_atomic() => Feature::Atomics.need()?,
            _ => {}
        }
        let sges = |spans: &[Span]| spans.iter().map(Span::sge).collect::<Vec<_>>();
        let (local, at, token) = (&sges(&self.local), self.remote[0].remote(), self.token);
        let (old, immediate) = (local[0], self.immediate());
        let swap = |compare| Request::CompareSwap {
            at,
            compare,
            swap: token,
            old,
        };
        let request = match self.op.verb() {
            Verb::Send => {
                pair.responder.receive(token, &sges(&self.remote))?;
                Request::Send {
                    from: local,
                    immediate,
                }
            }
            Verb::WriteWithImmediate => {
                pair.responder.receive(token, &[])?;
                Request::Write {
                    from: local,
                    to: at,
                    immediate,
                }
            }
            Verb::Write => Request::Write {
                from: local,
                to: at,
                immediate,
            },
            Verb::Read => Request::Read {
                from: at,
                to: local,
            },
            Verb::FetchAdd => Request::FetchAdd {
                at,
                add: token,
                old,
            },
            Verb::Swap => swap(self.remote[0].word()),
            Verb::FailedSwap => swap(self.remote[0].word() ^ (1 << (token % 64))),
            Verb::AtomicWrite => Request::AtomicWrite {
                at,
                bytes: token.to_ne_bytes(),
            },
        };
        pair.requester.post(token, request)?;
        Ok(Pending {
            transfer: self,
            requester: pair.requester.completions().clone(),
            responder: pair.responder.completions().clone(),
            early: None,
        })
    }

    /// The immediate value. About half of all SENDs have one.
    fn immediate(&self) -> Option<u32> {
        let present = match self.op.verb() {
            Verb::Send => self.token >> 63 == 1,
            verb => verb == Verb::WriteWithImmediate,
        };
        present.then_some(self.token as u32)
    }

    /// Does to the shadows what the request does to memory.
    fn apply(&self) {
        let (local, remote) = (&self.local, &self.remote);
        match self.op.verb() {
            Verb::Send | Verb::Write | Verb::WriteWithImmediate => copy(local, remote),
            Verb::Read => copy(remote, local),
            Verb::AtomicWrite => remote[0].expect(&self.token.to_ne_bytes()),
            Verb::FetchAdd | Verb::Swap | Verb::FailedSwap => {
                local[0].expect(&self.apply_at_responder().to_ne_bytes());
            }
        }
    }

    /// Updates the remote word of a fetching atomic, and returns its old value.
    fn apply_at_responder(&self) -> u64 {
        let old = self.remote[0].word();
        let new = match self.op.verb() {
            Verb::FetchAdd => old.wrapping_add(self.token),
            Verb::Swap => self.token,
            _ => old,
        };
        self.remote[0].expect(&new.to_ne_bytes());
        old
    }
}

fn copy(from: &[Span], to: &[Span]) {
    let bytes = from.iter().map(Span::expected).collect::<Vec<_>>().concat();
    let mut rest = &bytes[..];
    for span in to {
        let (now, later) = rest.split_at(rest.len().min(span.range.len()));
        span.expect(now);
        rest = later;
    }
}

/// A posted transfer. Those of one connection are ended in the order of their posting.
#[must_use]
pub struct Pending {
    transfer: Transfer,
    requester: CompletionQueue,
    responder: CompletionQueue,
    early: Option<Completion>,
}

impl Pending {
    /// Whether the requester has its completion yet.
    pub fn is_done(&mut self) -> Outcome<bool> {
        if self.early.is_none() {
            self.early = self.requester.poll()?;
        }
        Ok(self.early.is_some())
    }

    /// Waits for the requester's completion.
    #[track_caller]
    pub fn status(&mut self) -> Outcome<Status> {
        let completion = match self.early {
            Some(completion) => completion,
            None => self.next(&self.requester)?,
        };
        self.early = Some(completion);
        assert_eq!(completion.id, self.transfer.token, "{self:?}: out of order");
        Ok(completion.status)
    }

    /// Asserts that the transfer succeeds, and brings the shadows up to date.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        assert_eq!(self.status()?, Status::SUCCESS, "{self:?}");
        let transfer = &self.transfer;
        if matches!(transfer.op.verb(), Verb::Send | Verb::WriteWithImmediate) {
            let len = transfer.local.iter().map(|span| span.range.len()).sum();
            let got = self.next(&self.responder)?;
            assert_eq!(
                (got.id, got.status, got.len, got.immediate),
                (transfer.token, Status::SUCCESS, len, transfer.immediate()),
                "the receive of {self:?}"
            );
        }
        transfer.apply();
        Ok(())
    }

    /// Asserts that the transfer fails, with any status.
    #[track_caller]
    pub fn fail(mut self) -> Outcome {
        assert_ne!(self.status()?, Status::SUCCESS, "{self:?}");
        self.abandon();
        Ok(())
    }

    /// Asserts that the transfer fails as it should when the buffer cannot be reached.
    #[track_caller]
    pub fn denied(mut self) -> Outcome {
        let expected = match self.transfer.op {
            Op::Local(_) => Status::LOC_PROT_ERR,
            // The receive request is a local use by the responder. The sender named no key.
            Op::RECEIVE => {
                let status = self.next(&self.responder)?.status;
                assert_eq!(status, Status::LOC_PROT_ERR, "the receive of {self:?}");
                Status::REM_OP_ERR
            }
            Op::Remote(_) => Status::REM_ACCESS_ERR,
        };
        assert_eq!(self.status()?, expected, "{self:?}");
        self.abandon();
        Ok(())
    }

    /// Gives up on a transfer that never reaches the buffer under test.
    pub fn abandon(self) {
        // The responder has done its part of an atomic by the time that the result is stored.
        if matches!(self.transfer.op, Op::Local(Verb::FetchAdd | Verb::Swap)) {
            self.transfer.apply_at_responder();
        }
    }

    #[track_caller]
    fn next(&self, queue: &CompletionQueue) -> Outcome<Completion> {
        match queue.wait(PATIENCE)? {
            Some(completion) => Ok(completion),
            None => Err(Stop::fail(format!("{self:?} did not complete"))),
        }
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Transfer {
            op, local, remote, ..
        } = &self.transfer;
        write!(f, "{op:?} with local {local:?} and remote {remote:?}")
    }
}
