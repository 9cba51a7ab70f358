//! The units of weights.

use serde::Serialize;
use ts_rs::TS;

/// What a weight counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// Time.
    Nanoseconds,
    /// Memory.
    Bytes,
    /// Anything else.
    Count,
}

impl Unit {
    /// A weight as people read it.
    pub fn show(self, weight: u64) -> String {
        match (self, weight) {
            (Self::Count, _) | (Self::Nanoseconds, 0) => weight.to_string(),
            (Self::Bytes, _) => hiprofiler_text::size(weight),
            (Self::Nanoseconds, ..1_000_000_000) => format!("{:.2} ms", weight as f64 / 1e6),
            (Self::Nanoseconds, _) => format!("{:.3} s", weight as f64 / 1e9),
        }
    }
}
