// SPDX-License-Identifier: GPL-2.0

//! Keeps the links in `xtask/data` in step with the checkout.

use super::layout::{CARRIED, LINKS, MANIFEST_LINK};
use crate::env::files;
use std::{
    collections::BTreeMap,
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

/// Where each link points, by its path in [`LINKS`].
type Links = BTreeMap<PathBuf, PathBuf>;

/// One link for `path`, or for each of its entries if cargo would find a package in it.
fn link(top: &Path, path: &Path, links: &mut Links) {
    let is_manifest = |path: &Path| path.ends_with("Cargo.toml");
    let inside = files::list(&top.join(path)).unwrap();
    if inside.iter().any(|file| is_manifest(file.as_ref())) {
        let mut entries: Vec<_> = inside.iter().filter_map(|f| f.split('/').next()).collect();
        entries.dedup();
        for entry in entries {
            link(top, &path.join(entry), links);
        }
        return;
    }
    let up = "../".repeat(path.components().count() + 1);
    let name = match is_manifest(path) {
        true => path.with_file_name(MANIFEST_LINK),
        false => path.to_owned(),
    };
    links.insert(name, Path::new(&up).join(path));
}

#[test]
fn the_package_links_to_every_file_that_the_program_carries() {
    let package = Path::new(super::BUILT_IN);
    let dir = package.join(LINKS);
    let mut wanted = Links::new();
    for path in CARRIED {
        link(package.parent().unwrap(), path.as_ref(), &mut wanted);
    }
    if env::var_os("UPDATE_LINKS").is_some() {
        files::remove(&dir).unwrap();
        for (name, target) in &wanted {
            fs::create_dir_all(dir.join(name).parent().unwrap()).unwrap();
            symlink(target, dir.join(name)).unwrap();
        }
    }
    let read = |name: String| {
        let target = fs::read_link(dir.join(&name)).unwrap_or_default();
        (PathBuf::from(name), target)
    };
    let found: Links = files::list(&dir).unwrap().into_iter().map(read).collect();
    let all = wanted.keys().chain(found.keys());
    let wrong: Vec<_> = all.filter(|it| wanted.get(*it) != found.get(*it)).collect();
    assert!(
        wrong.is_empty(),
        "these links in xtask/{LINKS} are missing or stale: {wrong:?}\n\
         Run `UPDATE_LINKS=1 cargo test --lib links`, and commit the result."
    );
}
