//! What the report says of the recording as a whole.

use std::collections::BTreeMap;

use hiprofiler_analysis::Stacks;
use hiprofiler_analysis::pages::services;
use hiprofiler_analysis::profile::Thread;
use hiprofiler_import::{Trace, tables};
use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

use crate::html::options::Options;
use crate::html::text::Text;

const DETAILS: [(&str, &str); 6] = [
    ("Command", "cmdline"),
    ("Workload", "workload_cmd"),
    ("Host", "hostname"),
    ("Kernel", "os_release"),
    ("Architecture", "arch"),
    ("CPU", "cpu"),
];

#[derive(Serialize, TS)]
pub struct Recording<'a> {
    file: Text<'a>,
    version: &'static str,
    duration_ns: i64,
    /// From the trace's start, if it is not the whole.
    range_ns: Option<[i64; 2]>,
    filters: Vec<Text<'a>>,
    details: Vec<(&'static str, Text<'a>)>,
    losses: Vec<String>,
    warnings: Vec<Text<'a>>,
    /// Names by pid, of the processes that have stacks in the report.
    processes: BTreeMap<i64, Text<'a>>,
    /// Their containers, units or cgroups.
    services: BTreeMap<i64, String>,
}

impl<'a> Recording<'a> {
    pub fn new(stacks: &Stacks<'a>, threads: impl Iterator<Item = Thread<'a>>, options: &Options) -> Self {
        let (trace, span, range) = (stacks.trace, stacks.trace.span(), options.range);
        let detail = |(title, name)| Some((title, stacks.detail(name).filter(|it| !it.is_empty())?.into()));
        let tables::Meta { name, value } = trace.table();
        let while_recording = (0..trace.rows::<tables::Meta>()).filter(|&row| name.text(row) == Some("warning"));
        let warnings = while_recording.filter_map(|row| value.text(row)).chain(trace.warnings());
        let file = options.file.file_name().unwrap_or(options.file.as_os_str());
        let (processes, mut services) = (process_names(trace, threads), services(trace));
        services.retain(|pid, _| processes.contains_key(pid));
        Self {
            file: file.to_string_lossy().into_owned().into(),
            version: env!("CARGO_PKG_VERSION"),
            duration_ns: span.duration(),
            range_ns: (range != span).then(|| [range.from, range.to].map(|ts| ts.saturating_sub(span.from))),
            filters: options.filters.iter().map(|filter| filter.clone().into()).collect(),
            details: DETAILS.into_iter().filter_map(detail).collect(),
            losses: trace.losses().iter().map(ToString::to_string).collect(),
            warnings: warnings.map(Text::from).collect(),
            processes,
            services,
        }
    }
}

/// The last name of a process's main thread. If that was never sampled, the trace may know it from another source.
fn process_names<'a>(trace: &'a Trace, threads: impl Iterator<Item = Thread<'a>>) -> BTreeMap<i64, Text<'a>> {
    let tables::PerfThread { process_id: pid, thread_id: tid, thread_name: name, .. } = trace.table();
    let main_threads = (0..trace.rows::<tables::PerfThread>()).filter(|&row| pid.word(row) == tid.word(row));
    let known: FxHashMap<i64, &str> = (trace.processes().iter().map(|process| (process.pid, process.name)))
        .chain(main_threads.map(|row| (pid.word(row), name.text(row).unwrap_or_default())))
        .filter(|(_, name)| !name.is_empty())
        .collect();
    threads.map(|thread| (thread.pid, known.get(&thread.pid).copied().unwrap_or(thread.name).into())).collect()
}
