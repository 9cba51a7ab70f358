//! `hiprofiler_cmd`: upstream's flags, and the lines on standard output that its IDE looks for.

#[cfg(target_os = "linux")]
mod background;
pub(crate) mod service;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Parser, ValueEnum};
use hiprofiler_home::Home;
use hiprofiler_protos::v1::capture_request::Start;

#[cfg(not(target_os = "linux"))]
use crate::pc::background;
use background::Background;
use hiprofiler_client::capture::{Recording, SideFiles};
use hiprofiler_client::config::Config;
use hiprofiler_client::connection::{Target, local};

const DEFAULT_OUTPUT: &str = "/data/local/tmp/hiprofiler_data.htrace";
const DEFAULT_DURATION_MS: u64 = 10_000;
/// How long a capture made with `start` runs, unless `stop` ends it.
const START_DURATION_MS: u64 = 3_600_000;

/// Records a trace from a config, as OpenHarmony's command of this name does.
#[derive(Parser)]
#[command(name = "hiprofiler_cmd", version, arg_required_else_help = true, args_override_self = true)]
#[command(after_help = "Example:\n  hiprofiler_cmd -c config.pbtxt -o trace.htrace -t 5")]
pub(crate) struct Options {
    /// `start` records in the background for up to an hour, and `stop` ends your captures
    action: Option<Action>,
    /// The config, in protobuf text format; - reads standard input
    #[arg(short, long, value_name = "FILE|-")]
    config: Option<PathBuf>,
    /// The trace [default: the config's result_file, or /data/local/tmp/hiprofiler_data.htrace]
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// How long to record [default: the config's sample_duration, or 10]
    #[arg(short, long, value_name = "SECONDS", allow_negative_numbers = true, value_parser = crate::seconds::parse_seconds)]
    time: Option<f64>,
    /// First start the daemon, unless it is running
    #[arg(short, long)]
    start: bool,
    /// Afterwards stop the daemon, unless it has other captures
    #[arg(short, long)]
    kill: bool,
    /// Print the daemon's address
    #[arg(short = 'q', long)]
    getport: bool,
    /// List the plugins
    #[arg(short, long)]
    list: bool,
    /// Only check the config
    #[arg(long, requires = "config")]
    check: bool,
    /// Return once the capture has started, and go on in the background
    #[arg(long, requires = "config")]
    nonblock: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Action {
    Start,
    Stop,
}

/// The entry of `hiprofiler_cmd`.
pub fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let is_local = options.target.is_local("hiprofiler_cmd")?;
    let is_start = options.action == Some(Action::Start);
    if is_start && options.time.is_some() {
        bail!("`start` records until `stop`, and takes no -t: use --nonblock for a timed capture in the background");
    }
    let only_asks = options.getport || options.list;
    let config = match &options.config {
        _ if options.action == Some(Action::Stop) => {
            return hiprofiler_client::block_on(service::stop(&options.target));
        }
        Some(path) if options.check => {
            hiprofiler_client::block_on(Config::read(path)?.check(&options.target))?;
            say("OK");
            return Ok(ExitCode::SUCCESS);
        }
        Some(path) if !only_asks => Some(Config::read(path).inspect_err(|_| say("CreateSession FAIL"))?),
        None if is_start || !(only_asks || options.start || options.kill) => {
            bail!("there is no config: give one with -c FILE, or with -c - on standard input")
        }
        _ => None,
    };

    let kills = options.kill && !is_start;
    // With both -s and -k, a private daemon does the same job, and cannot race with anyone else's command.
    if options.start && !(kills && config.is_some()) && is_local {
        local::ensure_shared(&Home::from_environment())?;
    }
    let background = match config.is_some() && (options.nonblock || is_start) {
        true => match Background::fork()? {
            Ok(background) => Some(background),
            Err(parent_status) => return Ok(parent_status),
        },
        false => None,
    };
    hiprofiler_client::block_on(async {
        let result = match config {
            Some(config) => capture(&options, &config, background).await,
            None if options.getport => service::print_port(&options.target).await,
            None if options.list => service::print_plugins(&options.target).await,
            None => Ok(ExitCode::SUCCESS),
        };
        let killed = if kills { service::kill(&options.target).await } else { Ok(()) };
        result.and_then(|status| killed.map(|()| status))
    })
}

async fn capture(options: &Options, config: &Config, background: Option<Background>) -> Result<ExitCode> {
    let start = options.target.start(async |client| {
        let request = config.to_request(client).await?;
        let session = request.session_config.clone().unwrap_or_default();
        let duration_ms = match options.time {
            _ if options.action == Some(Action::Start) => START_DURATION_MS,
            Some(seconds) if seconds > 0.0 => (seconds * 1000.0).ceil() as u64,
            _ if session.sample_duration != 0 => session.sample_duration.into(),
            _ => DEFAULT_DURATION_MS,
        };
        let configured = Some(session.result_file).filter(|path| !path.is_empty()).map(PathBuf::from);
        let path = options.out.clone().or(configured).unwrap_or_else(|| DEFAULT_OUTPUT.into());
        let start = Start { request: Some(request), duration_ms, ..Start::default() };
        let recording = Recording::start(client, start, &path, SideFiles::WhereNamed).await?;
        Ok((recording, duration_ms, path))
    });
    let (_client, (recording, duration_ms, path)) = start.await.inspect_err(|_| say("CreateSession FAIL"))?;

    let seconds = duration_ms.div_ceil(1000);
    if let Some(background) = background {
        let (id, path) = (recording.session_id, path.display());
        say(&format!("tracing in the background: session {id}, for up to {seconds} s, into {path}"));
        background.detach()?;
    } else {
        say(&format!("keepSecond: {seconds}s\ntracing {duration_ms} ms...."));
    }
    recording.finish(std::future::pending()).await.inspect_err(|_| say("StopSession failed"))?;
    say("StopSession done!\nDestroySession done!\nDONE");
    Ok(ExitCode::SUCCESS)
}

/// A reader that has gone must not end the capture.
fn say(lines: &str) {
    let _ = writeln!(std::io::stdout(), "{lines}");
}
