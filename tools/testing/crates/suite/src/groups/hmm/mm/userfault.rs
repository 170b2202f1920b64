// SPDX-License-Identifier: GPL-2.0

//! Faults that a program handles itself, for as long as it likes.

use std::ops::Range;

use gpusim::Placement::Vram;
use rustix::io::Errno;
use svm::{Fault, Userfault};
use verbs::{Paging, Path, Status};

use crate::{
    catalog::{Group, add},
    support::{
        child::{Channel, Child, Role},
        implicit::{self, Reach},
        managed::*,
        *,
    },
};

const SIZE: usize = 16 * PAGE;
const HOLE: Range<usize> = 5 * PAGE..6 * PAGE;

/// Leaves a WRITE's fault unanswered until it is killed.
pub const SLEEPER: Role = Role {
    name: "hmm-sleeper",
    main: sleeper,
};

pub fn tests(group: &Group) {
    add!(group, Reach::ALL => a_missing_page_parks_its_queue_pair, write_protection_holds_in_vram);
    add!(group, killed_during_a_userfault);
}

fn watch(memory: &Managed) -> Outcome<Userfault> {
    match Userfault::watch(&memory.view.mapping) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NOSYS) => {
            Err(Stop::Skip("enable CONFIG_USERFAULTFD".into()))
        }
        handler => Ok(handler?),
    }
}

#[track_caller]
fn next_fault(handler: &Userfault) -> Outcome<Option<Fault>> {
    let mut fault = None;
    eventually("the handler hears of a fault", || {
        fault = handler.poll()?;
        Ok(fault.is_some())
    })?;
    Ok(fault)
}

fn patient_pair(nic: &Nic) -> Outcome<Pair> {
    nic.connect_with(Path {
        retry_count: 7,
        ..Path::default()
    })
}

/// Memory in VRAM that lacks one page, and its handler.
fn with_a_hole() -> Outcome<(Managed, Userfault)> {
    let memory = Managed::in_vram(SIZE)?;
    memory.view.mapping.repage(HOLE, Paging::Discard)?;
    let handler = watch(&memory)?;
    Ok((memory, handler))
}

fn a_missing_page_parks_its_queue_pair(reach: Reach) -> Outcome {
    let (_on, nic) = (PeerAccess::set(true)?, Nic::open()?);
    let (memory, handler) = with_a_hole()?;
    assert_eq!(memory.migrate(Vram)?, 0, "the hole was filled");
    let region = reach.register(&nic, &memory.view)?;
    let (waiting, mut stopped, free) = (patient_pair(&nic)?, patient_pair(&nic)?, nic.connect()?);
    nic.run(&free, Op::WRITE, region.at(0..PAGE))?;

    let mut write = nic.post(&waiting, Op::WRITE, region.at(across(HOLE.end, 999)))?;
    assert_eq!(next_fault(&handler)?, Some(Fault::Missing(HOLE.start)));
    let mut flushed = nic.post(&stopped, Op::Local(Verb::Send), region.at(HOLE))?;
    nic.run(&free, Op::WRITE, region.at(0..PAGE))?;
    stopped.requester.fail()?;
    assert_eq!(flushed.status()?, Status::WR_FLUSH_ERR);
    assert!(!write.is_done()?, "the WRITE did not wait");

    let bytes = fresh_pattern().bytes(HOLE);
    handler.supply(HOLE.start, &bytes)?;
    memory.view.shadow.write(HOLE.start, &bytes);
    write.finish()?;
    assert_eq!(memory.outside_vram()?, pages_of(HOLE));
    memory.verify_in_place()
}

/// One page is protected before it migrates, and one while the region has it in VRAM for writing.
fn write_protection_holds_in_vram(reach: Reach) -> Outcome {
    let (_on, nic) = (PeerAccess::set(true)?, Nic::open()?);
    let memory = Managed::in_ram(SIZE)?;
    let (handler, view) = (watch(&memory)?, &memory.view);
    let (region, pair) = (reach.register(&nic, view)?, patient_pair(&nic)?);
    let (early, late) = (2 * PAGE..3 * PAGE, 9 * PAGE..10 * PAGE);
    handler.protect(early.clone(), true)?;
    memory.to_vram(0..SIZE)?;
    nic.run(&pair, Op::WRITE, region.at(late.clone()))?;
    handler.protect(late.clone(), true)?;

    nic.run(&pair, Op::READ, region.at(0..SIZE))?;
    assert_eq!(handler.poll()?, None);
    assert_eq!(memory.outside_vram()?, [0_usize; 0]);

    for (op, page) in [(Op::WRITE, early), (Op::Remote(Verb::FetchAdd), late)] {
        let mut pending = nic.post(&pair, op, region.at(page.clone()))?;
        assert_eq!(next_fault(&handler)?, Some(Fault::Protected(page.start)));
        assert!(!pending.is_done()?, "{op:?} did not wait");
        memory.verify_in_place()?;
        handler.protect(page, false)?;
        pending.finish()?;
    }
    assert_eq!(memory.outside_vram()?, [2, 9]);
    memory.verify_in_place()
}

fn sleeper(channel: Channel) -> Outcome {
    let (nic, (memory, handler)) = (Nic::open()?, with_a_hole()?);
    let (region, pair) = (
        Reach::Implicit.register(&nic, &memory.view)?,
        patient_pair(&nic)?,
    );
    let _stuck = nic.post(&pair, Op::WRITE, region.at(0..SIZE))?;
    next_fault(&handler)?;
    channel.ask(1).map(drop)
}

fn killed_during_a_userfault() -> Outcome {
    let (_on, nic, svm) = (
        PeerAccess::set(true)?,
        Nic::open()?,
        gpu::open_svm(gpu::SMALL)?,
    );
    watch(&Managed::in_ram(PAGE)?)?;
    let mut child = Child::spawn(SLEEPER)?;
    assert_eq!(child.channel.receive()?, Some(1));
    assert!(implicit::chunks(&nic)? > 0);
    child.kill()?;
    child.wait()?;
    eventually("its pages are freed", || Ok(svm.info()?.resident == 0))?;
    implicit::settles_at(&nic, 0)
}
