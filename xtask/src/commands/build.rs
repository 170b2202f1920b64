// SPDX-License-Identifier: GPL-2.0

//! `cargo xtask build`.

use super::SUCCESS;
use crate::{
    build::{Builder, image::Image, kconfig::Flavour, kernel::Kbuild},
    checkout::Checkout,
};
use anyhow::Result;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    flavour: Flavour,
    /// Only check that Kconfig keeps every option of the profile
    #[arg(long)]
    config_only: bool,
}

pub fn main(checkout: &Checkout, options: &Options) -> Result<u8> {
    if options.config_only {
        Kbuild::new(&Builder::open(checkout)?, options.flavour)?.configure()?;
    } else {
        Image::build(checkout, options.flavour, false)?;
    }
    Ok(SUCCESS)
}
