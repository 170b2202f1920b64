// SPDX-License-Identifier: GPL-2.0

//! What a region must not allow. Each refusal leaves the buffer as it was.

use rustix::io::Errno;
use verbs::{Access, Flush, Mapping, Region, Request, Status, Window, dmabuf};

use crate::{
    catalog::{Group, add},
    support::*,
};

const SIZE: usize = 8 * PAGE;

pub fn tests(group: &Group) {
    add!(group, &Exporter::any() => outside_the_region, missing_rights);
    // These refusals are rxe's choice.
    add!(group.features(&[Feature::SoftRoce]), &Exporter::any() => windows_flush_and_rereg);
    // udmabuf has no read-only descriptors.
    add!(group, &[Exporter::Vram, Exporter::System, Exporter::Pinned, Exporter::Heap] =>
        read_only_fd);
}

/// The bytes around the region are in its pages, so they are mapped along with it.
pub fn outside_the_region(exporter: Exporter) -> Outcome {
    let (nic, buffer) = (Nic::open()?, Buffer::new(exporter, SIZE)?);
    let (start, end) = (PAGE + 0x101, 3 * PAGE + 0x1ff);
    let region = buffer.register_part(&nic, start..end, IOVA + 0x101, Access::FULL)?;

    for range in [start - 1..start + 15, end - 15..end + 1] {
        for op in [Op::WRITE, Op::READ] {
            nic.post(&nic.connect()?, op, region.at(range.clone()))?
                .denied()?;
        }
        for op in [Op::Local(Verb::Write), Op::RECEIVE] {
            nic.post(&nic.connect()?, op, region.at(range.clone()))?
                .fail()?;
        }
    }
    // One byte of each of these words is outside.
    for (verb, word) in [(Verb::FetchAdd, start - 1), (Verb::AtomicWrite, end - 7)] {
        nic.post(
            &nic.connect()?,
            Op::Remote(verb),
            region.at(word..word + 16),
        )?
        .denied()?;
    }
    nic.verify();
    buffer.verify()?;

    nic.run(&nic.connect()?, Op::WRITE, region.at(start..end))?;
    buffer.verify()
}

fn missing_rights(exporter: Exporter) -> Outcome {
    let (nic, buffer) = (Nic::open()?, Buffer::new(exporter, SIZE)?);
    let working = nic.connect()?;
    let rights = [
        (Access::REMOTE_READ, &[Verb::Read][..]),
        (Access::REMOTE_WRITE, &[Verb::Write, Verb::AtomicWrite]),
        (Access::REMOTE_ATOMIC, &[Verb::FetchAdd, Verb::Swap]),
    ];
    for (right, verbs) in rights {
        let with = buffer.register_part(&nic, 0..SIZE, IOVA, Access::LOCAL_WRITE | right)?;
        let without = buffer.register_part(&nic, 0..SIZE, IOVA, Access::FULL - right)?;
        for &verb in verbs {
            nic.run(&working, Op::Remote(verb), with.at(8..108))?;
            nic.post(&nic.connect()?, Op::Remote(verb), without.at(8..108))?
                .denied()?;
            buffer.verify()?;
        }
    }

    let none = buffer.register_part(&nic, 0..SIZE, IOVA, Access::empty())?;
    nic.run(&working, Op::Local(Verb::Send), none.at(8..108))?;
    nic.post(&nic.connect()?, Op::Local(Verb::Read), none.at(8..108))?
        .denied()?;
    nic.post(&nic.connect()?, Op::RECEIVE, none.at(8..108))?
        .fail()?;
    buffer.verify()
}

pub fn read_only_fd(exporter: Exporter) -> Outcome {
    let nic = Nic::open()?;
    let fd = match exporter.export(SIZE)? {
        (_, Some(handle)) => {
            handle.fill(0..SIZE, fresh_pattern())?;
            handle.export_read_only()?
        }
        (_, None) => dmabuf::from_heap(SIZE, false)?,
    };
    let register = |access| nic.domain.register_dmabuf(0, SIZE, IOVA, &fd, access);
    fails(register(Access::LOCAL_WRITE), Errno::ACCESS);
    fails(
        register(Access::LOCAL_WRITE | Access::REMOTE_WRITE),
        Errno::ACCESS,
    );
    fails(
        register(Access::LOCAL_WRITE | Access::REMOTE_ATOMIC),
        Errno::ACCESS,
    );

    let view = View::adopt(Mapping::read_only(&fd, 0, SIZE)?);
    let mut region = Registered::new(register(Access::REMOTE_READ)?, 0, &view);
    fails(region.region.change_access(Access::FULL), Errno::OPNOTSUPP);
    let pair = nic.connect()?;
    nic.run(&pair, Op::READ, region.at(3..5000))?;
    nic.run(&pair, Op::Local(Verb::Write), region.at(5..6000))?;
    nic.post(&pair, Op::WRITE, region.at(3..100))?.denied()?;
    view.verify();
    Ok(())
}

/// Each is first done on ordinary memory, to show that the request itself is sound.
fn windows_flush_and_rereg(exporter: Exporter) -> Outcome {
    let (nic, buffer) = (Nic::open()?, Buffer::new(exporter, SIZE)?);
    let mut region = buffer.register(&nic)?;
    let host = View::host(SIZE)?;
    let address = host.mapping.as_ptr().addr() as u64;
    let access = Access::FULL | Access::MW_BIND | Access::FLUSH_GLOBAL;
    let mut control = nic
        .domain
        .register(&host.mapping, 0..SIZE, address, access)?;

    assert_eq!(bind_window(&nic, &control)?, Status::SUCCESS);
    assert_eq!(bind_window(&nic, &region.region)?, Status::MW_BIND_ERR);

    assert_eq!(flush(&nic, &control, Flush::Global)?, Status::SUCCESS);
    assert_eq!(
        flush(&nic, &region.region, Flush::Global)?,
        Status::REM_ACCESS_ERR
    );
    assert_eq!(
        flush(&nic, &region.region, Flush::Persistent)?,
        Status::REM_ACCESS_ERR
    );

    control.change_access(Access::FULL)?;
    for access in [
        Access::FULL | Access::MW_BIND | Access::FLUSH_GLOBAL,
        Access::REMOTE_READ,
    ] {
        fails(region.region.change_access(access), Errno::OPNOTSUPP);
    }
    nic.run(&nic.connect()?, Op::WRITE, region.at(1..5000))?;
    buffer.verify()
}

fn bind_window(nic: &Nic, region: &Region) -> Outcome<Status> {
    let (pair, mut window) = (nic.connect()?, Window::new(region)?);
    window.bind(&pair.requester, 1, 0..PAGE, Access::REMOTE_READ)?;
    status(&pair)
}

fn flush(nic: &Nic, region: &Region, kind: Flush) -> Outcome<Status> {
    let pair = nic.connect()?;
    pair.requester.post(
        1,
        Request::Flush {
            at: region.remote(0),
            len: PAGE,
            kind,
        },
    )?;
    status(&pair)
}

fn status(pair: &Pair) -> Outcome<Status> {
    let completion = pair.requester.completions().wait(PATIENCE)?;
    Ok(completion
        .ok_or_else(|| Stop::fail("no completion"))?
        .status)
}
