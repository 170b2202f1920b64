// SPDX-License-Identifier: GPL-2.0

//! The guest's first process.
//!
//! Process 1 assembles the root file system, starts this program again as the agent that serves
//! the host, and then only reaps orphans. When either fails, process 1 exits, the kernel panics,
//! and QEMU ends.

mod agent;
mod exec;
mod gpu;
mod identity;
mod input;
mod kernel;
mod mounts;
mod port;
mod rsh;
mod setup;
mod user;

use anyhow::{Context, Result, bail};
use rustix::process::{self, Pid, Resource, Rlimit, WaitOptions};
use std::{env, path::Path, process::Command};

fn main() -> Result<()> {
    let mut arguments = env::args_os();
    let name = arguments.next().unwrap_or_default();
    if process::getpid() == Pid::INIT {
        supervise()
    } else if Path::new(&name).file_name() == Path::new(identity::RSH).file_name() {
        rsh::main(arguments)
    } else if arguments.next().is_some_and(|it| it == "agent") {
        agent::serve()
    } else {
        bail!("this program only runs as the init of the harness's guest")
    }
}

fn supervise() -> Result<()> {
    mounts::assemble_root()?;
    let unlimited = Rlimit {
        current: None,
        maximum: None,
    };
    process::setrlimit(Resource::Memlock, unlimited).context("lifting the memlock limit")?;

    let agent = Command::new("/usr/bin/peerbuf-init")
        .arg("agent")
        .env_clear()
        .envs(identity::establish()?)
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
