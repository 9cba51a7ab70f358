//! `hiprofiler query`.

use std::io::{self, BufWriter, Read};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use hiprofiler_sql::{Database, Format};

use hiprofiler_client::traces;

#[derive(clap::Args)]
pub struct Options {
    /// The trace, or a folder with the parts of a split capture
    file: PathBuf,
    /// One SQLite statement, or - to read it from standard input. `SELECT name FROM sqlite_schema` lists the tables
    #[arg(allow_hyphen_values = true)]
    sql: String,
    /// table, csv, json, or rows, which keeps every type for programs
    #[arg(long, default_value = "table")]
    format: Format,
    /// A folder with binaries or debug files, which give names and lines. May be repeated
    #[arg(long, value_name = "DIR")]
    symfs: Vec<PathBuf>,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let sql = if options.sql == "-" { standard_input()? } else { options.sql };
    let trace = traces::open_part(&options.file, &options.symfs, &traces::Range::default())?;
    traces::warn_of_losses(&trace);
    Database::new(&trace)?.query(&sql, options.format, &mut BufWriter::new(io::stdout().lock()))?;
    Ok(ExitCode::SUCCESS)
}

fn standard_input() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).context("cannot read the query from standard input")?;
    Ok(hiprofiler_encoding::decode_text(&bytes))
}
