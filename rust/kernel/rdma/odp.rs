// SPDX-License-Identifier: GPL-2.0

//! Ranges of a process's memory that a device reaches by DMA, and that are paged on demand.
//!
//! Nothing is pinned. A page that lives on another device is used there if the RDMA core's peer
//! access is on and can reach it, and otherwise migrates to system memory. See
//! `Documentation/mm/hmm.rst`.
//!
//! C header: [`include/rdma/ib_umem_odp.h`](srctree/include/rdma/ib_umem_odp.h)

use super::DmaDevice;
use crate::{
    container_of,
    dma::DmaAddress,
    error::{
        from_err_ptr,
        to_result, //
    },
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        Arc,
        Mutex,
        MutexGuard, //
    }, //
};
use core::ops::Range;

const VALID: c_ulong = bindings::hmm_pfn_flags_HMM_PFN_VALID as c_ulong;
const WRITE: c_ulong = bindings::hmm_pfn_flags_HMM_PFN_WRITE as c_ulong;
const DMA_MAPPED: c_ulong = bindings::hmm_pfn_flags_HMM_PFN_DMA_MAPPED as c_ulong;

/// `DMA_MAPPING_ERROR`, which bindgen cannot evaluate.
const MAPPING_ERROR: DmaAddress = DmaAddress::MAX;

/// What the device is about to do with some pages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// It only reads them. They may be shared with others, and no IOMMU keeps it from writing.
    Read,
    /// It may also write to them.
    Write,
}

/// The part of a driver that changes to the process's mappings reach.
pub trait Driver: Send + Sync + 'static {
    /// Returns once the device has stopped using every address that the region has given out.
    ///
    /// This runs under the region's lock, and perhaps from memory reclaim. It does not run while
    /// the region has no page mapped.
    fn stop_dma(&self);
}

/// A range of an address space, which is a `struct ib_umem_odp`.
///
/// The device must be done with it when it is dropped. It must not be created, used or dropped
/// under the mmap lock.
///
/// # Invariants
///
/// - `raw` is a region of small pages that we own, made for `_device` with `Self::OPS`.
/// - Its `npages` counts the entries that are mapped for DMA. While that is not 0, its `private`
///   points to `_driver`.
/// - Under its `umem_mutex`, each valid entry names the page that the process has there.
pub struct Odp<T: Driver> {
    raw: *mut bindings::ib_umem_odp,
    addresses: Range<usize>,
    _driver: Arc<T>,
    _device: Arc<DmaDevice>,
}

// SAFETY: Any thread may use and release a region, and `T` is both `Send` and `Sync`.
unsafe impl<T: Driver> Send for Odp<T> {}

impl<T: Driver> Odp<T> {
    const OPS: &'static bindings::mmu_interval_notifier_ops =
        &bindings::mmu_interval_notifier_ops {
            invalidate: Some(Self::invalidate),
            ..pin_init::zeroed()
        };

    /// # Safety
    ///
    /// The mm core must be the caller, for a region that was made with [`Self::OPS`].
    unsafe extern "C" fn invalidate(
        notifier: *mut bindings::mmu_interval_notifier,
        range: *const bindings::mmu_notifier_range,
        sequence: c_ulong,
    ) -> bool {
        // SAFETY: The mm core passes a valid range.
        if !unsafe { bindings::mmu_notifier_range_blockable(range) } {
            return false;
        }
        // SAFETY: The notifier is in a region, whose release waits for this call.
        let raw = unsafe { container_of!(notifier, bindings::ib_umem_odp, notifier) };
        // SAFETY: The RDMA core initialises the lock before it inserts the notifier.
        let _guard = unsafe { Mutex::from_raw(&raw mut (*raw).umem_mutex) }.lock();
        // SAFETY: This is the callback, and it holds the lock under which faults check.
        unsafe { bindings::mmu_interval_set_seq(notifier, sequence) };

        // SAFETY: The lock protects the count.
        if unsafe { (*raw).npages } != 0 {
            // SAFETY: By the type invariants it points to a `T`, which outlives the region.
            unsafe { &*(*raw).private.cast::<T>() }.stop_dma();
        }
        // INVARIANT: This also drops the entries that a fault has left valid but not mapped.
        // SAFETY: The region is locked, and the call keeps to the part of the range within it.
        unsafe {
            bindings::ib_umem_odp_unmap_dma_pages(raw, (*range).start as u64, (*range).end as u64)
        };
        true
    }

