//! Runs the analyzer's benchmarks, which are programs of their own so that only the analyzer needs an optimised build.

use std::process::Command;

use anyhow::Result;

use crate::repository;
use crate::tools::succeed;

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
    cargo.args(["run", "--quiet", "--release", "--package", "hiprofiler-import-bench", "--bin", program, "--"]);
    succeed(cargo.arg(size.to_string()).current_dir(repository()))
}
