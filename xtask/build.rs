// SPDX-License-Identifier: GPL-2.0

//! Lists the files that an installed `peerbuf` carries, for `src/env/checkout/embedded.rs`.

#[path = "src/env/files/clutter.rs"]
mod clutter;
#[path = "src/env/checkout/layout.rs"]
mod layout;

use layout::{CARRIED, LINKS, MANIFEST_LINK};
use std::{
    collections::BTreeMap,
    env,
    error::Error,
    fmt::Write,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const NO_LINKS: &str = "this checkout has text files in the place of symbolic links. Clone it \
    again with `git clone -c core.symlinks=true`, on a file system that has links";

/// Where each file is now, by its path in a checkout.
type Sources = BTreeMap<PathBuf, PathBuf>;

/// Whether an entry of this package's own folder is code, or something that cargo has put there.
fn is_code(name: &str) -> bool {
    let code = [LINKS, "README.md", "build.rs", "fixtures", "src", "tests"];
    code.contains(&name) || name.starts_with('.') || name.starts_with("Cargo.")
}

fn collect(source: &Path, path: &Path, sources: &mut Sources) -> Result<()> {
    if clutter::is_clutter(source) {
        return Ok(());
    }
    if source.is_dir() {
        for entry in fs::read_dir(source)? {
            let name = entry?.file_name();
            collect(&source.join(&name), &path.join(name), sources)?;
        }
    } else if path.ends_with(MANIFEST_LINK) {
        sources.insert(path.with_file_name("Cargo.toml"), source.to_owned());
    } else {
        sources.insert(path.to_owned(), source.to_owned());
    }
    Ok(())
}

fn sources(package: &Path) -> Result<Sources> {
    // `cargo package` has replaced each link with what it pointed to.
    let in_checkout = package.join(LINKS).join(CARRIED[0]).is_symlink();
    let top = package.join(if in_checkout { ".." } else { LINKS });
    let mut sources = Sources::new();
    for path in CARRIED {
        println!("cargo::rerun-if-changed={}", top.join(path).display());
        collect(&top.join(path), path.as_ref(), &mut sources)?;
    }
    if in_checkout {
        println!("cargo::rerun-if-changed={}", package.display());
    }
    for entry in fs::read_dir(package)? {
        let name = entry?.file_name();
        if !is_code(&name.to_string_lossy()) {
            let path = Path::new("xtask").join(&name);
            collect(&package.join(name), &path, &mut sources)?;
        }
    }
    Ok(sources)
}

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if Path::new(LINKS).join("patches").is_file() {
        return Err(NO_LINKS.into());
    }
    let mut list = String::new();
    if env::var_os("CARGO_FEATURE_EMBEDDED").is_some() {
        for (path, source) in sources(env::var("CARGO_MANIFEST_DIR")?.as_ref())? {
            let meta = fs::metadata(&source).map_err(|e| format!("{}: {e}", source.display()))?;
            let executable = meta.permissions().mode() & 0o100 != 0;
            let (path, source) = (path.to_string_lossy(), source.to_string_lossy());
            writeln!(
                list,
                "({path:?}, {executable}, include_bytes!({source:?})),"
            )?;
        }
    }
    let out = Path::new(&env::var("OUT_DIR")?).join("embedded.rs");
    Ok(fs::write(out, format!("&[\n{list}]"))?)
}
