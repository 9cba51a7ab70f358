//! Where data was lost.

use hiprofiler_model::{TimeRange, Trace};

use super::FTRACE;

/// A stretch whose data was lost.
pub struct Gap {
    pub span: TimeRange,
    pub plugin: String,
    pub cpu: Option<i64>,
    pub cause: String,
    /// What the plugin records, such as `samples`, and how many were lost.
    pub unit: &'static str,
    pub count: Option<i64>,
}

/// In order of their starts.
pub fn gaps(trace: &Trace) -> Vec<Gap> {
    let mut gaps = Vec::new();
    for (name, own_plugin, unit) in
        [("cpu_gap", FTRACE, "events"), ("perf_gap", "", "samples"), ("record_gap", "", "records")]
    {
        let (table, [ts, dur]) = (trace.table(name), trace.columns(name, ["ts", "dur"]));
        let [plugin, cause, cpu, count] = ["plugin", "cause", "cpu", unit].map(|name| table.column(name));
        gaps.extend((0..table.rows()).map(|row| Gap {
            span: TimeRange { from: ts.word(row), to: ts.word(row).saturating_add(dur.word(row)) },
            plugin: plugin.and_then(|plugin| plugin.text(row)).unwrap_or(own_plugin).into(),
            cpu: cpu.and_then(|cpu| cpu.int(row)),
            cause: cause.and_then(|cause| cause.text(row)).unwrap_or("the kernel's buffer overflowed").into(),
            unit,
            count: count.and_then(|count| count.int(row)),
        }));
    }
    gaps.sort_by_key(|gap| gap.span.from);
    gaps
}
