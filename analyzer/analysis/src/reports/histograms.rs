//! Each histogram over a range, in a few figures.

use std::collections::BTreeMap;
use std::io::{self, Write};

use hiprofiler_import::histogram::Buckets;
use hiprofiler_import::{TimeRange, Trace, tables};
use serde::Serialize;

use crate::reports::counters::figure;
use crate::reports::layout;

/// The sum of one histogram's readings. Each figure is the upper bound of a bucket, and infinite where that has none.
#[derive(Debug, Clone, Serialize)]
#[expect(missing_docs, reason = "the columns of `histogram`, and figures of its buckets")]
pub struct Histogram {
    pub name: String,
    pub unit: String,
    pub source: String,
    pub pid: i64,
    pub tid: i64,
    pub count: i64,
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

/// With the most values first. `is_chosen` is given a pid and a tid.
pub fn summarise(trace: &Trace, range: TimeRange, is_chosen: impl Fn(i64, i64) -> bool) -> Vec<Histogram> {
    let tables::Histogram { ts, name, unit, source, pid, tid, bound, count, slice } = trace.table();
    let mut sums = BTreeMap::<_, Buckets>::new();
    // Those of slices are in the report on latency.
    let rows = ts.rows_within(range.from..=range.to).filter(|&row| slice.text(row).is_none());
    for row in rows.filter(|&row| is_chosen(pid.word(row), tid.word(row))) {
        let texts = [&source, &name, &unit].map(|column| column.text(row).unwrap_or_default());
        let buckets = sums.entry((texts, pid.word(row), tid.word(row))).or_default();
        buckets.add(f64::from_bits(bound.word(row).cast_unsigned()), count.word(row));
    }
    let mut histograms = Vec::new();
    for ((texts, pid, tid), buckets) in sums {
        let [source, name, unit] = texts.map(String::from);
        let [p50, p99, max] = [50, 99, 100].map(|percent| buckets.percentile(percent).unwrap_or_default());
        let count = buckets.count().try_into().unwrap_or(i64::MAX);
        histograms.push(Histogram { name, unit, source, pid, tid, count, p50, p99, max });
    }
    histograms.sort_by_key(|histogram| -histogram.count);
    histograms
}

pub fn write(histograms: &[Histogram], top: usize, out: &mut dyn Write) -> io::Result<()> {
    let rows = histograms.iter().take(top).map(|it| {
        let bound = |bound: f64| if bound.is_finite() { figure(bound, &it.unit) } else { "no bound".into() };
        let owner = match (it.pid, it.tid) {
            (0, 0) => String::new(),
            (pid, 0) => format!("process {pid}"),
            (_, tid) => format!("thread {tid}"),
        };
        vec![it.count.to_string(), bound(it.p50), bound(it.p99), bound(it.max), layout::name(&it.name), owner]
    });
    let title = layout::titled("Histograms, by the upper bounds of their buckets", top, histograms.len());
    layout::table(&title, ">Count|>p50|>p99|>Most|Name|", rows, out)
}
