// SPDX-License-Identifier: GPL-2.0

//! What else happens to a connection while a move holds up one of its ends.

use std::{thread, time::Duration};

use gpusim::{Move, Placement};
use verbs::{Path, Status};

use crate::{
    runner::{Group, add},
    support::{gpu::Stalled, *},
};

pub fn tests(group: &mut Group) {
    add!(
        group,
        retried_atomic_has_its_result,
        retried_read_before_an_empty_write,
        error_state_during_wait_flushes,
    );
}

/// Posts `batch` on one connection during a move that is long enough for many retransmissions.
fn retried(batch: &[(Op, usize)]) -> Outcome {
    let (nic, buffer) = (Nic::open()?, Buffer::new(Exporter::Vram, EXTENT)?);
    let region = buffer.register(&nic)?;
    let pair = nic.connect_with(Path {
        retry_count: 7,
        timeout: 11,
        ..Path::default()
    })?;

    for _ in 0..4 {
        let slow = Move::to(Placement::Vram).after(Duration::from_millis(600));
        buffer.gpu().start_move(slow)?;
        let mut posted = Vec::new();
        for (n, &(op, len)) in batch.iter().enumerate() {
            let start = n * 16 * PAGE + 1;
            posted.push(nic.post(&pair, op, region.at(start..start + len))?);
        }
        posted.into_iter().try_for_each(Pending::finish)?;
        nic.verify();
    }
    buffer.verify()
}

/// Each duplicate of the WRITE draws a plain ACK that has the atomic's sequence number.
fn retried_atomic_has_its_result() -> Outcome {
    retried(&[(Op::WRITE, 10 * PAGE), (Op::Remote(Verb::FetchAdd), 16)])
}

fn retried_read_before_an_empty_write() -> Outcome {
    retried(&[(Op::READ, 100), (Op::WRITE, 0)])
}

fn error_state_during_wait_flushes() -> Outcome {
    let (nic, buffer) = (Nic::open()?, Buffer::new(Exporter::Vram, EXTENT)?);
    let region = buffer.register(&nic)?;
    let _stalled = Stalled::start(buffer.gpu())?;

    for verb in [Verb::Write, Verb::Read, Verb::FetchAdd] {
        let mut pair = nic.connect()?;
        let mut pending = nic.post(&pair, Op::Local(verb), region.at(1..100))?;
        thread::sleep(Duration::from_millis(300));
        pair.requester.fail()?;
        assert_eq!(pending.status()?, Status::WR_FLUSH_ERR, "{verb:?}");
    }
    Ok(())
}
