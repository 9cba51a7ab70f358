//! When each source was watching. Outside that time, and in its gaps, nothing is known of what it watches.

use crate::series::KERNEL_SOURCES;
use crate::tables;
use crate::time::TimeRange;
use crate::trace::Trace;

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
}
