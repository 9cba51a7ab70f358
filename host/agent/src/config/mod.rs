//! The agent's settings. Each value checks itself as it is read, so that an error names its line.

mod endpoint;
mod environment;
mod values;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hiprofiler_client::request::presets::Subject;
use serde::Deserialize;
use toml::Spanned;

pub use self::endpoint::{Endpoint, Protocol};
pub use self::values::{Chosen, Flags, Folder, Label, Period, Url, Within};
use self::values::{File, Text};
use crate::metrics::own;

const MOST_BYTES: u64 = 1 << 20;

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub period: Period,
    /// Zero for no sampling.
    pub frequency: Within<0, 1000>,
    target: Option<Chosen>,
    pub off_cpu: bool,
    /// Of native code, from its debug information.
    pub lines: bool,
    pub cpu_budget_percent: values::Percent,
    pub command_lines: bool,
    pub spool_mib: Within<1, 1_000_000>,
    pub shared_daemon: bool,
    pub labels: BTreeMap<Label, Text>,
    pub otlp: Option<Endpoint>,
    pub pyroscope: Option<Endpoint>,
    pub parquet: Option<Parquet>,
    pub metrics: Option<Metrics>,
    pub kubernetes: Option<Kubernetes>,
    pub heap: Vec<Heap>,
    pub plugin: Vec<Spanned<Plugin>>,
    pub recorder: Option<Spanned<Recorder>>,
    /// What is sampled.
    #[serde(skip)]
    pub subject: Subject,
    /// The file and its text.
    #[serde(skip)]
    pub source: Option<(PathBuf, String)>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parquet {
    pub folder: Folder,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metrics {
    pub listen: SocketAddr,
    pub max_series: Option<Within<1, 1_000_000>>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kubernetes {
    node: Option<Text>,
    url: Option<Url>,
    token_file: Option<File>,
    ca_file: Option<File>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Heap {
    pub target: Chosen,
    pub sample_bytes: Option<Within<1, { 1 << 30 }>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plugin {
    pub name: Text,
    #[serde(default)]
    pub config: String,
    pub interval_ms: Option<Within<1, 86_400_000>>,
    /// Where it is installed from.
    pub reference: Option<hiprofiler_client::installation::registry::Reference>,
    #[serde(default)]
    pub plain_http: bool,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recorder {
    pub record: Flags,
    pub folder: Folder,
    pub keep_seconds: Option<Within<1, 86_400>>,
    pub memory_mib: Option<Within<1, 16_384>>,
    pub max_files: Option<Within<1, 100_000>>,
    pub max_mib: Option<Within<1, 1_000_000>>,
    pub pause_seconds: Option<Within<1, 86_400>>,
    #[serde(default)]
    pub threshold: Vec<Threshold>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Threshold {
    pub metric: String,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    pub above: f64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            period: Period(15_000),
            frequency: Within(19),
            target: None,
            off_cpu: false,
            lines: false,
            cpu_budget_percent: values::Percent(1.0),
            command_lines: false,
            spool_mib: Within(256),
            shared_daemon: false,
            labels: BTreeMap::new(),
            otlp: None,
            pyroscope: None,
            parquet: None,
            metrics: None,
            kubernetes: None,
            heap: Vec::new(),
            plugin: Vec::new(),
            recorder: None,
            subject: Subject::default(),
            source: None,
        }
    }
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let text = values::read_at_most(path, MOST_BYTES).map(|bytes| hiprofiler_encoding::decode_text(&bytes))?;
        let path = std::path::absolute(path)?;
        let parsed = values::relative_to(path.parent().unwrap_or(&path), || toml::from_str::<Self>(&text));
        // Not the parser's own message, whose excerpt could put a secret into a log.
        let parsed = parsed.map_err(|error| {
            let message = error.message().trim().replace("expected f64", "expected a number, with no unit or quotes");
            anyhow::anyhow!("{}: {}", place(&path, &text, error.span().unwrap_or_default()), message)
        });
        Ok(Self { source: Some((path, text)), ..parsed? })
    }

    /// Fills in from the environment what neither the file nor the flags have said, and checks the whole.
    pub fn complete(mut self) -> Result<Self> {
        environment::apply(&mut self)?;
        if let Some(target) = self.target.as_ref().filter(|_| self.subject == Subject::default()) {
            let subject = target.subject().context("a workload can only be the target of a [[heap]]");
            self.subject = subject.with_context(|| self.place_of("target"))?;
        }
        ensure!(
            self.otlp.is_some()
                || self.pyroscope.is_some()
                || self.parquet.is_some()
                || self.metrics.is_some()
                || self.recorder.is_some(),
            "there is nowhere to send profiles: give --otlp, --pyroscope, --parquet or --metrics, or a --config with one"
        );
        for (table, endpoint) in [("[otlp]", &self.otlp), ("[pyroscope]", &self.pyroscope)] {
            endpoint.iter().try_for_each(Endpoint::check).with_context(|| self.place_of(table))?;
        }
        if self.kubernetes.is_none() && self.heap.iter().any(|heap| heap.target.subject().is_none()) {
            anyhow::bail!("{}: a workload needs the table [kubernetes]", self.place_of("[[heap]]"));
        }
        self.kubernetes.iter().try_for_each(|it| it.api()?.1.check()).with_context(|| self.place_of("[kubernetes]"))?;
        for (index, plugin) in self.plugin.iter().enumerate() {
            let name = &plugin.get_ref().name;
            let is_first = !self.plugin[..index].iter().any(|earlier| earlier.get_ref().name == *name);
            ensure!(is_first, "{}: {} is named twice: merge the two", self.place(plugin.span()), name.0);
        }
        let thresholds = self.recorder.iter().flat_map(|it| it.get_ref().threshold.iter().map(|one| (one, it.span())));
        for (Threshold { metric, .. }, span) in thresholds {
            let source = metric.strip_prefix("hiprofiler_").and_then(|rest| rest.split('_').next());
            let may_be_a_plugins = !self.plugin.is_empty() && source.is_some_and(|it| it != "agent" && it != "service");
            ensure!(
                may_be_a_plugins || own::NAMES.contains(&&**metric),
                "{}: a threshold is on {metric:?}, which is no metric of the agent or of a [[plugin]]: see /metrics",
                self.place(span)
            );
        }
        Ok(self)
    }

    /// The user's own labels, and the host's name.
    pub fn fixed_labels(&self) -> hiprofiler_export::labelled::Labels {
        let node = self.kubernetes.as_ref().and_then(|it| Some(it.api().ok()?.0));
        let host = node.clone().unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into());
        let host = [(hiprofiler_export::labelled::label::HOST.into(), host)];
        let own = self.labels.iter().map(|(name, value)| (name.0.clone(), value.0.clone()));
        host.into_iter().chain(node.map(|node| ("k8s.node.name".into(), node))).chain(own).collect()
    }

    pub fn place(&self, span: std::ops::Range<usize>) -> String {
        self.source.as_ref().map_or_else(String::new, |(path, text)| place(path, text, span))
    }

    /// That of the line that begins so. Without one, flags have made the table.
    pub fn place_of(&self, start: &str) -> String {
        let line = |(path, text): &(PathBuf, String)| {
            let line = text.lines().position(|line| line.trim_start().starts_with(start))?;
            Some(format!("{}, line {}", path.display(), line + 1))
        };
        self.source.as_ref().and_then(line).unwrap_or_else(|| start.trim_matches(['[', ']']).into())
    }
}

fn place(path: &Path, text: &str, span: std::ops::Range<usize>) -> String {
    let line = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
    format!("{}, line {}", path.display(), line + 1)
}
