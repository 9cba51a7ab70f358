//! `hiprofiler plugin install`: shows what a plugin asks for, gets the operator's consent, and uploads it.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use hiprofiler_manifest::{Capabilities, Pattern, ProcessScope, Spec};
use hiprofiler_text::for_terminal;

use hiprofiler_client::connection::Target;
use hiprofiler_client::installation::{self, Installation};
use hiprofiler_client::messages;

#[derive(clap::Args)]
pub struct Options {
    /// The .wasm file that `plugin build` wrote
    file: PathBuf,
    /// Consent without being asked
    #[arg(short, long)]
    yes: bool,
    /// Forget how the installed version's grant was narrowed
    #[arg(long)]
    reset_grant: bool,
    /// Allow a name that belongs to a built-in plugin, or to one of upstream's
    #[arg(long)]
    replace_built_in: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten, next_help_heading = "Granting less than it asks for")]
    narrowing: Narrowing,
}

#[derive(clap::Args, Default, PartialEq)]
struct Narrowing {
    /// Only these files, such as '/proc/pressure/*'
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    files: Option<Vec<Pattern>>,
    /// Only these kernel events, such as 'sched/*'
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    tracepoints: Option<Vec<Pattern>>,
    /// Only these dynamic probes, such as 'uprobe:/usr/bin/app:handle*'. Repeat it for several
    #[arg(long, value_name = "SPEC")]
    probes: Option<Vec<Spec>>,
    /// Only these processes: pid:N, uid:N, name:COMM, cgroup:PATH, unit:NAME or container:ID
    #[arg(long, value_name = "SCOPE", value_delimiter = ',')]
    processes: Option<Vec<ProcessScope>>,
    /// None of these
    #[arg(long, value_name = "CAPABILITY", value_delimiter = ',')]
    deny: Vec<Deniable>,
    /// At most this much memory
    #[arg(long, value_name = "MIB")]
    memory_mib: Option<u32>,
    /// At most this share of one CPU
    #[arg(long, value_name = "PERCENT")]
    cpu_percent: Option<u32>,
    /// At most this output rate
    #[arg(long, value_name = "MIB")]
    output_mib_per_s: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Deniable {
    Files,
    Tracepoints,
    Processes,
    Samples,
    Stacks,
    Counters,
    KernelAddresses,
    Markers,
    KernelLog,
    Heap,
    Snapshots,
    Probes,
    Arguments,
    Pauses,
}

impl Narrowing {
    fn apply(self, to: &Capabilities) -> Result<Capabilities> {
        let mut wanted = Capabilities {
            files: self.files.unwrap_or_else(|| to.files.clone()),
            tracepoints: self.tracepoints.unwrap_or_else(|| to.tracepoints.clone()),
            probes: self.probes.unwrap_or_else(|| to.probes.clone()),
            processes: self.processes.unwrap_or_else(|| to.processes.clone()),
            memory_mib: self.memory_mib.unwrap_or(to.memory_mib),
            cpu_percent: self.cpu_percent.unwrap_or(to.cpu_percent),
            output_mib_per_s: self.output_mib_per_s.unwrap_or(to.output_mib_per_s),
            ..to.clone()
        };
        for denied in self.deny {
            match denied {
                Deniable::Files => wanted.files.clear(),
                Deniable::Tracepoints => wanted.tracepoints.clear(),
                Deniable::Processes => wanted.processes.clear(),
                Deniable::Samples => wanted.samples = false,
                Deniable::Stacks => wanted.stacks = false,
                Deniable::Counters => wanted.counters = false,
                Deniable::KernelAddresses => wanted.kernel_addresses = false,
                Deniable::Markers => wanted.markers = false,
                Deniable::KernelLog => wanted.kernel_log = false,
                Deniable::Heap => wanted.heap = false,
                Deniable::Snapshots => wanted.snapshots = false,
                Deniable::Probes => wanted.probes.clear(),
                Deniable::Arguments => wanted.arguments = false,
                Deniable::Pauses => wanted.pauses = false,
            }
        }
        wanted.check()?;
        Ok(wanted)
    }
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let mut client = options.target.connect().await?;
    let file = read(&options.file, installation::size_limit(&mut client).await?)?;
    let shown = options.file.display().to_string();
    let installation = Installation::prepare(&mut client, file, &shown, options.reset_grant).await?;
    let Installation { package, offered, .. } = &installation;
    let name = package.manifest.name.clone();
    let needs_consent = installation.asks_for_more || options.narrowing != Narrowing::default();
    let review = installation.review(&options.narrowing.apply(offered)?);

    let mut out = std::io::stdout();
    writeln!(out, "{name} {}: {}", package.manifest.version, for_terminal(&package.manifest.description))?;
    writeln!(out, "sha256 {}", package.digest)?;
    let mut section = |title: &str, phrases: Vec<String>| {
        let lines: String = phrases.iter().map(|phrase| format!("  {}\n", for_terminal(phrase))).collect();
        if lines.is_empty() { Ok(()) } else { write!(out, "{title}\n{lines}") }
    };
    section("It will be allowed to:", review.allowed)?;
    section("It asks for more, and will not be allowed to:", review.withheld)?;
    section("The installed version is not allowed to:", review.gained)?;
    review.warnings.iter().for_each(|warning| messages::warning(warning));
    if needs_consent && !options.yes {
        ask_for_consent("Install it?", "nothing was installed")?;
    }

    installation.upload(&mut client, needs_consent.then_some(&review.granted), options.replace_built_in).await?;
    writeln!(std::io::stdout(), "Installed {name}. Try it: hiprofiler record --plugin {name} --duration 3")?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let read = std::fs::File::open(path).and_then(|opened| opened.take(limit.saturating_add(1)).read_to_end(&mut file));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(file.len() as u64 <= limit, installation::too_large(&path.display().to_string(), limit));
    Ok(file)
}

pub(super) fn ask_for_consent(question: &str, refusal: &'static str) -> Result<()> {
    let agreed = super::ask(question)?;
    ensure!(agreed.context("this needs your consent, and there is no terminal to ask on: pass --yes")?, refusal);
    Ok(())
}
