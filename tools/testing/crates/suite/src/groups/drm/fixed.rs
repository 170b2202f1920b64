// SPDX-License-Identifier: GPL-2.0

//! Buffers that stay where they are: shmem GEM, and the CMA heap, which only this machine has.

use std::{env, process::Command};

use devices::drm::Driver;
use peerbuf_protocol::RECORDS_VARIABLE;

use super::{Rig, SIZE};
use crate::{catalog::Group, groups::verbs::mapped_in_extents, support::*};

pub fn tests(group: &Group) {
    let [qxl, vgem, virtio_gpu] = [Driver::Qxl, Driver::Vgem, Driver::VirtioGpu].map(Exporter::Drm);
    for exporter in [vgem, virtio_gpu, Exporter::Cma] {
        let name = |case| format!("{exporter}::{case}");
        group.add(&name("every_verb"), move || every_verb(exporter));
        group.add(&name("mapped_in_extents"), move || {
            mapped_in_extents(exporter)
        });
    }
    group.add("qxl::mapped_in_extents", move || mapped_in_extents(qxl));
    group
        .slow()
        .add("qxl::chosen_as_exporter", move || chosen_as_exporter(qxl));
}

fn every_verb(exporter: Exporter) -> Outcome {
    Rig::new(Buffer::new(exporter, SIZE)?)?.run_all()
}

/// Runs the `verbs::` tests as the owner of a real GPU would.
fn chosen_as_exporter(exporter: Exporter) -> Outcome {
    let output = Command::new(env::current_exe()?)
        .env_remove(settings::HARNESS)
        .env_remove(RECORDS_VARIABLE)
        .env(settings::EXPORTER, exporter.to_string())
        .args([&format!("::{exporter}"), "--skip", "drm::"])
        .output()?;
    let text = String::from_utf8_lossy(&output.stdout);
    println!("{text}");
    assert!(output.status.success());
    let passed = |line: &str| line.contains("verbs::atomics::qxl") && line.ends_with("ok");
    assert!(text.lines().any(passed));
    Ok(())
}
