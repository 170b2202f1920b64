// SPDX-License-Identifier: GPL-2.0

//! The profiles, and their config fragments.

use crate::{checkout::Checkout, files};
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Profile {
    /// With KASAN, lockdep, kmemleak and the other checkers
    #[default]
    Debug,
    /// Without them
    Fast,
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Debug => "debug",
            Self::Fast => "fast",
        }
    }

    fn fragments(self) -> &'static [&'static str] {
        match self {
            Self::Debug => &["base", "debug"],
            Self::Fast => &["base"],
        }
    }
}

/// The code that maps a dma-buf for a NIC's DMA.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Importer {
    /// The series' own
    #[default]
    Rust,
    /// Upstream's umem_dmabuf.c
    C,
}

impl Importer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::C => "c",
        }
    }
}

/// Which kernel to build. The importers share a profile's output folder, and differ in `ib_core`.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Flavour {
    /// The kernel's configuration
    #[arg(long, value_enum, default_value_t)]
    pub profile: Profile,
    /// The dma-buf importer for devices that do DMA
    #[arg(long, value_enum, default_value_t)]
    pub importer: Importer,
}

impl From<Profile> for Flavour {
    fn from(profile: Profile) -> Self {
        Self {
            profile,
            ..Self::default()
        }
    }
}

/// Options by name, with `n` for one that is not set.
#[derive(Default, Serialize)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    /// What a flavour asks for.
    pub fn requested(checkout: &Checkout, flavour: Flavour) -> Result<Self> {
        Self::from_fragments(checkout, flavour.profile.fragments(), flavour.importer)
    }

    pub fn from_fragments(checkout: &Checkout, names: &[&str], importer: Importer) -> Result<Self> {
        let choice = importer.name().to_uppercase();
        let mut config = Self::parse(&format!("CONFIG_INFINIBAND_DMABUF_DMA_{choice}=y"))?;
        for name in names {
            let path = format!("tools/testing/configs/{name}.config");
            let fragment = Self::parse(&files::read_text(&checkout.join(&path))?);
            config
                .0
                .extend(fragment.with_context(|| format!("reading {path}"))?.0);
        }
        Ok(config)
    }

    pub fn parse(text: &str) -> Result<Self> {
        let mut options = BTreeMap::new();
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            let unset = line
                .strip_prefix("# ")
                .and_then(|l| l.strip_suffix(" is not set"));
            let option = match unset.filter(|name| name.starts_with("CONFIG_")) {
                Some(name) => Some((name, "n")),
                None if line.is_empty() || line.starts_with('#') => continue,
                None => line.split_once('=').filter(|_| line.starts_with("CONFIG_")),
            };
            let (name, value) = option
                .with_context(|| format!("line {number} is not CONFIG_NAME=value: {line}"))?;
            options.insert(name.to_owned(), value.to_owned());
        }
        Ok(Self(options))
    }

    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("n", String::as_str)
    }

    pub fn text(&self) -> String {
        self.0
            .iter()
            .map(|(name, value)| format!("{name}={value}\n"))
            .collect()
    }

    /// Fails unless Kconfig's result has every one of these options as it was asked for.
    pub fn ensure_kept_in(&self, resolved: &Self) -> Result<()> {
        let dropped: Vec<_> = (self.0.iter())
            .filter(|(name, value)| resolved.get(name) != *value)
            .map(|(name, value)| format!("  {name}={value} came out as {}", resolved.get(name)))
            .collect();
        ensure!(
            dropped.is_empty(),
            "Kconfig did not keep these options. Check their names and what they depend on:\n{}",
            dropped.join("\n")
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_option_that_kconfig_dropped_or_changed_is_named() {
        let asked = "CONFIG_A=y\nCONFIG_B=m\nCONFIG_C=y\n# CONFIG_D is not set\nCONFIG_E=n\n";
        let asked = Config::parse(asked).unwrap();
        let got = Config::parse("# A comment\nCONFIG_A=y\nCONFIG_B=y\nCONFIG_D=y\n").unwrap();
        let error = asked.ensure_kept_in(&got).unwrap_err().to_string();
        let expected = [
            "  CONFIG_B=m came out as y",
            "  CONFIG_C=y came out as n",
            "  CONFIG_D=n came out as y",
        ];
        assert_eq!(error.lines().skip(1).collect::<Vec<_>>(), expected);
        asked
            .ensure_kept_in(&Config::parse(&asked.text()).unwrap())
            .unwrap();
    }

    #[test]
    fn a_line_that_is_no_option_is_named() {
        let error = Config::parse("CONFIG_A=y\nKASAN=y\n").err().unwrap();
        assert_eq!(
            error.to_string(),
            "line 2 is not CONFIG_NAME=value: KASAN=y"
        );
    }
}
