// SPDX-License-Identifier: GPL-2.0

//! The guest's first process.
//!
//! Process 1 assembles the root file system, starts this program again as the agent that serves
//! the host, and then only reaps orphans. When either fails, process 1 exits, the kernel panics,
//! and QEMU ends.

mod agent;
mod exec;
mod kernel;
mod mounts;
mod port;
mod setup;

use anyhow::{Context, Result, bail};
use rustix::process::{self, Pid, Resource, Rlimit, WaitOptions};
use std::{env, process::Command};

fn main() -> Result<()> {
    if process::getpid() == Pid::INIT {
        supervise()
    } else if env::args().nth(1).as_deref() == Some("agent") {
        agent::serve()
    } else {
        bail!("this program only runs as the init of the harness's guest")
    }
}

fn supervise() -> Result<()> {
    mounts::assemble_root()?;
    rustix::system::sethostname(b"peerbuf")?;
    let unlimited = Rlimit {
        current: None,
        maximum: None,
    };
    process::setrlimit(Resource::Memlock, unlimited).context("lifting the memlock limit")?;

    let agent = Command::new("/usr/bin/peerbuf-init")
        .arg("agent")
        .env_clear()
        .env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin")
        .env("HOME", "/root")
        .env("LANG", "C.UTF-8")
        // The tests may do anything to this machine.
        .env("PEERBUF_HARNESS", "1")
        .spawn()
        .context("starting the agent")?;
    loop {
        match process::wait(WaitOptions::empty())? {
            Some((pid, status)) if pid == Pid::from_child(&agent) => {
                bail!("the agent ended: {status:?}")
            }
            _ => {}
        }
    }
}
