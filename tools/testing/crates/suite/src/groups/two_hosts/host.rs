// SPDX-License-Identifier: GPL-2.0

//! Which of the two guests this is, and its soft-RoCE device on the link.

use std::{fs, net::Ipv4Addr, path::Path};

use crate::support::{Nic, Outcome, Stop, link::tool};

/// From a block that is reserved for documentation.
pub const ADDRESSES: [Ipv4Addr; 2] = [
    Ipv4Addr::new(198, 51, 100, 1),
    Ipv4Addr::new(198, 51, 100, 2),
];

const DEVICE: &str = "rxe_wire";
const LINK: &str = "eth0";

/// This guest's number, 0 or 1, and its device. The first test of a boot makes the device.
pub fn open() -> Outcome<(usize, Nic)> {
    let host = number()?;
    if !Path::new("/sys/class/infiniband").join(DEVICE).exists() {
        tool(&format!(
            "ip address replace {}/24 dev {LINK}",
            ADDRESSES[host]
        ))?;
        tool(&format!("ip link set {LINK} up"))?;
        tool(&format!("rdma link add {DEVICE} type rxe netdev {LINK}"))?;
    }
    Ok((host, Nic::named(DEVICE)?))
}

fn number() -> Outcome<usize> {
    let cmdline = fs::read_to_string("/proc/cmdline")?;
    let mut words = cmdline.split_whitespace();
    match words.find_map(|word| word.strip_prefix("peerbuf.host=")) {
        Some("0") => Ok(0),
        Some("1") => Ok(1),
        _ => Err(Stop::Skip(
            "there is no second guest; run `cargo xtask qemu-test two_hosts::`".into(),
        )),
    }
}
