// SPDX-License-Identifier: GPL-2.0

//! What the chosen RDMA device can do.
//!
//! Nothing is probed in the harness's guest. A feature that is missing there is a regression, and
//! has to fail its tests instead of skipping them.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use gpusim::Placement;
use rustix::io::Errno;
use verbs::{Access, CompletionQueue, Context, Gid, Mapping, ProtectionDomain, QueuePair};

use super::{IOVA, Outcome, PAGE, Stop, gpu, settings};

const DEVICES: &str = "/sys/class/infiniband";
/// Room for 4096 bytes of payload, and RoCE's headers.
const LARGE_MTU: u32 = 4200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// The device exists, has an address, and makes reliable connections.
    Usable,
    SoftRoce,
    Counters,
    Dmabuf,
    /// A region on gpusim's VRAM does not pin it.
    Moves,
    OnDemand,
    /// rxe's implicit regions, and the prefetching and reregistration that came with them.
    Implicit,
    Atomics,
    /// ATOMIC WRITE and FLUSH.
    Placement,
    Datagrams,
    LargeMtu,
}

impl Feature {
    /// Skips the test unless the chosen device has this.
    pub fn need(self) -> Outcome {
        static LACKING: OnceLock<Result<Vec<Feature>, String>> = OnceLock::new();

        if settings::in_harness() {
            return Ok(());
        }
        let name = settings::device();
        match LACKING.get_or_init(|| Ok(Probe::open(&name)?.lacking())) {
            Ok(lacking) if !lacking.contains(&self) => Ok(()),
            Ok(_) => Err(Stop::Skip(format!("{name} {}", self.absence()))),
            Err(reason) => Err(Stop::Skip(reason.clone())),
        }
    }

    /// The reason for a skip, and the remedy.
    fn absence(self) -> &'static str {
        match self {
            Self::Usable => "cannot make a reliable queue pair; choose a device that has RC",
            Self::SoftRoce => {
                "is not soft-RoCE, whose own behaviour this tests; choose an rxe device"
            }
            Self::Counters => {
                "lacks rxe's dma-buf counters; choose an rxe device, on a kernel with the series"
            }
            Self::Dmabuf => {
                "cannot register a dma-buf; for rxe, apply the series to the kernel and to rdma-core"
            }
            Self::Moves => "does not follow a buffer that moves; choose a device whose driver does",
            Self::OnDemand => {
                "has no on-demand paging; enable CONFIG_INFINIBAND_ON_DEMAND_PAGING, or choose a device that has it"
            }
            Self::Implicit => {
                "lacks rxe's implicit regions; choose an rxe device, on a kernel with the series"
            }
            Self::Atomics => "has no atomics; choose a device that has them",
            Self::Placement => {
                "lacks ATOMIC WRITE or FLUSH; choose a device that has both, such as rxe"
            }
            Self::Datagrams => "cannot make a datagram queue pair; choose a device that has UD",
            Self::LargeMtu => "cannot carry packets of 4096 bytes; raise its link's MTU to 4200",
        }
    }
}

struct Probe {
    folder: PathBuf,
    domain: ProtectionDomain,
    completions: CompletionQueue,
    gid: Gid,
}

impl Probe {
    /// The error is the reason to skip every test that needs the device.
    fn open(name: &str) -> Result<Self, String> {
        let entries = fs::read_dir(DEVICES).into_iter().flatten().flatten();
        let present: Vec<_> = entries.map(|entry| entry.file_name()).collect();
        if !present.iter().any(|it| it == name) {
            return Err(format!(
                "there is no RDMA device `{name}`; set {} to one of {present:?}, or create it with \
                 `rdma link add`",
                settings::DEVICE
            ));
        }
        let unusable = |error: io::Error| {
            format!("cannot use {name}: {error}; load ib_uverbs, and install the device's provider")
        };
        verbs::preload_provider("rxe");
        let context = Context::open(name).map_err(unusable)?;
        let gid = context.ipv4_gid().map_err(unusable)?.ok_or_else(|| {
            format!(
                "{name} has no RoCE v2 GID for IPv4 on port 1; give its Ethernet link an address"
            )
        })?;
        Ok(Self {
            folder: Path::new(DEVICES).join(name),
            domain: ProtectionDomain::new(&context).map_err(unusable)?,
            completions: CompletionQueue::new(&context, 1).map_err(unusable)?,
            gid,
        })
    }

    fn lacking(&self) -> Vec<Feature> {
        let reliable = QueuePair::reliable(&self.domain, &self.completions, self.gid);
        let datagram = QueuePair::datagram(&self.domain, &self.completions, self.gid);
        let exists = |path| self.folder.join(path).exists();
        let soft_roce = exists("parent");
        let atomics = self.domain.context().has_atomics();
        let features = [
            (Feature::Usable, reliable.is_ok()),
            (Feature::SoftRoce, soft_roce),
            (
                Feature::Counters,
                exists("ports/1/hw_counters/dmabuf_faults"),
            ),
            (Feature::Dmabuf, self.takes_dmabufs()),
            // Without gpusim, the test says that it is missing.
            (Feature::Moves, self.follows_moves().unwrap_or(true)),
            (Feature::OnDemand, self.register_on_demand().is_ok()),
            (
                Feature::Implicit,
                exists("ports/1/hw_counters/odp_chunk_allocs"),
            ),
            (Feature::Atomics, atomics.unwrap_or(false)),
            (
                Feature::Placement,
                reliable.is_ok_and(|it| it.has_placement_verbs()),
            ),
            (Feature::Datagrams, datagram.is_ok()),
            // Soft-RoCE's packets to itself never reach the link.
            (
                Feature::LargeMtu,
                soft_roce || self.link_mtu().is_none_or(|it| it >= LARGE_MTU),
            ),
        ];
        let lacking = features.into_iter().filter(|&(_, present)| !present);
        lacking.map(|(feature, _)| feature).collect()
    }

    fn takes_dmabufs(&self) -> bool {
        let error = self.domain.probe_dmabuf(PAGE, Access::empty()).err();
        let errno = error.as_ref().and_then(Errno::from_io_error);
        !matches!(errno, Some(Errno::OPNOTSUPP | Errno::PROTONOSUPPORT))
    }

    fn follows_moves(&self) -> io::Result<bool> {
        let buffer = gpusim::Device::open(gpu::SMALL)?.alloc(PAGE, Placement::Vram)?;
        let fd = buffer.export()?;
        let _region = (self.domain).register_dmabuf(0, PAGE, IOVA, fd, Access::LOCAL_WRITE)?;
        Ok(buffer.query()?.pins == 0)
    }

    fn register_on_demand(&self) -> io::Result<()> {
        let mapping = Arc::new(Mapping::anonymous(PAGE)?);
        let address = mapping.as_ptr().addr() as u64;
        let access = Access::LOCAL_WRITE | Access::ON_DEMAND;
        let region = self.domain.register(&mapping, 0..PAGE, address, access);
        region.map(drop)
    }

    fn link_mtu(&self) -> Option<u32> {
        let link = format!("ports/1/gid_attrs/ndevs/{}", self.gid.index);
        let link = fs::read_to_string(self.folder.join(link)).ok()?;
        let mtu = fs::read_to_string(format!("/sys/class/net/{}/mtu", link.trim())).ok()?;
        mtu.trim().parse().ok()
    }
}
