// SPDX-License-Identifier: GPL-2.0

//! Counters of what is in use, which go down again by themselves.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// The sum of the [`Charge`]s that exist.
#[derive(Clone)]
pub(crate) struct Budget(Arc<Atomic<usize>>);

impl Budget {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Arc::new(Atomic::new(0), GFP_KERNEL)?))
    }

    pub(crate) fn used(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Adds `amount`, or fails with [`ENOMEM`] if the sum would pass `limit`.
    pub(crate) fn charge(&self, amount: usize, limit: usize) -> Result<Charge> {
        let mut used = self.used();
        loop {
            let sum = used.checked_add(amount).filter(|&sum| sum <= limit);
            match self.0.cmpxchg(used, sum.ok_or(ENOMEM)?, Relaxed) {
                Ok(_) => break,
                Err(now) => used = now,
            }
        }
        Ok(Charge {
            budget: self.clone(),
            amount,
        })
    }
}

pub(crate) struct Charge {
    budget: Budget,
    amount: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.amount, Relaxed);
    }
}
