// SPDX-License-Identifier: GPL-2.0

//! Access to a process's anonymous memory, wherever its pages are.
//!
//! C header: [`include/linux/hmm.h`](srctree/include/linux/hmm.h)

use super::{
    with_mapped,
    DevicePage,
    Owner,
    Pagemap, //
};
use crate::{
    container_of,
    error::to_result,
    io::{
        io_project,
        Io,
        IoSysMap,
        SysMem, //
    },
    mm::MmWithUser,
    new_mutex,
    page::{
        page_align,
        PAGE_MASK,
        PAGE_SIZE, //
    },
    prelude::*,
    sync::{
        barrier::{
            mb,
            Write, //
        },
        Mutex, //
    },
    types::Opaque, //
};
use core::{
    ops::Range,
    ptr, //
};

const VALID: c_ulong = bindings::hmm_pfn_flags_HMM_PFN_VALID as c_ulong;
const WRITE: c_ulong = bindings::hmm_pfn_flags_HMM_PFN_WRITE as c_ulong;

/// # Invariants
///
/// `raw` is inserted, with [`Notifier::OPS`].
#[pin_data(PinnedDrop)]
struct Notifier {
    /// Holds invalidations up. Reclaim takes it, so nothing may allocate under it.
    #[pin]
    lock: Mutex<()>,
    #[pin]
    raw: Opaque<bindings::mmu_interval_notifier>,
}

impl Notifier {
    const OPS: &'static bindings::mmu_interval_notifier_ops =
        &bindings::mmu_interval_notifier_ops {
            invalidate: Some(Self::invalidate),
            ..pin_init::zeroed()
        };

    // Not inlined, so that the lock has one class.
    #[inline(never)]
    fn new(mm: &MmWithUser, range: Range<usize>) -> Result<Pin<KBox<Self>>> {
        let (mm, start, len) = (mm.as_raw(), range.start, range.len());
        let init = try_pin_init!(Self {
            lock <- new_mutex!((), "Mirror::lock"),
            raw <- Opaque::try_ffi_init(|raw| {
                // SAFETY: `raw` is pinned, `mm` has users, and the callback's lock is ready.
                to_result(unsafe {
                    bindings::mmu_interval_notifier_insert(raw, mm, start, len, Self::OPS)
                })
            }),
        });
        KBox::pin_init(init, GFP_KERNEL)
    }

    /// # Safety
    ///
    /// The mm core must be the caller, for the `raw` of a `Notifier`.
    unsafe extern "C" fn invalidate(
        raw: *mut bindings::mmu_interval_notifier,
        range: *const bindings::mmu_notifier_range,
        sequence: c_ulong,
    ) -> bool {
        // SAFETY: `raw` is in a `Notifier`, whose drop waits for this. `range` is valid.
        let (lock, may_sleep) = unsafe {
            (
                &(*container_of!(Opaque::cast_from(raw), Self, raw)).lock,
                bindings::mmu_notifier_range_blockable(range),
            )
        };
        let guard = match may_sleep {
            true => Some(lock.lock()),
            false => lock.try_lock(),
        };
        // SAFETY: This is the callback, and it holds the lock under which readers check.
        let set = |_guard| unsafe { bindings::mmu_interval_set_seq(raw, sequence) };
        guard.map(set).is_some()
    }
}

#[pinned_drop]
impl PinnedDrop for Notifier {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the type invariant it is inserted, and the lock is not held.
        unsafe { bindings::mmu_interval_notifier_remove(self.raw.get()) };
    }
}

/// Where a page is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Residence {
    /// In system memory.
    System,
    /// In the pagemap.
    Device,
}

/// A range of an address space, as the owner of a [`Pagemap`] sees it.
///
/// Nothing here may be called, or dropped, under the mmap lock.
pub struct Mirror<'a, T: Owner> {
    pagemap: &'a Pagemap<T>,
    notifier: Pin<KBox<Notifier>>,
    /// Whole pages, all of which the notifier covers.
    range: Range<usize>,
    _mm: &'a MmWithUser,
}

impl<'a, T: Owner> Mirror<'a, T> {
    /// Starts to follow the pages that a range touches. It must not be empty.
    pub fn new(pagemap: &'a Pagemap<T>, mm: &'a MmWithUser, range: Range<usize>) -> Result<Self> {
        if range.is_empty() {
            return Err(EINVAL);
        }
        let range = range.start & PAGE_MASK..page_align(range.end).ok_or(EINVAL)?;
        Ok(Self {
            pagemap,
            notifier: Notifier::new(mm, range.clone())?,
            range,
            _mm: mm,
        })
    }

    /// Returns where the page at `address` is, or [`None`] if it would take a fault to read it.
    pub fn residence(&self, address: usize) -> Result<Option<Residence>> {
        self.with_page(address, 0, |page| {
            // SAFETY: A page that `with_page` passes is valid.
            let on_device = |page| unsafe { bindings::is_device_private_page(page) };
            Ok(page.map(|page| match on_device(page) {
                true => Residence::Device,
                false => Residence::System,
            }))
        })
    }

