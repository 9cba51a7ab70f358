//! `hiprofiler stat`: counts events. It needs no plugin and no daemon, and has the rights of the user who runs it.

#[cfg(target_os = "linux")]
mod count;
mod mean;
mod request;
mod table;

use std::cell::Cell;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

#[cfg(not(target_os = "linux"))]
use crate::pc::count;
#[cfg(target_os = "linux")]
pub use count::count;
use request::{Reading, Request};

use crate::errand::Errand;
use hiprofiler_client::connection::Target;
use hiprofiler_client::launch::Launched;
use hiprofiler_client::messages;
use hiprofiler_client::output::PendingFile;
use hiprofiler_client::signals::{any_of, ending_signals};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").args(["pid", "tid", "app", "cgroup", "unit", "container", "all", "command"]))]
pub struct Options {
    #[command(flatten)]
    request: Request,
    /// Count this many times, and give each count's mean and standard deviation
    #[arg(short, long, value_name = "RUNS", value_parser = clap::value_parser!(u32).range(1..))]
    #[arg(conflicts_with_all = ["interval", "per_thread"])]
    repeat: Option<u32>,
    /// Print one JSON object an event
    #[arg(long)]
    json: bool,
    /// Print a heading, and one line of comma-separated values an event
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    /// Write the counts here, apart from the command's own output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
    /// Run this, and count from its first instruction until it exits. Under sudo it runs as you
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(options: Options) -> Result<ExitCode> {
    options.target.is_local("stat")?;
    options.target.check_command(&options.command)?;
    let Request { per_core, pid, tid, app, owners, duration, .. } = &options.request;
    let is_system =
        pid.is_empty() && tid.is_empty() && app.is_none() && owners.is_empty() && options.command.is_empty();
    ensure!(
        options.repeat.is_none() || duration.is_some() || !options.command.is_empty(),
        "-r needs a command or --duration"
    );
    ensure!(is_system || !per_core, "--per-core is for the whole system: use -a, or --per-thread");
    ensure!(!is_system || !options.request.per_thread, "--per-thread needs -p, -t, --app or a command");

    let mut file = options.output.as_deref().map(PendingFile::create).transpose()?;
    let (mut is_first, mut faults) = (true, Vec::new());
    let mut show = |reading: Reading| -> Result<()> {
        let text = match (options.json, options.csv) {
            (true, _) => table::json_lines(&reading),
            (_, true) => table::csv(&reading, is_first),
            _ => table::text(&reading),
        };
        (is_first, faults) = (false, reading.faults);
        let out: &mut dyn Write = if let Some(file) = &mut file { file } else { &mut std::io::stdout() };
        Ok(out.write_all(text.as_bytes())?)
    };
    let (mut status, mut runs, is_stopped) = (Ok(ExitCode::SUCCESS), Vec::new(), Cell::new(false));
    let stop = || {
        let is_stopped = &is_stopped;
        ending_signals().map(|mut signals| async move {
            any_of(&mut signals).await;
            is_stopped.set(true);
        })
    };
    let mut once = |show: &mut dyn FnMut(Reading) -> Result<()>| -> Result<bool> {
        let mut launched = (!options.command.is_empty()).then(|| Launched::hold(&options.command)).transpose()?;
        hiprofiler_client::block_on(async {
            match &options.target.remote {
                Some(remote) => Errand::Count(options.request.clone()).send(remote, stop, show).await,
                None => count(&options.request, launched.as_mut(), stop()?, show).await,
            }
        })?;
        status = launched.map_or(Ok(ExitCode::SUCCESS), Launched::finish);
        Ok(!is_stopped.get() && matches!(status, Ok(code) if code == ExitCode::SUCCESS))
    };
    let mut repeat = |most: u32| {
        for run in 1..=most {
            let mut reading = None;
            let is_whole = once(&mut |it| {
                reading = Some(it);
                Ok(())
            })?;
            // One that failed or was cut short would spoil the mean.
            runs.extend(reading.filter(|_| is_whole || run == 1));
            if !is_whole {
                messages::warning(&format!("run {run} of {most} failed or was interrupted, so no more were made"));
                break;
            }
        }
        Ok(mean::of(std::mem::take(&mut runs)))
    };
    let outcome = match options.repeat {
        Some(most) => repeat(most).and_then(|mean| mean.map_or(Ok(()), &mut show)),
        None => once(&mut show).map(drop),
    };
    // What was counted before a failure is kept, and so is an earlier file when nothing was.
    file.filter(|_| !is_first).map(PendingFile::finish).transpose()?;
    outcome?;
    faults.iter().for_each(|fault| messages::warning(fault));
    status
}
