//! Where data was lost.

use hiprofiler_columns::Column;
use hiprofiler_import::{TimeRange, Trace, tables};

use super::lane::FTRACE;

const KERNEL_UNIT: &str = "events";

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
    let (cpus, samples, records): (tables::CpuGap, tables::PerfGap, tables::RecordGap) =
        (trace.table(), trace.table(), trace.table());
    let mut gaps = Vec::new();
    let mut add = |rows, [ts, dur, plugin]: [Column<'_>; 3], [cpu, cause, count]: [Option<Column<'_>>; 3], unit| {
        gaps.extend((0..rows).map(|row| Gap {
            span: TimeRange { from: ts.word(row), to: ts.word(row).saturating_add(dur.word(row)) },
            plugin: plugin.text(row).unwrap_or_default().into(),
            cpu: cpu.and_then(|cpu| cpu.int(row)),
            cause: cause.and_then(|cause| cause.text(row)).unwrap_or("the kernel's buffer overflowed").into(),
            unit,
            count: count.and_then(|count| count.int(row)),
        }));
    };
    let (of_cpus, of_samples) =
        ([Some(cpus.cpu), Some(cpus.cause), None], [Some(samples.cpu), None, Some(samples.samples)]);
    add(trace.rows::<tables::CpuGap>(), [cpus.ts, cpus.dur, cpus.plugin], of_cpus, KERNEL_UNIT);
    add(trace.rows::<tables::PerfGap>(), [samples.ts, samples.dur, samples.plugin], of_samples, "samples");
    let of_records = [None, Some(records.cause), Some(records.records)];
    add(trace.rows::<tables::RecordGap>(), [records.ts, records.dur, records.plugin], of_records, "records");
    gaps.sort_by_key(|gap| gap.span.from);
    gaps
}

impl Gap {
    /// That of the lanes that it hits.
    pub fn source(&self) -> &str {
        if self.unit == KERNEL_UNIT { FTRACE } else { &self.plugin }
    }
}
