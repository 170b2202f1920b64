// SPDX-License-Identifier: GPL-2.0

//! Ownership of a libibverbs object, and the library's two ways of reporting errors.

use std::{ffi::c_int, io, mem::ManuallyDrop, ptr::NonNull};

/// Destroys an object, and returns 0 if it did.
type Destructor<T> = unsafe fn(*mut T) -> c_int;

/// A libibverbs object `T`, which is destroyed before the parents `P` that it points to.
pub(crate) struct Handle<T, P> {
    object: NonNull<T>,
    destroy: Destructor<T>,
    parents: ManuallyDrop<P>,
}

// SAFETY: libibverbs objects are not tied to the thread that made them.
unsafe impl<T, P: Send> Send for Handle<T, P> {}
// SAFETY: libibverbs locks inside the calls that this crate makes through a shared reference.
// What it leaves unlocked, such as a change of a queue pair's state, needs a mutable one here.
unsafe impl<T, P: Sync> Sync for Handle<T, P> {}

impl<T, P> Handle<T, P> {
    /// Takes over what a constructor returned, or reports `errno` if that is null.
    ///
    /// # Safety
    ///
    /// `object` is null, or a live object that nothing else owns, that `destroy` destroys, and
    /// that points to no other object than those that `parents` keeps alive.
    pub(crate) unsafe fn new(
        object: *mut T,
        destroy: Destructor<T>,
        parents: P,
    ) -> io::Result<Self> {
        Ok(Self {
            object: NonNull::new(object).ok_or_else(io::Error::last_os_error)?,
            destroy,
            parents: ManuallyDrop::new(parents),
        })
    }

    /// The object, which is live for as long as `self` is.
    pub(crate) fn as_ptr(&self) -> *mut T {
        self.object.as_ptr()
    }

    pub(crate) fn parents(&self) -> &P {
        &self.parents
    }

    /// # Safety
    ///
    /// The caller leaves parents there that keep alive all that the object points to.
    pub(crate) unsafe fn parents_mut(&mut self) -> &mut P {
        &mut self.parents
    }
}

impl<T, P> Drop for Handle<T, P> {
    fn drop(&mut self) {
        // SAFETY: By the contract of `new`, we own the object and this is its destructor.
        let code = unsafe { (self.destroy)(self.as_ptr()) };
        if code == 0 {
            // SAFETY: The parents are not used again.
            unsafe { ManuallyDrop::drop(&mut self.parents) };
        } else if !std::thread::panicking() {
            // The object survives, so its parents are leaked with it.
            let name = std::any::type_name::<T>();
            panic!(
                "cannot destroy {name}: {}",
                io::Error::from_raw_os_error(code)
            );
        }
    }
}

/// Converts the result of a call that returns 0 or an error number.
pub(crate) fn check(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        ..0 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code)),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Weak};

    use super::*;

    #[test]
    fn an_object_keeps_its_parents_until_it_is_destroyed() {
        let parent = Arc::new(());
        let watcher = Arc::downgrade(&parent);
        let object = Box::into_raw(Box::new(watcher.clone()));
        // SAFETY: The object is a box that nothing else owns, and the destructor frees it.
        let handle = unsafe {
            let destroy = |it: *mut Weak<()>| match Box::from_raw(it).strong_count() {
                0 => libc::ENOENT,
                _ => 0,
            };
            Handle::new(object, destroy, parent).unwrap()
        };
        assert_eq!(watcher.strong_count(), 1);
        drop(handle);
        assert_eq!(watcher.strong_count(), 0);
    }
}
