// SPDX-License-Identifier: GPL-2.0

//! A small safe layer over libibverbs, and the memory that it registers.
//!
//! This connects a queue pair to itself, and writes five bytes to a dma-buf by RDMA:
//!
//! ```no_run
//! use std::{sync::Arc, time::Duration};
//! use verbs::*;
//!
//! let context = Context::open("rxe0")?;
//! let gid = context.ipv4_gid()?.ok_or("rxe0 has no IPv4 address")?;
//! let domain = ProtectionDomain::new(&context)?;
//! let completions = CompletionQueue::new(&context, 16)?;
//! let mut queue = QueuePair::reliable(&domain, &completions, gid)?;
//! queue.connect(queue.endpoint(), Path::default())?;
//!
//! let target = domain.register_dmabuf(0, 4096, 0, dmabuf::from_memfd(4096)?, Access::FULL)?;
//! let outbox = Arc::new(Mapping::anonymous(4096)?);
//! outbox.write(0, b"hello");
//! let source = domain.register(&outbox, 0..4096, 0, Access::empty())?;
//!
//! let from = &[source.sge(0..5)];
//! queue.post(1, Request::Write { from, to: target.remote(0), immediate: None })?;
//! let completion = completions.wait(Duration::from_secs(5))?.ok_or("no completion")?;
//! assert_eq!(completion.status, Status::SUCCESS);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Using it from another project
//!
//! `URL` is that of peerbuf's repository:
//!
//! ```toml
//! [dependencies]
//! verbs = { git = "URL" }
//!
//! [patch.crates-io]
//! bindgen = { git = "URL" }
//! ```
//!
//! rdma-sys asks for bindgen 0.59, which panics with a current libclang. The patch gives it a newer
//! one under that number, and leaves other versions of bindgen alone. cargo reads patches only from
//! the manifest at the top of your workspace. Building takes libclang, pkg-config, and the headers
//! of libibverbs and librdmacm. It is tested with those of rdma-core 56.
//!
//! # Choices
//!
//! The crate speaks RoCE v2. These calls refuse a value that the device cannot take with
//! [`InvalidInput`](std::io::ErrorKind::InvalidInput), and a message that says what it can.
//!
//! | To choose | Call | Default |
//! |---|---|---|
//! | the port | [`Context::with_port`] | 1 |
//! | the source address | [`Context::gid`] | none; [`Context::ipv4_gid`] finds one |
//! | a queue pair's depths | [`QueuePairBuilder::send_depth`], [`QueuePairBuilder::receive_depth`] | 64 |
//! | other queues' depths | [`CompletionQueue::new`], [`SharedReceiveQueue::new`] | none |
//! | the MTU | [`Path::with_mtu`], [`Mtu::from_bytes`] | 1024 |
//!
//! # Soundness
//!
//! Two rules make it sound. Each object keeps alive the objects that it was made from. And a
//! device can only reach dma-bufs and [`Mapping`]s, to which no Rust reference ever points, so
//! a wrong or stale work request can spoil data but cannot break memory safety. [`Region`]
//! shows what the compiler accepts and refuses. An implicit region reaches all memory, so
//! [`ProtectionDomain::register_implicit`] is unsafe.

#![deny(missing_docs)]

mod cache;
mod choice;
mod completion;
mod constants;
mod context;
pub mod dmabuf;
mod domain;
mod event;
mod handle;
mod layout;
mod mapping;
mod mtu;
mod prefetch;
mod provider;
mod queue_pair;
mod region;
mod request;
mod scatter;
mod shared_queue;
mod window;

#[allow(dead_code, non_camel_case_types, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks)]
mod uapi {
    include!(concat!(env!("OUT_DIR"), "/uapi.rs"));
}

pub use cache::{CacheLimits, CacheStats, RegistrationCache};
pub use completion::{Batch, Completion, CompletionEntry, CompletionFlags, CompletionQueue};
pub use constants::{EventKind, Opcode, SendFlags, State, Status};
pub use context::{Context, Gid};
pub use domain::{AddressHandle, ProtectionDomain};
pub use event::{Event, EventSource};
pub use mapping::{Mapping, Paging};
pub use mtu::Mtu;
pub use prefetch::Prefetch;
pub use provider::preload_provider;
pub use queue_pair::{Connection, Endpoint, Path, Posting, QueuePair, QueuePairBuilder, Transport};
pub use region::{Access, Changes, Region, Remote, Sge};
pub use request::{Flush, Request, Work};
pub use shared_queue::SharedReceiveQueue;
pub use window::{MemoryWindow, Window, WindowType};
