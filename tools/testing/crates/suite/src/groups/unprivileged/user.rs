// SPDX-License-Identifier: GPL-2.0

//! Running a case in a process that has given up root.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use rustix::{
    process::{DumpableBehavior, Gid, Uid, set_dumpable_behavior},
    thread::{capabilities, set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

use super::CASES;
use crate::support::{
    Disturbance, Outcome, Stop,
    child::{Channel, Child, Role},
    gpu,
};

const NOBODY: u32 = 65534;

/// A process that is told the index of a case and a seed, and runs the case as `nobody`.
pub const USER: Role = Role {
    name: "user",
    main: user,
};

/// Runs a case in a [`USER`], to whom the small device is open meanwhile.
pub fn run(index: usize) -> Outcome {
    let _node = SharedNode::new(gpu::SMALL)?;
    let child = Child::spawn(USER)?;
    child.channel.send(index as u64)?;
    child.channel.send(fastrand::u64(..))?;
    let status = child.join()?;
    assert!(status.success(), "the user's process ended with {status}");
    Ok(())
}

fn user(channel: Channel) -> Outcome {
    let next = || {
        channel
            .receive()?
            .ok_or_else(|| Stop::fail("the test hung up"))
    };
    let case = &CASES[next()? as usize];
    fastrand::seed(next()?);

    // The library may be installed where only root can read it.
    verbs::preload_provider("rxe");

    // These calls change one thread, which is all that the process has.
    let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    set_thread_groups(&[])?;
    set_thread_res_gid(gid, gid, gid)?;
    set_thread_res_uid(uid, uid, uid)?;
    let sets = capabilities(None)?;
    assert!(sets.effective.is_empty() && sets.permitted.is_empty());
    // A change of uid takes away the process's own files in `/proc`, which a user does have.
    set_dumpable_behavior(DumpableBehavior::Dumpable)?;

    (case.run)()
}

/// A device node that anybody may open. Dropping it restores the mode.
struct SharedNode {
    path: String,
    old: Permissions,
}

impl SharedNode {
    fn new(index: u32) -> Outcome<Self> {
        Disturbance::Permissions.permit()?;
        let path = format!("/dev/gpusim{index}");
        let old = fs::metadata(&path)?.permissions();
        fs::set_permissions(&path, Permissions::from_mode(0o666))?;
        Ok(Self { path, old })
    }
}

impl Drop for SharedNode {
    fn drop(&mut self) {
        if let Err(error) = fs::set_permissions(&self.path, self.old.clone()) {
            eprintln!("cannot restore the mode of {}: {error}", self.path);
        }
    }
}
