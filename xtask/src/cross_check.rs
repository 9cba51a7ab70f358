//! Shows that one `.wasm` file gives the same bytes on two architectures.
//!
//! The end-to-end tests record each plugin and replay it. Told of a worker built for aarch64, they replay it there
//! too: that worker compiles the file to Arm code and runs it, under qemu-user.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use hiprofiler_plugin_build::toolchain::{self, PINNED_RUST};

use crate::repository;

const TARGET: &str = "aarch64-unknown-linux-gnu";
const WORKER: &str = "hiprofiler-bare-worker";
const LINKER: &str = "aarch64-linux-gnu-gcc";

pub fn run() -> Result<()> {
    ensure!(
        env::consts::ARCH != "aarch64",
        "this compares aarch64 with the machine that it runs on: use an x86_64 one"
    );
    for program in [LINKER, "qemu-aarch64"] {
        Command::new(program).arg("--version").output().with_context(|| {
            format!("cannot run {program}: run `apt-get install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user`")
        })?;
    }
    let worker = build_worker()?;
    let mut tests = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    tests.args(["test", "--package=hiprofiler", "--test=e2e", "--", "--nocapture", "replay::"]);
    // `CI` makes a test that would be skipped fail.
    tests.env("HIPROFILER_AARCH64_WORKER", worker).env("CI", "1").current_dir(repository());
    ensure!(tests.status()?.success(), "the cross-check failed");
    Ok(())
}

fn build_worker() -> Result<PathBuf> {
    let rust = toolchain::install_pinned()?;
    let target_folder = repository().join("target/cross");
    let mut cargo = toolchain::cargo(&rust);
    cargo.args(["build", "-Zbuild-std", "--target", TARGET, "--package", WORKER, "--target-dir"]).arg(&target_folder);
    cargo.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", library_sources()?);
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", LINKER);
    ensure!(cargo.current_dir(repository()).status()?.success(), "the worker could not be built for aarch64");
    Ok(target_folder.join(TARGET).join("debug").join(WORKER))
}

/// The standard library is built from source for aarch64. Its sources stay outside the pinned toolchain, where
/// their presence would change the paths in the built-in plugins.
fn library_sources() -> Result<PathBuf> {
    let prefix = toolchain::pinned_folder().with_file_name(format!("rust-src-{PINNED_RUST}"));
    let sources = prefix.join("lib/rustlib/src/rust/library");
    if !sources.is_dir() {
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "-c", "conda-forge", &format!("rust-src={PINNED_RUST}")]);
        let status = micromamba.arg("--prefix").arg(&prefix).status().context("cannot run micromamba")?;
        ensure!(status.success(), "micromamba could not install rust-src in {}", prefix.display());
    }
    Ok(sources)
}
