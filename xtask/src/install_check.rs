//! Shows that a commit has all that `cargo install --git` needs, with nothing from a checkout.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::repository;
use crate::tools::{output_of, succeed, target_folder};

pub fn run() -> Result<()> {
    let commit = output_of(Command::new("git").args(["rev-parse", "HEAD"]).current_dir(repository()))?;
    let site = tempfile::tempdir()?;
    let in_site = |program: &str| {
        let mut command = Command::new(program);
        command.current_dir(&site).env("HIPROFILER_HOME", site.path().join("home"));
        command
    };
    let mut cargo = in_site(env!("CARGO"));
    cargo.args(["install", "--locked", "--debug", "--root=.", "--rev", commit.trim(), "hiprofiler"]);
    // Other people's crates need not be built again.
    cargo
        .arg("--target-dir")
        .arg(target_folder())
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("CARGO_INCREMENTAL", "0");
    succeed(cargo.arg("--git").arg(format!("file://{}", repository().display())))?;

    let installed = |name: &str| in_site(&site.path().join("bin").join(name).to_string_lossy());
    for name in ["hiprofiler_cmd", "hiprofilerd"] {
        ensure!(output_of(installed(name).arg("--version"))?.starts_with(name), "{name} is some other program");
    }
    succeed(installed("hiprofiler").args(["record", "--memory", "--duration=1", "-o", "t.hiprof"]))?;
    let sql = "SELECT count(*) > 0 AS found FROM sys_mem_measure";
    let answer = output_of(installed("hiprofiler").args(["query", "--format=csv", "t.hiprof", sql]))?;
    ensure!(answer == "found\n1\n", "the trace has no memory counters: {answer}");
    succeed(installed("hiprofiler").args(["plugin", "new", "mine"]))?;
    ensure!(site.path().join("mine/hiprofiler-sdk/wit").is_dir(), "the program lacks the SDK");
    println!("ok  commit {} installs, records and makes a plugin's project", commit.trim());
    Ok(())
}
