//! Latencies and histograms as the pages show them, where every row leads to its own slowest cases.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hiprofiler_import::histogram::Buckets;
use hiprofiler_import::{TimeRange, Trace, tables};
use hiprofiler_text::for_terminal;
use serde::Serialize;
use ts_rs::TS;

use super::slowest::Explainer;
use super::{Row, Slowest, Span, Timed, gather, text};
use crate::Stacks;
use crate::reports::{Chosen, Task};

const MOST_ROWS: usize = 100;
/// An explanation reads all that happened meanwhile. So those of a section together cover at most this many ranges.
const MOST_PASSES: i64 = 10;

/// The rows of one kind.
#[derive(Debug, Serialize, TS)]
pub struct Distributions {
    title: String,
    /// How many rows there are, of which only the first are given.
    total: usize,
    rows: Vec<Distribution>,
}

#[derive(Debug, Serialize, TS)]
struct Distribution {
    name: String,
    unit: String,
    count: i64,
    /// The sum, the median, the 99th percentile and the largest. One that is not known, or has no bound, is absent.
    figures: [Option<f64>; 4],
    /// Whether the count, the first three figures and the last are exact.
    are_exact: [bool; 3],
    /// Whether it is how a thread waits for work.
    is_idle: bool,
    /// Each upper bound with its count.
    buckets: Vec<(Option<f64>, i64)>,
    slowest: Vec<SlowCase>,
}

#[derive(Debug, Serialize, TS)]
struct SlowCase {
    /// After the trace's start.
    start: i64,
    dur: i64,
    thread: Option<Task>,
    arguments: Option<String>,
    /// Its own stack, and the one that most of its samples share. Innermost first.
    stacks: [Vec<String>; 2],
    cause: Option<String>,
}

impl Distributions {
    /// All that was timed in a range, and then the plugins' other histograms.
    pub fn all(stacks: &Stacks<'_>, range: TimeRange, chosen: &Chosen) -> Vec<Self> {
        let (explainer, start_ts) = (Explainer::new(stacks), stacks.trace.span().from);
        let mut sections = Vec::from_iter(gather::all(stacks, range, chosen).0);
        sections.sort_by_key(|(name, _)| text::heading(name).0);
        let section = |(section, timed): (&str, BTreeMap<String, Timed>)| {
            let mut rows = Vec::from_iter(timed.into_iter().map(|(name, timed)| (timed.row(name), timed.longest)));
            rows.sort_by_key(|(row, _)| (row.is_idle, Reverse(row.total_ns)));
            let mut left_ns = range.duration().saturating_mul(MOST_PASSES);
            let mut case = |name: &str, span: &Span<'_>| {
                let read_ns = if span.dur <= left_ns { span.dur } else { 0 };
                left_ns -= read_ns;
                SlowCase {
                    dur: span.dur,
                    ..SlowCase::new(explainer.explain(name, &Span { dur: read_ns, ..*span }), start_ts)
                }
            };
            let shown = rows.iter().take(MOST_ROWS).map(|(row, spans)| {
                let slowest = spans.iter().map(|span| case(&row.name, span));
                Distribution::of_times(row, !gather::is_from_samples(section), slowest.collect())
            });
            Self { title: text::heading(section).1, total: rows.len(), rows: shown.collect() }
        };
        sections.into_iter().map(section).chain(Self::of_histograms(stacks.trace, range, chosen)).collect()
    }

    fn of_histograms(trace: &Trace, range: TimeRange, chosen: &Chosen) -> Option<Self> {
        let tables::Histogram { ts, name, unit, source, pid, tid, bound, count, slice } = trace.table();
        let (mut sums, is_chosen) = (BTreeMap::<_, Buckets>::new(), chosen.by_ids(trace));
        let rows = ts.rows_within(range.from..=range.to).filter(|&row| slice.text(row).is_none());
        for row in rows.filter(|&row| is_chosen(pid.word(row), tid.word(row))) {
            let key = [&source, &name, &unit].map(|column| column.text(row).unwrap_or_default());
            sums.entry(key).or_default().add(f64::from_bits(bound.word(row).cast_unsigned()), count.word(row));
        }
        let finite = |bound: f64| Some(bound).filter(|it| it.is_finite());
        let row = |([source, name, unit], buckets): (&[&str; 3], &Buckets)| {
            let [p50, p99, most] = [50, 99, 100].map(|percent| buckets.percentile(percent).and_then(finite));
            Distribution {
                name: shown(&format!("{source}: {name}")),
                unit: shown(unit),
                count: buckets.count().try_into().unwrap_or(i64::MAX),
                figures: [None, p50, p99, most],
                are_exact: [true, false, false],
                is_idle: false,
                buckets: buckets.iter().map(|(bound, count)| (finite(bound), count)).collect(),
                slowest: Vec::new(),
            }
        };
        let rows = Vec::from_iter(sums.iter().take(MOST_ROWS).map(row));
        (!rows.is_empty()).then(|| Self { title: "Histograms".into(), total: sums.len(), rows })
    }
}

impl Distribution {
    fn of_times(row: &Row, is_measured: bool, slowest: Vec<SlowCase>) -> Self {
        Self {
            name: shown(&row.name),
            unit: "ns".into(),
            count: row.count,
            figures: [row.total_ns, row.p50_ns, row.p99_ns, row.max_ns].map(|ns| Some(ns as f64)),
            are_exact: [row.is_count_exact, row.is_exact && is_measured, row.is_max_exact],
            is_idle: row.is_idle,
            buckets: row.histogram.iter().map(|(&ns, &count)| (Some(ns as f64), count)).collect(),
            slowest,
        }
    }
}

impl SlowCase {
    fn new(slow: Slowest, start_ts: i64) -> Self {
        Self {
            start: slow.ts.saturating_sub(start_ts),
            dur: slow.dur_ns,
            thread: slow.thread.map(|it| Task { name: shown(&it.name), ..it }),
            arguments: slow.arguments.as_deref().map(shown),
            stacks: [slow.stack, if slow.dur_ns > 0 { slow.sampled_stack } else { Vec::new() }]
                .map(|path| path.iter().map(|name| shown(name)).collect()),
            cause: slow.explanation.map(|it| it.in_words()),
        }
    }
}

fn shown(text: &str) -> String {
    for_terminal(text).into()
}
