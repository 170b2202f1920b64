// SPDX-License-Identifier: GPL-2.0

//! Device private pages, which let anonymous memory live on a device.
//!
//! A [`Pagemap`] has one `struct page` for each page of a device's memory. The driver decides which
//! of them a range migrates to. They come back when the CPU touches them, without its help.
//!
//! The lock order is the mmap lock, a pagemap's gate, page locks, and then MMU notifiers.
//!
//! C header: [`include/linux/memremap.h`](srctree/include/linux/memremap.h)

#[cfg(all(CONFIG_DMA_SHARED_BUFFER, CONFIG_PCI_P2PDMA))]
use crate::dma_buf::export::Memory;
use crate::{
    device::Device,
    error::from_err_ptr,
    io::{
        io_project,
        IoBackend,
        IoSysMap,
        IoSysMapBackend, //
    },
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{
            Acquire,
            Atomic, //
        },
        LockClassKey,
        Mutex, //
    },
    time::{
        delay::fsleep,
        Delta, //
    },
    types::Opaque, //
};
use core::ops::Range;

mod migrate;
#[cfg(CONFIG_HMM_MIRROR)]
mod mirror;
#[cfg(CONFIG_HMM_MIRROR)]
mod notifier;
mod ops;

#[cfg(CONFIG_HMM_MIRROR)]
pub use mirror::{
    Mirror,
    Residence, //
};

/// Why pages migrated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Migration {
    /// They came to the device, by [`Pagemap::migrate_in`].
    In,
    /// They left it, by [`Pagemap::migrate_out`] or because of a fault.
    Out,
    /// They left it, by [`Pagemap::evict`] or [`Pagemap::close`].
    Evicted,
}

/// The driver behind a [`Pagemap`]. Its pages are numbered from 0.
///
/// These functions may be called in atomic context, so none of them may sleep.
pub trait Owner: Send + Sync + 'static {
    /// What a page holds while it is in use. Its destructor must not sleep either.
    type Lease: Send + Sync;

    /// Returns the memory of a page, which must be aligned to 8 bytes.
    fn memory(&self, index: usize) -> Result<IoSysMap<'_, [u8]>>;

    /// Returns the BAR that holds a page and the page's offset in it, for a peer that does DMA.
    ///
    /// The answer must name what [`Owner::memory`] does, and not change while the page is in use.
    /// Unless it is a whole page of a BAR, such a peer has the page migrate.
    #[cfg(all(CONFIG_DMA_SHARED_BUFFER, CONFIG_PCI_P2PDMA))]
    fn bar_offset(&self, _index: usize) -> Option<(&Memory, usize)> {
        None
    }

    /// Returns whether `peer` may use the pages that hold `lease` where they are.
    fn allows_peer(&self, lease: &Self::Lease, peer: &Device) -> bool;

    /// Tells that pages have migrated.
    fn migrated(&self, why: Migration, pages: usize);

    /// Tells that a page is no longer in use. It lets go of its lease afterwards.
    fn freed(&self, index: usize);
}

/// Physical addresses with nothing behind them, which give the pages their frame numbers.
///
/// # Invariants
///
/// The range is whole memory sections, and is reserved in `iomem_resource`.
struct Region(bindings::range);

impl Region {
    fn new(pages: usize, name: &'static CStr) -> Result<Self> {
        let size = pages.checked_mul(PAGE_SIZE).filter(|&size| size != 0);
        let size = isize::try_from(size.ok_or(EINVAL)?)?.unsigned_abs();
        let root = &raw mut bindings::iomem_resource;
        // SAFETY: The root and the name are static.
        let resource = unsafe { bindings::request_free_mem_region(root, size, name.as_char_ptr()) };
        let resource = from_err_ptr(resource)?;
        // SAFETY: The resource is ours until it is released.
        let (start, end) = unsafe { ((*resource).start, (*resource).end) };
        // INVARIANT: `request_free_mem_region()` rounds to sections.
        Ok(Self(bindings::range { start, end }))
    }

    #[inline]
    fn first_frame(&self) -> c_ulong {
        (self.0.start >> PAGE_SHIFT) as c_ulong
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let bindings::range { start, end } = self.0;
        let root = &raw mut bindings::iomem_resource;
        // SAFETY: By the type invariant, this range was reserved there.
        unsafe { bindings::__release_region(root, start, end - start + 1) };
    }
}

