// SPDX-License-Identifier: GPL-2.0

//! Generates the bindings from the driver's uapi header, and those for mm's own interfaces.

use std::{env, error::Error, path::Path};

const HEADER: &str = "../../../../rust/include/uapi/misc/gpusim_svm.h";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={HEADER}");
    bindgen::builder()
        .header(HEADER)
        .allowlist_item("(gpusim_svm|GPUSIM_SVM|GPUSIM_IOCTL_SVM)_.*")
        .derive_default(true)
        .derive_partialeq(true)
        .generate_comments(false)
        .generate()?
        .write_to_file(Path::new(&env::var("OUT_DIR")?).join("sys.rs"))?;

    println!("cargo::rerun-if-changed=src/mm.h");
    bindgen::builder()
        .header("src/mm.h")
        .allowlist_item("MM_.*|pin_longterm_test|uffd_msg|uffdio_(api|register|copy|writeprotect)")
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false)
        .wrap_unsafe_ops(true)
        .generate()?
        .write_to_file(Path::new(&env::var("OUT_DIR")?).join("mm.rs"))?;
    Ok(())
}
