// SPDX-License-Identifier: GPL-2.0

//! An attachment, and the pins and DMA mappings that are taken through it.
//!
//! Each of these types undoes one step when it is dropped. They are `unsafe` to create because
//! they leave the locking and the order of teardown to their user, which suits an importer whose
//! own callers are in C. [`CpuAttachment`](super::CpuAttachment) is a safe user.

use super::DmaBuf;
use crate::{
    device::Device,
    dma::DataDirection,
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::aref::ARef, //
};

/// A `struct dma_buf_attachment`, as its importer sees it.
///
/// # Invariants
///
/// `raw` is attached to `dmabuf`, for a device that outlives `Self`.
pub struct Attachment {
    raw: *mut bindings::dma_buf_attachment,
    dmabuf: ARef<DmaBuf>,
}

// SAFETY: Any thread may detach.
unsafe impl Send for Attachment {}

// SAFETY: What changes in an attachment is protected by the reservation lock.
unsafe impl Sync for Attachment {}

impl Attachment {
    /// Attaches `dev` to `dmabuf`.
    ///
    /// Neither this nor dropping the result may happen under the reservation lock.
    ///
    /// # Safety
    ///
    /// From the start of this call until the result has been dropped:
    ///
    /// - `dev` must stay valid.
    /// - `ops` must be null, or be valid and accept `data` as the `importer_priv` of an attachment.
    #[inline]
    pub unsafe fn new(
        dmabuf: ARef<DmaBuf>,
        dev: &Device,
        ops: *const bindings::dma_buf_attach_ops,
        data: *mut c_void,
    ) -> Result<Self> {
        // SAFETY: `Self` keeps the buffer alive. The caller answers for the other arguments.
        let raw = from_err_ptr(unsafe {
            bindings::dma_buf_dynamic_attach(dmabuf.as_raw(), dev.as_raw(), ops, data)
        })?;

        // INVARIANT: The call succeeded, and the caller answers for the device.
        Ok(Self { raw, dmabuf })
    }

    /// Returns the C attachment.
    #[inline]
    pub fn as_raw(&self) -> *mut bindings::dma_buf_attachment {
        self.raw
    }

    /// Returns the buffer.
    #[inline]
    pub fn dmabuf(&self) -> &DmaBuf {
        &self.dmabuf
    }

    /// Asks the exporter to keep the buffer where it is.
    ///
    /// # Safety
    ///
    /// - The attachment must have been created with an `ops` that is not null.
    /// - The reservation lock must be held, both now and when the result is dropped.
    /// - The result must not be dropped after `self`.
    #[inline]
    pub unsafe fn pin(&self) -> Result<Pinned> {
        // SAFETY: The attachment is valid and dynamic, and the caller holds the lock.
        to_result(unsafe { bindings::dma_buf_pin(self.raw) })?;
        // INVARIANT: The call succeeded, and the caller answers for the drop.
        Ok(Pinned(self.raw))
    }

    /// Maps the whole buffer for the device, in both directions.
    ///
    /// The exporter may invalidate this very attachment before the call returns.
    ///
    /// # Safety
    ///
    /// - The attachment must not be for the CPU only.
    /// - The device must be able to do DMA, and its driver must stay bound while the result exists.
    /// - The reservation lock must be held, both now and when the result is dropped.
    /// - The result must not be dropped after `self`, nor with its table altered.
    #[inline]
    pub unsafe fn map_dma(&self) -> Result<DmaMapping> {
        // SAFETY: The attachment is valid, and the caller answers for the lock and the device.
        let sgt = from_err_ptr(unsafe {
            bindings::dma_buf_map_attachment(self.raw, DataDirection::Bidirectional.into())
        })?;

        // INVARIANT: The call succeeded, and the caller answers for the drop.
        Ok(DmaMapping {
            attachment: self.raw,
            sgt,
        })
    }
}

impl Drop for Attachment {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: By the type invariant, `raw` is attached to this buffer.
        unsafe { bindings::dma_buf_detach(self.dmabuf.as_raw(), self.raw) };
    }
}

/// A pin on a buffer, from [`Attachment::pin`].
///
/// # Invariants
///
/// The attachment holds a pin. When `Self` is dropped, it is still attached and the reservation
/// lock is held.
pub struct Pinned(*mut bindings::dma_buf_attachment);

// SAFETY: Any thread that holds the reservation lock may unpin.
unsafe impl Send for Pinned {}

impl Drop for Pinned {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The type invariants are the requirements of the call.
        unsafe { bindings::dma_buf_unpin(self.0) };
    }
}

/// The device addresses of a buffer, from [`Attachment::map_dma`].
///
/// # Invariants
///
/// `sgt` was mapped through `attachment`. When `Self` is dropped, the table is as the exporter
/// made it, the attachment is still attached and the reservation lock is held.
pub struct DmaMapping {
    attachment: *mut bindings::dma_buf_attachment,
    sgt: *mut bindings::sg_table,
}

// SAFETY: Any thread that holds the reservation lock may unmap.
unsafe impl Send for DmaMapping {}

impl DmaMapping {
    /// Returns the table, of which only the DMA side may be used.
    #[inline]
    pub fn as_raw(&self) -> *mut bindings::sg_table {
        self.sgt
    }
}

impl Drop for DmaMapping {
    #[inline]
    fn drop(&mut self) {
        let direction = DataDirection::Bidirectional.into();
        // SAFETY: The type invariants are the requirements of the call.
        unsafe { bindings::dma_buf_unmap_attachment(self.attachment, self.sgt, direction) };
    }
}
