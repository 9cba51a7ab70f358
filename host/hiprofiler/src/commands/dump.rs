//! `hiprofiler dump`.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use hiprofiler_client::messages;

#[derive(clap::Args)]
pub struct Options {
    /// The trace
    file: PathBuf,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    hiprofiler_reader::dump(&options.file, &mut out, &mut messages::warning)?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
