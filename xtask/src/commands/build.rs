// SPDX-License-Identifier: GPL-2.0

//! `cargo xtask build`.

use super::SUCCESS;
use crate::{
    build::{Builder, image::Image, kconfig::Profile, kernel::Kbuild},
    checkout::Checkout,
};
use anyhow::Result;

#[derive(clap::Args)]
pub struct Options {
    /// The kernel's configuration
    #[arg(long, value_enum, default_value_t)]
    profile: Profile,
    /// Only check that Kconfig keeps every option of the profile
    #[arg(long)]
    config_only: bool,
}

pub fn main(checkout: &Checkout, options: &Options) -> Result<u8> {
    if options.config_only {
        Kbuild::new(&Builder::open(checkout)?, options.profile)?.configure()?;
    } else {
        Image::build(checkout, options.profile, false)?;
    }
    Ok(SUCCESS)
}
