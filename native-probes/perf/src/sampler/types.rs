//! What a sampler takes and gives.

pub use hiprofiler_contract::perf::{CallGraph, Entry, Event, Frame, Happening, Options, Sample};

/// Something that will be missing, for the receipt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "as in the WIT's `count-loss`")]
pub struct Loss {
    pub cause: &'static str,
    pub unit: &'static str,
    pub count: u64,
}
