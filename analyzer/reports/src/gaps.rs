//! The stretches in which a CPU's events were lost. What seems to last across one may have ended inside it.

use hiprofiler_model::Trace;

/// By start: each gap's start, and the latest end of it and those before it.
pub struct Gaps(Vec<(i64, i64)>);

impl Gaps {
    pub fn of(trace: &Trace) -> Self {
        let [ts, dur] = trace.columns("cpu_gap", ["ts", "dur"]);
        let ends = |row| (ts.word(row), ts.word(row).saturating_add(dur.word(row)));
        let mut gaps: Vec<_> = (0..trace.table("cpu_gap").rows()).map(ends).collect();
        gaps.sort_unstable();
        let mut latest = i64::MIN;
        for (_, end) in &mut gaps {
            latest = latest.max(*end);
            *end = latest;
        }
        Self(gaps)
    }

    /// Any CPU's gap counts, since a thread may have moved there unseen.
    pub fn overlap(&self, from: i64, to: i64) -> bool {
        self.0[..self.0.partition_point(|gap| gap.0 < to)].last().is_some_and(|gap| gap.1 > from)
    }
}
