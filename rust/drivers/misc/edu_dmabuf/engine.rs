// SPDX-License-Identifier: GPL-2.0

//! The DMA engine of `edu`.
//!
//! It copies between the bus and 4 KiB of memory of its own, which the CPU cannot reach. A copy
//! takes 100 ms, reports no errors and cannot be stopped.

use kernel::{
    device::{
        self,
        Core, //
    },
    dma::{
        Coherent,
        Device as _,
        DmaAddress,
        DmaMask, //
    },
    io::{
        io_project,
        Io, //
    },
    pci,
    prelude::*,
    time::{
        delay::fsleep,
        Delta, //
    },
    uapi, //
};

const SOURCE: usize = 0x80;
const DESTINATION: usize = 0x88;
const COUNT: usize = 0x90;
const COMMAND: usize = 0x98;
const REGISTERS: usize = 0xa0;

const RUNNING: u64 = 1 << 0;
const TO_BUS: u64 = 1 << 1;

/// Where the engine sees its own memory.
const MEMORY: u64 = 0x4_0000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    FromBus,
    ToBus,
}

/// Bytes that are contiguous on the bus.
pub(crate) struct Piece {
    pub(crate) address: DmaAddress,
    pub(crate) len: usize,
}

pub(crate) struct Engine {
    registers: pci::DevresBar<REGISTERS>,
    /// The CPU's way into and out of the engine's memory.
    staging: Coherent<[u8]>,
}

impl Engine {
    pub(crate) fn new(pdev: &pci::Device<Core<'_>>, dma_bits: u32) -> Result<Self> {
        let mask = DmaMask::try_new(dma_bits)?;
        pdev.enable_device_mem()?;
        pdev.set_master();
        // SAFETY: Nothing allocates or maps DMA memory for the device yet.
        unsafe {
            pdev.dma_set_mask_and_coherent(mask)?;
            pdev.dma_set_max_seg_size(u32::MAX);
        }

        let size = uapi::EDU_DMABUF_MAX_SIZE as usize;
        let dev: &device::Device<_> = pdev.as_ref();
        Ok(Self {
            registers: pdev
                .iomap_region_sized::<REGISTERS>(0, c"edu_dmabuf")?
                .into_devres()?,
            staging: Coherent::zeroed_slice(dev, size, GFP_KERNEL)?,
        })
    }

    /// Copies between `pieces` on the bus, in order, and the start of the engine's memory.
    ///
    /// This neither allocates nor takes a lock, and the DMA is over when it returns.
    pub(crate) fn copy(&self, way: Direction, pieces: &[Piece]) -> Result {
        let mut at = 0;
        for piece in pieces {
            // The staging buffer has the size of the engine's memory.
            if piece.len > self.staging.len() - at {
                return Err(EINVAL);
            }
            self.copy_piece(way, piece, at)?;
            at += piece.len;
        }
        Ok(())
    }

    fn copy_piece(&self, way: Direction, &Piece { address, len }: &Piece, at: usize) -> Result {
        let memory = MEMORY + at as u64;
        let (source, destination, command) = match way {
            Direction::FromBus => (address, memory, RUNNING),
            Direction::ToBus => (memory, address, RUNNING | TO_BUS),
        };

        self.registers
            .try_access_with(|registers| {
                registers.try_write64(source, SOURCE)?;
                registers.try_write64(destination, DESTINATION)?;
                registers.try_write64(len as u64, COUNT)?;
                registers.try_write64(command, COMMAND)
            })
            .ok_or(ENODEV)??;
        self.wait()
    }

    /// Waits until the engine is idle or gone. There is no deadline, since it cannot be stopped.
    fn wait(&self) -> Result {
        loop {
            let command = self
                .registers
                .try_access_with(|all| all.try_read64(COMMAND));
            match command.ok_or(ENODEV)?? {
                u64::MAX => return Err(ENODEV),
                command if command & RUNNING == 0 => return Ok(()),
                _ => fsleep(Delta::from_millis(5)),
            }
        }
    }

    fn stage(&self, way: Direction, len: usize) -> Result {
        let address = self.staging.dma_address();
        self.copy(way, &[Piece { address, len }])
    }

    /// Puts `bytes` at the start of the engine's memory.
    pub(crate) fn load(&self, bytes: &[u8]) -> Result {
        io_project!(&self.staging, [try: ..bytes.len()]).copy_from_slice(bytes);
        self.stage(Direction::FromBus, bytes.len())
    }

    /// Fills `bytes` from the start of the engine's memory.
    pub(crate) fn unload(&self, bytes: &mut [u8]) -> Result {
        self.stage(Direction::ToBus, bytes.len())?;
        io_project!(&self.staging, [try: ..bytes.len()]).copy_to_slice(bytes);
        Ok(())
    }
}
