//! `hiprofiler diff`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use hiprofiler_profile::diff::{Diff, Scale};
use hiprofiler_profile::{Key, Profile};
use hiprofiler_text::for_terminal;

use crate::{analysis, profiles};

#[derive(clap::Args)]
pub struct Options {
    /// The first trace
    before: PathBuf,
    /// The second
    after: PathBuf,
    /// What a row is, among comm, pid, tid, dso, symbol and line
    #[arg(long, value_name = "KEYS", value_delimiter = ',', default_value = "symbol")]
    sort: Vec<Key>,
    /// Compare the weights themselves, and not their shares of each trace. Heaps always are
    #[arg(long)]
    absolute: bool,
    /// How many changes are shown
    #[arg(long, value_name = "N", default_value = "30", value_parser = clap::value_parser!(u32).range(1..))]
    top: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    range: analysis::Range,
    #[command(flatten)]
    stacks: profiles::Stacks,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let read = |file: &PathBuf| -> Result<(Profile, bool)> {
        let trace = options.stacks.open(file)?;
        analysis::warn_of_losses(&trace);
        let profile = options.range.of(&trace).and_then(|range| options.stacks.profile(&trace, range));
        let is_heap = options.stacks.heap_weight(&trace).is_some();
        profile.map(|profile| (profile, is_heap)).with_context(|| format!("cannot compare {}", file.display()))
    };
    let ((before, is_heap), (after, _)) = (read(&options.before)?, read(&options.after)?);
    ensure!(
        before.measure == after.measure,
        "one trace measures {} and the other {}: choose with --event or --weight",
        for_terminal(&before.measure),
        for_terminal(&after.measure)
    );
    let scale = if options.absolute || is_heap { Scale::Absolute } else { Scale::Normalised };
    let diff = Diff::new([&before, &after], &options.sort, scale, options.top as usize);
    let out = &mut BufWriter::new(io::stdout().lock());
    if options.json {
        hiprofiler_records::json::write(&serde_json::to_value(&diff)?, out)?;
        writeln!(out)?;
    } else {
        diff.write(out)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