    /// Starts to follow `size` bytes at `address` in the current process, which need not be mapped.
    ///
    /// Fails with [`EINVAL`] if the range is empty or there is no process, with [`EOVERFLOW`] if it
    /// wraps, with [`ENODEV`] if `device` does no DMA, and with [`EOPNOTSUPP`] if its DMA is not
    /// coherent or cannot reach all system memory.
    pub fn new(
        device: Arc<DmaDevice>,
        address: usize,
        size: usize,
        driver: Arc<T>,
    ) -> Result<Self> {
        let end = address.checked_add(size).ok_or(EOVERFLOW)?;
        if size == 0 || current!().mm().is_none() {
            return Err(EINVAL);
        }
        let ibdev = device.raw.get();
        // SAFETY: By the invariant of `DmaDevice`, both pointers are valid.
        if unsafe { (*(*ibdev).dma_device).dma_mask }.is_null() {
            return Err(ENODEV);
        }
        let access = bindings::ib_access_flags_IB_ACCESS_LOCAL_WRITE
            | bindings::ib_access_flags_IB_ACCESS_ON_DEMAND;

        // SAFETY:
        // - For small pages, the RDMA core reads nothing of `ibdev` but `dma_device`. That has a
        //   DMA mask, and keeps its driver while the result holds `device`.
        // - The current task has an address space.
        // - `OPS` is static, and copes with a call before this one has returned.
        let raw = from_err_ptr(unsafe {
            bindings::ib_umem_odp_get(ibdev, address, size, access as c_int, Self::OPS)
        })?;
        // SAFETY: The region is valid. Neither field is read before its first fault.
        unsafe {
            (*raw).private = Arc::as_ptr(&driver).cast_mut().cast();
            (*raw).is_peer = true;
        }

        // INVARIANT: The region is new and has no entries, and `private` was set just above.
        Ok(Self {
            raw,
            addresses: address..end,
            _driver: driver,
            _device: device,
        })
    }

    /// Maps `len` bytes at `offset` of the region, and first faults them in if need be.
    ///
    /// Fails with [`EINVAL`] if they are none or not within it, or if the process has exited, with
    /// [`EFAULT`] if the process may not make that access itself, with [`EINTR`] for a signal, and
    /// with [`EIO`] if a page cannot be mapped for DMA.
    pub fn map(&self, offset: usize, len: usize, access: Access) -> Result<Mapping<'_>> {
        let end = offset.checked_add(len).ok_or(EINVAL)?;
        if len == 0 || end > self.addresses.len() {
            return Err(EINVAL);
        }
        // The entries start with the whole of the region's first page.
        let skip = self.addresses.start % PAGE_SIZE;
        let bytes = skip + offset..skip + end;
        let pages = bytes.start / PAGE_SIZE..bytes.end.div_ceil(PAGE_SIZE);
        let mut segments = KVVec::<(DmaAddress, usize)>::with_capacity(pages.len(), GFP_KERNEL)?;

        let needs = match access {
            Access::Read => VALID,
            Access::Write => VALID | WRITE,
        };
        let mut table = self.lock();
        if !pages.clone().all(|page| table.has(page, needs)) {
            drop(table);
            table = self.walk(self.addresses.start + offset, len, needs)?;
        }

