//! When each source was watching. Outside that time, and in its gaps, nothing is known of what it watches.

use crate::rows::SchedSlice;
use crate::tables;
use crate::time::TimeRange;
use crate::trace::Trace;

/// The values of `track.source` for what comes from the kernel's events and from markers, whichever plugin read them.
pub const KERNEL_SOURCES: [&str; 2] = ["ftrace", "marker"];

impl Trace {
    /// When a source was watching. `source` is as in the table `track`.
    pub fn span_of(&self, source: &str) -> Option<TimeRange> {
        let tables::SourceSpan { source: name, start_ts: from, end_ts: to } = self.table();
        let row = (0..self.rows::<tables::SourceSpan>()).find(|&row| name.text(row) == Some(source))?;
        Some(TimeRange { from: from.word(row), to: to.word(row) })
    }

    /// The part of a range that the kernel's events and the markers cover. What had not ended by then is cut off there.
    pub fn traced_part(&self, range: TimeRange) -> Option<TimeRange> {
        self.span_of(KERNEL_SOURCES[0])?.shared(range)
    }

    /// The rows of `sched_lead` that overlap a range: what CPUs were running before a switch showed it.
    pub fn leads(&self, range: TimeRange) -> impl Iterator<Item = SchedSlice> {
        let tables::SchedLead { ts, dur, cpu, itid } = self.table();
        range.rows_of([ts, dur]).map(move |row| SchedSlice {
            ts: ts.word(row),
            dur: dur.int(row),
            cpu: cpu.word(row),
            itid: itid.word(row) as usize,
        })
    }
}
