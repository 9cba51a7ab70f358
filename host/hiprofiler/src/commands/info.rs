//! `hiprofiler info`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use hiprofiler_client::messages;

#[derive(clap::Args)]
pub struct Options {
    /// The trace
    file: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    hiprofiler_reader::info(&options.file, options.json, &mut std::io::stdout().lock(), &mut messages::warning)?;
    Ok(ExitCode::SUCCESS)
}
