// SPDX-License-Identifier: GPL-2.0

//! The guest's gpusim devices, seen from outside their ioctls.

use std::{
    ffi::OsString,
    fs::{self, File},
    ops::Range,
    path::{Path, PathBuf},
    time::Duration,
};

use gpusim::{Buffer, Device, Move, POISON, Placement, State};
use rustix::io::Errno;
use svm::Svm;
use verbs::Mapping;

use super::{Disturbance, Outcome, PAGE, Stop, eventually, need, same_bytes};

/// The device whose VRAM is small enough to fill.
pub const SMALL: u32 = 0;
/// The device with more than 5 GiB of VRAM.
pub const LARGE: u32 = 1;

pub fn open(index: u32) -> Outcome<Device> {
    need(
        format!("/dev/gpusim{index}"),
        "load gpusim and give it an ivshmem-plain device",
    )?;
    Ok(Device::open(index)?)
}

/// Opens a device, and waits until it holds no buffer.
pub fn open_idle(index: u32) -> Outcome<Device> {
    let device = open(index)?;
    eventually("the device holds no buffer", || {
        Ok(usage(&device)? == [0; 4])
    })?;
    Ok(device)
}

/// The device's shared virtual memory, unless the driver was built without it.
pub fn svm_of(device: &Device) -> Outcome<Option<Svm>> {
    let svm = Svm(device.clone());
    match svm.info() {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NOTTY) => Ok(None),
        result => Ok(result.map(|_| Some(svm))?),
    }
}

/// Opens a device for its shared virtual memory, once it holds no buffer.
pub fn open_svm(index: u32) -> Outcome<Svm> {
    let reason = "gpusim has no shared virtual memory; enable CONFIG_GPUSIM_SVM";
    svm_of(&open_idle(index)?)?.ok_or_else(|| Stop::Skip(reason.into()))
}

/// The device's buffers, and the bytes of VRAM, pinned VRAM and system memory that they take.
pub fn usage(device: &Device) -> Outcome<[u64; 4]> {
    let info = device.info()?;
    Ok([
        info.buffers,
        info.vram_used,
        info.vram_pinned,
        info.system_used,
    ])
}

/// Runs a test, and fails it if a device then holds more than it did before.
pub fn without_leaks(test: impl FnOnce() -> Outcome) -> Outcome {
    let present = [SMALL, LARGE]
        .into_iter()
        .filter_map(|n| Some((n, Device::open(n).ok()?)));
    let before = present.map(|(n, device)| Ok((n, usage(&device)?)));
    let before = before.collect::<Outcome<Vec<_>>>()?;
    test()?;
    for (index, before) in before {
        // The test may have given the device to another driver.
        let Ok(device) = Device::open(index) else {
            continue;
        };
        eventually(
            &format!("gpusim{index} has freed what the test allocated"),
            || {
                Ok(usage(&device)?
                    .iter()
                    .zip(&before)
                    .all(|(now, before)| now <= before))
            },
        )?;
    }
    Ok(())
}

pub fn is_moving(buffer: &Buffer) -> Outcome<bool> {
    Ok(buffer.query()?.state.contains(State::MOVING))
}

/// The placement that a buffer is not in.
pub fn elsewhere(buffer: &Buffer) -> Outcome<Placement> {
    Ok(match buffer.query()?.placement {
        Some(Placement::Vram) => Placement::System,
        _ => Placement::Vram,
    })
}

/// A move that outlasts the test. Dropping it revokes the buffer, which ends the move.
pub struct Stalled<'a>(&'a Buffer);

impl<'a> Stalled<'a> {
    pub fn start(buffer: &'a Buffer) -> Outcome<Self> {
        buffer.start_move(Move::to(elsewhere(buffer)?).after(Duration::from_secs(50)))?;
        Ok(Self(buffer))
    }
}

impl Drop for Stalled<'_> {
    fn drop(&mut self) {
        let _ = self.0.revoke();
    }
}

/// The whole of a device's VRAM, mapped behind the driver's back.
pub struct Bar(Mapping);

impl Bar {
    pub fn map(index: u32) -> Outcome<Self> {
        let device = pci_device(index)?;
        let open = |name| File::open(device.join(name));
        let file = open("resource2_wc").or_else(|_| open("resource2"))?;
        let size = file.metadata()?.len() as usize;
        Ok(Self(Mapping::read_only(file, 0, size)?))
    }

    pub fn page(&self, offset: u64) -> Vec<u8> {
        self.0.read(offset as usize..offset as usize + PAGE)
    }

    /// The offset of the page that holds these bytes, if one does.
    pub fn find(&self, page: &[u8]) -> Option<u64> {
        (0..self.0.size())
            .step_by(PAGE)
            .filter(|&at| self.0.read(at..at + 8) == page[..8])
            .map(|at| at as u64)
            .find(|&at| self.page(at) == page)
    }

    #[track_caller]
    pub fn assert_poisoned(&self, offset: u64) {
        same_bytes(offset as usize, &self.page(offset), &[POISON; PAGE]);
    }
}

/// A PCI device that has been taken from its driver. Dropping it gives the device back.
pub struct Unbound {
    driver: PathBuf,
    address: Option<OsString>,
}

impl Unbound {
    pub fn new(index: u32) -> Outcome<Self> {
        Self::at(&pci_device(index)?)
    }

    /// Unbinds the device that has this folder in sysfs, whatever its driver is.
    pub fn at(device: &Path) -> Outcome<Self> {
        Disturbance::Unbind.permit()?;
        let driver = fs::canonicalize(device.join("driver"))?;
        let address = device.file_name().unwrap_or_default();
        fs::write(driver.join("unbind"), address.as_encoded_bytes())?;
        let address = Some(address.to_owned());
        Ok(Self { driver, address })
    }

    pub fn bind(&mut self) -> Outcome {
        if let Some(address) = &self.address {
            fs::write(self.driver.join("bind"), address.as_encoded_bytes())?;
            self.address = None;
        }
        Ok(())
    }
}

impl Drop for Unbound {
    fn drop(&mut self) {
        if let Err(error) = self.bind() {
            eprintln!("cannot bind the device again: {error:?}");
        }
    }
}

/// The physical addresses of a device's VRAM.
pub fn bar_addresses(index: u32) -> Outcome<Range<u64>> {
    let resources = fs::read_to_string(pci_device(index)?.join("resource"))?;
    let mut fields = resources.lines().nth(2).unwrap_or_default().split(' ');
    let mut next = || {
        let hex = fields.next().unwrap_or_default().trim_start_matches("0x");
        u64::from_str_radix(hex, 16)
    };
    Ok(next()?..next()? + 1)
}

/// The folder of a device in sysfs.
pub fn pci_device(index: u32) -> Outcome<PathBuf> {
    Ok(fs::canonicalize(format!(
        "/sys/class/misc/gpusim{index}/device"
    ))?)
}
