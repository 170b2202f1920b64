// SPDX-License-Identifier: GPL-2.0

//! Generates the bindings from the uapi headers.

use std::{env, error::Error, path::Path};

const HEADERS: [&str; 3] = [
    "../../../../rust/include/uapi/misc/edu_dmabuf.h",
    "src/vfio.h",
    "src/drm.h",
];

fn main() -> Result<(), Box<dyn Error>> {
    for header in HEADERS {
        println!("cargo::rerun-if-changed={header}");
    }
    bindgen::builder()
        .headers(HEADERS)
        .allowlist_item("(edu_dmabuf|EDU_DMABUF|peer|PEER)_.*")
        .derive_default(true)
        .generate_comments(false)
        .generate()?
        .write_to_file(Path::new(&env::var("OUT_DIR")?).join("sys.rs"))?;
    Ok(())
}
