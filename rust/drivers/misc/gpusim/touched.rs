// SPDX-License-Identifier: GPL-2.0

//! Which parts of a buffer have ever been used.
//!
//! The others read as zeroes by definition, so they are not cleared until first used, and are
//! neither copied nor poisoned. That makes a sparse buffer of many gigabytes cheap to emulate.

use core::{
    iter,
    ops::Range, //
};
use kernel::{
    bitmap::BitmapVec,
    prelude::*,
    sizes::SZ_256K,
    task::might_sleep, //
};

/// The unit of bookkeeping, and the most that one CPU mapping covers.
pub(crate) const CHUNK: usize = SZ_256K;

pub(crate) struct Touched {
    chunks: BitmapVec,
    size: usize,
}

impl Touched {
    pub(crate) fn new(size: usize) -> Result<Self> {
        let chunks = BitmapVec::new(size.div_ceil(CHUNK), GFP_KERNEL_ACCOUNT)?;
        Ok(Self { chunks, size })
    }

    pub(crate) fn try_clone(&self) -> Result<Self> {
        let mut copy = Self::new(self.size)?;
        copy.chunks.copy_and_extend(&self.chunks);
        Ok(copy)
    }

    fn chunk(&self, index: usize) -> Range<usize> {
        index * CHUNK..self.size.min((index + 1) * CHUNK)
    }

    /// Marks the chunks of `range`, calls `clear` on each new one, and returns what they span.
    ///
    /// `range` must be within the buffer, and not empty.
    pub(crate) fn touch(
        &mut self,
        range: Range<usize>,
        mut clear: impl FnMut(Range<usize>) -> Result,
    ) -> Result<Range<usize>> {
        let (first, last) = (range.start / CHUNK, (range.end - 1) / CHUNK);
        for index in first..=last {
            if self.chunks.next_bit(index) != Some(index) {
                might_sleep();
                clear(self.chunk(index))?;
                self.chunks.set_bit(index);
            }
        }
        Ok(self.chunk(first).start..self.chunk(last).end)
    }

    /// Returns the marked chunks, and offers the CPU to others between them.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Range<usize>> + '_ {
        let count = self.size.div_ceil(CHUNK);
        let from = move |index| (index < count).then(|| self.chunks.next_bit(index))?;
        iter::successors(from(0), move |index| from(index + 1))
            .inspect(|_| might_sleep())
            .map(|index| self.chunk(index))
    }
}
