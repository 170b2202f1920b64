// SPDX-License-Identifier: GPL-2.0

//! A long-term pin by someone other than an RDMA device: the kernel's `gup_test`.

use std::{fs::File, io, ops::Range};

use verbs::Mapping;

use crate::{addresses, ioctl, mm::*};

/// Pages that are pinned for writing until this is dropped.
pub struct LongTermPin {
    file: File,
    size: usize,
}

impl LongTermPin {
    pub const DRIVER: &str = "/sys/kernel/debug/gup_test";

    /// Pins whole pages of a mapping.
    pub fn new(mapping: &Mapping, range: Range<usize>) -> io::Result<Self> {
        let (file, size) = (File::open(Self::DRIVER)?, range.len());
        let request = pin_longterm_test {
            addr: addresses(mapping, range).start as u64,
            size: size as u64,
            flags: MM_PIN_FOR_WRITING,
        };
        // SAFETY: The request takes this type, and pinning changes no byte.
        unsafe { ioctl(&file, MM_PIN_START, request) }?;
        Ok(Self { file, size })
    }

    /// What the pinned pages hold, whether or not they are still mapped.
    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.size];
        let target = bytes.as_mut_ptr().expose_provenance() as u64;
        // SAFETY: The request takes the address of as many bytes as were pinned.
        unsafe { ioctl(&self.file, MM_PIN_READ, target) }?;
        Ok(bytes)
    }
}