        for page in pages {
            let start = bytes.start.max(page * PAGE_SIZE);
            let len = bytes.end.min((page + 1) * PAGE_SIZE) - start;
            let address = table.map(page)? + (start % PAGE_SIZE) as DmaAddress;
            match segments.last_mut() {
                Some((last, size)) if address.wrapping_sub(*last) == *size as DmaAddress => {
                    *size += len
                }
                _ => segments.push_within_capacity((address, len))?,
            }
        }
        Ok(Mapping {
            _guard: table.guard,
            segments,
        })
    }

    /// Maps each page that the device can use as it is, so that [`Odp::map`] need not fault.
    ///
    /// This neither faults nor migrates a page.
    pub fn snapshot(&self) -> Result {
        let mut table = self.walk(self.addresses.start, self.addresses.len(), 0)?;
        for page in 0..self.pages() {
            if table.has(page, VALID) {
                table.map(page)?;
            }
        }
        Ok(())
    }

    fn pages(&self) -> usize {
        self.addresses.end.div_ceil(PAGE_SIZE) - self.addresses.start / PAGE_SIZE
    }

    fn mutex(&self) -> &Mutex<()> {
        // SAFETY: The region is valid, and so is its lock.
        unsafe { Mutex::from_raw(&raw mut (*self.raw).umem_mutex) }
    }

    fn lock(&self) -> Table<'_, T> {
        // INVARIANT: This takes the lock.
        Table {
            odp: self,
            guard: self.mutex().lock(),
        }
    }

    /// Renews the entries of a range, and faults until they all have the flags in `needs`.
    fn walk(&self, address: usize, len: usize, needs: c_ulong) -> Result<Table<'_, T>> {
        let (address, len, write) = (address as u64, len as u64, (needs & WRITE) as u64);
        loop {
            // SAFETY: The region is valid, and the call checks the range.
            let result = to_result(unsafe {
                bindings::ib_umem_odp_map_dma_and_lock(self.raw, address, len, write, needs != 0)
            });
            match result {
                Ok(()) => break,
                // Invalidations kept it from finishing for a second, which a slow device can cause.
                Err(EBUSY) if !current!().signal_pending() => (),
                Err(EBUSY) => return Err(EINTR),
                Err(EPERM) => return Err(EFAULT),
                Err(error) => return Err(error),
            }
        }
        // INVARIANT: The guard is of the region's lock.
        Ok(Table {
            odp: self,
            // SAFETY: The call returns with the lock held if it succeeds.
            guard: unsafe { MutexGuard::new(self.mutex(), ()) },
        })
    }
}

impl<T: Driver> Drop for Odp<T> {
    fn drop(&mut self) {
        // SAFETY: We own the region. No callback runs once this has returned.
        unsafe { bindings::ib_umem_odp_release(self.raw) };
    }
}

/// The entries of a region, one for each page.
///
/// # Invariants
///
/// `guard` holds the `umem_mutex` of `odp`.
struct Table<'a, T: Driver> {
    odp: &'a Odp<T>,
    guard: MutexGuard<'a, ()>,
}

impl<T: Driver> Table<'_, T> {
    /// Returns whether there is such a page, and its entry has all of `flags`.
    fn has(&self, page: usize, flags: c_ulong) -> bool {
        if page >= self.odp.pages() {
            return false;
        }
        // SAFETY: The list has an entry for each page, and the lock protects it.
        let entry = unsafe { *(*self.odp.raw).map.pfn_list.add(page) };
        entry & flags == flags
    }

    /// Returns the DMA address of a page whose entry is valid, and maps it if need be.
    fn map(&mut self, page: usize) -> Result<DmaAddress> {
        if !self.has(page, VALID) {
            return Err(EFAULT);
        }
        let (raw, was_mapped) = (self.odp.raw, self.has(page, DMA_MAPPED));
        // SAFETY: The region is locked, so by its invariants the entry's page is still in place.
        // The map was made for this device, which was also the peer of each walk.
        let address = unsafe {
            let dev = (*(*raw).umem.ibdev).dma_device;
            bindings::hmm_dma_map_pfn(dev, &raw mut (*raw).map, page, &mut Default::default())
        };
        if address == MAPPING_ERROR {
            return Err(EIO);
        }
        if !was_mapped {
            // INVARIANT: The entry is mapped now. The RDMA core counts down when it unmaps.
            // SAFETY: The lock protects the count.
            unsafe { (*raw).npages += 1 };
        }
        Ok(address)
    }
}

/// Where some bytes of an [`Odp`] are on the bus.
///
/// This holds the region's lock, which memory reclaim takes, so nothing may allocate meanwhile. The
/// addresses stay valid beyond it, until [`Driver::stop_dma`] returns or the region is dropped.
pub struct Mapping<'a> {
    _guard: MutexGuard<'a, ()>,
    segments: KVVec<(DmaAddress, usize)>,
}

impl Mapping<'_> {
    /// Returns the address and the length of each contiguous piece, in order.
    #[inline]
    pub fn segments(&self) -> impl Iterator<Item = (DmaAddress, usize)> + '_ {
        self.segments.iter().copied()
    }
}
