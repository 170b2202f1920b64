// SPDX-License-Identifier: GPL-2.0

//! A current bindgen under the version number that rdma-sys 0.3 asks for.
//!
//! The real 0.59 panics on the names that clang 19 gives to anonymous types.

pub use current::*;
