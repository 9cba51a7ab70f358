//! Samples and counts with `perf_event_open`, within a plugin's [`Access`](hiprofiler_access::Access).
//!
//! The types mirror those of `wit/perf/perf.wit`, which documents their fields.

mod counters;
mod events;
mod kernel;
mod machine;
mod sampler;
mod target;

use hiprofiler_access::ProbeError;

pub use counters::{Count, Counters};
pub use events::{Availability, Family, available_events, tracepoint_of};
pub use machine::{Machine, features};
pub use sampler::{CallGraph, Entry, Event, Frame, Happening, Loss, Options, Sample, Sampler};
pub use target::{Target, processes_named};

type Result<T> = std::result::Result<T, ProbeError>;
