// SPDX-License-Identifier: GPL-2.0

//! QEMU's `edu` device as a bus master that imports dma-bufs, as an RDMA NIC does.
//!
//! It can also reach the memory of a process, paged on demand.
//! `include/uapi/misc/edu_dmabuf.h` documents the interface.
//!
//! The lock order is [`DEVICE`], the mmap lock, the reservation lock or that of an on-demand
//! region, then `Activity::transfer`. An invalidation waits for the fence of a transfer, so a
//! transfer takes no lock once that fence is published.

mod engine;
mod file;
mod region;

use engine::Engine;
use kernel::{
    device::Core,
    driver::Registration,
    miscdevice::{
        MiscDeviceOptions,
        MiscDeviceRegistration, //
    },
    pci,
    prelude::*,
    rdma::DmaDevice,
    sync::{
        atomic::{
            Acquire,
            AtomicFlag,
            Release, //
        },
        global_lock,
        Arc, //
    },
    InPlaceModule, //
};

module! {
    type: Module,
    name: "edu_dmabuf",
    description: "dma-buf DMA tests with QEMU's edu device",
    license: "GPL",
    imports_ns: ["DMA_BUF"],
    params: {
        dma_bits: u32 {
            default: 64,
            description: "Width of the DMA mask (default: 64)",
        },
    },
}

/// The device, for as long as it is bound.
struct Device {
    region: Option<region::Region>,
    nic: Arc<DmaDevice>,
    engine: Engine,
}

global_lock! {
    /// The one device that the driver takes.
    // SAFETY: The module initialises it before anything else.
    unsafe(uninit) static DEVICE: Mutex<Option<Device>> = None;
}

static OCCUPIED: AtomicFlag = AtomicFlag::new(false);

/// The right to fill [`DEVICE`], which it empties when it is dropped.
///
/// It outlasts `unbind`, so that no other device is probed until the node is gone.
struct Occupant;

impl Occupant {
    fn new() -> Result<Self> {
        match OCCUPIED.xchg(true, Acquire) {
            true => Err(EBUSY),
            false => Ok(Self),
        }
    }
}

impl Drop for Occupant {
    fn drop(&mut self) {
        *DEVICE.lock() = None;
        OCCUPIED.store(false, Release);
    }
}

#[pin_data]
struct Binding {
    #[pin]
    node: MiscDeviceRegistration<file::Client>,
    occupant: Occupant,
}

struct Driver;

kernel::pci_device_table!(
    PCI_TABLE,
    <Driver as pci::Driver>::IdInfo,
    [(pci::DeviceId::from_id(pci::Vendor::QEMU, 0x11e8), ())]
);

impl pci::Driver for Driver {
    type IdInfo = ();
    type Data<'bound> = Binding;

    const ID_TABLE: pci::IdTable<()> = &PCI_TABLE;

    fn probe<'bound>(
        pdev: &'bound pci::Device<Core<'_>>,
        _info: Option<&'bound ()>,
    ) -> impl PinInit<Binding, Error> + 'bound {
        pin_init::pin_init_scope(move || {
            let occupant = Occupant::new()?;
            let device = Device {
                region: None,
                engine: Engine::new(pdev, module_parameters::dma_bits.value())?,
                nic: DmaDevice::new(pdev.as_ref())?,
            };
            *DEVICE.lock() = Some(device);

            Ok(try_pin_init!(Binding {
                node <- MiscDeviceRegistration::register_with_parent(
                    MiscDeviceOptions { name: c"edu_dmabuf" },
                    Some(pdev.as_ref()),
                ),
                occupant,
            }))
        })
    }

    fn unbind<'bound>(_pdev: &'bound pci::Device<Core<'_>>, _this: Pin<&Binding>) {
        // The region must be unmapped while the device still has its DMA domain.
        *DEVICE.lock() = None;
    }
}

#[pin_data]
struct Module {
    #[pin]
    driver: Registration<pci::Adapter<Driver>>,
}

impl InPlaceModule for Module {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        // SAFETY: This runs once, before the driver that uses the lock is registered.
        unsafe { DEVICE.init() };

        try_pin_init!(Self {
            driver <- Registration::new(c"edu_dmabuf", module),
        })
    }
}
