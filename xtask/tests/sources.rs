// SPDX-License-Identifier: GPL-2.0

//! The tarballs, once the archive has lost them. Every address here is a server of the test's own.

use anyhow::Result;
use peerbuf::{
    env::{
        builder::Builder,
        cache,
        checkout::Checkout,
        sources::{self, Project, pins},
    },
    source::tree,
};
use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    thread,
};
use tempfile::TempDir;

/// Serves `body` as rdma-core's file in the snapshots, claiming `length` bytes, and nothing else.
fn serve(file: Option<(Vec<u8>, usize)>) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    let wanted = format!("GET /file/{} ", pins::RDMA_CORE.sha1);
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: String = lines.take_while(|line| !line.is_empty()).collect();
            let (status, body, length) = match &file {
                Some((body, length)) if request.starts_with(&wanted) => {
                    ("200 OK", &body[..], *length)
                }
                _ => ("404 Not Found", &[][..], 0),
            };
            let head = format!(
                "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
            );
            let _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
    });
    Ok(url)
}

/// A cache that has only the root, and the good tarball of `project`.
fn start(project: Project) -> Result<(TempDir, PathBuf)> {
    let (builder, dir) = (Builder::open(&Checkout::find()?)?, tempfile::tempdir()?);
    let (cache, _) = cache::claim(&dir.path().join("cache"))?;
    symlink(builder.cache.join("roots"), cache.join("roots"))?;
    let tarball = sources::provide(&builder.cache, &builder.root, project.pin())?;
    Ok((dir, tarball.path))
}

/// Has the harness make a tree of `project`, and returns its error, if any.
fn fetch(dir: &Path, project: Project, server: &str, folder: &str) -> Result<Option<String>> {
    let output = Command::new(env!("CARGO_BIN_EXE_peerbuf"))
        .args(["patches", "edit", "--project", project.name()])
        .arg(dir.join("tree"))
        .envs([("PEERBUF_MIRROR", server), ("PEERBUF_SNAPSHOTS", server)])
        .envs([("PEERBUF_SOURCES", folder), ("no_proxy", "127.0.0.1")])
        .env("PEERBUF_CACHE", dir.join("cache"))
        .output()?;
    let error = String::from_utf8(output.stderr)?;
    Ok((!output.status.success()).then_some(error))
}

#[test]
#[ignore = "needs the Debian root"]
fn only_the_right_file_is_taken_from_the_snapshots() -> Result<()> {
    let (dir, tarball) = start(Project::RdmaCore)?;
    let good = fs::read(tarball)?;
    let (size, half) = (good.len(), good[..good.len() / 2].to_vec());
    let mut wrong = good.clone();
    wrong[size / 2] ^= 1;
    for (file, cause) in [
        (None, "404"),
        (Some((half.clone(), size)), "Failed to fetch"),
        (Some((half, size / 2)), "cut short or wrong"),
        (Some((wrong, size)), "cut short or wrong"),
    ] {
        let error = fetch(dir.path(), Project::RdmaCore, &serve(file)?, "")?.unwrap();
        let line = error
            .lines()
            .find(|it| it.contains("from Debian's snapshots"));
        assert!(line.is_some_and(|it| it.contains(cause)), "{error}");
        assert!(!dir.path().join("cache/downloads").exists());
    }
    let server = serve(Some((good, size)))?;
    assert_eq!(fetch(dir.path(), Project::RdmaCore, &server, "")?, None);
    assert!(dir.path().join("tree/providers/rxe/rxe.c").exists());
    Ok(())
}

#[test]
#[ignore = "needs the Debian root"]
fn only_the_right_file_is_taken_from_a_folder() -> Result<()> {
    let ((dir, tarball), server) = (start(Project::RdmaCore)?, serve(None)?);
    let (folder, name) = (dir.path().to_str().unwrap(), pins::RDMA_CORE.file());
    let attempt = |project| fetch(dir.path(), project, &server, folder);
    assert!(
        attempt(Project::RdmaCore)?
            .unwrap()
            .contains(&format!("has no {name}"))
    );
    fs::write(dir.path().join(&name), "wrong")?;
    assert!(
        attempt(Project::RdmaCore)?
            .unwrap()
            .contains("cut short or wrong")
    );

    let linux = dir.path().join("linux-7.3.8.tar.gz");
    fs::copy(&tarball, linux)?;
    assert!(
        attempt(Project::Linux)?
            .unwrap()
            .contains("not those of Linux")
    );

    fs::copy(tarball, dir.path().join(name))?;
    assert_eq!(attempt(Project::RdmaCore)?, None);
    Ok(())
}

/// kernel.org's tarball is imitated: it is Debian's, with a file for each path that Debian removes.
#[test]
#[ignore = "packs and unpacks Linux"]
fn slow_a_tarball_with_what_debian_removes_is_taken_for_its_content() -> Result<()> {
    let (dir, _) = start(Project::Linux)?;
    let pristine = tree::pristine(&Builder::open(&Checkout::find()?)?, Project::Linux)?;
    let script = r#"cp -a "$0" linux && for path; do echo text >"linux/$path"; done
        tar -I 'gzip -1' -cf linux-7.3.8.tar.gz linux"#;
    let mut pack = Command::new("sh");
    pack.args(["-ec", script])
        .arg(pristine)
        .args(pins::LINUX_REMOVED);
    assert!(pack.current_dir(&dir).status()?.success());

    let (cache, folder) = (dir.path().join("cache"), dir.path());
    let configure = Command::new(env!("CARGO_BIN_EXE_peerbuf"))
        .args(["build", "--config-only"])
        .envs([("PEERBUF_CACHE", &*cache), ("PEERBUF_SOURCES", folder)])
        .status()?;
    assert!(configure.success());
    assert!(
        !cache
            .join("build/linux/pristine")
            .join(pins::LINUX_REMOVED[0])
            .exists()
    );
    Ok(())
}
