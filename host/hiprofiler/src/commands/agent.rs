//! `hiprofiler agent`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use hiprofiler_agent::config::{Config, Folder, Metrics, Parquet, Period, Protocol, Url, Within};
use hiprofiler_client::request::aim::Aim;
use hiprofiler_client::request::processes;

use crate::seconds::{parse_seconds, positive_milliseconds};

#[derive(clap::Args)]
pub struct Options {
    /// A TOML file, which is read again on SIGHUP. Flags come before it, and it comes before the OTEL_* variables
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    aim: Aim,
    /// Send profiles to this OpenTelemetry receiver
    #[arg(long, value_name = "URL", value_parser = |text: &str| Url::try_from(text.to_owned()))]
    otlp: Option<Url>,
    /// How to send them there [default: grpc to port 4317, or else http/protobuf]
    #[arg(long, value_name = "grpc|http/protobuf")]
    otlp_protocol: Option<Protocol>,
    /// Send profiles to this Pyroscope server
    #[arg(long, value_name = "URL", value_parser = |text: &str| Url::try_from(text.to_owned()))]
    pyroscope: Option<Url>,
    /// Write profiles under this folder, partitioned by date, hour and host
    #[arg(long, value_name = "DIR")]
    parquet: Option<PathBuf>,
    /// Serve /metrics, /healthz and /readyz here, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    metrics: Option<SocketAddr>,
    /// The time that each profile is of [default: 15]
    #[arg(long, value_name = "SECONDS", value_parser = period)]
    period: Option<Period>,
    /// How long to run. It fails if a profile has not arrived by then [default: until a signal, or until the processes have exited]
    #[arg(long, value_name = "SECONDS", value_parser = positive_milliseconds)]
    duration: Option<u64>,
    /// Samples a second on each busy CPU [default: 19]
    #[arg(short, short_alias = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(0..=1000))]
    frequency: Option<u32>,
    /// A label for every profile. Repeat it for several
    #[arg(long, value_name = "NAME=VALUE")]
    label: Vec<String>,
    /// Wait for hiprofilerd if it is not running, and never start a daemon of its own
    #[arg(long)]
    shared_daemon: bool,
    #[arg(long = hiprofiler_agent::NETWORK_OPTION, hide = true)]
    is_network_process: bool,
}

/// A template cannot know whether a pod's address will need brackets, so any address may have them.
fn address(text: &str) -> Result<SocketAddr> {
    let parsed = text.parse().or_else(|_| text.replace(['[', ']'], "").parse());
    parsed.ok().context("write an IP address and a port, such as 127.0.0.1:9464")
}

fn period(text: &str) -> Result<Period> {
    parse_seconds(text).map_err(anyhow::Error::msg)?.try_into()
}

pub fn run(options: &Options) -> Result<ExitCode> {
    if options.is_network_process {
        return hiprofiler_agent::network_main().map(|()| ExitCode::SUCCESS);
    }
    hiprofiler_client::output::report_file_size_limit_as_error();
    hiprofiler_client::block_on(async {
        let exited = processes::all_exited(&options.aim.pid)?;
        let duration = options.duration.map_or(Duration::MAX, Duration::from_millis);
        hiprofiler_agent::run(|| options.config(), async || drop(tokio::time::timeout(duration, exited).await)).await
    })?;
    Ok(ExitCode::SUCCESS)
}

impl Options {
    fn config(&self) -> Result<Config> {
        let mut config = self.config.as_deref().map_or_else(|| Ok(Config::default()), Config::read)?;
        config.subject = self.aim.subject(true, None)?;
        // Who has a name or is in a group changes, and that is no reason to start the captures anew.
        config.subject.pids.retain(|_| config.subject.app.is_none() && config.subject.group.is_none());
        for (url, endpoint) in [(&self.otlp, &mut config.otlp), (&self.pyroscope, &mut config.pyroscope)] {
            if url.is_some() {
                endpoint.get_or_insert_default().url.clone_from(url);
            }
        }
        if self.otlp_protocol.is_some() {
            config.otlp.get_or_insert_default().protocol = self.otlp_protocol;
        }
        if let Some(folder) = self.parquet.clone() {
            config.parquet = Some(Parquet { folder: Folder::try_from(folder).context("--parquet")? });
        }
        if let Some(listen) = self.metrics {
            config.metrics = Some(Metrics { listen, max_series: config.metrics.and_then(|it| it.max_series) });
        }
        for label in &self.label {
            let (name, value) = label.split_once('=').context("write --label NAME=VALUE")?;
            config.labels.insert(name.to_owned().try_into()?, value.to_owned().try_into().context("a label's value")?);
        }
        config.period = self.period.clone().unwrap_or(config.period);
        config.frequency = self.frequency.map_or(config.frequency, Within);
        config.shared_daemon |= self.shared_daemon;
        config.complete()
    }
}
