// SPDX-License-Identifier: GPL-2.0

//! The GPU drivers that QEMU can run. They are in every kernel's config, but few tests need them.
//!
//! So the kernel's build skips their folder, which is then built as if it were a user's driver.

use super::{kconfig::Config, kunit::Suite};
use crate::env::files;
use anyhow::Result;
use std::path::Path;

pub const FOLDER: &str = "drivers/gpu/drm";
/// QEMU's model of qxl.
pub const PACKAGE: &str = "qemu-system-modules-spice";

const PREFIX: &str = "CONFIG_DRM";
const SUITE: &str = "ttm_map_cpu";
const SUITE_OPTION: &str = "CONFIG_DRM_TTM_MAP_CPU_KUNIT_TEST";

/// Whether a user's fragments ask for DRM, which the kernel's build must then include.
pub fn is_named_in(config: &Config) -> bool {
    config.iter().any(|(name, _)| name.starts_with(PREFIX))
}

/// The variables that make the makefiles skip DRM's modules. The code still sees the options.
pub fn skipping(config: &Config) -> Vec<String> {
    let modules = (config.iter()).filter(|&(name, value)| name.starts_with(PREFIX) && value == "m");
    modules.map(|(name, _)| format!("{name}=")).collect()
}

/// Our KUnit suite among the modules. It is read from its source, to be listed before it is built.
pub fn suite(src: &Path, config: &Config) -> Result<Option<Suite>> {
    if config.get(SUITE_OPTION) != "m" {
        return Ok(None);
    }
    let module = format!("{SUITE}_test");
    let text = files::read_text(&src.join(format!("{FOLDER}/ttm/tests/{module}.c")))?;
    let case = |line: &str| {
        let name = line
            .trim()
            .strip_prefix("KUNIT_CASE(")?
            .strip_suffix("),")?;
        Some(name.to_owned())
    };
    Ok(Some(Suite {
        name: SUITE.into(),
        module: Some(module),
        cases: text.lines().filter_map(case).collect(),
        drm: true,
        ..Suite::default()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_modules_of_drm_are_skipped() {
        let text = "CONFIG_DRM=m\nCONFIG_DRM_TTM=m\nCONFIG_DRM_PANEL=y\nCONFIG_TUN=m\n";
        let config = Config::parse(text).unwrap();
        assert_eq!(skipping(&config), ["CONFIG_DRM=", "CONFIG_DRM_TTM="]);
        assert!(is_named_in(&config));
        assert!(!is_named_in(&Config::parse("CONFIG_TUN=m").unwrap()));
    }
}
