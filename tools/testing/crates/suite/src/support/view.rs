// SPDX-License-Identifier: GPL-2.0

//! Mapped memory together with a shadow copy of what it should hold.

use std::{cell::RefCell, ops::Range, os::fd::AsFd, rc::Rc, sync::Arc};

use gpusim::Pattern;
use verbs::Mapping;

use super::{KIB, Outcome, same_bytes};

/// Data that depends on its position, and differs from that of every other call.
pub fn fresh_pattern() -> Pattern {
    Pattern {
        value: fastrand::u64(..),
        step: fastrand::u64(..) | 1,
    }
}

/// What part of a buffer should hold. Clones share it. Offsets count from the buffer's start.
#[derive(Clone)]
pub struct Shadow {
    base: usize,
    bytes: Rc<RefCell<Vec<u8>>>,
}

impl Shadow {
    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        self.bytes.borrow()[range.start - self.base..][..range.len()].to_vec()
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.bytes.borrow_mut()[offset - self.base..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// A mapping and its shadow. Every byte that a test does not mean to change is a guard byte.
pub struct View {
    pub mapping: Arc<Mapping>,
    pub shadow: Shadow,
}

impl View {
    /// Allocates ordinary memory and fills it with a fresh pattern.
    pub fn host(size: usize) -> Outcome<Self> {
        Ok(Self::new(Mapping::anonymous(size)?, 0))
    }

    /// Maps a range of a dma-buf and fills it with a fresh pattern.
    pub fn of(fd: impl AsFd, range: Range<usize>) -> Outcome<Self> {
        let mapping = Mapping::shared(fd, range.start as u64, range.len())?;
        Ok(Self::new(mapping, range.start))
    }

    /// Takes what a mapping from the start of a buffer holds now to be right.
    pub fn adopt(mapping: Mapping) -> Self {
        let bytes = Rc::new(RefCell::new(mapping.read(0..mapping.size())));
        Self {
            mapping: Arc::new(mapping),
            shadow: Shadow { base: 0, bytes },
        }
    }

    /// Stores a fresh pattern in a range.
    pub fn scribble(&self, range: Range<usize>) {
        let bytes = fresh_pattern().bytes(range.clone());
        self.mapping.write(range.start - self.shadow.base, &bytes);
        self.shadow.write(range.start, &bytes);
    }

    /// Asserts that every byte agrees with the shadow.
    #[track_caller]
    pub fn verify(&self) {
        // Small pieces come from the heap, where a whole copy would be faulted in page by page.
        const PIECE: usize = 32 * KIB;

        let expected = self.shadow.bytes.borrow();
        for (start, piece) in (0..).step_by(PIECE).zip(expected.chunks(PIECE)) {
            let found = self.mapping.read(start..start + piece.len());
            same_bytes(self.shadow.base + start, &found, piece);
        }
    }

    fn new(mapping: Mapping, base: usize) -> Self {
        let bytes = fresh_pattern().bytes(base..base + mapping.size());
        mapping.write(0, &bytes);
        let bytes = Rc::new(RefCell::new(bytes));
        Self {
            mapping: Arc::new(mapping),
            shadow: Shadow { base, bytes },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "1 wrong bytes from 0x8fff")]
    fn a_stray_store_is_found() {
        let view = View::host(0x9000).unwrap();
        view.scribble(5..77);
        view.verify();
        view.mapping
            .write(0x8fff, &[!view.shadow.read(0x8fff..0x9000)[0]]);
        view.verify();
    }
}
