// SPDX-License-Identifier: GPL-2.0

//! The guest's file systems.

use anyhow::{Context, Result};
use peerbuf_protocol::{PAYLOAD_TAG, READ_ONLY_9P, SHARE_DIR, SHARE_TAG};
use rustix::mount::{MountFlags, UnmountFlags};
use std::{
    env,
    ffi::{CString, OsStr},
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::Path,
};

fn mount(source: &str, target: &str, kind: &str, options: &str) -> Result<()> {
    fs::create_dir_all(target).with_context(|| format!("creating {target}"))?;
    let options = CString::new(options)?;
    rustix::mount::mount(source, target, kind, MountFlags::empty(), &*options)
        .with_context(|| format!("mounting {kind} on {target}"))
}

/// Replaces the read-only Debian root with a writable one that has the payload laid over it.
pub fn assemble_root() -> Result<()> {
    mount("tmpfs", "/run", "tmpfs", "")?;
    mount(PAYLOAD_TAG, "/run/payload", "9p", READ_ONLY_9P)?;
    fs::create_dir("/run/upper")?;
    fs::create_dir("/run/work")?;
    let layers = "lowerdir=/run/payload:/,upperdir=/run/upper,workdir=/run/work";
    mount("overlay", "/run/root", "overlay", layers)?;

    env::set_current_dir("/run/root")?;
    rustix::process::pivot_root(".", ".").context("changing the root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).context("detaching the old root")?;
    env::set_current_dir("/")?;

    for (target, kind, options) in [
        ("/proc", "proc", ""),
        ("/sys", "sysfs", ""),
        ("/sys/kernel/debug", "debugfs", ""),
        ("/dev", "devtmpfs", ""),
        ("/dev/pts", "devpts", ""),
        ("/dev/shm", "tmpfs", "mode=1777"),
        ("/tmp", "tmpfs", "mode=1777"),
        ("/etc/libibverbs.d", "tmpfs", "mode=755"),
    ] {
        mount(kind, target, kind, options)?;
    }
    // Otherwise each verbs program would load all of Debian's providers, which is slow.
    fs::write("/etc/libibverbs.d/rxe.driver", "driver rxe\n")?;
    symlink("/proc/self/fd", "/dev/fd")?;
    for (fd, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{fd}"), format!("/dev/{name}"))?;
    }
    // A kernel of the user's may have none of these.
    for (target, kind) in [
        ("/sys/kernel/tracing", "tracefs"),
        ("/dev/mqueue", "mqueue"),
        ("/dev/hugepages", "hugetlbfs"),
    ] {
        let _ = mount(kind, target, kind, "");
    }
    Ok(())
}

/// Mounts the user's folder, with no more caching than `mmap` needs.
///
/// Build trees refer to themselves by absolute paths. So it also appears at `own_path`, unless that
/// would hide the guest's files or take in its temporary ones, or no folder can be made there.
pub fn mount_share(own_path: &[u8]) -> Result<()> {
    let own_path = OsStr::from_bytes(own_path);
    let made = fs::create_dir_all(own_path).and_then(|()| fs::read_dir(own_path));
    let is_free = made.is_ok_and(|mut entries| entries.next().is_none());

    let options = "trans=virtio,version=9p2000.L,msize=262144,cache=mmap,access=any";
    mount(SHARE_TAG, SHARE_DIR, "9p", options)?;
    let is_scratch = ["/tmp", "/var/tmp", "/dev/shm"]
        .iter()
        .any(|it| own_path == *it);
    if is_free && !is_scratch && !Path::new(own_path).starts_with(SHARE_DIR) {
        rustix::mount::mount_bind(SHARE_DIR, own_path).context("mounting the share again")?;
    }
    Ok(())
}
