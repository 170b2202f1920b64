// SPDX-License-Identifier: GPL-2.0

//! A second process, which is this program in another role, at the other end of a socket.

use std::{
    env,
    io::{Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{self, Command, ExitCode, ExitStatus},
};

use verbs::dmabuf;

use super::{Outcome, PATIENCE, Stop, eventually};

/// The environment variable that selects a role.
pub const ROLE_VARIABLE: &str = "PEERBUF_TESTS_ROLE";

#[derive(Clone, Copy)]
pub struct Role {
    pub name: &'static str,
    pub main: fn(Channel) -> Outcome,
}

/// Plays the role called `name`, with the socket on standard input.
pub fn play(roles: &[Role], name: &str) -> ExitCode {
    let outcome = || {
        let role = roles.iter().find(|role| role.name == name);
        let role = role.ok_or_else(|| Stop::fail("no such role"))?;
        (role.main)(Channel(
            std::io::stdin().as_fd().try_clone_to_owned()?.into(),
        ))
    };
    match outcome() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{name}: {error:?}");
            ExitCode::FAILURE
        }
    }
}

/// One end of the socket, which carries numbers and descriptors.
pub struct Channel(UnixStream);

impl Channel {
    pub fn send(&self, number: u64) -> Outcome {
        Ok((&self.0).write_all(&number.to_ne_bytes())?)
    }

    /// The next number, or `None` once the other end has hung up.
    pub fn receive(&self) -> Outcome<Option<u64>> {
        let mut bytes = [0; 8];
        match (&self.0).read_exact(&mut bytes) {
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Ok(None),
            result => Ok(result.map(|()| Some(u64::from_ne_bytes(bytes)))?),
        }
    }

    /// Sends a number and waits for the answer.
    pub fn ask(&self, number: u64) -> Outcome<Option<u64>> {
        self.send(number)?;
        self.receive()
    }

    pub fn send_fd(&self, fd: impl AsFd) -> Outcome {
        Ok(dmabuf::send(&self.0, fd)?)
    }

    /// The next descriptor, or `None` once the other end has hung up.
    pub fn receive_fd(&self) -> Outcome<Option<OwnedFd>> {
        Ok(dmabuf::receive(&self.0)?)
    }
}

/// A running role. Dropping it kills the process.
pub struct Child {
    pub channel: Channel,
    process: process::Child,
}

impl Child {
    pub fn spawn(role: Role) -> Outcome<Self> {
        let (near, far) = UnixStream::pair()?;
        near.set_read_timeout(Some(PATIENCE))?;
        let process = Command::new(env::current_exe()?)
            .env(ROLE_VARIABLE, role.name)
            .stdin(OwnedFd::from(far))
            .spawn()?;
        Ok(Self {
            channel: Channel(near),
            process,
        })
    }

    pub fn kill(&mut self) -> Outcome {
        Ok(self.process.kill()?)
    }

    /// How the process ended, if it has.
    pub fn try_wait(&mut self) -> Outcome<Option<ExitStatus>> {
        Ok(self.process.try_wait()?)
    }

    /// Waits for a process that ends by itself, for as long as the test may run.
    pub fn join(mut self) -> Outcome<ExitStatus> {
        Ok(self.process.wait()?)
    }

    /// Hangs up, and waits for the process to end.
    pub fn wait(mut self) -> Outcome<ExitStatus> {
        self.channel.0.shutdown(std::net::Shutdown::Write)?;
        eventually("the second process ends", || {
            Ok(self.process.try_wait()?.is_some())
        })?;
        Ok(self.process.wait()?)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = eventually("it has died", || Ok(self.process.try_wait()?.is_some()));
    }
}
