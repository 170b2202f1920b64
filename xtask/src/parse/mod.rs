// SPDX-License-Identifier: GPL-2.0

//! Makes sense of what the kernel prints.

pub mod console;
pub mod kmemleak;
pub mod ktap;
pub mod reports;
