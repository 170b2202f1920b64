// SPDX-License-Identifier: GPL-2.0

//! Brings up the devices that tests and users' programs expect.

use anyhow::{Context, Result, bail, ensure};
use std::{
    fs,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

/// An address reserved for documentation, on a link that leads nowhere.
const ADDRESS: &str = "192.0.2.1/24";
/// [`ADDRESS`] as sysfs prints it in the GID table.
const GID: &str = "0000:0000:0000:0000:0000:ffff:c000:0201";
const PATIENCE: Duration = Duration::from_secs(30);

/// Polls for something that the kernel does in the background.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(found) = probe() {
            return Ok(found);
        }
        thread::sleep(Duration::from_millis(10));
    }
    bail!("{what} did not appear in {} s", PATIENCE.as_secs())
}

fn run(program: &str, args: &[&str]) -> Result<()> {
    let output = Command::new(program).args(args).output();
    let output = output.with_context(|| format!("starting {program}"))?;
    ensure!(
        output.status.success(),
        "`{program} {}` failed: {}",
        args.join(" "),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

pub fn load_modules(modules: &[String]) -> Result<()> {
    let mut args = vec!["--all"];
    args.extend(modules.iter().map(String::as_str));
    run("modprobe", &args)
}

pub fn bring_up(modules: &[String], nodes: &[String]) -> Result<()> {
    load_modules(modules)?;

    let batch = "/run/links";
    let links =
        format!("link set lo up\naddress add {ADDRESS} dev dummy0\nlink set dummy0 mtu 9000 up\n");
    fs::write(batch, links)?;
    run("ip", &["-batch", batch])?;
    let add = ["link", "add", "rxe0", "type", "rxe", "netdev", "dummy0"];
    run("rdma", &add)?;
    wait_for("the IPv4 GID of rxe0", || {
        // The table has 1024 entries, and a new link fills the first two.
        (0..2).find(|index| {
            fs::read_to_string(format!("/sys/class/infiniband/rxe0/ports/1/gids/{index}"))
                .is_ok_and(|gid| gid.trim() == GID)
        })
    })?;

    for node in nodes {
        wait_for(node, || Path::new(node).exists().then_some(()))?;
    }
    Ok(())
}
