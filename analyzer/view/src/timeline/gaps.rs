//! Where data was lost.

use hiprofiler_model::{TimeRange, Trace};

use super::FTRACE;

/// A stretch whose data was lost.
pub struct Gap {
    pub span: TimeRange,
    pub plugin: String,
    pub cpu: Option<i64>,
    pub cause: String,
    pub records: Option<i64>,
}

/// In order of their starts.
pub fn gaps(trace: &Trace) -> Vec<Gap> {
    let span = |ts: i64, dur| TimeRange { from: ts, to: ts.saturating_add(dur) };
    let [ts, dur, cpu] = trace.columns("cpu_gap", ["ts", "dur", "cpu"]);
    let of_cpus = (0..trace.table("cpu_gap").rows()).map(|row| Gap {
        span: span(ts.word(row), dur.word(row)),
        plugin: FTRACE.into(),
        cpu: cpu.int(row),
        cause: "the kernel's buffer overflowed".into(),
        records: None,
    });
    let [ts, dur, plugin, cause, records] = trace.columns("record_gap", ["ts", "dur", "plugin", "cause", "records"]);
    let of_plugins = (0..trace.table("record_gap").rows()).map(|row| Gap {
        span: span(ts.word(row), dur.word(row)),
        plugin: plugin.text(row).unwrap_or_default().into(),
        cpu: None,
        cause: cause.text(row).unwrap_or_default().into(),
        records: records.int(row),
    });
    let mut gaps: Vec<Gap> = of_cpus.chain(of_plugins).collect();
    gaps.sort_by_key(|gap| gap.span.from);
    gaps
}
