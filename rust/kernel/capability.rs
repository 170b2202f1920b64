// SPDX-License-Identifier: GPL-2.0

//! Privileges of the current task.
//!
//! C header: [`include/linux/capability.h`](srctree/include/linux/capability.h)

use crate::prelude::*;

/// A privilege that a task may have.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Capability {
    /// `CAP_IPC_LOCK`: locking memory beyond the limits.
    IpcLock = bindings::CAP_IPC_LOCK,
    /// `CAP_SYS_RAWIO`: reaching hardware directly.
    SysRawIo = bindings::CAP_SYS_RAWIO,
    /// `CAP_SYS_ADMIN`: administering the system.
    SysAdmin = bindings::CAP_SYS_ADMIN,
}

/// Returns whether the current task has `capability` in the initial user namespace.
///
/// Security modules may log the check, so only make it when the privilege is about to be used.
///
/// # Examples
///
/// ```
/// use kernel::capability::{
///     capable,
///     Capability, //
/// };
///
/// // This runs in a kernel thread.
/// assert!(capable(Capability::SysAdmin));
/// ```
#[inline]
pub fn capable(capability: Capability) -> bool {
    // SAFETY: The number is that of a valid capability.
    unsafe { bindings::capable(capability as c_int) }
}
