//! Says what matters in a trace. Each report is a value that can be serialized, and that writes itself as text.

mod chosen;
mod counters;
pub mod frames;
mod gaps;
mod histograms;
pub mod latency;
mod layout;
pub mod overview;
pub mod sched;
pub mod slice_names;
pub mod slices;

use std::fmt;

use hiprofiler_import::{Process, Thread};
use serde::Serialize;
use ts_rs::TS;

pub use crate::reports::chosen::Chosen;

/// A thread or a process in a report.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, TS)]
pub struct Task {
    /// Its tid or pid.
    pub id: i64,
    /// Empty when the trace never names it.
    pub name: String,
}

impl From<Thread<'_>> for Task {
    fn from(thread: Thread<'_>) -> Self {
        Self { id: thread.tid, name: thread.name.into() }
    }
}

impl From<Process<'_>> for Task {
    fn from(process: Process<'_>) -> Self {
        Self { id: process.pid, name: process.name.into() }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", if self.name.is_empty() { "?".into() } else { layout::name(&self.name) }, self.id)
    }
}
