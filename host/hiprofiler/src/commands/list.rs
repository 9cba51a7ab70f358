//! `hiprofiler list`: the events that this user can sample and count here, and a binary's probes.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use hiprofiler_text::{for_terminal, matches, none_called};
use serde::{Deserialize, Serialize};

use crate::errand::Errand;
use hiprofiler_client::connection::Target;
use hiprofiler_client::messages;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Options {
    #[command(subcommand)]
    probes: Option<Probes>,
    /// Only these sorts of event
    #[arg(value_name = "SORT", conflicts_with = "show_features")]
    sorts: Vec<Sort>,
    /// List what the sampler can do here, in simpleperf's words, in place of the events
    #[arg(long)]
    show_features: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Probes {
    /// List the functions and the USDT probes of a binary, as `record --probe` takes them
    Probes {
        /// Its path, or the name of an installed program or library
        path: String,
        /// Only these, where * stands for any run of characters
        #[arg(default_value = "*")]
        pattern: String,
    },
}

/// With the kernel's numbers.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Sort {
    Hw = 0,
    Sw = 1,
    Cache = 3,
    Tracepoint = 2,
}

/// What one machine has.
#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    /// Each with the kernel's number for its sort, and all its spellings.
    events: Vec<(u32, Vec<String>)>,
    features: Vec<String>,
    notes: Vec<String>,
}

#[cfg(target_os = "linux")]
impl Listing {
    pub fn read() -> Self {
        use hiprofiler_perf_probe::{Availability, available_events, features};
        let Availability { events, notes } = available_events();
        let events = events.into_iter().map(|(family, names)| (family as u32, names)).collect();
        Self { events, features: features().into_iter().map(String::from).collect(), notes }
    }
}

pub fn run(options: &Options) -> Result<ExitCode> {
    if let Some(Probes::Probes { path, pattern }) = &options.probes {
        return write_probes(path, pattern, &mut std::io::BufWriter::new(std::io::stdout().lock()))
            .map(|()| ExitCode::SUCCESS);
    }
    options.target.is_local("list")?;
    let mut show = |listing: Listing| write(&listing, options, &mut std::io::BufWriter::new(std::io::stdout().lock()));
    if let Some(remote) = &options.target.remote {
        hiprofiler_client::block_on(Errand::<()>::List.send(remote, || Ok(std::future::pending()), &mut show))?;
    } else {
        #[cfg(target_os = "linux")]
        show(Listing::read())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn write_probes(path: &str, pattern: &str, out: &mut impl Write) -> Result<()> {
    let installed = cfg_select! { target_os = "linux" => hiprofiler_stacks::places_of(path), _ => [] };
    let place = std::iter::once(path.into()).chain(installed).find(|it: &PathBuf| it.is_file());
    let place = place.with_context(|| format!("there is no file {path}"))?.canonicalize()?;
    // A PC looks only in the folders that it is given.
    let folder = place.parent().filter(|_| !hiprofiler_portable::IS_LINUX).map(PathBuf::from);
    let binary = hiprofiler_symbols::find_binary(folder.as_slice(), &place.to_string_lossy(), &[], true);
    let binary = binary.with_context(|| format!("{path} is no program or library that can be read"))?;
    let usdt = BTreeSet::from_iter(binary.usdt_probes().into_iter().map(|probe| probe.name));
    let all = Vec::from_iter(
        binary.function_names().into_iter().map(|it| ("uprobe", it)).chain(usdt.into_iter().map(|it| ("usdt", it))),
    );
    ensure!(!all.is_empty(), "{path} is stripped: install its debug symbols, or probe a library that it calls");
    let mut chosen = all.iter().filter(|(_, name)| matches(pattern, name)).peekable();
    ensure!(chosen.peek().is_some(), none_called("function", pattern, all.iter().map(|it| &it.1)));
    let path = if Path::new(path).is_file() && !path.contains('/') { format!("./{path}") } else { path.into() };
    chosen.try_for_each(|(kind, name)| writeln!(out, "{kind}:{path}:{}", for_terminal(name)))?;
    Ok(out.flush()?)
}

fn write(listing: &Listing, options: &Options, out: &mut impl Write) -> Result<()> {
    if options.show_features {
        listing.features.iter().try_for_each(|feature| writeln!(out, "{}", for_terminal(feature)))?;
        return Ok(out.flush()?);
    }
    let sorts =
        [(Sort::Hw, "hardware"), (Sort::Sw, "software"), (Sort::Cache, "hw-cache"), (Sort::Tracepoint, "tracepoint")];
    for (sort, title) in sorts.into_iter().filter(|it| options.sorts.is_empty() || options.sorts.contains(&it.0)) {
        writeln!(out, "List of {title} events:")?;
        for (_, names) in listing.events.iter().filter(|event| event.0 == sort as u32) {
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
