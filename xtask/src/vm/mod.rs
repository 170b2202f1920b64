// SPDX-License-Identifier: GPL-2.0

//! Starts the guest and talks to it.

pub mod accel;
pub mod console;
pub mod gdb;
pub mod ktap;
pub mod machine;
pub mod qemu;
pub mod reports;
pub mod session;
pub mod signals;
pub mod terminal;
pub mod wire;
