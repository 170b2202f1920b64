// SPDX-License-Identifier: GPL-2.0

//! A worker process: its memory, its connections and its main loop.

use std::{panic, process};

use rustix::process::{Signal, set_parent_process_death_signal};
use verbs::{Mtu, Path};

use super::{
    area::{Area, Kind, Site},
    board::{Count, Desk},
    lifetime::Event,
};
use crate::support::{
    Nic, Outcome, Pair, Stop,
    child::{Channel, Role},
    gpu,
};

pub const WORKER: Role = Role {
    name: "stress-worker",
    main,
};

/// The areas of a worker. Each is of one of the kinds in its row, as is each that replaces it.
const AREAS: [&[Kind]; 6] = [
    &[Kind::Host],
    &[Kind::OnDemand],
    &[Kind::Movable],
    &[Kind::Movable],
    &[Kind::Movable],
    &[Kind::Pinned, Kind::Udmabuf, Kind::Heap],
];
pub const HOST: usize = 0;
pub const ON_DEMAND: usize = 1;

/// The MTU and the retry count of each connection.
const PATHS: [(Mtu, u8); 3] = [
    (Mtu::Bytes1024, 6),
    (Mtu::Bytes1024, 7),
    (Mtu::Bytes4096, 6),
];

const ROUNDS_PER_CHECK: usize = 4;
const ROUNDS_PER_EVENT: usize = 24;

pub struct Worker {
    pub pairs: Vec<Pair>,
    pub areas: Vec<Area>,
    pub site: Site,
    created: usize,
}

fn main(channel: Channel) -> Outcome {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let (Some(board), Some(index), Some(seed)) = (
        channel.receive_fd()?,
        channel.receive()?,
        channel.receive()?,
    ) else {
        return Err(Stop::fail("the supervisor has hung up"));
    };
    let desk = Desk::map(board, index as usize)?;
    desk.note(format_args!("start process {}", process::id()));
    fastrand::seed(seed);

    // A failure is on the board at once, so that a SIGKILL cannot hide it. It skips the teardown,
    // which may hang after one.
    let (witness, print) = (desk.clone(), panic::take_hook());
    panic::set_hook(Box::new(move |info| {
        witness.add(Count::Failures, 1);
        eprint!("worker {index}:");
        print(info);
        process::exit(1);
    }));
    let mut worker = Worker::new(desk).expect("cannot start");
    worker.work().expect("cannot go on");
    Ok(())
}

impl Worker {
    fn new(desk: Desk) -> Outcome<Self> {
        let device = gpu::open(gpu::SMALL)?;
        let site = Site {
            nic: Nic::open()?,
            svm: gpu::svm_of(&device)?,
            device,
            desk,
        };
        let pairs = (0..PATHS.len()).map(|index| connect(&site, index));
        let areas = (0..AREAS.len()).map(|index| create(&site, index, index));
        Ok(Self {
            pairs: pairs.collect::<Outcome<_>>()?,
            areas: areas.collect::<Outcome<_>>()?,
            created: AREAS.len(),
            site,
        })
    }

    fn work(&mut self) -> Outcome {
        let (mut rounds, first_event) = (0, fastrand::usize(..Event::CYCLE.len()));
        while self.site.desk.get(Count::Dismissed) == 0 {
            self.round()?;
            rounds += 1;
            if rounds % ROUNDS_PER_CHECK == 0 {
                self.areas[rounds / ROUNDS_PER_CHECK % AREAS.len()].check_all(&self.site)?;
            }
            if rounds % ROUNDS_PER_EVENT == 0 {
                let turn = first_event + rounds / ROUNDS_PER_EVENT;
                self.undergo(Event::CYCLE[turn % Event::CYCLE.len()])?;
            }
        }
        let mut areas = self.areas.iter();
        areas.try_for_each(|area| area.check_all(&self.site))
    }

    /// The index of a random area among those that suit.
    pub fn choose(&self, suits: impl Fn(&Area) -> bool) -> Option<usize> {
        let indices = (0..self.areas.len()).filter(|&index| suits(&self.areas[index]));
        fastrand::choice(indices.collect::<Vec<_>>())
    }

    /// Drops an area, and puts a new one in its place.
    pub fn renew(&mut self, index: usize) -> Outcome {
        let area = create(&self.site, index, self.created)?;
        self.created += 1;
        self.site
            .desk
            .note(format_args!("drop {}", self.areas[index]));
        self.areas[index] = area;
        Ok(())
    }

    pub fn reconnect(&mut self, index: usize) -> Outcome {
        self.pairs[index] = connect(&self.site, index)?;
        Ok(())
    }
}

fn create(site: &Site, index: usize, number: usize) -> Outcome<Area> {
    let kinds = AREAS[index];
    Area::new(site, kinds[fastrand::usize(..kinds.len())], number)
}

fn connect(site: &Site, index: usize) -> Outcome<Pair> {
    site.desk.note(format_args!("connect pair {index}"));
    let (mtu, retry_count) = PATHS[index];
    site.nic.connect_with(Path {
        mtu,
        retry_count,
        ..Path::default()
    })
}
