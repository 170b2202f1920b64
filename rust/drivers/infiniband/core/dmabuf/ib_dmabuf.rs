// SPDX-License-Identifier: GPL-2.0

//! The dma-buf importer of the RDMA core.
//!
//! A region is a [`window::Window`] on a dma-buf, and a [`state::Machine`] that follows whether it
//! is mapped. Software devices reach the region through the mapping in [`cpu`].
//! Hardware reaches it through the one in `dma`, which can take the place of `umem_dmabuf.c`.
//!
//! This is one object of `ib_core` and not a part of the `kernel` crate, because `ib_core` is
//! usually a module.

mod cpu;
#[cfg(CONFIG_INFINIBAND_DMABUF_DMA_RUST)]
mod dma;
mod state;
mod window;
