//! `hiprofiler list`: the events that this user can sample and count here.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use hiprofiler_perf_probe::{Availability, Family, available_events, features};
use hiprofiler_text::for_terminal;
use serde::{Deserialize, Serialize};

use crate::errand::Errand;
use hiprofiler_client::connection::Target;
use hiprofiler_client::messages;

#[derive(clap::Args)]
pub struct Options {
    /// Only these sorts of event
    #[arg(value_name = "SORT", conflicts_with = "show_features")]
    sorts: Vec<Sort>,
    /// List what the sampler can do here, in simpleperf's words, in place of the events
    #[arg(long)]
    show_features: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Sort {
    Hw,
    Sw,
    Cache,
    Tracepoint,
}

/// What one machine has.
#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    /// Each with the kernel's number for its sort, and all its spellings.
    events: Vec<(u32, Vec<String>)>,
    features: Vec<String>,
    notes: Vec<String>,
}

impl Listing {
    pub fn read() -> Self {
        let Availability { events, notes } = available_events();
        let events = events.into_iter().map(|(family, names)| (family as u32, names)).collect();
        Self { events, features: features().into_iter().map(String::from).collect(), notes }
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let mut show = |listing: Listing| write(&listing, options, &mut std::io::BufWriter::new(std::io::stdout().lock()));
    match &options.target.remote {
        Some(remote) => {
            hiprofiler_client::block_on(Errand::<()>::List.send(remote, || Ok(std::future::pending()), &mut show))?
        }
        None => show(Listing::read())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn write(listing: &Listing, options: &Options, out: &mut impl Write) -> Result<()> {
    if options.show_features {
        listing.features.iter().try_for_each(|feature| writeln!(out, "{}", for_terminal(feature)))?;
        return Ok(out.flush()?);
    }
    let sorts = [
        (Sort::Hw, Family::Hardware, "hardware"),
        (Sort::Sw, Family::Software, "software"),
        (Sort::Cache, Family::Cache, "hw-cache"),
        (Sort::Tracepoint, Family::Tracepoint, "tracepoint"),
    ];
    for (_, family, title) in sorts.into_iter().filter(|it| options.sorts.is_empty() || options.sorts.contains(&it.0)) {
        writeln!(out, "List of {title} events:")?;
        for (_, names) in listing.events.iter().filter(|event| event.0 == family as u32) {
            let Some((name, others)) = names.split_first() else { continue };
            let line = format!("  {name:28} {}", others.join(", "));
            writeln!(out, "{}", for_terminal(line.trim_end()))?;
        }
        writeln!(out)?;
    }
    out.flush()?;
    listing.notes.iter().for_each(|note| messages::warning(note));
    Ok(())
}
