// SPDX-License-Identifier: GPL-2.0

//! Who keeps a buffer alive, and that nothing else does.

use std::{fs, process};

use verbs::{Access, Mapping, dmabuf::Identity};

use crate::{
    catalog::{Group, add},
    support::{
        bufinfo::any_alive,
        child::{Channel, Child, Role},
        link::SecondDevice,
        *,
    },
};

const SIZE: usize = 2 * MIB;

pub fn tests(group: &Group) {
    add!(group, &Exporter::any() => closed_then_deregistered, closed_then_exit);
    add!(group.features(&[Feature::Counters]), &Exporter::any() => several_nics);
    for exporter in Exporter::any() {
        // One exporter is enough for CI.
        let group = if exporter == Exporter::Vram {
            group
        } else {
            &group.slow()
        };
        add!(group, &[exporter] => many_descriptors);
    }
}

fn closed_then_deregistered(exporter: Exporter) -> Outcome {
    let (nic, buffer) = (Nic::open()?, Buffer::new(exporter, SIZE)?);
    let (identity, region) = (Identity::of(&buffer.fd)?, buffer.register(&nic)?);
    drop(buffer);

    // This would get the buffer's memory, had that been freed.
    let _next = Buffer::new(exporter, SIZE)?;
    let pair = nic.connect()?;
    for op in [Op::READ, Op::WRITE, Op::READ] {
        nic.run(&pair, op, region.at(across(EXTENT, 9000)))?;
    }
    assert!(any_alive(&[identity])?);
    drop(region);
    eventually("the dma-buf is freed", || Ok(!any_alive(&[identity])?))
}

fn closed_then_exit(exporter: Exporter) -> Outcome {
    let _present = Nic::open()?;
    let buffer = Buffer::new(exporter, SIZE)?;
    let identity = Identity::of(&buffer.fd)?;
    let child = importer_of(&buffer)?;
    drop(buffer);

    assert_eq!(child.channel.ask(READ)?, Some(READ));
    assert!(any_alive(&[identity])?);
    assert!(child.wait()?.success());
    eventually("the dma-buf is freed", || Ok(!any_alive(&[identity])?))
}

/// 2048 rounds of export, register, close, WRITE and deregister, with a new buffer for every 32.
fn many_descriptors(exporter: Exporter) -> Outcome {
    const SIZE: usize = 4 * PAGE;

    let nic = Nic::open()?;
    let pair = nic.connect()?;
    let descriptors = || -> Outcome<usize> { Ok(fs::read_dir("/proc/self/fd")?.count()) };
    let before = descriptors()?;

    let mut identities = Vec::new();
    for _ in 0..64 {
        let buffer = Buffer::new(exporter, SIZE)?;
        identities.push(Identity::of(&buffer.fd)?);
        for round in 0..32 {
            let fd = match exporter.placement() {
                Some(_) => buffer.gpu().export()?,
                None => buffer.fd.try_clone()?,
            };
            let region = nic
                .domain
                .register_dmabuf(0, SIZE, IOVA, fd, Access::FULL)?;
            let region = Registered::new(region, 0, &buffer.view);
            nic.post(&pair, Op::WRITE, region.at(round * 501..round * 501 + 100))?
                .finish()?;
        }
        buffer.verify()?;
    }

    // The runner checks that gpusim's memory is back to what it was.
    assert_eq!(descriptors()?, before);
    eventually("the dma-bufs are freed", || Ok(!any_alive(&identities)?))
}

fn several_nics(exporter: Exporter) -> Outcome {
    let (first, buffer) = (Nic::open()?, Buffer::new(exporter, SIZE)?);
    let _device = SecondDevice::add()?;
    let second = Nic::named(SecondDevice::NAME)?;
    let (first_pair, second_pair) = (first.connect()?, second.connect()?);
    let (first_region, second_region) = (buffer.register(&first)?, buffer.register(&second)?);
    let range = || across(EXTENT, 6000);
    let movable = Exporter::MOVABLE.contains(&exporter);
    let relocate = || -> Outcome {
        if movable {
            buffer.gpu().move_to(gpu::elsewhere(buffer.gpu())?)?;
        }
        buffer.view.scribble(range());
        Ok(())
    };

    first.run(&first_pair, Op::WRITE, first_region.at(range()))?;
    second.run(&second_pair, Op::READ, second_region.at(range()))?;
    let before = (Counters::read(&first)?, Counters::read(&second)?);
    relocate()?;
    first.run(&first_pair, Op::READ, first_region.at(range()))?;
    second.run(&second_pair, Op::READ, second_region.at(range()))?;

    drop(first_region);
    second.run(&second_pair, Op::READ, second_region.at(range()))?;
    relocate()?;
    second.run(&second_pair, Op::READ, second_region.at(range()))?;
    second.run(&second_pair, Op::WRITE, second_region.at(range()))?;

    let counted = (
        before.0.rise(&first)?.invalidations,
        before.1.rise(&second)?.invalidations,
    );
    assert_eq!(counted, if movable { (1, 2) } else { (0, 0) });
    buffer.verify()
}

/// A process that holds nothing but a region, and exits without deregistering it.
pub const IMPORTER: Role = Role {
    name: "importer",
    main: importer,
};

const READY: u64 = 0;
/// Has the importer READ from the region and check the data.
const READ: u64 = 1;
/// Has the importer post a WRITE to the region, without waiting for it.
pub const START_WRITE: u64 = 2;

/// Starts an [`IMPORTER`], and waits until it has registered `buffer`.
pub fn importer_of(buffer: &Buffer) -> Outcome<Child> {
    let child = Child::spawn(IMPORTER)?;
    child.channel.send_fd(&buffer.fd)?;
    assert_eq!(child.channel.receive()?, Some(READY));
    Ok(child)
}

fn importer(channel: Channel) -> Outcome {
    const LEN: usize = 2 * PAGE;

    let nic = Nic::open()?;
    let pair = nic.connect()?;
    let region = {
        let fd = channel
            .receive_fd()?
            .ok_or_else(|| Stop::fail("no descriptor"))?;
        let view = View::adopt(Mapping::read_only(&fd, 0, LEN)?);
        Registered::new(
            nic.domain
                .register_dmabuf(0, LEN, IOVA, &fd, Access::FULL)?,
            0,
            &view,
        )
    };
    channel.send(READY)?;

    while let Some(command) = channel.receive()? {
        match command {
            READ => nic.run(&pair, Op::READ, region.at(1..LEN))?,
            _ => drop(nic.post(&pair, Op::WRITE, region.at(1..LEN))?),
        }
        channel.send(command)?;
    }
    process::exit(0)
}
