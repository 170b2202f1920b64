// SPDX-License-Identifier: GPL-2.0

//! SEND and RECV on datagram queue pairs.

use verbs::{AddressHandle, Completion, QueuePair, Request, Status};

use crate::{
    catalog::{Group, add},
    support::*,
};

const HEADER: usize = QueuePair::DATAGRAM_HEADER;

pub fn tests(group: &Group) {
    let group = group.features(&[Feature::Datagrams]);
    add!(group, &Exporter::any() => datagrams);
    add!(group, datagram_tells_its_header);
    add!(group.features(&[Feature::SoftRoce]), Exporter::GPUSIM => datagram_from_revoked, datagram_into_revoked);
}

struct Link {
    sender: QueuePair,
    receiver: QueuePair,
    route: AddressHandle,
}

impl Link {
    fn new(nic: &Nic) -> Outcome<Self> {
        Ok(Self {
            sender: QueuePair::datagram(&nic.domain, &nic.completion_queue()?, nic.gid)?,
            receiver: QueuePair::datagram(&nic.domain, &nic.completion_queue()?, nic.gid)?,
            route: AddressHandle::new(&nic.domain, nic.gid, nic.gid.address)?,
        })
    }

    /// Posts a receive and a send, and returns the status of the send.
    fn send(&self, from: &[Span], to: &Span) -> Outcome<Status> {
        self.receiver.receive(1, &[to.sge()])?;
        let from = &from.iter().map(Span::sge).collect::<Vec<_>>();
        let (route, number) = (&self.route, self.receiver.endpoint().number);
        self.sender.post(
            2,
            Request::SendTo {
                from,
                route,
                number,
            },
        )?;
        Ok(completion(&self.sender)?.status)
    }
}

fn completion(queue: &QueuePair) -> Outcome<Completion> {
    queue
        .completions()
        .wait(PATIENCE)?
        .ok_or_else(|| Stop::fail("no completion"))
}

fn datagrams(exporter: Exporter) -> Outcome {
    let (nic, buffer) = (Nic::open()?, Buffer::new(exporter, 3 * EXTENT)?);
    let (region, link) = (buffer.register(&nic)?, Link::new(&nic)?);
    let own = nic
        .gid
        .address
        .to_ipv4_mapped()
        .expect("the address is IPv4")
        .octets();

    for len in [1, 1021, 4096] {
        // The last two put the border inside the payload and inside the header.
        let targets = [7, 2 * EXTENT - HEADER - len / 2, 2 * EXTENT - 19];
        for start in targets {
            let (from, to) = (nic.host(len), start..start + HEADER + len);
            assert_eq!(
                link.send(&[from.clone()], &region.at(to.clone()))?,
                Status::SUCCESS
            );
            let got = completion(&link.receiver)?;
            assert_eq!((got.status, got.len), (Status::SUCCESS, HEADER + len));

            // Of the header, we know that it ends with the source and destination addresses.
            let mut expected = buffer.view.mapping.read(start..start + HEADER - 8);
            expected.extend([&own[..], &own, &from.expected()].concat());
            region.at(to).expect(&expected);
            buffer.verify()?;
        }

        let from = [
            region.at(across(EXTENT, len - len / 4)),
            region.at(3..3 + len / 4),
        ];
        let to = nic.host(HEADER + len);
        assert_eq!(link.send(&from, &to)?, Status::SUCCESS);
        let got = completion(&link.receiver)?;
        assert_eq!((got.status, got.len), (Status::SUCCESS, HEADER + len));
        let header = nic.peek(to.range.start..to.range.start + HEADER);
        to.expect(&[header, from[0].expected(), from[1].expected()].concat());
        nic.verify();
    }
    Ok(())
}

fn datagram_from_revoked(exporter: Exporter) -> Outcome {
    let (nic, buffer) = (Nic::open()?, Buffer::new(exporter, 4 * PAGE)?);
    let (region, link) = (buffer.register(&nic)?, Link::new(&nic)?);
    buffer.gpu().revoke()?;
    assert_eq!(
        link.send(&[region.at(1..101)], &nic.host(HEADER + 100))?,
        Status::LOC_PROT_ERR
    );
    nic.verify();
    Ok(())
}

fn datagram_into_revoked(exporter: Exporter) -> Outcome {
    let (nic, buffer) = (Nic::open()?, Buffer::new(exporter, 4 * PAGE)?);
    let (region, link) = (buffer.register(&nic)?, Link::new(&nic)?);
    buffer.gpu().revoke()?;
    assert_eq!(
        link.send(&[nic.host(100)], &region.at(1..HEADER + 101))?,
        Status::SUCCESS
    );
    assert_eq!(completion(&link.receiver)?.status, Status::LOC_PROT_ERR);
    Ok(())
}

/// UCX goes by this to find the address in the header, and drops a datagram if it finds none.
fn datagram_tells_its_header() -> Outcome {
    const IPV4: u8 = 2;

    let nic = Nic::open()?;
    let link = Link::new(&nic)?;
    assert_eq!(
        link.send(&[nic.host(8)], &nic.host(HEADER + 8))?,
        Status::SUCCESS
    );
    let entry = link.receiver.completions().wait_entry(PATIENCE)?;
    assert_eq!(entry.map(|it| it.service_level & 7), Some(IPV4));
    Ok(())
}