/// Returns the lock class of `Pagemap::gate`, of which generic code would have many copies.
#[inline(never)]
fn gate_class() -> (&'static CStr, Pin<&'static LockClassKey>) {
    (c"Pagemap::gate", static_lock_class!())
}

/// A `struct dev_pagemap` of small device private pages.
///
/// Dropping it closes it, and may sleep.
///
/// # Invariants
///
/// - `raw` is registered for `region`, which holds at least `pages` pages. Its `owner` is `self`.
/// - The `zone_device_data` of a page is null while the page is free, and is otherwise from
///   [`Arc::into_raw`](crate::sync::Arc::into_raw) of a lease. `in_use` counts the latter.
/// - A page is only put to use under `gate`, while that holds `true`.
///
/// # Examples
///
/// ```
/// use kernel::{
///     device::Device,
///     io::IoSysMap,
///     mm::pagemap::{
///         Migration,
///         Owner,
///         Pagemap, //
///     }, //
/// };
///
/// struct Unplugged;
///
/// impl Owner for Unplugged {
///     type Lease = ();
///
///     fn memory(&self, _index: usize) -> Result<IoSysMap<'_, [u8]>> {
///         Err(ENODEV)
///     }
///     fn allows_peer(&self, _lease: &(), _peer: &Device) -> bool {
///         false
///     }
///     fn migrated(&self, _why: Migration, _pages: usize) {}
///     fn freed(&self, _index: usize) {}
/// }
///
/// let pagemap = KBox::pin_init(Pagemap::new(Unplugged, 100, c"example"), GFP_KERNEL)?;
/// assert_eq!(pagemap.evict(0..100), Ok(()));
/// assert_eq!(pagemap.evict(0..101), Err(EINVAL));
/// assert_eq!(pagemap.in_use(), 0);
/// # Ok::<(), Error>(())
/// ```
#[pin_data(PinnedDrop)]
pub struct Pagemap<T: Owner> {
    owner: T,
    pages: usize,
    in_use: Atomic<usize>,
    /// Whether pages may still come in. It also keeps eviction away from pages on their way in.
    #[pin]
    gate: Mutex<bool>,
    region: Region,
    #[pin]
    raw: Opaque<bindings::dev_pagemap>,
}

// SAFETY: Any thread may unregister a pagemap, and the owner and its leases are `Send`.
unsafe impl<T: Owner> Send for Pagemap<T> {}

// SAFETY: Only the mm core touches `raw`, with its own locking. The other fields are `Sync`.
unsafe impl<T: Owner> Sync for Pagemap<T> {}

impl<T: Owner> Pagemap<T> {
    /// Registers `pages` pages, under a `name` that shows in `/proc/iomem`.
    pub fn new(owner: T, pages: usize, name: &'static CStr) -> impl PinInit<Self, Error> {
        pin_init::pin_init_scope(move || {
            let region = Region::new(pages, name)?;
            let range = region.0;
            let (name, key) = gate_class();

            Ok(try_pin_init!(&this in Self {
                owner,
                pages,
                in_use: Atomic::new(0),
                gate <- Mutex::new(true, name, key),
                region,
                // INVARIANT: Every page starts out free, with null as its `zone_device_data`.
                raw <- Opaque::try_ffi_init(|raw: *mut bindings::dev_pagemap| {
                    // SAFETY: `raw` is valid for writes and pinned, and the range is reserved. No
                    // callback runs until a page is in use, which takes a whole `Self`.
                    from_err_ptr(unsafe {
                        raw.write(bindings::dev_pagemap {
                            type_: bindings::memory_type_MEMORY_DEVICE_PRIVATE,
                            ops: Self::OPS,
                            owner: this.as_ptr().cast(),
                            nr_range: 1,
                            ..Default::default()
                        });
                        (&raw mut (*raw).__bindgen_anon_1).cast::<bindings::range>().write(range);
                        bindings::memremap_pages(raw, bindings::NUMA_NO_NODE)
                    })
                    .map(drop)
                }),
            }))
        })
    }

