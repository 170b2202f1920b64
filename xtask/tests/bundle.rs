// SPDX-License-Identifier: GPL-2.0

//! A bundle, made and used by the shell steps of the example's workflow.

use anyhow::{Context, Result};
use peerbuf::env::{
    builder::Builder,
    checkout::Checkout,
    files::{self, File},
};
use std::{fs, path::Path};
use xshell::{Shell, cmd};
use yaml_rust2::YamlLoader;

#[path = "guest/publish.rs"]
mod publish;

const WORKFLOW: &str = "examples/c/.github/workflows/gpu-direct.yml";

/// The shell steps of a job.
fn steps(checkout: &Checkout, job: &str) -> Result<Vec<String>> {
    let workflow = YamlLoader::load_from_str(&files::read_text(&checkout.join(WORKFLOW))?)?;
    let steps = workflow[0]["jobs"][job]["steps"].as_vec();
    let scripts = steps.context("no steps")?.iter().map(|it| &it["run"]);
    Ok(scripts
        .filter_map(|it| it.as_str().map(Into::into))
        .collect())
}

/// Runs them as GitHub does, but that they may not change this machine.
fn run_job(sh: &Shell, checkout: &Checkout, job: &str) -> Result<()> {
    for script in steps(checkout, job)? {
        let shellcheck = Builder::open(checkout)?.root.command("shellcheck");
        shellcheck
            .args(["--shell=bash", "-"])
            .stdin(&script)
            .run()?;
        let script = format!("sudo() {{ :; }}\n{script}");
        cmd!(sh, "bash -ec {script}").quiet().run()?;
    }
    Ok(())
}

#[test]
#[ignore = "writes a bundle, and boots it"]
fn slow_a_machine_with_only_the_bundle_runs_the_projects_tests_and_ours() -> Result<()> {
    let (checkout, sh, scratch) = (Checkout::find()?, Shell::new()?, tempfile::tempdir()?);
    let [repo, project, cache] = ["repo", "my project", "cache"].map(|it| scratch.path().join(it));
    publish::publish(&checkout, &repo)?;
    files::mirror(
        &files::read_tree(&checkout.join("examples/c"), File::read)?,
        &project,
    )?;
    sh.change_dir(&project);
    sh.set_var("RUNNER_TEMP", scratch.path());
    sh.set_var("PEERBUF_REPOSITORY", format!("file://{}", repo.display()));
    sh.set_var(
        "PEERBUF_REVISION",
        cmd!(sh, "git -C {repo} rev-parse HEAD").read()?,
    );
    sh.set_var("PEERBUF_PROFILE", "debug");
    sh.set_var(
        "CARGO_TARGET_DIR",
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("workflow"),
    );
    sh.set_var("CARGO_MANIFEST_DIR", "");
    run_job(&sh, &checkout, "bundle")?;
    fs::remove_dir_all(&repo)?;

    sh.set_var("PEERBUF_CACHE", &cache);
    run_job(&sh, &checkout, "test")?;
    let junit = sh.read_file("build/junit.xml")?;
    let junit = roxmltree::Document::parse(&junit)?;
    let count = |name| junit.root_element().attribute(name);
    assert_eq!(["tests", "failures"].map(count), [Some("1"), Some("0")]);

    let [peerbuf, file] =
        ["bin/peerbuf", "guest.bundle"].map(|it| scratch.path().join("peerbuf").join(it));
    let tests = ["gpusim::usage_is_counted::vram", "drm::qxl::every_verb"];
    let json = cmd!(
        sh,
        "{peerbuf} qemu-test --bundle {file} --jobs 2 --json - {tests...}"
    )
    .read()?;
    let json: serde_json::Value = serde_json::from_str(&json)?;
    for (index, name) in tests.into_iter().enumerate() {
        let test = &json["tests"][index];
        assert_eq!([&test["name"], &test["status"]], [name, "pass"]);
    }
    let log = Path::new(json["console_log"].as_str().context("no log")?);
    assert!(log.with_file_name("console-job1.log").exists());
    for unused in ["roots", "downloads", "packaged", "build/linux"] {
        assert!(!cache.join(unused).exists(), "{unused}");
    }

    let options = "--hosts 2 --gpu-api cuda --moves 20ms --package hello --require-dmabuf";
    let script = r#"hello; [ "$PEERBUF_HOST" = 0 ] || { sleep 5; set -- "$PEERBUF_PEER"; }
        ib_write_bw --use_cuda=0 --use_cuda_dmabuf -x 1 -n 20 -F "$@" >&2"#;
    let run = cmd!(sh, "{peerbuf} run --bundle {file}").args(options.split(' '));
    let output = run.args(["--", "sh", "-c", script]).read()?;
    assert_eq!(output.matches("Hello, world!").count(), 2, "{output}");
    Ok(())
}
