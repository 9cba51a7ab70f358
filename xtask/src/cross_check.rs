//! Shows that one `.wasm` file gives the same bytes on three architectures.
//!
//! The end-to-end tests record each plugin and replay it. Told of workers built for Arm, they replay it there too,
//! under qemu-user: aarch64's compiles the file to machine code, and armv7's interprets it.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cross::{self, Arch, Profile};
use crate::repository;

const WORKER: &str = "hiprofiler-bare-worker";

pub fn run() -> Result<()> {
    ensure!(env::consts::ARCH == "x86_64", "this compares Arm with the machine that it runs on: use an x86_64 one");
    let mut tests = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    for arch in [Arch::Aarch64, Arch::Armv7] {
        let emulator = format!("qemu-{}", arch.emulated_name());
        let found = Command::new(&emulator).arg("--version").output();
        found.with_context(|| format!("cannot run {emulator}: run `apt-get install qemu-user`"))?;
        let worker = cross::build(WORKER, arch, Profile::Dev)?.join(WORKER);
        tests.env(format!("HIPROFILER_WORKER_{}", arch.emulated_name()), worker);
    }
    tests.args(["test", "--workspace", "--test=e2e", "--", "--nocapture", "replay::"]);
    // `CI` makes a test that would be skipped fail.
    tests.env("CI", "1").current_dir(repository());
    ensure!(tests.status()?.success(), "the cross-check failed");
    Ok(())
}
