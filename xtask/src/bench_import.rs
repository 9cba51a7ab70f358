//! Runs the analyzer's benchmark, which is a program of its own so that only the analyzer needs an optimised build.

use std::env;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::repository;

#[derive(clap::Args)]
pub struct Options {
    /// The size of the trace. It and its tables go in the temporary folder, and are removed
    #[arg(long, default_value_t = 2000)]
    megabytes: u64,
}

pub fn run(options: &Options) -> Result<()> {
    run_program("hiprofiler-import-bench", options.megabytes)
}

/// Builds and runs one of the programs of analyzer/bench.
pub fn run_program(name: &str, size: u64) -> Result<()> {
    let status = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["run", "--quiet", "--release", "--package", "hiprofiler-import-bench", "--bin", name, "--"])
        .arg(size.to_string())
        .current_dir(repository())
        .status()?;
    ensure!(status.success(), "the benchmark failed");
    Ok(())
}
