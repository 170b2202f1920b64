// SPDX-License-Identifier: GPL-2.0

//! Importing memory through the RDMA core.
//!
//! `ib_core` is usually a module, which this crate cannot link to. So **every function here that
//! calls into it is generic**. It is then compiled as a part of the driver that uses it, which
//! must depend on `INFINIBAND`. `#[inline]` would not do, being only a hint.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use crate::{
    device::{
        Bound,
        Device, //
    },
    devres,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            AtomicFlag,
            Release, //
        },
        Arc,
        Completion, //
    },
    types::Opaque, //
};

#[cfg(CONFIG_INFINIBAND_ON_DEMAND_PAGING)]
pub mod odp;
pub mod umem;

/// What a [`DmaDevice`] shares with the unbinding of its device.
#[pin_data]
struct Lease {
    taken: AtomicFlag,
    #[pin]
    returned: Completion,
}

/// A managed resource whose release waits for the end of a [`Lease`].
struct UnbindBarrier(Arc<Lease>);

impl Drop for UnbindBarrier {
    fn drop(&mut self) {
        if self.0.taken.load(Acquire) {
            self.0.returned.wait_for_completion();
        }
    }
}

/// A `struct ib_device` that is not registered, and only tells the RDMA core who does the DMA.
///
/// The driver should let go of it, and of every region made from it, in its `unbind`: after that
/// the device no longer claims its IOMMU domain. As a backstop, the release of the device's managed
/// resources waits until this is dropped.
///
/// # Invariants
///
/// `raw` is zero but for `dma_device`, whose managed resources include an `UnbindBarrier` for
/// `lease`. So that device is valid, and not done unbinding, for as long as `Self` exists.
///
/// # Examples
///
/// ```
/// use kernel::{
///     faux,
///     rdma::DmaDevice,
///     sync::atomic::{
///         AtomicFlag,
///         Relaxed, //
///     },
///     time::{
///         delay::fsleep,
///         Delta, //
///     },
///     workqueue, //
/// };
///
/// static IN_USE: AtomicFlag = AtomicFlag::new(true);
///
/// let registration = faux::Registration::new(c"rdma-example", None)?;
/// let device = DmaDevice::new(registration.as_ref().as_ref())?;
///
/// workqueue::system_dfl().try_spawn(GFP_KERNEL, move || {
///     fsleep(Delta::from_millis(200));
///     IN_USE.store(false, Relaxed);
///     drop(device);
/// })?;
///
/// // This unbinds the device, and so waits for the worker.
/// drop(registration);
/// assert!(!IN_USE.load(Relaxed));
/// # Ok::<(), Error>(())
/// ```
#[pin_data(PinnedDrop)]
pub struct DmaDevice {
    #[pin]
    raw: Opaque<bindings::ib_device>,
    lease: Arc<Lease>,
}

// SAFETY: Any thread may end the lease.
unsafe impl Send for DmaDevice {}

// SAFETY: Nothing writes `raw` once it is initialised.
unsafe impl Sync for DmaDevice {}

impl DmaDevice {
    /// Makes `dev` known as the device for which memory is mapped.
    pub fn new(dev: &Device<Bound>) -> Result<Arc<Self>> {
        let lease = pin_init!(Lease {
            taken: AtomicFlag::new(false),
            returned <- Completion::new(),
        });
        let lease = Arc::pin_init(lease, GFP_KERNEL)?;
        devres::register(dev, UnbindBarrier(lease.clone()), GFP_KERNEL)?;

        let this = pin_init!(Self {
            // SAFETY: `slot` is valid for writes, and all zeroes is a valid `struct ib_device`.
            raw <- Opaque::ffi_init(|slot: *mut bindings::ib_device| unsafe {
                slot.write_bytes(0, 1);
                (*slot).dma_device = dev.as_raw();
            }),
            lease,
        });
        let this = Arc::pin_init(this, GFP_KERNEL)?;

        // INVARIANT: `dev` is still bound, so the barrier will see this. It comes last because
        // after a failure above there is nobody to return the lease.
        this.lease.taken.store(true, Release);
        Ok(this)
    }
}

#[pinned_drop]
impl PinnedDrop for DmaDevice {
    fn drop(self: Pin<&mut Self>) {
        self.lease.returned.complete_all();
    }
}
