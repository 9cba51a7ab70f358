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
    let status = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["run", "--quiet", "--release", "--package", "hiprofiler-import-bench", "--"])
        .arg(options.megabytes.to_string())
        .current_dir(repository())
        .status()?;
    ensure!(status.success(), "the benchmark failed");
    Ok(())
}
