//! Profiles whose processes have labels, as the back ends of a fleet take them.

use std::collections::BTreeMap;

use hiprofiler_analysis::profile::{Frame, Profile, Sum, Unit};
use hiprofiler_analysis::{Selection, Stacks, Weight};
use hiprofiler_import::tables;

use crate::Recording;

/// Pyroscope takes 16,000 samples and 4 MiB in a profile, and gRPC servers 4 MiB in a message.
const MOST_ROWS: usize = 15_000;
const MOST_BYTES: usize = 3 << 20;

/// By name. None is empty.
pub type Labels = BTreeMap<String, String>;

/// OpenTelemetry's names for labels. It has none for a unit.
#[expect(missing_docs, reason = "the values say it")]
pub mod label {
    pub const HOST: &str = "host.name";
    pub const SERVICE: &str = "service.name";
    pub const PROCESS: &str = "process.executable.name";
    pub const UNIT: &str = "systemd.unit";
    pub const CONTAINER: &str = "container.id";
    pub const POD: &str = "k8s.pod.name";
    pub const NAMESPACE: &str = "k8s.namespace.name";
}

/// What was measured in one stretch of time.
#[derive(Debug, Default)]
pub struct Labelled<'a> {
    /// When.
    pub recording: Recording,
    /// One for each measure.
    pub profiles: Vec<Profile<'a>>,
    /// By the `pid` of the profiles' threads.
    pub labels: BTreeMap<i64, Labels>,
    /// By the binary of a frame's `place`.
    pub build_ids: Vec<&'a [u8]>,
}

/// A sum of one of the profiles.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Row {
    pub pid: i64,
    pub profile: usize,
    pub sum: Sum,
}

impl<'a> Labelled<'a> {
    /// Of a trace.
    pub fn of(
        stacks: &'a Stacks<'a>,
        selection: &Selection<'a>,
        weights: &[Weight],
        recording: Recording,
    ) -> anyhow::Result<Self> {
        let (profiles, trace) = (selection.profiles(weights)?, stacks.trace);
        let tables::ProcessDetail { pid, name, unit, container, .. } = trace.table();
        let details = BTreeMap::from_iter((0..trace.rows::<tables::ProcessDetail>()).map(|row| (pid.word(row), row)));
        let mut labels = BTreeMap::new();
        for thread in profiles.iter().flat_map(|profile| profile.sums().map(|sum| profile.thread_of(sum.thread))) {
            if thread.tid == thread.pid || !labels.contains_key(&thread.pid) {
                let row = details.get(&thread.pid);
                let [name, unit, container] = [&name, &unit, &container].map(|it| row.and_then(|&row| it.text(row)));
                let mut own = of_process(name.unwrap_or(thread.name), unit.unwrap_or(""), container.unwrap_or(""));
                own.extend(stacks.detail("hostname").map(|host| (label::HOST.into(), host.into())));
                own.insert("process.pid".into(), thread.pid.to_string());
                labels.insert(thread.pid, own);
            }
        }
        let build_ids = stacks.binaries.iter().map(|binary| &binary.build_id[..]).collect();
        Ok(Self { recording, profiles, labels, build_ids })
    }

    /// By process, and then by profile.
    pub(crate) fn rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        for (index, profile) in self.profiles.iter().enumerate() {
            rows.extend(profile.sums().map(|sum| Row { pid: profile.thread_of(sum.thread).pid, profile: index, sum }));
        }
        rows.sort_by_key(|row| (row.pid, row.profile));
        rows
    }

    pub(crate) fn labels_of(&self, pid: i64) -> impl Iterator<Item = (&str, &str)> {
        self.labels.get(&pid).into_iter().flatten().map(|(name, value)| (&**name, &**value))
    }

    pub(crate) fn label(&self, pid: i64, name: &str) -> Option<&str> {
        Some(self.labels.get(&pid)?.get(name)?)
    }

    pub(crate) fn build_id(&self, frame: &Frame<'_>) -> &'a [u8] {
        frame.place.and_then(|(binary, _)| self.build_ids.get(binary).copied()).unwrap_or_default()
    }
}

/// The service is the systemd service, or else the program. A container's unit only repeats its id.
pub fn of_process(name: &str, unit: &str, container: &str) -> Labels {
    let (name, unit) = (if name.is_empty() { "unknown" } else { name }, if container.is_empty() { unit } else { "" });
    let service = unit.strip_suffix(".service").and_then(|it| it.split('@').next()).filter(|it| !it.is_empty());
    let all = [
        (label::SERVICE, service.unwrap_or(name)),
        (label::PROCESS, name),
        (label::UNIT, unit),
        (label::CONTAINER, container),
    ];
    all.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.into(), value.into())).collect()
}

/// The text, with `_` for all that is neither a letter of ASCII nor a digit.
pub fn identifier(text: &str) -> String {
    text.replace(|it: char| !it.is_ascii_alphanumeric(), "_")
}

/// What back ends call a profile's measure. Those of a heap are Go's.
pub(crate) struct Kind {
    pub name: String,
    pub unit: &'static str,
    /// The name of the counts.
    pub counted: &'static str,
    /// That of what the period is in.
    pub period: String,
}

impl Kind {
    pub fn of(profile: &Profile<'_>) -> Self {
        let own = identifier(profile.measure);
        let (name, counted, period) = match (profile.measure, profile.unit) {
            ("leaked", Unit::Bytes) => ("inuse_space", "inuse_objects", "space"),
            ("allocated", Unit::Bytes) => ("alloc_space", "alloc_objects", "space"),
            _ => (&*own, "samples", &*own),
        };
        Self { name: name.into(), unit: unit_name(profile.unit), counted, period: period.into() }
    }
}

pub(crate) fn unit_name(unit: Unit) -> &'static str {
    match unit {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Bytes => "bytes",
        Unit::Count => "count",
    }
}

/// Encodes the rows in as many messages as it takes for servers to accept each.
pub(crate) fn in_messages<T>(rows: &[T], encode: &impl Fn(&[T]) -> Vec<u8>) -> Vec<Vec<u8>> {
    let whole = (rows.len() <= MOST_ROWS).then(|| encode(rows)).filter(|it| it.len() <= MOST_BYTES || rows.len() < 2);
    match whole {
        Some(message) => vec![message],
        None => rows.chunks(rows.len().div_ceil(2)).flat_map(|half| in_messages(half, encode)).collect(),
    }
}

#[test]
fn a_service_is_named_after_its_unit_or_else_its_program() {
    let service = |unit, container| of_process("worker", unit, container)[label::SERVICE].clone();
    assert_eq!(service("postgresql@15-main.service", ""), "postgresql");
    assert_eq!(service("session-3.scope", ""), "worker");
    assert_eq!(service("containerd.service", "3f3f"), "worker");
}

#[test]
fn rows_that_are_too_many_or_too_large_for_one_message_are_all_in_several() {
    for (count, each) in [(40_000, 1), (1000, 10_000)] {
        let messages = in_messages(&vec![(); count], &|rows| vec![0; rows.len() * each]);
        assert!(messages.iter().all(|it| it.len() <= MOST_BYTES && it.len() / each <= MOST_ROWS));
        assert_eq!((messages.len(), messages.concat().len()), (4, count * each));
    }
}
