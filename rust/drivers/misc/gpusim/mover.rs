// SPDX-License-Identifier: GPL-2.0

//! The worker that carries out a move.

use crate::{
    storage::{
        Storage,
        POISON, //
    },
    touched::Touched, //
};
use kernel::{
    dma_fence::{
        Fence,
        Signaller, //
    },
    impl_has_work,
    new_condvar,
    new_mutex,
    new_work,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        aref::ARef,
        Arc,
        CondVar,
        Mutex, //
    },
    time::{
        msecs_to_jiffies,
        Delta,
        Instant,
        Monotonic, //
    },
    workqueue::{
        Work,
        WorkItem, //
    }, //
};

/// How a move misbehaves, for the sake of a test.
#[derive(Clone, Copy)]
pub(crate) struct Quirks {
    pub(crate) delay: Delta,
    pub(crate) fail: bool,
}

impl Quirks {
    pub(crate) const NONE: Self = Self {
        delay: Delta::ZERO,
        fail: false,
    };
}

/// What a move does.
pub(crate) struct Plan {
    pub(crate) from: Arc<Storage>,
    pub(crate) to: Arc<Storage>,
    pub(crate) touched: Touched,
    /// The transfers that may still be using `from`.
    pub(crate) after: KVec<ARef<Fence>>,
    pub(crate) quirks: Quirks,
}

/// All that the worker needs, which is allocated up front because the worker must not allocate.
struct Supplies {
    plan: Plan,
    bounce: KVec<u8>,
    signaller: Signaller,
}

struct Progress {
    supplies: Option<Supplies>,
    hurried: bool,
    done: bool,
}

#[pin_data]
pub(crate) struct Move {
    pub(crate) fence: ARef<Fence>,
    /// The delay counts from here, so that the delays of moves that queue up do not add up.
    start: Instant<Monotonic>,
    #[pin]
    work: Work<Self>,
    #[pin]
    progress: Mutex<Progress>,
    #[pin]
    changed: CondVar,
}

impl_has_work! {
    impl HasWork<Self> for Move { self.work }
}

impl Move {
    /// Prepares a move, which starts when it is queued.
    pub(crate) fn new(plan: Plan) -> Result<Arc<Self>> {
        let signaller = Signaller::new()?;
        let fence = signaller.fence();
        let progress = Progress {
            supplies: Some(Supplies {
                plan,
                bounce: KVec::zeroed(PAGE_SIZE, GFP_KERNEL)?,
                signaller,
            }),
            hurried: false,
            done: false,
        };

        Arc::pin_init(
            pin_init!(Self {
                fence,
                start: Instant::now(),
                work <- new_work!("gpusim::Move"),
                progress <- new_mutex!(progress),
                changed <- new_condvar!(),
            }),
            GFP_KERNEL,
        )
    }

    /// Returns whether the fence is signalled and the old storage has been given up.
    pub(crate) fn is_done(&self) -> bool {
        self.progress.lock().done
    }

    pub(crate) fn wait_interruptible(&self) -> Result {
        let mut progress = self.progress.lock();
        while !progress.done {
            if self.changed.wait_interruptible(&mut progress) {
                return Err(EINTR);
            }
        }
        Ok(())
    }

    /// Cuts the delay short, and waits until the move is done.
    pub(crate) fn finish_now(&self) {
        let mut progress = self.progress.lock();
        progress.hurried = true;
        self.changed.notify_all();
        while !progress.done {
            self.changed.wait(&mut progress);
        }
    }

    fn dawdle(&self, delay: Delta) {
        let mut progress = self.progress.lock();
        loop {
            let left = (delay - self.start.elapsed()).as_millis_ceil();
            if progress.hurried || left <= 0 {
                return;
            }
            let timeout = msecs_to_jiffies(left.try_into().unwrap_or(u32::MAX));
            // Whatever ended the wait, the loop looks again.
            let _ = self
                .changed
                .wait_interruptible_timeout(&mut progress, timeout);
        }
    }

    fn carry_out(&self, plan: &Plan, bounce: &mut [u8]) -> Result {
        self.dawdle(plan.quirks.delay);
        plan.after.iter().for_each(|transfer| transfer.wait());

        for chunk in plan.touched.iter() {
            if plan.quirks.fail {
                // An importer that overlooks the error must not see somebody else's old data.
                plan.to.fill(chunk.clone(), &POISON)?;
            } else {
                for offset in chunk.clone().step_by(PAGE_SIZE) {
                    plan.from.read(offset, bounce)?;
                    plan.to.write(offset, bounce)?;
                }
            }
            plan.from.fill(chunk, &POISON)?;
        }

        match plan.quirks.fail {
            true => Err(EIO),
            false => Ok(()),
        }
    }
}

impl WorkItem for Move {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let supplies = this.progress.lock().supplies.take();
        if let Some(Supplies {
            plan,
            mut bounce,
            signaller,
        }) = supplies
        {
            signaller.signal_after(|| this.carry_out(&plan, &mut bounce));
            // Only now may the old storage go to another buffer.
            drop(plan);
        }

        this.progress.lock().done = true;
        this.changed.notify_all();
    }
}
