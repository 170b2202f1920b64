// SPDX-License-Identifier: GPL-2.0

//! An example: messages from one process's GPU to another's on the same node, as MPI sends them.
//!
//! The sender passes the dma-buf of each message over a Unix socket. The receiver looks it up in
//! its registration cache, pulls it into its own VRAM with an RDMA READ, and answers with its
//! GPU's checksum. Neither process maps the data.

#![forbid(unsafe_code)]

use std::{
    env,
    error::Error,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::Command,
    time::Duration,
};

use gpusim::{Device, Pattern, Placement};
use verbs::{
    Access, CacheLimits, CompletionQueue, Context, Path, ProtectionDomain, QueuePair,
    RegistrationCache, Request, Status, dmabuf,
};

const SIZE: usize = 128 << 10;
const TIMEOUT: Duration = Duration::from_secs(30);

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result {
    if env::args().nth(1).as_deref() == Some("--receiver") {
        return receiver(io::stdin().as_fd().try_clone_to_owned()?.into());
    }

    let (near, far) = UnixStream::pair()?;
    near.set_read_timeout(Some(TIMEOUT))?;
    let mut child = Command::new(env::current_exe()?)
        .arg("--receiver")
        .stdin(OwnedFd::from(far))
        .spawn()?;
    let sent = sender(near);
    if !child.wait()?.success() {
        return Err("the receiver failed".into());
    }
    sent
}

fn sender(mut socket: UnixStream) -> Result {
    let gpu = Device::open(0)?;
    let mut send = |what: &str, buffer: &gpusim::Buffer, value| -> Result {
        buffer.fill(
            0..SIZE,
            Pattern {
                value,
                step: 0x9e37_79b9_7f4a_7c15,
            },
        )?;
        dmabuf::send(&socket, buffer.export()?)?;

        let mut checksum = [0; 8];
        socket.read_exact(&mut checksum)?;
        if u64::from_ne_bytes(checksum) != buffer.checksum(0..SIZE)? {
            return Err(format!("{what}: the checksums differ").into());
        }
        println!("sender:   {what} arrived intact");
        Ok(())
    };

    let buffer = gpu.alloc(SIZE, Placement::Vram)?;
    send("a new buffer", &buffer, 1)?;
    send("the same buffer", &buffer, 2)?;
    buffer.move_to(Placement::System)?;
    send("the same buffer after a move", &buffer, 3)?;
    drop(buffer);
    send(
        "a reallocated buffer",
        &gpu.alloc(SIZE, Placement::Vram)?,
        4,
    )
}

fn receiver(mut socket: UnixStream) -> Result {
    let name = env::var("PEERBUF_DEVICE").ok().filter(|it| !it.is_empty());
    let context = Context::open(name.as_deref().unwrap_or("rxe0"))?;
    let gid = context
        .ipv4_gid()?
        .ok_or("the device has no IPv4 address")?;
    let domain = ProtectionDomain::new(&context)?;
    let completions = CompletionQueue::new(&context, 1)?;
    // Both GPUs are on this node, so the queue pair is its own peer.
    let mut queue = QueuePair::reliable(&domain, &completions, gid)?;
    queue.connect(queue.endpoint(), Path::default())?;

    let inbox = Device::open(1)?.alloc(SIZE, Placement::Vram)?;
    let target = domain.register_dmabuf(0, SIZE, 0, inbox.export()?, Access::LOCAL_WRITE)?;
    let mut cache = RegistrationCache::new(
        &domain,
        CacheLimits {
            regions: 16,
            bytes: 16 << 20,
        },
    );

    while let Some(message) = dmabuf::receive(&socket)? {
        let source = cache.get(message, Access::REMOTE_READ)?;
        queue.post(
            0,
            Request::Read {
                from: source.remote(0),
                to: &[target.sge(0..SIZE)],
            },
        )?;
        let status = completions
            .wait(TIMEOUT)?
            .ok_or("the READ timed out")?
            .status;
        if status != Status::SUCCESS {
            return Err(format!("the READ failed: {status:?}").into());
        }

        let stats = cache.stats();
        println!(
            "receiver: registrations {}, cache hits {}",
            stats.registrations, stats.hits
        );
        socket.write_all(&inbox.checksum(0..SIZE)?.to_ne_bytes())?;
    }
    Ok(())
}
