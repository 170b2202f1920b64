// SPDX-License-Identifier: GPL-2.0

//! Runs a program and relays its output.

use crate::{gpu, kernel, port::Port, user};
use anyhow::{Context, Result};
use peerbuf_protocol::{Exec, Exit, Input, RECORDS_VARIABLE, Reply, Size, Stream};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{CWD, FileType, Mode},
    process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open},
    pty::{self, OpenptFlags},
    termios::{Winsize, tcsetwinsize},
};
use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::OwnedFd,
        unix::{
            ffi::OsStrExt,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

/// The most output that one message carries.
pub const CHUNK: usize = 16 << 10;

const RECORDS: &str = "/run/records";

/// A program in a process group of its own.
pub struct Running {
    child: Child,
    outputs: Vec<(Stream, File)>,
    deadline: Option<Instant>,
}

pub fn resize(terminal: &File, size: Size) -> io::Result<()> {
    let size = Winsize {
        ws_row: size.rows,
        ws_col: size.columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    Ok(tcsetwinsize(terminal, size)?)
}

fn file(fd: impl Into<OwnedFd>) -> File {
    File::from(fd.into())
}

/// Makes a new pipe, so that nothing is left in it of the program before.
fn records_pipe() -> io::Result<File> {
    let _ = fs::remove_file(RECORDS);
    rustix::fs::mknodat(CWD, RECORDS, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)?;
    // With a writer of its own, the pipe does not end between two records.
    File::options().read(true).write(true).open(RECORDS)
}

/// Starts the program, and returns it with the file that feeds its standard input.
pub fn spawn(exec: &Exec) -> io::Result<(Running, Option<File>)> {
    let mut argv = exec.argv.iter().map(|arg| OsStr::from_bytes(arg));
    let (child, outputs, input) = if let Input::Terminal { size, term } = &exec.input {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = file(pty::openpt(flags)?);
        pty::unlockpt(&master)?;
        resize(&master, *size)?;
        let name = pty::ptsname(&master, Vec::new())?;
        let slave = rustix::fs::open(name, flags.into(), Mode::empty())?;
        let child = Command::new("/usr/bin/setsid")
            .args(["--ctty", "--"])
            .args(argv)
            .current_dir(&exec.dir)
            .envs(gpu::environment())
            .env("TERM", term)
            .envs(user::environment())
            .stdin(slave.try_clone()?)
            .stdout(slave.try_clone()?)
            .stderr(slave)
            .spawn()?;
        let outputs = vec![(Stream::Stdout, master.try_clone()?)];
        (child, outputs, Some(master))
    } else {
        let records = (exec.input == Input::Null).then(records_pipe).transpose()?;
        let mut child = Command::new(argv.next().unwrap_or_default())
            .args(argv)
            .envs(gpu::environment())
            .envs(user::environment())
            .envs(records.is_some().then_some((RECORDS_VARIABLE, RECORDS)))
            .current_dir(&exec.dir)
            .process_group(0)
            .stdin(match exec.input {
                Input::Pipe => Stdio::piped(),
                _ => Stdio::null(),
            })
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let stdout = child.stdout.take().map(|fd| (Stream::Stdout, file(fd)));
        let stderr = child.stderr.take().map(|fd| (Stream::Stderr, file(fd)));
        let input = child.stdin.take().map(file);
        let records = records.map(|pipe| (Stream::Records, pipe));
        let outputs = [stdout, stderr, records].into_iter().flatten().collect();
        (child, outputs, input)
    };
    let timeout = exec.timeout_secs.map(Duration::from_secs);
    let running = Running {
        child,
        outputs,
        deadline: timeout.map(|timeout| Instant::now() + timeout),
    };
    Ok((running, input))
}

impl Running {
    pub fn group(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Relays output until the program ends or its time is up, and kills what is left of it.
    pub fn finish(mut self, port: &Port) -> Result<Exit> {
        let pid = self.group();
        let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
        let mut ended = false;
        while !ended && self.deadline.is_none_or(|end| Instant::now() < end) {
            let left = self
                .deadline
                .map(|end| end.saturating_duration_since(Instant::now()));
            let mut fds = vec![PollFd::new(&pidfd, PollFlags::IN)];
            let outputs = self.outputs.iter();
            fds.extend(outputs.map(|(_, file)| PollFd::new(file, PollFlags::IN)));
            poll(&mut fds, left.map(Timespec::try_from).transpose()?.as_ref())?;
            ended = !fds[0].revents().is_empty();
            self.relay(port)?;
        }
        if !ended {
            kernel::show_blocked_tasks()?;
        }
        // This fails only if the whole group is gone already.
        let _ = kill_process_group(pid, Signal::KILL);
        // A pipe holds at most 1 MiB. The bound stops a writer that has left the group.
        for _ in 0..(1 << 20) / CHUNK {
            if !self.relay(port)? {
                break;
            }
        }
        if !ended {
            // A task that is stuck in the kernel may never be reaped.
            return Ok(Exit::TimedOut);
        }
        let status = self.child.wait()?;
        let exit = status.code().map(Exit::Code);
        exit.or(status.signal().map(Exit::Signal))
            .context("the program has no exit status")
    }

    /// Forwards one chunk of each output that has any, and tells whether there was one.
    fn relay(&mut self, port: &Port) -> Result<bool> {
        let mut relayed = false;
        let mut chunk = [0; CHUNK];
        for (stream, mut file) in std::mem::take(&mut self.outputs) {
            let mut fds = [PollFd::new(&file, PollFlags::IN)];
            if poll(&mut fds, Some(&Timespec::default()))? > 0 {
                // A terminal reports its end as EIO.
                let Ok(len @ 1..) = file.read(&mut chunk) else {
                    continue;
                };
                port.send(&Reply::Output(stream, chunk[..len].to_vec()))?;
                relayed = true;
            }
            self.outputs.push((stream, file));
        }
        Ok(relayed)
    }
}
