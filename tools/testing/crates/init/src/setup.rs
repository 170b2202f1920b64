// SPDX-License-Identifier: GPL-2.0

//! Brings up the devices that tests and users' programs expect.

use anyhow::{Context, Result, bail, ensure};
use std::{
    fs,
    net::{Ipv4Addr, Ipv6Addr},
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

/// An address reserved for documentation, on a link that leads nowhere.
const ALONE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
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

/// One of two guests has `linked` for its address, and its rxe0 on the link between them.
pub fn bring_up(modules: &[String], nodes: &[String], linked: Option<Ipv4Addr>) -> Result<()> {
    load_modules(modules)?;
    let (address, link) = linked.map_or((ALONE, "dummy0"), |address| (address, "eth0"));
    wait_for(link, || {
        Path::new("/sys/class/net")
            .join(link)
            .exists()
            .then_some(())
    })?;

    let batch = "/run/links";
    let links = format!(
        "link set lo up\naddress add {address}/24 dev {link}\nlink set {link} mtu 9000 up\n"
    );
    fs::write(batch, links)?;
    run("ip", &["-batch", batch])?;
    // If this address came while rxe0 is being added, it could take the index of the IPv4 GID.
    wait_for("the link-local address", || {
        let addresses = fs::read_to_string("/proc/net/if_inet6");
        addresses.map_or(true, |it| it.contains(link)).then_some(())
    })?;
    run(
        "rdma",
        &["link", "add", "rxe0", "type", "rxe", "netdev", link],
    )?;
    wait_for("the IPv4 GID of rxe0", || {
        // The table has 1024 entries, and a new link fills the first two.
        (0..2).find(|index| {
            fs::read_to_string(format!("/sys/class/infiniband/rxe0/ports/1/gids/{index}"))
                .is_ok_and(|gid| gid.trim().parse::<Ipv6Addr>() == Ok(address.to_ipv6_mapped()))
        })
    })?;

    for node in nodes {
        wait_for(node, || Path::new(node).exists().then_some(()))?;
    }
    Ok(())
}
