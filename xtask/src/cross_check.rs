//! Shows that one `.wasm` file gives the same bytes on two architectures.
//!
//! The end-to-end tests record each plugin and replay it. Told of a worker built for aarch64, they replay it there
//! too: that worker compiles the file to Arm code and runs it, under qemu-user.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cross::{self, Arch, Profile};
use crate::repository;

const WORKER: &str = "hiprofiler-bare-worker";

pub fn run() -> Result<()> {
    ensure!(
        env::consts::ARCH != "aarch64",
        "this compares aarch64 with the machine that it runs on: use an x86_64 one"
    );
    let emulator = Command::new("qemu-aarch64").arg("--version").output();
    emulator.context("cannot run qemu-aarch64: run `apt-get install qemu-user`")?;
    let worker = cross::build(WORKER, Arch::Aarch64, Profile::Dev)?.join(WORKER);
    let mut tests = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    tests.args(["test", "--package=hiprofiler", "--test=e2e", "--", "--nocapture", "replay::"]);
    // `CI` makes a test that would be skipped fail.
    tests.env("HIPROFILER_AARCH64_WORKER", worker).env("CI", "1").current_dir(repository());
    ensure!(tests.status()?.success(), "the cross-check failed");
    Ok(())
}
