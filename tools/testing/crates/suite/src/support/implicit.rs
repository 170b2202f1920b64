// SPDX-License-Identifier: GPL-2.0

//! Implicit regions, and the chunks in which rxe keeps their pages.

use std::{fmt, ops::Range};

use verbs::{Access, Region};

use super::{
    Counters, MIB, Nic, Outcome, Registered, Span, View, eventually,
    paged::{self, ON_DEMAND, address},
};

/// The addresses that one chunk covers.
pub const CHUNK: usize = 2 * MIB;

/// The two kinds of on-demand region.
#[derive(Clone, Copy, Debug)]
pub enum Reach {
    Explicit,
    Implicit,
}

impl Reach {
    pub const ALL: &[Self] = &[Self::Explicit, Self::Implicit];

    /// A region that has all of a view, for every kind of access.
    pub fn register(self, nic: &Nic, view: &View) -> Outcome<Registered> {
        match self {
            Self::Explicit => paged::register(nic, view, ON_DEMAND),
            Self::Implicit => Ok(Registered::new(register(nic)?, origin(view), view)),
        }
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// The whole address space, for every kind of access.
pub fn register(nic: &Nic) -> Outcome<Region> {
    Ok(svm::register_address_space(&nic.domain, Access::FULL)?)
}

/// Names a range of any view through an implicit region.
pub fn span(region: &Region, view: &View, range: Range<usize>) -> Span {
    Span::new(region, origin(view), &view.shadow, range)
}

/// The offset at which a chunk ends, well within a view of two chunks.
pub fn border(view: &View) -> usize {
    let start = address(view) as usize;
    (start + CHUNK / 2).next_multiple_of(CHUNK) - start
}

/// How many chunks the device has.
pub fn chunks(nic: &Nic) -> Outcome<u64> {
    let [frees, allocs] = Counters::named(nic, ["odp_chunk_frees", "odp_chunk_allocs"])?;
    Ok(allocs.saturating_sub(frees))
}

/// Waits until the device has exactly `count` chunks.
#[track_caller]
pub fn settles_at(nic: &Nic, count: u64) -> Outcome {
    eventually(&format!("there are {count} chunks"), || {
        Ok(chunks(nic)? == count)
    })
}

/// Where address 0 is, counted from the start of a view.
fn origin(view: &View) -> usize {
    (address(view) as usize).wrapping_neg()
}
