//! `hiprofiler plugin test`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hiprofiler_built_in::built_in_files;
use hiprofiler_config::Document;
use hiprofiler_home::Home;
use hiprofiler_manifest::{Capabilities, Package};
use hiprofiler_plugin_test::{Live, Replay, Transcript};

use super::author::{open, unusable};
use crate::seconds::parse_seconds;
use hiprofiler_client::messages;
use hiprofiler_client::output::PendingFile;

#[derive(clap::Args)]
pub struct Options {
    /// The .wasm file that `plugin build` wrote, or the name of a built-in plugin. It gets all that it asks for
    file: PathBuf,
    /// Its config, as it would stand inside config_data { }, or a file that holds that or a whole capture's config
    #[arg(short, long, value_name = "TEXT|FILE")]
    config: Option<OsString>,
    /// How long it runs. Ctrl-C ends it sooner
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = parse_seconds)]
    duration: f64,
    /// The time between two samples [default: the config's, or the plugin's own]
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u32).range(1..))]
    interval: Option<u32>,
    /// Save the config and all that the probes said
    #[arg(long, value_name = "CASSETTE")]
    record: Option<PathBuf>,
    /// Run it on a cassette in place of this machine, and compare its records with those recorded. Needs no root
    #[arg(long, value_name = "CASSETTE", conflicts_with_all = ["config", "duration", "interval", "record"])]
    replay: Option<PathBuf>,
    /// For an unwinder, the only process that it is tried on [default: all that it may read]
    #[arg(short, long, conflicts_with = "replay")]
    pid: Option<u32>,
    /// For an unwinder, replay with random bytes in the target's memory, from this seed. It must only survive
    #[arg(long, value_name = "SEED", requires = "replay")]
    scramble: Option<u64>,
    /// Accept records that differ from the cassette's
    #[arg(long, requires = "replay")]
    ignore_records: bool,
    /// Also write the records' names and bytes to a file, to compare two runs
    #[arg(long, value_name = "FILE")]
    raw: Option<PathBuf>,
    /// Check the records without printing them
    #[arg(short, long)]
    quiet: bool,
    /// Consent to its dynamic probes, to its reading arguments or memory and to its pausing threads, without being asked
    #[arg(short, long)]
    yes: bool,
    /// For the cross-check: the command of a worker for another architecture
    #[arg(long, hide = true, requires = "replay", num_args = 1.., allow_hyphen_values = true)]
    internal_worker_command: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let (file, package) = open(&options.file)?;
    let home = Home::from_environment();
    check_outputs(options)?;
    let is_for_unwinder = options.pid.is_some() || options.scramble.is_some();
    ensure!(!is_for_unwinder || package.manifest.unwinder.is_some(), "--pid and --scramble are for unwinders");
    let wanted = &package.manifest.capabilities;
    let touches = wanted.beyond(&Capabilities {
        probes: Vec::new(),
        arguments: false,
        pauses: false,
        memory: false,
        ..wanted.clone()
    });
    if !(touches.is_empty() || options.yes || options.replay.is_some() || built_in_files().any(|ours| ours == file)) {
        messages::note("It will be allowed to:");
        touches.iter().for_each(|phrase| messages::note(&format!("  {}", hiprofiler_text::for_terminal(phrase))));
        super::install::ask_for_consent("Run it?", "it was not run")?;
    }
    let [raw, cassette] = [&options.raw, &options.record].map(|path| path.as_deref().map(PendingFile::create));
    let (mut raw, mut cassette) = (raw.transpose()?, cassette.transpose()?);

    let (mut stdout, mut sinks) = (Some(io::stdout()).filter(|_| !options.quiet), [io::sink(); 3]);
    let [no_records, no_raw, no_cassette] = &mut sinks;
    let records = either(&mut stdout, no_records);
    let to = Transcript { records, raw: either(&mut raw, no_raw), messages: &mut io::stderr() };
    let verdict = match &options.replay {
        Some(path) => {
            let recorded = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
            replay(options).run(&file, &home, to, BufReader::new(recorded))?
        }
        None => live(options, &package)?.run(&file, &home, to, either(&mut cassette, no_cassette))?,
    };
    // Kept when the plugin failed too: replaying that is how to mend it.
    [raw, cassette].into_iter().flatten().try_for_each(PendingFile::finish)?;
    verdict.map(|()| ExitCode::SUCCESS)
}

fn either<'a>(wanted: &'a mut Option<impl Write>, sink: &'a mut io::Sink) -> &'a mut dyn Write {
    match wanted {
        Some(out) => out,
        None => sink,
    }
}

fn check_outputs(options: &Options) -> Result<()> {
    let config = options.config.as_ref().map(PathBuf::from);
    let resolved = |path: &PathBuf| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    let mut taken: Vec<_> = config.iter().chain(&options.replay).chain([&options.file]).map(resolved).collect();
    for output in options.record.iter().chain(&options.raw) {
        ensure!(!taken.contains(&resolved(output)), "{} is named twice, and would be overwritten", output.display());
        taken.push(resolved(output));
    }
    Ok(())
}

fn replay(options: &Options) -> Replay {
    let foreign_worker = options.internal_worker_command.split_first().map(|(program, arguments)| {
        let mut command = Command::new(program);
        command.args(arguments);
        command
    });
    Replay { ignore_records: options.ignore_records, scramble: options.scramble, foreign_worker }
}

fn live(options: &Options, package: &Package) -> Result<Live> {
    ensure!(options.duration > 0.0, "--duration must be more than 0");
    let (source, text) = read_config(options.config.as_deref().unwrap_or_default().as_ref())?;
    let name = &package.manifest.name;
    let message =
        package.pool().with_context(|| unusable(&options.file))?.get_message_by_name(&package.manifest.schema.config);
    let message = message.with_context(|| unusable(&options.file))?;

    let document = Document::parse(&text).with_context(|| source.clone())?;
    let ((config, warnings), interval) = if document.plugin_names().is_empty() {
        (hiprofiler_config::parse_message(&text, &message).with_context(|| source.clone())?, 0)
    } else {
        let bound = document.to_request(&|plugin| (plugin == name).then(|| message.clone()));
        let (request, warnings) = bound.with_context(|| source.clone())?;
        let own = request.plugin_configs.into_iter().find(|plugin| plugin.name == *name);
        let own = own.with_context(|| format!("{source} has no plugin_configs block for {name}"))?;
        ((own.config_data.into(), warnings), own.sample_interval)
    };
    warnings.iter().for_each(|warning| messages::warning(&format!("{source}: {warning}")));
    let sample_interval_ms = options.interval.or(Some(interval).filter(|&interval| interval != 0));
    Ok(Live { config, pid: options.pid, sample_interval_ms, duration: Duration::from_secs_f64(options.duration) })
}

/// Returns what messages call it, and its bytes. No config lacks both a colon and a brace, so that must be a path.
fn read_config(given: &Path) -> Result<(String, Vec<u8>)> {
    let text = given.as_os_str().as_encoded_bytes();
    if given == Path::new("-") {
        let mut text = Vec::new();
        io::copy(&mut io::stdin(), &mut text).context("cannot read the config")?;
        Ok(("the config".into(), text))
    } else if given.exists() || !(text.trim_ascii().is_empty() || text.iter().any(|byte| b":{<#".contains(byte))) {
        let remedy = || format!("cannot read the config {} (as text, write `name: value`)", given.display());
        Ok((given.display().to_string(), fs::read(given).with_context(remedy)?))
    } else {
        Ok(("the config".into(), text.to_vec()))
    }
}
