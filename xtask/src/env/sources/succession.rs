// SPDX-License-Identifier: GPL-2.0

//! Finds a release in Debian's index, or the one that has taken its place.

use crate::env::{archive::BACKPORTS, root::SUITE};
use anyhow::{Context, Result};

#[derive(Clone, Copy)]
pub enum Succession {
    /// The root's release of Debian has it, and keeps to its branch.
    Branch,
    /// Only the suites that follow upstream have it, where a release stays for weeks.
    Next,
}

impl Succession {
    /// Each is asked alone, since any of them may be gone.
    pub fn suites(self) -> [&'static str; 2] {
        match self {
            Self::Branch => [SUITE, BACKPORTS],
            Self::Next => ["forky", "sid"],
        }
    }

    /// The Debian version of the release that follows `pinned`.
    pub fn successor<'a>(self, records: &'a str, pinned: &str) -> Result<&'a str> {
        match self {
            Self::Branch => choose(records, pinned),
            Self::Next => oldest_since(records, pinned).context("it has no later release"),
        }
    }
}

/// The Debian version of the release `pinned`.
pub fn exactly<'a>(records: &'a str, pinned: &str) -> Result<&'a str> {
    let found = versions(records).find(|version| version.split('-').next() == Some(pinned));
    found.context("it does not have that release")
}

fn versions(records: &str) -> impl Iterator<Item = &str> + Clone {
    records.lines().filter_map(|l| l.strip_prefix("Version: "))
}

/// The Debian version of the pinned release, or else of the first one after it.
fn oldest_since<'a>(records: &'a str, pinned: &str) -> Option<&'a str> {
    let numbers = |version: &str| -> Option<Vec<u32>> {
        let upstream = version.split('-').next()?;
        upstream.split('.').map(|part| part.parse().ok()).collect()
    };
    let pinned = numbers(pinned)?;
    let releases = versions(records).filter_map(|version| Some((numbers(version)?, version)));
    let oldest = releases.filter(|(release, _)| *release >= pinned).min();
    oldest.map(|(_, version)| version)
}

/// The Debian version of the pinned release, or else of the newest one on its branch.
fn choose<'a>(records: &'a str, pinned: &str) -> Result<&'a str> {
    let (branch, _) = pinned.rsplit_once('.').unwrap_or((pinned, ""));
    let versions = versions(records);
    let rank = |version: &'a str| {
        let upstream = version.split('-').next()?;
        let point: u32 = match upstream.strip_prefix(branch)? {
            "" => 0,
            rest => rest.strip_prefix('.')?.parse().ok()?,
        };
        Some((upstream == pinned, point, version))
    };
    let best = versions.clone().filter_map(rank).max();
    best.map(|(_, _, version)| version).with_context(|| {
        let offered = versions.collect::<Vec<_>>().join(", ");
        format!("the archive has no {branch}.y release any more, only: {offered}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offering(versions: &[&str]) -> String {
        let record = |version| format!("Package: any\nVersion: {version}\n\n");
        versions.iter().map(record).collect()
    }

    fn chosen(versions: &[&str]) -> Result<String> {
        choose(&offering(versions), "7.3.8").map(str::to_owned)
    }

    #[test]
    fn a_current_release_is_the_pinned_one_or_the_next_and_never_an_older_one() {
        for (versions, expected) in [
            (&["66.0-1", "65.0-2", "56.1-1"][..], Some("65.0-2")),
            (&["100.0-1", "67.0-1", "66.0~rc1-1"], Some("67.0-1")),
            (&["66.0-1", "65.1-1"], Some("65.1-1")),
            (&["64.9-1", "7.0-1"], None),
        ] {
            assert_eq!(oldest_since(&offering(versions), "65.0"), expected);
        }
    }

    #[test]
    fn the_pinned_release_wins_while_it_is_there() {
        let versions = ["7.3.9-1", "7.3.8-1~bpo13+1", "6.12.8-1"];
        assert_eq!(chosen(&versions).unwrap(), "7.3.8-1~bpo13+1");
    }

    #[test]
    fn then_the_newest_of_its_branch_does() {
        let versions = [
            "7.3.9-1",
            "7.3.10-2",
            "7.3-1",
            "7.3~rc7-1",
            "7.4.1-1",
            "7.30.11-1",
        ];
        assert_eq!(chosen(&versions).unwrap(), "7.3.10-2");
    }

    #[test]
    fn another_branch_is_never_taken() {
        let error = chosen(&["7.4.1-1"]).unwrap_err().to_string();
        assert_eq!(
            error,
            "the archive has no 7.3.y release any more, only: 7.4.1-1"
        );
    }
}
