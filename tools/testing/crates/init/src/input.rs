// SPDX-License-Identifier: GPL-2.0

//! Feeds a program's standard input.

use crate::{exec, port::Port};
use anyhow::Result;
use peerbuf_protocol::{Reply, Request};
use std::{
    fs::File,
    io::Write,
    sync::{
        Arc,
        mpsc::{self, Sender},
    },
    thread,
};

/// Returns where to send the requests for `file`, which is closed once that is dropped.
///
/// A write can block for good, so it has a thread of its own. The host bounds the queue, since it
/// waits for the replies.
pub fn feed(port: &Arc<Port>, mut file: File) -> Sender<Request> {
    let ((sender, requests), port) = (mpsc::channel(), Arc::clone(port));
    thread::spawn(move || -> Result<()> {
        for request in requests {
            match request {
                Request::Input(bytes) => {
                    // A program may close its input, or end, before it has read everything.
                    let _ = file.write_all(&bytes);
                    port.send(&Reply::InputTaken)?;
                }
                Request::Resize(size) => exec::resize(&file, size)?,
                _ => {}
            }
        }
        Ok(())
    });
    sender
}
