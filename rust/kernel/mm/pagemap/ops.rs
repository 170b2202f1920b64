// SPDX-License-Identifier: GPL-2.0

//! The `struct dev_pagemap_ops` of a [`Pagemap`].

use super::{
    DevicePage,
    Owner,
    Pagemap, //
};
use crate::{
    device::Device,
    error::from_result,
    io::{
        IoBackend,
        IoSysMap,
        IoSysMapBackend, //
    },
    mm::virt::VmaRef,
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Full,
            Release, //
        },
        Arc, //
    }, //
};
use core::ptr;

/// The callbacks share one safety requirement: the mm core calls them, for a page of a
/// `Pagemap<T>` that is in use. Such a page holds up `memunmap_pages()`, and is never compound.
#[expect(clippy::missing_safety_doc)]
impl<T: Owner> Pagemap<T> {
    pub(super) const OPS: &'static bindings::dev_pagemap_ops = &bindings::dev_pagemap_ops {
        folio_free: Some(Self::folio_free),
        migrate_to_ram: Some(Self::migrate_to_ram),
        peer_allowed: Some(Self::peer_allowed),
        peer_map_cpu: Some(Self::peer_map_cpu),
        #[cfg(all(CONFIG_DMA_SHARED_BUFFER, CONFIG_PCI_P2PDMA))]
        peer_phys: Some(Self::peer_phys),
        ..pin_init::zeroed()
    };

    unsafe extern "C" fn folio_free(folio: *mut bindings::folio) {
        // SAFETY: The folio is one page of ours, which keeps the pagemap until this returns.
        let page = unsafe { DevicePage::<T>::from_raw(folio.cast()) };
        let this = page.pagemap;
        this.owner.freed(page.index());

        // INVARIANT: The page is free from here on, and is counted as such right after.
        let lease = page.lease().xchg(ptr::null(), Full);
        // SAFETY: The page was in use, so this is its reference to a lease.
        drop(unsafe { Arc::from_raw(lease) });
        this.in_use.fetch_sub(1, Release);
    }

    unsafe extern "C" fn migrate_to_ram(vmf: *mut bindings::vm_fault) -> bindings::vm_fault_t {
        // SAFETY: The fault is valid. It holds the mmap lock, and a reference to a page of ours.
        let (page, vma, address) = unsafe {
            (
                DevicePage::<T>::from_raw((*vmf).page),
                VmaRef::from_raw((*vmf).__bindgen_anon_1.vma),
                (*vmf).__bindgen_anon_1.address,
            )
        };
        // SAFETY: The fault holds the mmap lock, and has locked and referenced the page that it
        // found at this page-aligned address. If the page stays, the access faults again.
        match unsafe { page.pagemap.fault(vma, address, page.raw) } {
            Ok(()) => 0,
            Err(ENOMEM) => bindings::vm_fault_reason_VM_FAULT_OOM,
            Err(_) => bindings::vm_fault_reason_VM_FAULT_SIGBUS,
        }
    }

    unsafe extern "C" fn peer_allowed(
        folio: *mut bindings::folio,
        peer: *mut bindings::device,
    ) -> bool {
        // SAFETY: The folio is one page of ours, and the page table lock keeps it in use.
        let page = unsafe { DevicePage::<T>::from_raw(folio.cast()) };
        // SAFETY: A page in use holds its lease, and the caller holds a reference to the peer.
        let (lease, peer) = unsafe { (&*page.lease().load(Acquire), Device::from_raw(peer)) };
        page.pagemap.owner.allows_peer(lease, peer)
    }

    unsafe extern "C" fn peer_map_cpu(
        page: *mut bindings::page,
        map: *mut bindings::iosys_map,
    ) -> c_int {
        from_result(|| {
            // SAFETY: The page is ours, and stays in use for as long as the peer uses the result.
            // So the pagemap stays too, and with it the owner from which the memory is borrowed.
            let memory = unsafe { DevicePage::<T>::from_raw(page) }.memory()?;
            let result = bindings::iosys_map {
                is_iomem: matches!(memory, IoSysMap::Io(_)),
                __bindgen_anon_1: bindings::iosys_map__bindgen_ty_1 {
                    vaddr: IoSysMapBackend::as_ptr(memory).cast(),
                },
            };
            // SAFETY: The caller passes room for the result.
            unsafe { map.write(result) };
            Ok(0)
        })
    }

    #[cfg(all(CONFIG_DMA_SHARED_BUFFER, CONFIG_PCI_P2PDMA))]
    unsafe extern "C" fn peer_phys(
        page: *mut bindings::page,
        phys: *mut bindings::phys_addr_t,
    ) -> *mut bindings::p2pdma_provider {
        // SAFETY: The page is ours, and stays in use for as long as the peer uses the result.
        // So the pagemap stays too, and with it the owner from which the BAR is borrowed.
        let page = unsafe { DevicePage::<T>::from_raw(page) };
        let place = page.pagemap.owner.bar_offset(page.index());
        let Some((provider, address)) = place.and_then(|(bar, at)| bar.bar_page(at)) else {
            return ptr::null_mut();
        };
        // SAFETY: The caller passes room for the result.
        unsafe { phys.write(address) };
        // The mm core only reads it.
        ptr::from_ref(provider).cast_mut()
    }
}
