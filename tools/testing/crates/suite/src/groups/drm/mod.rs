// SPDX-License-Identifier: GPL-2.0

//! `drm::DRIVER::CASE`: RDMA on the buffers of upstream's GPU drivers.

mod eviction;
mod fixed;
mod qxl;
mod teardown;

pub use teardown::CHURNER;

use peerbuf_protocol::Board;

use crate::{
    catalog::{GPUSIM, Group, TestCase},
    support::*,
};

/// Two extents, of which the second is short.
const SIZE: usize = SHARED_EXTENT + 9 * PAGE;

pub fn group() -> Vec<TestCase> {
    Group::new("drm")
        .machine(Board::Drm)
        .options(&[
            GPUSIM,
            "CONFIG_DRM_QXL",
            "CONFIG_DRM_VGEM",
            "CONFIG_DRM_VIRTIO_GPU",
        ])
        .guest_only()
        .collect(&[fixed::tests, eviction::tests, teardown::tests])
}

/// A connection, and a region on all of a buffer of [`SIZE`] bytes.
struct Rig {
    nic: Nic,
    pair: Pair,
    region: Registered,
    buffer: Buffer,
}

impl Rig {
    fn new(buffer: Buffer) -> Outcome<Self> {
        let nic = Nic::open()?;
        Ok(Self {
            pair: nic.connect()?,
            region: buffer.register(&nic)?,
            nic,
            buffer,
        })
    }

    /// Carries out `op` on some bytes at an odd offset, which lie in both extents.
    #[track_caller]
    fn run(&self, op: Op) -> Outcome {
        let range = across(SHARED_EXTENT, fastrand::usize(64..6 * PAGE));
        self.nic.run(&self.pair, op, self.region.at(range))
    }

    /// Carries out every verb, there and at both ends of the buffer, and checks all of it.
    #[track_caller]
    fn run_all(&self) -> Outcome {
        for op in Op::ALL {
            self.run(op)?;
            for range in [1..30, SIZE - 1031..SIZE] {
                self.nic.run(&self.pair, op, self.region.at(range))?;
            }
        }
        self.buffer.verify()
    }
}
