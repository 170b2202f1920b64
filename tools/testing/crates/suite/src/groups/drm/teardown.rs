// SPDX-License-Identifier: GPL-2.0

//! The process or the driver goes away while a qxl buffer is in use.

use std::{path::Path, thread, time::Duration};

use verbs::{Status, dmabuf::Identity};

use super::{
    SIZE,
    qxl::{Bar, DEVICE, Mover, pins},
};
use crate::{
    catalog::Group,
    support::{
        child::{Channel, Child, Role},
        *,
    },
};

pub const CHURNER: Role = Role {
    name: "churner",
    main: churn,
};

pub fn tests(group: &Group) {
    group.add("qxl::killed_under_traffic", killed_under_traffic);
    group.add("qxl::unbound_under_traffic", unbound_under_traffic);
}

/// Hands over its dma-buf, and goes on with verbs and evictions until it is killed.
fn churn(channel: Channel) -> Outcome {
    let (mover, rig) = Mover::with_rig(Bar::Vram)?;
    rig.run(Op::WRITE)?;
    channel.send_fd(&rig.buffer.fd)?;
    let round_trip = || mover.round_trip();
    disturbed(round_trip, |trips| {
        while trips() != usize::MAX {
            Op::ALL.into_iter().try_for_each(|op| rig.run(op))?;
        }
        Ok(())
    })
}

fn killed_under_traffic() -> Outcome {
    let nic = Nic::open()?;
    for _ in 0..3 {
        let start = Counters::read(&nic)?;
        let mut child = Child::spawn(CHURNER)?;
        let fd = child.channel.receive_fd()?;
        let identity = Identity::of(fd.ok_or_else(|| Stop::fail("the process has ended"))?)?;
        eventually("its buffer has moved twice", || {
            Ok(start.rise(&nic)?.invalidations >= 2)
        })?;
        thread::sleep(Duration::from_millis(fastrand::u64(..200)));
        assert_eq!(child.try_wait()?, None);
        drop(child);

        eventually("the buffer is freed", || {
            Ok(!bufinfo::any_alive(&[identity])? && !Bar::Vram.is_occupied()?)
        })?;
        assert!(pins()?.is_empty());
    }
    Ok(())
}

/// Every READ gives the right data until one is refused, and after the unbind none succeeds.
fn unbound_under_traffic() -> Outcome {
    let (mover, rig) = Mover::with_rig(Bar::Vram)?;
    rig.run_all()?;
    let (start, identity) = (Counters::read(&rig.nic)?, Identity::of(&rig.buffer.fd)?);

    let mut unbound = thread::scope(|scope| {
        let unbinding = scope.spawn(|| gpu::Unbound::at(Path::new(DEVICE)));
        loop {
            let too_late = unbinding.is_finished();
            let span = rig.region.at(SIZE - 100_001..SIZE);
            let mut read = rig.nic.post(&rig.pair, Op::READ, span)?;
            if too_late || read.status()? != Status::SUCCESS {
                read.denied()?;
                return unbinding.join().expect("the other thread panicked");
            }
            read.finish()?;
            rig.nic.verify();
        }
    })?;
    assert_eq!(start.rise(&rig.nic)?.invalidations, 1);
    let again = rig.buffer.register(&rig.nic)?;
    for region in [&rig.region, &again] {
        let pair = rig.nic.connect()?;
        rig.nic.post(&pair, Op::WRITE, region.at(5..99))?.denied()?;
    }

    // qxl resets the device when the last user of the old driver has gone.
    drop((again, rig, mover));
    eventually("the buffer is freed", || {
        Ok(!bufinfo::any_alive(&[identity])?)
    })?;
    unbound.bind()?;
    let (_mover, rig) = Mover::with_rig(Bar::Vram)?;
    rig.run_all()
}
