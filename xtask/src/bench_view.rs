//! Runs the benchmark of the timeline's server.

use anyhow::Result;

#[derive(clap::Args)]
pub struct Options {
    /// The size of the trace. It and its tables go in the temporary folder, and are removed
    #[arg(long, default_value_t = 10_000_000)]
    events: u64,
}

pub fn run(options: &Options) -> Result<()> {
    crate::bench_import::run_program("bench-view", options.events)
}