    /// Copies bytes out, and migrates none of the pagemap's pages.
    ///
    /// Fails with [`EFAULT`] unless the memory is readable and its pages are anonymous.
    pub fn read(&self, address: usize, dst: &mut [u8]) -> Result {
        self.for_each_piece(address, dst.len(), VALID, |piece, range| {
            piece.copy_to_slice(&mut dst[range]);
        })
    }

    /// Copies bytes in. A page of the pagemap migrates only if it is mapped read-only.
    ///
    /// Fails with [`EFAULT`] unless the memory is writable and its pages are anonymous.
    pub fn write(&self, address: usize, src: &[u8]) -> Result {
        self.for_each_piece(address, src.len(), VALID | WRITE, |piece, range| {
            piece.copy_from_slice(&src[range]);
            // The memory may be write-combining, and a migration may follow at once.
            mb(Write);
        })
    }

    /// Calls `visit` on the part of a range that is in each page, with where that is in the range.
    fn for_each_piece(
        &self,
        address: usize,
        len: usize,
        needs: c_ulong,
        mut visit: impl FnMut(IoSysMap<'_, [u8]>, Range<usize>),
    ) -> Result {
        let mut done = 0;
        while done < len {
            let address = address.checked_add(done).ok_or(EINVAL)?;
            let start = address % PAGE_SIZE;
            let count = (PAGE_SIZE - start).min(len - done);
            self.with_page(address, needs, |page| {
                // SAFETY: The page is from `with_page`, for these needs.
                unsafe {
                    self.access(page.ok_or(EFAULT)?, needs & WRITE != 0, |memory| {
                        let piece = io_project!(memory, [try: start..start + count]);
                        visit(piece, done..done + count);
                        Ok(())
                    })
                }
            })?;
            done += count;
        }
        Ok(())
    }

    /// Calls `visit` on the memory of an anonymous page.
    ///
    /// # Safety
    ///
    /// The caller must be inside [`Mirror::with_page`], which passed `page`. That must be mapped
    /// writable if `write` is set, and otherwise `visit` must only read.
    unsafe fn access(
        &self,
        page: *mut bindings::page,
        write: bool,
        visit: impl FnOnce(IoSysMap<'_, [u8]>) -> Result,
    ) -> Result {
        // SAFETY: The page stays mapped, and so valid, until `with_page` returns. If it is device
        // private then it is ours, as the walk reports no others. If it is anonymous or a zero
        // page and not device private, the kernel can map it.
        unsafe {
            let folio = bindings::page_folio(page);
            let zero = bindings::is_zero_folio(folio) || bindings::is_huge_zero_folio(folio);
            if !zero && !bindings::folio_test_anon(folio) {
                return Err(EFAULT);
            }
            // Reclaim would discard a clean page that was given to `MADV_FREE`.
            if write {
                bindings::folio_mark_dirty(folio);
            }
            if bindings::is_device_private_page(page) {
                return visit(DevicePage::<T>::from_raw(page).memory()?);
            }
            with_mapped(page, |bytes| {
                visit(SysMem::new(ptr::slice_from_raw_parts_mut(bytes, PAGE_SIZE)).into())
            })
        }
    }

    /// Faults the page at `address` until it has the flags in `needs`, and calls `visit` while it
    /// cannot be unmapped. `visit` must not allocate.
    fn with_page<R>(
        &self,
        address: usize,
        needs: c_ulong,
        visit: impl FnOnce(Option<*mut bindings::page>) -> Result<R>,
    ) -> Result<R> {
        if !self.range.contains(&address) {
            return Err(EINVAL);
        }
        let (notifier, start) = (self.notifier.raw.get(), address & PAGE_MASK);
        let mut owner = self.pagemap.cookie();
        loop {
            let mut entry = 0;
            let mut range = bindings::hmm_range {
                notifier,
                start,
                end: start + PAGE_SIZE,
                hmm_pfns: &mut entry,
                // The flag that asks for something is the flag that reports it.
                default_flags: needs,
                dev_private_owner: owner,
                ..pin_init::zeroed()
            };
            // SAFETY: The notifier covers the page, there is room for one entry, and the address
            // space has users.
            to_result(unsafe { bindings::hmm_range_fault_unlocked_timeout(&mut range, 0) })
                .map_err(|error| if error == EPERM { EFAULT } else { error })?;

            let _guard = self.notifier.lock.lock();
            // SAFETY: The notifier is inserted, and its lock is held.
            if !unsafe { bindings::mmu_interval_read_retry(notifier, range.notifier_seq) } {
                if entry & needs == needs {
                    // SAFETY: The entry is valid and current.
                    let page = || unsafe { bindings::hmm_pfn_to_page(entry) };
                    return visit((entry & VALID != 0).then(page));
                }
                // The walk gives an owner its own pages even when they are read-only.
                owner = ptr::null_mut();
            }
            if current!().signal_pending() {
                return Err(EINTR);
            }
        }
    }
}
