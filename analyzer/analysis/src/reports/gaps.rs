//! The stretches in which a CPU's events were lost. What seems to last across one may have ended inside it.

use hiprofiler_import::{TimeRange, Trace, tables};

/// The gaps of all CPUs as one, since a thread may have moved to any of them unseen. They are in order and apart, and
/// each has the total length of those before it.
pub struct Gaps(Vec<(TimeRange, i64)>);

impl Gaps {
    pub fn of(trace: &Trace) -> Self {
        let tables::CpuGap { ts, dur, .. } = trace.table();
        let mut gaps: Vec<(TimeRange, i64)> = Vec::new();
        for row in 0..trace.rows::<tables::CpuGap>() {
            let gap = TimeRange { from: ts.word(row), to: ts.word(row) + dur.word(row) };
            match gaps.last_mut() {
                Some((last, _)) if gap.from <= last.to => *last = last.joined(gap),
                last => {
                    let earlier_ns = last.map_or(0, |(last, earlier_ns)| *earlier_ns + last.duration());
                    gaps.push((gap, earlier_ns));
                }
            }
        }
        Self(gaps)
    }

    pub fn overlap(&self, from: i64, to: i64) -> bool {
        self.last_before(to).is_some_and(|(gap, _)| gap.to > from)
    }

    /// How much of a range is in no gap.
    pub fn outside(&self, range: TimeRange) -> i64 {
        let until =
            |ts: i64| self.last_before(ts).map_or(0, |(gap, earlier_ns)| earlier_ns + gap.to.min(ts) - gap.from);
        range.duration() - (until(range.to) - until(range.from))
    }

    fn last_before(&self, ts: i64) -> Option<&(TimeRange, i64)> {
        self.0[..self.0.partition_point(|(gap, _)| gap.from < ts)].last()
    }
}
