//! `report --latency`: how long things took, and why the slowest did.

pub mod distributions;
mod gather;
mod slowest;
mod stretches;
mod text;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use hiprofiler_import::histogram::Buckets;
use hiprofiler_import::{TimeRange, Trace, tables};
use serde::Serialize;

use self::slowest::Explainer;
pub use self::slowest::Slowest;
use crate::Stacks;
use crate::reports::Chosen;

/// In a section, the slowest of this many rows are explained, and as many of the slowest of all.
const EXPLAINED: usize = 3;

/// All of one name.
#[derive(Debug, Clone, Serialize)]
pub struct Row {
    /// A function, a system call, a slice without its arguments, or a thread.
    pub name: String,
    /// How many there were.
    pub count: i64,
    /// Their sum.
    pub total_ns: i64,
    /// By nearest rank.
    pub p50_ns: i64,
    /// The same.
    pub p99_ns: i64,
    /// The longest.
    pub max_ns: i64,
    /// False where the fast ones were only counted, and so the figures are the upper bounds of buckets, and
    /// where they come from samples.
    pub is_exact: bool,
    /// False where the counts, which are of about a second each, do not begin and end with the range.
    pub is_count_exact: bool,
    /// False where the longest was not kept.
    pub is_max_exact: bool,
    /// Whether it is how a thread waits for work, so that long is not slow.
    pub is_idle: bool,
    /// Counts, by the power of two that they took less than, in nanoseconds.
    pub histogram: BTreeMap<u64, i64>,
}

/// One kind of thing that takes time.
#[derive(Debug, Clone, Serialize)]
pub struct Section {
    /// A plugin's track, `slices`, `waits for a CPU`, `sampled busy time` or `sampled runs`.
    pub name: String,
    /// With the most time first, and the idle last.
    pub rows: Vec<Row>,
    /// The slowest first.
    pub slowest: Vec<Slowest>,
}

/// What began in a range of a trace.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    /// The trace's first `ts`.
    pub trace_start_ts: i64,
    /// Those that have any row.
    pub sections: Vec<Section>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span<'a> {
    dur: i64,
    ts: i64,
    owner: Option<Owner<'a>>,
    arguments: Option<&'a str>,
}

/// A thread. One that only samples tell of has no `itid`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Owner<'a> {
    itid: Option<usize>,
    tid: i64,
    name: &'a str,
}

/// What is gathered for a row.
#[derive(Default)]
struct Timed<'a> {
    durations: Vec<i64>,
    /// The longest few, in order.
    longest: Vec<Span<'a>>,
    /// Of all, where only some are slices.
    counted: Buckets,
    /// Whether those reach beyond the range.
    is_rough: bool,
}

/// By section and row.
#[derive(Default)]
struct Gathered<'a>(BTreeMap<&'a str, BTreeMap<String, Timed<'a>>>);

impl<'a> Gathered<'a> {
    fn of(&mut self, section: &'a str, name: &str) -> &mut Timed<'a> {
        self.0.entry(section).or_default().entry(name.into()).or_default()
    }

    fn add(&mut self, section: &'a str, name: &str, span: Span<'a>) {
        let Timed { durations, longest, .. } = self.of(section, name);
        durations.push(span.dur);
        longest.insert(longest.partition_point(|other| other.dur >= span.dur), span);
        longest.truncate(EXPLAINED);
    }
}

impl Timed<'_> {
    fn row(&self, name: String) -> Row {
        let (is_exact, mut exact) = (self.counted.count() <= self.durations.len() as i128, Buckets::default());
        self.durations.iter().filter(|_| is_exact).for_each(|&ns| exact.add(ns as f64, 1));
        let buckets = if is_exact { &exact } else { &self.counted };
        let [p50_ns, p99_ns, bound_ns] = [50, 99, 100].map(|percent| buckets.percentile(percent).unwrap_or(0.0) as i64);
        let below_ns = buckets.iter().map(|(ns, _)| ns as i64).take_while(|&ns| ns < bound_ns).last().unwrap_or(0);
        let kept_ns = self.longest.first().map(|span| span.dur).filter(|&ns| ns > below_ns);
        let (max_ns, mut total_ns, mut histogram) = (kept_ns.unwrap_or(bound_ns), 0_i64, BTreeMap::new());
        for (ns, count) in buckets.iter().map(|(ns, count)| ((ns as i64).clamp(0, max_ns.max(0)), count)) {
            total_ns = total_ns.saturating_add(ns.saturating_mul(count));
            let sum: &mut i64 = histogram.entry((ns.cast_unsigned() + 1).next_power_of_two()).or_default();
            *sum = sum.saturating_add(count);
        }
        let (count, is_idle) = (buckets.count().try_into().unwrap_or(i64::MAX), stretches::is_idle(&name));
        let (p50_ns, p99_ns) = (p50_ns.min(max_ns), p99_ns.min(max_ns));
        let (is_exact, is_count_exact, is_max_exact) =
            (is_exact && !self.is_rough, !self.is_rough, kept_ns.is_some() || max_ns == 0);
        Row {
            name,
            count,
            total_ns,
            p50_ns,
            p99_ns,
            max_ns,
            is_exact,
            is_count_exact,
            is_max_exact,
            is_idle,
            histogram,
        }
    }
}

impl Report {
    /// The plugins that count their slices in histograms, and so are there to time things.
    pub fn timing_plugins(trace: &Trace) -> Vec<&str> {
        let tables::Histogram { source, slice, .. } = trace.table();
        let rows = (0..trace.rows::<tables::Histogram>()).filter(|&row| slice.text(row).is_some());
        Vec::from_iter(std::collections::BTreeSet::from_iter(rows.filter_map(|row| source.text(row))))
    }

    /// Fails, with what to record, when the trace has timed nothing.
    pub fn new(stacks: &Stacks<'_>, range: TimeRange, chosen: &Chosen) -> Result<Self> {
        let (gathered, explainer) = (gather::all(stacks, range, chosen), Explainer::new(stacks));
        ensure!(
            !gathered.0.is_empty(),
            "nothing was timed there. It takes --probe, --syscalls, --io, --markers, --sched or -g, and a target that was at work"
        );
        let section = |(name, timed): (&str, BTreeMap<String, Timed>)| {
            let mut rows = Vec::from_iter(timed.into_iter().map(|(name, timed)| (timed.row(name), timed.longest)));
            rows.iter_mut().for_each(|(row, _)| row.is_exact &= !gather::is_from_samples(name));
            rows.sort_by_key(|(row, _)| (row.is_idle, Reverse(row.total_ns)));
            let active = rows.iter().take_while(|(row, _)| !row.is_idle || rows[0].0.is_idle);
            let spans = active.enumerate().flat_map(|(rank, (row, spans))| {
                spans.iter().enumerate().map(move |(place, span)| (span, &row.name, rank < EXPLAINED && place == 0))
            });
            let mut spans = Vec::from_iter(spans);
            spans.sort_by_key(|it| Reverse(it.0.dur));
            let shown = spans.into_iter().enumerate().filter(|(place, it)| *place < EXPLAINED || it.2);
            let slowest = shown.map(|(_, (span, name, _))| explainer.explain(name, span)).collect();
            Section { name: name.into(), slowest, rows: rows.into_iter().map(|(row, _)| row).collect() }
        };
        let mut sections = Vec::from_iter(gathered.0.into_iter().map(section));
        sections.sort_by_key(|section| text::heading(&section.name).0);
        Ok(Self { trace_start_ts: stacks.trace.span().from, sections })
    }
}
