// SPDX-License-Identifier: GPL-2.0

//! A TCP connection between the two halves of a test. The link loses none of its packets.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use super::host::ADDRESSES;
use crate::support::{Outcome, PATIENCE, Stop};

/// The other guest may still be booting.
const ARRIVAL: Duration = Duration::from_secs(120);

pub struct Control(TcpStream);

impl Control {
    /// Host 0 listens on `port`, and host 1 connects.
    pub fn meet(host: usize, port: u16) -> Outcome<Self> {
        let address = SocketAddr::from((ADDRESSES[0], port));
        let stream = if host == 0 {
            let listener = TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            persist(|| Ok(listener.accept()?.0))?
        } else {
            persist(|| TcpStream::connect_timeout(&address, PATIENCE))?
        };
        stream.set_nodelay(true)?;
        // If a request is stuck, the host that posted it is the first to give up.
        stream.set_read_timeout(Some(2 * PATIENCE))?;
        Ok(Self(stream))
    }

    /// Trades numbers with the other host, and so waits until it has come as far.
    #[track_caller]
    pub fn trade(&self, ours: u64) -> Outcome<u64> {
        let (mut stream, mut theirs) = (&self.0, [0; 8]);
        let sent = stream.write_all(&ours.to_be_bytes());
        match sent.and_then(|()| stream.read_exact(&mut theirs)) {
            Ok(()) => Ok(u64::from_be_bytes(theirs)),
            Err(error) => Err(Stop::fail(format!("the other host has stopped: {error}"))),
        }
    }
}

fn persist(attempt: impl Fn() -> io::Result<TcpStream>) -> Outcome<TcpStream> {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(stream) => return Ok(stream),
            Err(error) if start.elapsed() > ARRIVAL => {
                return Err(Stop::fail(format!("the other host never came: {error}")));
            }
            Err(_) => thread::sleep(Duration::from_millis(100)),
        }
    }
}
