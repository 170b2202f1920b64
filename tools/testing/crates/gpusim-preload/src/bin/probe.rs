// SPDX-License-Identifier: GPL-2.0

//! `preload-probe`: checks the preload library from inside a program.
//!
//! It needs the library, an idle `/dev/gpusim0`, and `GPUSIM_MALLOC_MIN=65536`.

use std::{hint::black_box, io, slice, thread, time::Duration};

use gpusim::{Device, Pattern};

const SIZE: usize = 65536 + 3;
const ALIGNMENT: usize = 1 << 21;

fn main() -> io::Result<()> {
    let device = Device::open(0)?;
    let buffers = || device.info().map(|info| info.buffers);
    let (value, step) = (1, 0x0123_4567_89ab_cdef);
    let data = Pattern { value, step }.bytes(0..SIZE / 2);

    // SAFETY: Each allocation is checked for null, accessed within its size while it is live, and
    // freed once. The process has one thread, and the child's store either faults or is in bounds.
    unsafe {
        let aligned = black_box(libc::memalign(ALIGNMENT, 1));
        assert!(!aligned.is_null() && aligned.addr() % ALIGNMENT == 0);
        assert_eq!(buffers()?, 1, "only the aligned allocation is on the GPU");

        let first = black_box(libc::calloc(SIZE, 1)).cast::<u8>();
        assert!(!first.is_null());
        assert_eq!(buffers()?, 2, "a large allocation is on the GPU");
        assert!(libc::malloc_usable_size(first.cast()) >= SIZE);
        assert!(slice::from_raw_parts(first, SIZE).iter().all(|&b| b == 0));
        first.copy_from(data.as_ptr(), data.len());

        let grown = black_box(libc::realloc(first.cast(), 2 * SIZE)).cast::<u8>();
        assert!(!grown.is_null());
        let child = libc::fork();
        if child == 0 {
            grown.write_volatile(!data[0]);
            libc::_exit(0);
        }
        let mut status = 0;
        assert!(child > 0 && libc::waitpid(child, &mut status, 0) == child);
        let signal = libc::WTERMSIG(status);
        assert_eq!(signal, libc::SIGSEGV, "a child cannot reach VRAM");
        let kept = slice::from_raw_parts(grown, data.len()) == data;
        assert!(kept, "the data survives realloc and fork");

        libc::free(grown.cast());
        libc::free(aligned);
    }
    // The driver may free them in the background.
    for _ in 0..200 {
        if buffers()? == 0 {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(100));
    }
    Err(io::Error::other("free has not given the buffers back"))
}
