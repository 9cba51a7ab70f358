//! Where the stacks that have been unwound ended.
//!
//! The kernel copies on past a thread's first frame, through the environment or the thread's own variables and into
//! whatever is mapped next. That is often most of the copy, and the helper has no use for it.

use std::collections::BTreeSet;

use crate::RawSample;

/// For the first frame's own words.
const MARGIN_BYTES: u64 = 128;
const MOST_TOPS: usize = 1 << 16;

/// Each a process, and the stack pointer in one of its threads' first frames. Only a guess, since stacks come and go.
#[derive(Default)]
pub(crate) struct StackTops(BTreeSet<(u32, u64)>);

impl StackTops {
    fn above(&self, sample: &RawSample) -> Option<u64> {
        let start = sample.registers.sp();
        let end = start.saturating_add(sample.stack.len() as u64);
        self.0.range((sample.pid, start)..=(sample.pid, end)).next().map(|&(_, top)| top)
    }

    /// The sample with as much of its stack as is likely to be needed.
    pub(crate) fn cut<'a>(&self, sample: &RawSample<'a>) -> RawSample<'a> {
        let needed = self.above(sample).map(|top| (top - sample.registers.sp() + MARGIN_BYTES) as usize);
        RawSample { stack: needed.and_then(|bytes| sample.stack.get(..bytes)).unwrap_or(sample.stack), ..*sample }
    }

    /// Notes where a sample's whole stack ended.
    pub(crate) fn learn(&mut self, sample: &RawSample, top: u64) {
        match self.above(sample) {
            // It ended on another stack.
            _ if top.wrapping_sub(sample.registers.sp()) > sample.stack.len() as u64 => return,
            // The loader's first frame is a little below the program's, and the higher one serves both.
            Some(known) if known >= top => return,
            Some(too_low) => _ = self.0.remove(&(sample.pid, too_low)),
            None if self.0.len() >= MOST_TOPS => self.0.clear(),
            None => {}
        }
        self.0.insert((sample.pid, top));
    }
}
