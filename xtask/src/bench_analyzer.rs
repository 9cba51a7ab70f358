//! Runs the analyzer's benchmarks, which are programs of their own so that they are optimised.

use std::process::Command;

use anyhow::Result;

use crate::repository;
use crate::tools::{succeed, target_folder};

#[derive(clap::Args)]
pub struct Import {
    /// The size of the trace. It and its tables go in the temporary folder, and are removed
    #[arg(long, default_value_t = 2000)]
    megabytes: u64,
}

#[derive(clap::Args)]
pub struct View {
    /// The size of the trace. It and its tables go in the temporary folder, and are removed
    #[arg(long, default_value_t = 10_000_000)]
    events: u64,
}

pub fn import(options: &Import) -> Result<()> {
    run("hiprofiler-import-bench", options.megabytes)
}

pub fn view(options: &View) -> Result<()> {
    run("bench-view", options.events)
}

fn run(program: &str, size: u64) -> Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--release", "--package=hiprofiler", "--package=hiprofiler-import-bench"]);
    succeed(cargo.current_dir(repository()))?;
    succeed(Command::new(target_folder().join("release").join(program)).arg(size.to_string()))
}