    /// Returns the number of pages that are in use.
    #[inline]
    pub fn in_use(&self) -> usize {
        self.in_use.load(Acquire)
    }

    /// Refuses pages from now on, and returns once all that are in use have left.
    pub fn close(&self) {
        *self.gate.lock() = false;
        while self.in_use() != 0 {
            // Pages stay only while memory is short, or while somebody else is moving them.
            if self.evict(0..self.pages).is_err() || self.in_use() != 0 {
                fsleep(Delta::from_millis(1));
            }
        }
    }

    /// The value by which the mm core tells our pages from those of others.
    #[inline]
    fn cookie(&self) -> *mut c_void {
        // SAFETY: The field never changes.
        unsafe { (*self.raw.get()).owner }
    }

    fn page(&self, index: usize) -> Result<DevicePage<'_, T>> {
        if index >= self.pages {
            return Err(EINVAL);
        }
        // SAFETY: By the type invariants, the frame has a `struct page`.
        let raw = unsafe { bindings::pfn_to_page(self.region.first_frame() + index) };
        // INVARIANT: It is one of ours.
        Ok(DevicePage { pagemap: self, raw })
    }

    /// Returns whether any page of a valid range is in use.
    fn any_in_use(&self, indices: Range<usize>) -> bool {
        let mut pages = indices.flat_map(|index| self.page(index));
        pages.any(|page| !page.lease().load(Acquire).is_null())
    }
}

#[pinned_drop]
impl<T: Owner> PinnedDrop for Pagemap<T> {
    fn drop(self: Pin<&mut Self>) {
        self.close();
        // SAFETY: The pagemap is registered. This waits for the last callback to return, and the
        // region and the owner are dropped after it.
        unsafe { bindings::memunmap_pages(self.raw.get()) };
    }
}

/// # Invariants
///
/// `raw` is a page of `pagemap`.
struct DevicePage<'a, T: Owner> {
    pagemap: &'a Pagemap<T>,
    raw: *mut bindings::page,
}

impl<'a, T: Owner> DevicePage<'a, T> {
    /// # Safety
    ///
    /// `raw` must be a page of a `Pagemap<T>` that stays registered for `'a`.
    unsafe fn from_raw(raw: *mut bindings::page) -> Self {
        // SAFETY: The `owner` of such a pagemap is the `Pagemap<T>` itself.
        let pagemap = unsafe { &*(*bindings::page_pgmap(raw)).owner.cast() };
        // INVARIANT: The caller guarantees it.
        Self { pagemap, raw }
    }

    fn frame(&self) -> c_ulong {
        // SAFETY: By the type invariant, the page is valid.
        unsafe { bindings::page_to_pfn(self.raw) }
    }

    fn index(&self) -> usize {
        self.frame() - self.pagemap.region.first_frame()
    }

    fn lease(&self) -> &Atomic<*const T::Lease> {
        // SAFETY: The page outlives the borrow of its pagemap. The field belongs to the owner of
        // a device private page, and every access to it is made through this function.
        unsafe { Atomic::from_ptr(bindings::page_zone_device_data(self.raw).cast()) }
    }

    /// Returns exactly [`PAGE_SIZE`] bytes, aligned for a peer's 64-bit accesses.
    fn memory(&self) -> Result<IoSysMap<'a, [u8]>> {
        let memory = self.pagemap.owner.memory(self.index())?;
        if !IoSysMapBackend::as_ptr(memory).cast::<u64>().is_aligned() {
            return Err(EINVAL);
        }
        Ok(io_project!(memory, [try: 0..PAGE_SIZE]))
    }
}

/// Calls `access` with the address of the [`PAGE_SIZE`] bytes of a page.
///
/// # Safety
///
/// `page` must be system memory that the kernel can map, and must stay allocated for the call.
unsafe fn with_mapped<R>(page: *mut bindings::page, access: impl FnOnce(*mut u8) -> R) -> R {
    // SAFETY: The caller guarantees that the page is valid.
    let address = unsafe { bindings::kmap_local_page(page) };
    let result = access(address.cast());
    // SAFETY: This is the latest mapping that the task has not undone.
    unsafe { bindings::kunmap_local(address) };
    result
}
