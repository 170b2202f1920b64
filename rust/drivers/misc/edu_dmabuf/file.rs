// SPDX-License-Identifier: GPL-2.0

//! The open device, and its ioctls.
//!
//! C header: [`include/uapi/misc/edu_dmabuf.h`](srctree/include/uapi/misc/edu_dmabuf.h)

use crate::{
    engine::{
        Direction,
        Piece, //
    },
    region::{
        Activity,
        Region, //
    },
    Device,
    DEVICE, //
};
use core::mem::offset_of;
use kernel::{
    capability::{
        capable,
        Capability, //
    },
    fs::File,
    miscdevice::{
        MiscDevice,
        MiscDeviceRegistration, //
    },
    prelude::*,
    rdma::{
        umem::Mode,
        DmaDevice, //
    },
    sync::{
        atomic::{
            AtomicFlag,
            Full,
            Relaxed, //
        },
        Arc, //
    },
    time::{
        delay::fsleep,
        Delta, //
    },
    uaccess::UserSlice,
    uapi, //
};

static OPEN: AtomicFlag = AtomicFlag::new(false);

// The arguments are read field by field, so they must have no padding.
static_assert!(size_of::<uapi::edu_dmabuf_import>() == 2 * 4 + 2 * 8);
static_assert!(size_of::<uapi::edu_dmabuf_register>() == 2 * 8);
static_assert!(size_of::<uapi::edu_dmabuf_transfer>() == 4 * 4 + 3 * 8);

pub(crate) struct Client(Arc<Activity>);

impl Client {
    fn import(&self, user: UserPtr) -> Result {
        // Exporters do not check the mask, and would warn or bounce.
        if crate::module_parameters::dma_bits.value() < 64 {
            return Err(EOPNOTSUPP);
        }
        let mut reader = UserSlice::new(user, size_of::<uapi::edu_dmabuf_import>()).reader();
        let arg = uapi::edu_dmabuf_import {
            fd: reader.read()?,
            mode: reader.read()?,
            offset: reader.read()?,
            size: reader.read()?,
        };
        let mode = match arg.mode {
            uapi::EDU_DMABUF_MODE_DYNAMIC => Mode::Dynamic,
            uapi::EDU_DMABUF_MODE_PINNED => Mode::Pinned,
            uapi::EDU_DMABUF_MODE_REVOCABLE => Mode::Revocable,
            _ => return Err(EINVAL),
        };
        let (offset, size) = (arg.offset.try_into()?, arg.size.try_into()?);
        self.choose(|nic, activity| Region::import(nic, arg.fd, offset, size, mode, activity))
    }

    fn register(&self, user: UserPtr) -> Result {
        let mut reader = UserSlice::new(user, size_of::<uapi::edu_dmabuf_register>()).reader();
        let arg = uapi::edu_dmabuf_register {
            address: reader.read()?,
            size: reader.read()?,
        };
        let (address, size) = (arg.address.try_into()?, arg.size.try_into()?);
        self.choose(|nic, activity| Region::on_demand(nic, address, size, activity))
    }

    /// Gives the device the region that `make` returns, unless it has one.
    fn choose(&self, make: impl FnOnce(Arc<DmaDevice>, Arc<Activity>) -> Result<Region>) -> Result {
        let mut device = DEVICE.lock();
        let Device { region, nic, .. } = device.as_mut().ok_or(ENODEV)?;
        if region.is_some() {
            return Err(EBUSY);
        }
        *region = Some(make(nic.clone(), self.0.clone())?);
        Ok(())
    }

    fn status(&self, user: UserPtr) -> Result {
        let status: [u32; 2] = [
            self.0.invalidations.load(Relaxed),
            self.0.in_flight().is_some().into(),
        ];
        let size = size_of::<uapi::edu_dmabuf_status>();
        UserSlice::new(user, size).writer().write(&status)
    }
}

fn snapshot() -> Result {
    let device = DEVICE.lock();
    let Device { region, .. } = device.as_ref().ok_or(ENODEV)?;
    region.as_ref().ok_or(ENXIO)?.snapshot()
}

