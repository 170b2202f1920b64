// SPDX-License-Identifier: GPL-2.0

//! The virtio port to the host, or a connection to the other guest.

use crate::setup::wait_for;
use anyhow::{Context, Result};
use peerbuf_protocol::PORT;
use serde::{Serialize, de::DeserializeOwned};
use std::{
    fs::{self, File},
    net::TcpStream,
    os::fd::OwnedFd,
    path::Path,
    sync::Mutex,
};

/// One thread receives, and any may send.
pub struct Port {
    file: File,
    sending: Mutex<()>,
}

impl From<TcpStream> for Port {
    fn from(stream: TcpStream) -> Self {
        Self::new(OwnedFd::from(stream).into())
    }
}

impl Port {
    fn new(file: File) -> Self {
        let sending = Mutex::default();
        Self { file, sending }
    }

    pub fn open() -> Result<Self> {
        let node = wait_for("the virtio port", || {
            let ports = fs::read_dir("/sys/class/virtio-ports").ok()?;
            let port = ports.flatten().find(|port| {
                fs::read_to_string(port.path().join("name")).is_ok_and(|name| name.trim() == PORT)
            })?;
            Some(Path::new("/dev").join(port.file_name()))
        })?;
        let file = File::options().read(true).write(true).open(&node);
        Ok(Self::new(file.context("opening the virtio port")?))
    }

    pub fn send(&self, message: &impl Serialize) -> Result<()> {
        let _turn = self.sending.lock();
        peerbuf_protocol::send(&mut &self.file, message).context("writing to the host")
    }

    pub fn receive<T: DeserializeOwned>(&self) -> Result<T> {
        peerbuf_protocol::receive(&mut &self.file).context("reading from the host")
    }
}
