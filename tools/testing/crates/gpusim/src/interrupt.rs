// SPDX-License-Identifier: GPL-2.0

//! Interrupting a call that waits in the driver.

use std::{
    io, mem, ptr,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

/// Runs `call` while its thread gets `SIGUSR1` every `period`, so that waits give `EINTR`.
///
/// The process is left with a handler for that signal that does nothing.
pub fn interrupted<T>(period: Duration, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    extern "C" fn ignore(_: libc::c_int) {}

    // SAFETY: Zeroes are a valid `sigaction`, with no flag and an empty mask. The handler does
    // nothing, which is safe at any point.
    let failed = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = ignore as *const () as libc::sighandler_t;
        libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut()) != 0
    };
    if failed {
        return Err(io::Error::last_os_error());
    }

    // SAFETY: The function has no preconditions.
    let caller = unsafe { libc::pthread_self() };
    thread::scope(|scope| {
        let (_running, finished) = mpsc::channel::<()>();
        scope.spawn(move || {
            while finished.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                // SAFETY: The calling thread outlives this one, which it joins.
                unsafe { libc::pthread_kill(caller, libc::SIGUSR1) };
            }
        });
        call()
    })
}

#[cfg(test)]
mod tests {
    use std::{io::Read, os::unix::net::UnixStream};

    use super::*;

    #[test]
    fn ends_a_wait() {
        let (mut near, _far) = UnixStream::pair().unwrap();
        near.set_read_timeout(Some(Duration::from_secs(10)))
            .unwrap();
        let error = interrupted(Duration::from_millis(5), || near.read(&mut [0])).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::Interrupted);
    }
}
