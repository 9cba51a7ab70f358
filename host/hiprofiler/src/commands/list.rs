//! `hiprofiler list`: the events that this user can sample and count here.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use hiprofiler_perf_probe::{Family, available_events, features};
use hiprofiler_text::for_terminal;

use crate::messages;

#[derive(clap::Args)]
pub struct Options {
    /// Only these sorts of event
    #[arg(value_name = "SORT", conflicts_with = "show_features")]
    sorts: Vec<Sort>,
    /// List what the sampler can do here, in simpleperf's words, in place of the events
    #[arg(long)]
    show_features: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Sort {
    Hw,
    Sw,
    Cache,
    Tracepoint,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    if options.show_features {
        features().iter().try_for_each(|feature| writeln!(out, "{feature}"))?;
        return Ok(out.flush().map(|()| ExitCode::SUCCESS)?);
    }
    let available = available_events();
    let sorts = [
        (Sort::Hw, Family::Hardware, "hardware"),
        (Sort::Sw, Family::Software, "software"),
        (Sort::Cache, Family::Cache, "hw-cache"),
        (Sort::Tracepoint, Family::Tracepoint, "tracepoint"),
    ];
    for (_, family, title) in sorts.into_iter().filter(|it| options.sorts.is_empty() || options.sorts.contains(&it.0)) {
        writeln!(out, "List of {title} events:")?;
        for (_, names) in available.events.iter().filter(|event| event.0 == family) {
            let line = format!("  {:28} {}", names[0], names[1..].join(", "));
            writeln!(out, "{}", for_terminal(line.trim_end()))?;
        }
        writeln!(out)?;
    }
    out.flush()?;
    available.notes.iter().for_each(|note| messages::warning(note));
    Ok(ExitCode::SUCCESS)
}
