// SPDX-License-Identifier: GPL-2.0

//! The process that sets the stage, kills workers, and decides when the run is over.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use gpusim::Placement;

use super::{
    crew::Crew,
    tally::{Meter, Tally},
};
use crate::support::{MIB, Outcome, PeerAccess, Stop, gpu};

/// The VRAM that is left to the workers. With so little, it is cheap to fill.
const ROOM: usize = 2 * MIB;
const TICK: Duration = Duration::from_millis(250);
/// The taint flags of a bad page or a KASAN report, an oops, a WARN and a soft lockup.
const BAD_TAINT: u64 = (1 << 5) | (1 << 7) | (1 << 9) | (1 << 14);

/// Tells from the time and the counts so far whether the run is over.
pub type Goal<'a> = &'a dyn Fn(Duration, &Tally) -> Outcome<bool>;

struct Supervisor {
    crew: Crew,
    meter: Meter,
    peer_access: Option<PeerAccess>,
}

pub fn run(seed: u64, goal: Goal<'_>) -> Outcome {
    println!("The seed is {seed}");
    fastrand::seed(seed);
    let device = gpu::open_idle(gpu::SMALL)?;
    let filler = device.alloc(device.info()?.vram_size as usize - ROOM, Placement::Vram)?;
    filler.pin(Placement::Vram)?;

    let mut supervisor = Supervisor {
        crew: Crew::new(seed)?,
        meter: Meter::new(&device)?,
        peer_access: PeerAccess::find()?,
    };
    let outcome = supervisor.supervise(goal);
    // This is printed after a success too, since the harness may yet find a report or a leak.
    supervisor.crew.debrief();
    outcome.and(supervisor.tally().map(|tally| println!("{tally}")))
}

impl Supervisor {
    fn supervise(&mut self, goal: Goal<'_>) -> Outcome {
        let (start, old_taint) = (Instant::now(), taint()?);
        let within = |millis| Instant::now() + Duration::from_millis(fastrand::u64(millis));
        let next_kill = || within(4_000..12_000);
        let (mut kill, mut switch, mut report) = (next_kill(), start, start);
        self.crew.start()?;
        loop {
            self.crew.inspect()?;
            // The harness has the report. Stopping keeps the operations that led to it.
            if taint()? & !old_taint & BAD_TAINT != 0 {
                return Err(Stop::fail("the kernel has reported a fault"));
            }
            let (now, tally) = (Instant::now(), self.tally()?);
            if goal(start.elapsed(), &tally)? {
                return self.crew.dismiss();
            }
            // If the guest dies, the harness still has recent counts.
            if now >= report {
                println!("{tally}");
                report = now + Duration::from_secs(10);
            }
            if now >= kill && self.crew.kill_one()? {
                kill = next_kill();
            }
            if let Some(peer_access) = self.peer_access.as_mut().filter(|_| now >= switch) {
                peer_access.switch()?;
                switch = within(500..3_000);
            }
            thread::sleep(TICK);
        }
    }

    fn tally(&self) -> Outcome<Tally> {
        self.meter.read(&self.crew, self.peer_access.as_ref())
    }
}

fn taint() -> Outcome<u64> {
    let text = fs::read_to_string("/proc/sys/kernel/tainted")?;
    Ok(text.trim().parse()?)
}
