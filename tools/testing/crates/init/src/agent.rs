// SPDX-License-Identifier: GPL-2.0

//! Carries out the host's requests.

use crate::{exec, gpu, identity, input, kernel, mounts, port::Port, rsh, setup, user};
use anyhow::Result;
use peerbuf_protocol::{Action, Exec, Exit, HOST_ADDRESSES, Record, Reply, Request, Stream};
use rustix::process::{Pid, Signal, kill_process_group};
use std::{
    io::ErrorKind,
    process, slice,
    sync::{Arc, mpsc::Sender},
    thread,
};

/// The program of the latest step, if it has one.
#[derive(Default)]
struct Program {
    group: Option<Pid>,
    input: Option<Sender<Request>>,
}

pub fn serve() -> Result<()> {
    let port = Arc::new(Port::open()?);
    port.send(&Reply::Hello)?;
    let mut program = Program::default();
    loop {
        // What is meant for a program that has ended is dropped.
        match port.receive()? {
            Request::Step { id, action } => program = start(&port, id, action)?,
            request @ (Request::Input(_) | Request::Resize(_)) => {
                if let Some(input) = &program.input {
                    let _ = input.send(request);
                }
            }
            Request::InputEnd => program.input = None,
            Request::Signal(number) => {
                if let Some((group, signal)) = program.group.zip(Signal::from_named_raw(number)) {
                    let _ = kill_process_group(group, signal);
                }
            }
        }
    }
}

fn start(port: &Arc<Port>, id: u32, action: Action) -> Result<Program> {
    let result = match action {
        Action::Exec(exec) => return start_program(port, id, &exec),
        Action::Setup {
            modules,
            nodes,
            share,
        } => set_up(&modules, &nodes, share.as_deref()),
        Action::Prepare {
            api,
            moves,
            variables,
        } => {
            user::prepare(variables);
            gpu::prepare(api, moves)
        }
        Action::CountTraffic => {
            let line = Record::Traffic(gpu::count_traffic()).line()?;
            port.send(&Reply::Output(Stream::Records, line))
        }
        Action::Kunit { suite, module } => module
            .map_or(Ok(()), |name| setup::load_modules(slice::from_ref(&name)))
            .and_then(|()| kernel::run_kunit(&suite)),
        Action::ScanLeaks => kernel::scan_leaks().and_then(|report| {
            report
                .chunks(exec::CHUNK)
                .try_for_each(|chunk| port.send(&Reply::Output(Stream::Stdout, chunk.to_vec())))
        }),
        Action::Finish => {
            // Nothing else is synced: to the NVDIMMs, the kill that follows is a crash.
            let _ = std::fs::File::open(peerbuf_protocol::SHARE_DIR).map(rustix::fs::syncfs);
            Ok(())
        }
    };
    end(port, id, result.map(|()| Exit::Code(0)))?;
    Ok(Program::default())
}

fn set_up(modules: &[String], nodes: &[String], share: Option<&[u8]>) -> Result<()> {
    let address = identity::host().map(|host| HOST_ADDRESSES[host]);
    setup::bring_up(modules, nodes, address)?;
    share.map(mounts::mount_share).transpose()?;
    address.map_or(Ok(()), rsh::listen)
}

/// Runs a program on another thread, so that this one can go on feeding it.
fn start_program(port: &Arc<Port>, id: u32, exec: &Exec) -> Result<Program> {
    match exec::spawn(exec) {
        Ok((running, input)) => {
            let program = Program {
                group: Some(running.group()),
                input: input.map(|file| input::feed(port, file)),
            };
            let port = Arc::clone(port);
            thread::spawn(move || {
                if let Err(error) = end(&port, id, running.finish(&port)) {
                    eprintln!("Error: {error:#}");
                    process::exit(1);
                }
            });
            Ok(program)
        }
        Err(error) => {
            let program = exec.argv.first().map(|name| String::from_utf8_lossy(name));
            let message = format!("{}: {error}\n", program.unwrap_or_default());
            port.send(&Reply::Output(Stream::Stderr, message.into_bytes()))?;
            // The statuses that a shell gives.
            let missing = error.kind() == ErrorKind::NotFound;
            end(port, id, Ok(Exit::Code(if missing { 127 } else { 126 })))?;
            Ok(Program::default())
        }
    }
}

fn end(port: &Port, id: u32, result: Result<Exit>) -> Result<()> {
    let exit = result.unwrap_or_else(|error| Exit::Error(format!("{error:#}")));
    port.send(&Reply::Done(kernel::end_step(id, exit)?))
}
