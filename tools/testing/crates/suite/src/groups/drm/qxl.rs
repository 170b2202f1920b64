// SPDX-License-Identifier: GPL-2.0

//! The qxl device: memory pressure on its BARs, and TTM's own account of what they hold.

use std::{fs, io, path::Path};

use devices::drm::{Card, Driver, Object};
use rustix::io::Errno;

use super::{Rig, SIZE};
use crate::support::*;

/// The device's folders in sysfs and debugfs.
pub const DEVICE: &str = "/sys/bus/pci/devices/0000:00:10.0";
const DEBUGFS: &str = "/sys/kernel/debug/dri/0000:00:10.0";

/// One of the two BARs.
#[derive(Clone, Copy, PartialEq)]
pub enum Bar {
    Vram,
    Surfaces,
}

impl Bar {
    fn pick<T>(self, vram: T, surfaces: T) -> T {
        if self == Self::Vram { vram } else { surfaces }
    }

    fn alloc(self, card: &Card, size: usize) -> io::Result<Object> {
        match self {
            Self::Vram => card.alloc(size),
            Self::Surfaces => card.alloc_surface(size),
        }
    }

    /// Whether TTM has a buffer here. The driver's own take only a few pages.
    pub fn is_occupied(self) -> Outcome<bool> {
        let file = Path::new(DEBUGFS).join(self.pick("qxl_mem_mm", "qxl_surf_mm"));
        let text = fs::read_to_string(file)?;
        let usage = text
            .lines()
            .find_map(|it| it.trim().strip_prefix("usage: "));
        Ok(usage.unwrap_or_default().parse::<usize>()? >= SIZE)
    }
}

/// What moves a buffer of [`SIZE`] bytes, which starts out in a BAR.
pub struct Mover {
    bar: Bar,
    card: Card,
    /// The size of a buffer that leaves no room for the other.
    filler: usize,
    pub handle: Option<Object>,
}

impl Mover {
    /// Makes the buffer, and registers it.
    pub fn with_rig(bar: Bar) -> Outcome<(Self, Rig)> {
        let card = open_card(Driver::Qxl)?;
        let resource = Path::new(DEVICE).join(bar.pick("resource0", "resource1"));
        let filler = fs::metadata(resource)?.len() as usize - MIB;
        let handle = bar.alloc(&card, SIZE)?;
        let rig = Rig::new(Buffer::of(handle.export()?, SIZE)?)?;
        let handle = Some(handle);
        Ok((
            Self {
                bar,
                card,
                filler,
                handle,
            },
            rig,
        ))
    }

    /// Allocates so much that TTM must evict the buffer, and frees that again.
    pub fn evict(&self) -> io::Result<()> {
        // TTM passes over a buffer whose lock the importer has just then.
        let mut tries = 0;
        loop {
            match self.bar.alloc(&self.card, self.filler) {
                Err(error) if Errno::from_io_error(&error) == Some(Errno::NOMEM) && tries < 20 => {}
                result => return result.map(drop),
            }
            tries += 1;
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }

    /// Asks the device to use the buffer, so that TTM brings it back to VRAM.
    ///
    /// For a surface, that would go on into the driver's commands, which have faults of their own.
    pub fn bring_back(&self) {
        assert!(self.bar == Bar::Vram);
        let handle = self.handle.as_ref().expect("the handle is open");
        fails(handle.update(), Errno::INVAL);
    }

    pub fn round_trip(&self) -> io::Result<()> {
        self.evict().map(|()| self.bring_back())
    }
}

/// How many pins the driver has on each of its buffers of [`SIZE`] bytes.
pub fn pins() -> Outcome<Vec<u32>> {
    let (text, start) = (
        fs::read_to_string(Path::new(DEBUGFS).join("qxl_buffers"))?,
        format!("size {SIZE}, pc "),
    );
    let rests = text.lines().filter_map(|line| line.strip_prefix(&start));
    let counts = rests.map(|rest| rest.split(',').next().unwrap_or_default().parse());
    Ok(counts.collect::<Result<_, _>>()?)
}
