// SPDX-License-Identifier: GPL-2.0

//! Copies and atomics on a [`Region`], which may be in I/O memory.

use super::{
    Cancelled,
    Driver,
    Region, //
};
use core::{
    mem::MaybeUninit,
    ops::Range, //
};
use kernel::{
    io::{
        io_project,
        Io,
        IoSysMap, //
    },
    prelude::*,
    sync::barrier::{
        mb,
        smp_mb,
        Full,
        Write, //
    }, //
};

/// An operation on an aligned 64-bit word.
#[derive(Clone, Copy)]
pub(crate) enum AtomicOp {
    CompareSwap { compare: u64, swap: u64 },
    FetchAdd(u64),
    Store(u64),
}

/// Drains the write-combining buffers, which neither an unlock nor a completion is ordered with.
#[inline]
fn flush<T: ?Sized>(written: IoSysMap<'_, T>) {
    if matches!(written, IoSysMap::Io(_)) {
        mb(Write);
    }
}

impl<D: Driver> Region<D> {
    /// Calls `copy` on each mapped piece of a range, with where that piece is within the range.
    #[inline]
    fn for_each_piece(
        &self,
        offset: u64,
        len: usize,
        cancelled: Cancelled<'_>,
        mut copy: impl FnMut(IoSysMap<'_, [u8]>, Range<usize>),
    ) -> Result {
        let start = self.window.locate(offset, len)?.start;
        let mut done = 0;
        while done < len {
            done += self.with_bytes(start + done, cancelled, |bytes| {
                let count = bytes.len().min(len - done);
                copy(io_project!(bytes, [try: ..count]), done..done + count);
                Ok(count)
            })?;
        }
        Ok(())
    }

    /// Fills `dst` from `offset` of the region.
    pub(crate) fn read(
        &self,
        offset: u64,
        dst: &mut [MaybeUninit<u8>],
        cancelled: Cancelled<'_>,
    ) -> Result {
        self.for_each_piece(offset, dst.len(), cancelled, |piece, range| {
            piece.copy_to_uninit(&mut dst[range]);
        })
    }

    /// Copies `src` to `offset` of the region.
    pub(crate) fn write(&self, offset: u64, src: &[u8], cancelled: Cancelled<'_>) -> Result {
        if !self.writable {
            return Err(EACCES);
        }
        self.for_each_piece(offset, src.len(), cancelled, |piece, range| {
            piece.copy_from_slice(&src[range]);
            flush(piece);
        })
    }

    /// Applies `op` to the word at `offset` while it holds the guard from `lock`.
    ///
    /// Returns the word as it was, or 0 for [`AtomicOp::Store`], which does not read it.
    pub(crate) fn atomic<G>(
        &self,
        offset: u64,
        op: AtomicOp,
        lock: impl Fn() -> G,
        cancelled: Cancelled<'_>,
    ) -> Result<u64> {
        if !self.writable {
            return Err(EACCES);
        }
        let at = self.window.locate(offset, size_of::<u64>())?.start;
        if at % size_of::<u64>() != 0 {
            return Err(EINVAL);
        }

        self.with_bytes(at, cancelled, |bytes| {
            let word = bytes.try_cast::<u64>()?;
            let _exclusive = lock();

            let (original, new) = match op {
                AtomicOp::CompareSwap { compare, swap } => {
                    let original = word.read_val();
                    (original, (original == compare).then_some(swap))
                }
                AtomicOp::FetchAdd(addend) => {
                    let original = word.read_val();
                    (original, Some(original.wrapping_add(addend)))
                }
                AtomicOp::Store(value) => {
                    // Whoever sees the value must see the requests before it too.
                    smp_mb(Full);
                    (0, Some(value))
                }
            };
            if let Some(new) = new {
                word.write_val(new);
                flush(word);
            }
            Ok(original)
        })
    }
}