/// Does the DMA that `arg` asks for, to or from `bytes`, and returns the address that it used.
fn run(arg: &uapi::edu_dmabuf_transfer, way: Direction, bytes: &mut [u8]) -> Result<u64> {
    let mut device = DEVICE.lock();
    let Device { region, engine, .. } = device.as_mut().ok_or(ENODEV)?;

    // Even before a read, so that DMA which goes nowhere cannot return an earlier transfer's data.
    engine.load(bytes)?;

    let dma = |pieces: &[Piece]| {
        fsleep(Delta::from_millis(arg.delay_ms.into()));
        engine.copy(way, pieces)
    };
    let address = if arg.flags & uapi::EDU_DMABUF_RAW != 0 {
        // This is the word of a user with `CAP_SYS_RAWIO`, who can write to any memory anyway.
        let (address, len) = (arg.address, bytes.len());
        dma(&[Piece { address, len }]).map(|()| address)?
    } else {
        let region = region.as_mut().ok_or(ENXIO)?;
        region.transfer(arg.offset.try_into()?, bytes.len(), way, dma)?
    };

    if way == Direction::FromBus {
        engine.unload(bytes)?;
    }
    Ok(address)
}

fn transfer(user: UserPtr) -> Result {
    let mut reader = UserSlice::new(user, size_of::<uapi::edu_dmabuf_transfer>()).reader();
    let arg = uapi::edu_dmabuf_transfer {
        flags: reader.read()?,
        size: reader.read()?,
        offset: reader.read()?,
        data: reader.read()?,
        address: reader.read()?,
        delay_ms: reader.read()?,
        reserved: reader.read()?,
    };
    if arg.flags & !(uapi::EDU_DMABUF_WRITE | uapi::EDU_DMABUF_RAW) != 0
        || !(1..=uapi::EDU_DMABUF_MAX_SIZE).contains(&arg.size)
        || arg.delay_ms > uapi::EDU_DMABUF_MAX_DELAY_MS
        || arg.reserved != 0
    {
        return Err(EINVAL);
    }

    let mut bytes = KVec::zeroed(arg.size as usize, GFP_KERNEL)?;
    let data = UserSlice::new(UserPtr::from_addr(arg.data.try_into()?), bytes.len());
    let address = if arg.flags & uapi::EDU_DMABUF_WRITE != 0 {
        data.reader().read_slice(&mut bytes)?;
        run(&arg, Direction::ToBus, &mut bytes)?
    } else {
        let address = run(&arg, Direction::FromBus, &mut bytes)?;
        data.writer().write_slice(&bytes)?;
        address
    };

    let field = user.wrapping_byte_add(offset_of!(uapi::edu_dmabuf_transfer, address));
    UserSlice::new(field, size_of::<u64>())
        .writer()
        .write(&address)
}

#[vtable]
impl MiscDevice for Client {
    type Ptr = KBox<Self>;

    fn open(_file: &File, _node: &MiscDeviceRegistration<Self>) -> Result<KBox<Self>> {
        if !capable(Capability::SysRawIo) {
            return Err(EPERM);
        }
        let client = KBox::new(Self(Activity::new()?), GFP_KERNEL)?;
        match OPEN.xchg(true, Full) {
            true => Err(EBUSY),
            false => Ok(client),
        }
    }

    fn release(_this: KBox<Self>, _file: &File) {
        if let Some(device) = DEVICE.lock().as_mut() {
            device.region = None;
        }
        OPEN.store(false, Relaxed);
    }

    fn ioctl(this: &Self, _file: &File, cmd: u32, arg: usize) -> Result<isize> {
        let user = UserPtr::from_addr(arg);
        match cmd {
            uapi::EDU_DMABUF_IOCTL_IMPORT => this.import(user),
            uapi::EDU_DMABUF_IOCTL_TRANSFER => transfer(user),
            uapi::EDU_DMABUF_IOCTL_STATUS => this.status(user),
            uapi::EDU_DMABUF_IOCTL_REGISTER => this.register(user),
            uapi::EDU_DMABUF_IOCTL_SNAPSHOT => snapshot(),
            _ => Err(ENOTTY),
        }
        .map(|()| 0)
    }
}
