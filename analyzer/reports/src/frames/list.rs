//! Every frame of a trace, for a timeline.

use hiprofiler_model::{TimeRange, Trace};

use super::{Options, find};
use crate::gaps::Gaps;

/// One frame.
#[derive(Debug, Clone, Copy)]
pub struct Listed {
    /// The same for the frames of one name on one thread.
    pub series: usize,
    /// Its place in its series, as in the report.
    pub number: usize,
    /// The thread that drew it.
    pub itid: usize,
    /// Its row in `callstack`.
    pub slice_id: usize,
    /// Up to the end of the trace or of the thread, if it never ended.
    pub span: TimeRange,
    /// Events were lost during it, so its length is not known, and it does not count as late.
    pub is_in_gap: bool,
    /// It took longer than the budget.
    pub is_late: bool,
}

/// Series by series, each in time order. The arguments are as in [`Options`].
pub fn list(trace: &Trace, slice: Option<&str>, budget_ns: i64) -> Vec<Listed> {
    let (gaps, mut listed) = (Gaps::of(trace), Vec::new());
    for (series, frames) in find(trace, Options { slice, budget_ns, top: 0 }).into_values().enumerate() {
        listed.extend(frames.into_iter().map(|frame| {
            let (span, slice) = (frame.span, frame.slice);
            let is_in_gap = gaps.overlap(span.from, span.to);
            let is_late = !is_in_gap && span.duration() > budget_ns;
            Listed { series, number: frame.number, itid: slice.itid, slice_id: slice.id, span, is_in_gap, is_late }
        }));
    }
    listed
}
