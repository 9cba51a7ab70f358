//! When each source was watching. Outside that time, and in its gaps, nothing is known of what it watches.

use crate::rows::SchedSlice;
use crate::time::TimeRange;
use crate::trace::Trace;

/// The values of `track.source` for what comes from the kernel's events.
pub(crate) const KERNEL_SOURCES: [&str; 2] = ["ftrace", "marker"];

impl Trace {
    /// From the first thing that a source recorded to the last. `source` is as in the table `track`.
    pub fn span_of(&self, source: &str) -> Option<TimeRange> {
        let [name, from, to] = self.columns("source_span", ["source", "start_ts", "end_ts"]);
        let row = (0..self.table("source_span").rows()).find(|&row| name.text(row) == Some(source))?;
        Some(TimeRange { from: from.word(row), to: to.word(row) })
    }

    /// The part of a range that the kernel's events and the markers cover. What had not ended by then is cut off there.
    pub fn traced_part(&self, range: TimeRange) -> Option<TimeRange> {
        self.span_of(KERNEL_SOURCES[0])?.shared(range)
    }

    /// The rows of `sched_lead` that overlap a range: what CPUs were running before a switch showed it.
    pub fn leads(&self, range: TimeRange) -> impl Iterator<Item = SchedSlice> {
        self.rows_in("sched_lead", range).map(self.turns_of("sched_lead"))
    }
}
