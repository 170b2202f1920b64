// SPDX-License-Identifier: GPL-2.0

//! The C library's own allocator, which also serves this library so that it never calls itself.

use std::{
    alloc::{GlobalAlloc, Layout},
    ffi::{CStr, c_void},
};

unsafe extern "C" {
    #[link_name = "__libc_malloc"]
    pub safe fn malloc(size: usize) -> *mut c_void;
    #[link_name = "__libc_calloc"]
    pub safe fn calloc(count: usize, size: usize) -> *mut c_void;
    #[link_name = "__libc_memalign"]
    pub safe fn memalign(alignment: usize, size: usize) -> *mut c_void;
    #[link_name = "__libc_realloc"]
    pub fn realloc(old: *mut c_void, size: usize) -> *mut c_void;
    #[link_name = "__libc_free"]
    pub fn free(old: *mut c_void);
}

/// The function that this library's function called `name` hides.
pub fn hidden(name: &CStr) -> *mut c_void {
    // SAFETY: The name is a C string.
    let function = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
    assert!(!function.is_null(), "no library defines {name:?}");
    function
}

struct Direct;

#[global_allocator]
static ALLOCATOR: Direct = Direct;

// SAFETY: `memalign` returns null or a new allocation of that size and alignment, and never unwinds.
unsafe impl GlobalAlloc for Direct {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        memalign(layout.align(), layout.size()).cast()
    }

    unsafe fn dealloc(&self, old: *mut u8, _: Layout) {
        // SAFETY: The caller passes a live allocation from `alloc`.
        unsafe { free(old.cast()) }
    }
}
