//! `hiprofiler record`: a capture with no config to write.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use hiprofiler_protos::v1::KeepLast;
use hiprofiler_protos::v1::capture_request::Start;

use crate::seconds::positive_milliseconds;
use hiprofiler_client::capture::{Recording, SideFiles};
use hiprofiler_client::connection::Target;
use hiprofiler_client::launch::Launched;
use hiprofiler_client::messages;
use hiprofiler_client::request::aim::Aim;
use hiprofiler_client::request::processes;
use hiprofiler_client::request::sources::Sources;

#[derive(clap::Args)]
pub struct Options {
    /// The trace
    #[arg(short, long, value_name = "FILE", default_value = super::DEFAULT_TRACE)]
    output: PathBuf,
    /// How long to record [default: until Ctrl-C, or until the processes have exited]
    #[arg(long, value_name = "SECONDS", value_parser = positive_milliseconds)]
    duration: Option<u64>,
    #[command(flatten)]
    aim: Aim,
    /// Keep only the last seconds, in memory. `session snapshot` or a plugin saves them, and so does the end
    #[arg(long, value_name = "SECONDS", value_parser = positive_milliseconds)]
    keep_last: Option<u64>,
    /// Keep at most this many MiB, in the same way [default with --keep-last: a tenth of the available memory]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(1..))]
    keep_last_mb: Option<u32>,
    #[command(flatten)]
    target: Target,
    /// Run this, record until it exits, and exit with its status. Under sudo it runs as you
    #[arg(trailing_var_arg = true, group = "subject")]
    command: Vec<OsString>,
    #[command(flatten, next_help_heading = "What to record")]
    sources: Sources,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let options = Options { sources: options.sources.with_flags_of_presets(), ..options };
    let is_local = options.target.is_local("record")?;
    options.sources.heap.check_command(&options.command)?;
    options.target.check_command(&options.command)?;
    let mut launched = (!options.command.is_empty()).then(|| Launched::hold(&options.command)).transpose()?;
    let (aim, subject) = (&options.aim, options.aim.subject(is_local, launched.as_ref().map(Launched::pid))?);
    let watched = if subject.is_launched { &subject.pids } else { &aim.pid };
    let target = subject.target(&options.command);
    let keep_last = (options.keep_last.is_some() || options.keep_last_mb.is_some()).then(|| KeepLast {
        milliseconds: options.keep_last.unwrap_or(0),
        bytes: u64::from(options.keep_last_mb.unwrap_or(0)) << 20,
    });

    hiprofiler_client::block_on(async {
        let exited = processes::all_exited(if is_local { watched } else { &[] })?;
        if is_local {
            aim.mention_children(&subject);
        }
        let sampled_app = aim.app.as_ref().filter(|_| is_local && options.sources.samples());
        // The time of an app that has yet to start counts from its launch.
        let own_duration = options.duration.filter(|_| sampled_app.is_some() && subject.pids.is_empty());
        let exited = async {
            match sampled_app {
                Some(name) => processes::app_ended(name, options.duration.map(Duration::from_millis)).await,
                None if is_local && !aim.tid.is_empty() => processes::threads_ended(&aim.tid).await,
                None => exited.await,
            }
        };
        let duration_ms = options.duration.filter(|_| own_duration.is_none()).unwrap_or(0);
        let start = options.target.start(async |client| {
            let request = Some(options.sources.to_request(&subject, client).await?);
            let (target, required) = (Some(target.clone()), options.sources.required());
            let start = Start { request, keep_last, duration_ms, target, required, ..Start::default() };
            Recording::start(client, start, &options.output, SideFiles::WhereNamed).await
        });
        let (_client, recording) = start.await?;
        let id = recording.session_id;
        messages::note(&match keep_last {
            Some(_) => format!("Recording as session {id}. Save it with: hiprofiler session snapshot {id} -o FILE"),
            None => format!("Recording as session {id}"),
        });
        let released = launched.as_mut().map_or(Ok(()), Launched::release);
        let recorded = recording.finish(exited).await;
        let status = launched.filter(|_| released.is_ok()).map_or(Ok(ExitCode::SUCCESS), Launched::finish);
        released.and(recorded).and(status)
    })
}
