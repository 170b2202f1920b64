// SPDX-License-Identifier: GPL-2.0

//! A forked copy of this process, which shares its pages until one of the two writes.

use std::{
    io::{self, Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    ptr,
};

use verbs::Mapping;

/// A child that touches nothing until it is asked for its copy of a mapping.
pub struct Twin {
    pid: libc::pid_t,
    socket: UnixStream,
    size: usize,
}

impl Twin {
    pub fn fork(mapping: &Mapping) -> io::Result<Self> {
        let (socket, far) = UnixStream::pair()?;
        let (start, size) = (mapping.as_ptr(), mapping.size());
        // SAFETY: The child makes only async-signal-safe calls, on its own copy of the memory, and
        // never returns.
        let pid = unsafe {
            let pid = libc::fork();
            if pid == 0 {
                libc::close(socket.as_raw_fd());
                if libc::read(far.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1) == 1 {
                    libc::write(far.as_raw_fd(), start.cast(), size);
                }
                libc::_exit(0);
            }
            pid
        };
        match pid {
            ..0 => Err(io::Error::last_os_error()),
            _ => Ok(Self { pid, socket, size }),
        }
    }

    /// What the mapping holds in the child.
    pub fn into_bytes(mut self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.size];
        self.socket.write_all(&[0])?;
        self.socket.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

impl Drop for Twin {
    fn drop(&mut self) {
        // SAFETY: The process is our child, which nobody else reaps.
        unsafe {
            libc::kill(self.pid, libc::SIGKILL);
            libc::waitpid(self.pid, ptr::null_mut(), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_bytes_from_the_time_of_the_fork() {
        let mapping = Mapping::anonymous(8).unwrap();
        mapping.write(0, b"original");
        let twin = Twin::fork(&mapping).unwrap();
        mapping.write(0, b"modified");
        assert_eq!(twin.into_bytes().unwrap(), b"original");
    }
}
