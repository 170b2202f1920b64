// SPDX-License-Identifier: GPL-2.0

//! What an ordinary program meets under `run`.

use super::PEERBUF;
use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process_group};
use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Read},
    os::unix::{
        fs::symlink,
        process::{CommandExt, ExitStatusExt},
    },
    process::{Command, Stdio},
};
use xshell::{Shell, cmd};

#[test]
#[ignore = "boots the guest"]
fn a_program_finds_what_it_would_on_a_distribution() -> Result<()> {
    let share = tempfile::tempdir()?;
    let dir = share.path().canonicalize()?;
    fs::write(dir.join("calls.c"), include_str!("../../fixtures/calls.c"))?;
    symlink(dir.join("calls.c"), dir.join("link.c"))?;
    fs::write(dir.join("input"), vec![0; 8 << 20])?;
    // The first child keeps the input open, and never reads it.
    let script = r#"setsid sleep 1000 <&0 &
        echo "$A|$PASSED|$(nproc)|$(awk '/MemTotal/ { print ($2 > 4 * 2^20) }' /proc/meminfo)"
        cc link.c -o /tmp/calls && exec /tmp/calls"#;
    let output = Command::new(PEERBUF)
        .args([
            "run",
            "--cpus=3",
            "--memory=6G",
            "--env=A=b=c $d",
            "--env=PASSED",
        ])
        .arg("--share")
        .arg(&dir)
        .args(["--", "bash", "-c", script])
        .env("PASSED", "on")
        .stdin(File::open(dir.join("input"))?)
        .output()?;
    let stderr = String::from_utf8(output.stderr)?;
    let expected = "b=c $d|on|3|1\nall calls work\n";
    assert_eq!(String::from_utf8(output.stdout)?, expected, "{stderr}");
    assert_eq!(output.status.code(), Some(132), "{stderr}");
    assert!(
        stderr.contains("SIGILL") && stderr.contains("-march=native"),
        "{stderr}"
    );
    Ok(())
}

#[test]
#[ignore = "boots the guest"]
fn ctrl_c_reaches_the_programs_trap_and_then_ends_the_harness() -> Result<()> {
    let script = "trap 'echo trapped; trap - INT; kill -INT $$' INT; sleep 1000 & echo ready; wait";
    let mut run = Command::new(PEERBUF)
        .args(["run", "--", "sh", "-c", script])
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut output, mut text) = (BufReader::new(run.stdout.take().unwrap()), String::new());
    output.read_line(&mut text)?;
    kill_process_group(Pid::from_child(&run), Signal::INT)?;
    output.read_to_string(&mut text)?;
    assert_eq!(text, "ready\ntrapped\n");
    assert_eq!(run.wait()?.signal(), Some(Signal::INT.as_raw()));
    Ok(())
}

#[test]
#[ignore = "boots the guest"]
fn sigterm_gives_the_terminal_back_even_if_the_program_ignores_it() -> Result<()> {
    let (sh, dir) = (Shell::new()?, tempfile::tempdir()?);
    sh.change_dir(&dir);
    let script = r#"stty -g >before
        "$PEERBUF" run --share . -- sh -c 'trap "" TERM; touch up; sleep 1000' </dev/tty &
        while [ ! -e up ] && kill -0 $!; do sleep 1; done
        stty -g >during; kill $!; wait $!; echo $? >status; stty -g >after"#;
    let on_terminal = cmd!(sh, "script --quiet --command {script} /dev/null");
    let log = on_terminal
        .env("PEERBUF", PEERBUF)
        .env("SHELL", "/bin/sh")
        .read()?;
    let [before, during, after, status] =
        ["before", "during", "after", "status"].map(|name| sh.read_file(name).unwrap());
    assert_ne!(before, during, "{log}");
    assert_eq!((after, &*status), (before, "143\n"), "{log}");
    Ok(())
}
