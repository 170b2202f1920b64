// SPDX-License-Identifier: GPL-2.0

//! Builds libibverbs and its rxe provider, to replace Debian's in the guest.

use super::{Builder, tree};
use crate::{cache, files, progress, provision::sources::Project};
use anyhow::Result;
use std::path::PathBuf;

/// The paths are Debian's, so that the library finds the root's configuration and other providers.
const SCRIPT: &str = r#"
    lib=lib/x86_64-linux-gnu
    cmake -S src -B out -G Ninja -DCMAKE_BUILD_TYPE=RelWithDebInfo -DCMAKE_SKIP_RPATH=ON \
        -DCMAKE_INSTALL_PREFIX=/usr -DCMAKE_INSTALL_SYSCONFDIR=/etc -DCMAKE_INSTALL_LIBDIR=$lib \
        -DNO_MAN_PAGES=1 -DNO_PYVERBS=1
    provider=$(basename /usr/$lib/libibverbs/librxe-rdmav*.so)
    ninja -C out ibverbs "lib/$provider"
    install -D "out/lib/$provider" "installed/usr/$lib/libibverbs/$provider"
    install out/lib/libibverbs.so.1 "installed/usr/$lib/$(readlink /usr/$lib/libibverbs.so.1)"
"#;

/// Returns a folder that is laid out as the guest's root.
pub fn build(builder: &Builder) -> Result<PathBuf> {
    let tree = tree::sync(builder, Project::RdmaCore)?;
    let home = builder.place(Project::RdmaCore.name());
    let installed = home.host.join("installed");
    let inputs = (&tree.digest, builder.toolchain(), SCRIPT);
    cache::memo(&home.host.join("build.json"), &inputs, || {
        // It is small, and CMake does not recover from being killed, so it always starts afresh.
        files::remove(&home.host.join("out"))?;
        files::remove(&installed)?;
        let sandbox = builder.sandbox.dir(&home.inside);
        let script = sandbox.command("sh").args(["-ec", SCRIPT]);
        progress::run_logged(
            "Building rdma-core",
            script,
            &builder.cache.log("rdma-core"),
        )
        .map(drop)
    })?;
    Ok(installed)
}
