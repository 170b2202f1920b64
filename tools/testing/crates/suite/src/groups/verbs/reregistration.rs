// SPDX-License-Identifier: GPL-2.0

//! `ibv_rereg_mr` on host memory, pinned or on demand.

use rustix::io::Errno;
use verbs::{Access, Changes, MemoryWindow, Paging, ProtectionDomain, Status, WindowType};

use crate::{
    catalog::{GPUSIM, Group, PEER_DMA, add},
    support::{paged::*, *},
};

const SIZE: usize = 4 * PAGE;

pub fn tests(group: &Group) {
    let group = group.options(&[GPUSIM, PEER_DMA]);
    add!(group.features(&[Feature::Implicit]), &["host", "odp"] =>
        reregistration_changes_the_memory,
        reregistration_changes_rights_and_domain,
        reregistration_is_refused,
    );
}

fn rights(kind: &str) -> Access {
    match kind {
        "odp" => ON_DEMAND,
        _ => Access::FULL,
    }
}

fn to_memory(view: &View) -> Changes<'_> {
    Changes {
        memory: Some((&view.mapping, PAGE..SIZE)),
        ..Changes::default()
    }
}

fn to_rights(access: Access) -> Changes<'static> {
    Changes {
        access: Some(access),
        ..Changes::default()
    }
}

fn to_domain(domain: &ProtectionDomain) -> Changes<'_> {
    Changes {
        domain: Some(domain),
        ..Changes::default()
    }
}

fn reregistration_changes_the_memory(kind: &'static str) -> Outcome {
    let (nic, old, new) = (Nic::open()?, View::host(SIZE)?, View::host(SIZE)?);
    let (mut region, pair) = (register(&nic, &old, rights(kind))?, nic.connect()?);
    let stale = region.at(1..SIZE);
    nic.run(&pair, Op::WRITE, stale.clone())?;

    region.region.reregister(to_memory(&new))?;
    let region = Registered::new(region.region, PAGE, &new);
    for op in Op::ALL {
        nic.run(&pair, op, region.at(PAGE..SIZE))?;
    }
    for outside in [stale, region.at(PAGE - 1..PAGE + 9)] {
        nic.post(&nic.connect()?, Op::WRITE, outside)?.denied()?;
    }
    old.verify();
    new.verify();

    // It is still of its kind: only an on-demand region lets go of a page.
    new.mapping.repage(0..SIZE, Paging::Discard)?;
    if kind == "odp" {
        expect_zeroes(&new, 0..SIZE);
    }
    nic.run(&pair, Op::READ, region.at(PAGE..SIZE))
}

fn reregistration_changes_rights_and_domain(kind: &'static str) -> Outcome {
    let (nic, view) = (Nic::open()?, View::host(SIZE)?);
    let mut region = register(&nic, &view, rights(kind))?;
    let other = ProtectionDomain::new(nic.domain.context())?;
    for (away, back) in [
        (
            to_rights(rights(kind) - Access::REMOTE_WRITE),
            to_rights(rights(kind)),
        ),
        (to_domain(&other), to_domain(&nic.domain)),
    ] {
        region.region.reregister(away)?;
        nic.post(&nic.connect()?, Op::WRITE, region.at(1..99))?
            .denied()?;
        region.region.reregister(back)?;
        nic.run(&nic.connect()?, Op::WRITE, region.at(101..SIZE))?;
    }
    view.verify();
    Ok(())
}

/// The region stays as it was, and after the first refusal it still takes a window.
fn reregistration_is_refused(kind: &'static str) -> Outcome {
    let (nic, view, hole) = (Nic::open()?, View::host(SIZE)?, View::host(SIZE)?);
    let mut region = register(&nic, &view, rights(kind) | Access::MW_BIND)?;
    let (pair, other) = (nic.connect()?, ProtectionDomain::new(nic.domain.context())?);

    hole.mapping.repage(0..SIZE, Paging::Unmap)?;
    let pin_a_hole = Changes {
        access: Some(Access::FULL),
        ..to_memory(&hole)
    };
    fails(region.region.reregister(pin_a_hole), Errno::FAULT);

    let mut window = MemoryWindow::new(&nic.domain, WindowType::One)?;
    window.bind(
        &pair.requester,
        1,
        &region.region,
        0..PAGE,
        Access::REMOTE_WRITE,
    )?;
    let bound = pair.requester.completions().wait(PATIENCE)?;
    assert_eq!(bound.map(|it| it.status), Some(Status::SUCCESS));
    for changes in [
        to_rights(Access::REMOTE_READ),
        to_domain(&other),
        to_memory(&view),
    ] {
        fails(region.region.reregister(changes), Errno::INVAL);
    }
    nic.run(&pair, Op::WRITE, region.at(1..SIZE))?;
    view.verify();
    Ok(())
}
