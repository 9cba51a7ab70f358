//! Samples and counts with `perf_event_open`, within a plugin's [`Access`](hiprofiler_access::Access).
//!
//! The types mirror those of `wit/perf/perf.wit`, which documents their fields.

mod copier;
mod counters;
mod cpus;
mod events;
mod groups;
mod kernel;
mod machine;
mod memory;
mod probes;
mod sampler;
mod target;
#[cfg(test)]
mod testing;
mod unwinding;

use hiprofiler_access::ProbeError;

pub use counters::{Count, Counters, Place};
pub use events::{Availability, Family, available_events, expand, tracepoint_of};
pub use groups::{Member, members};
pub use hiprofiler_contract::perf::Target;
pub use machine::{features, machine};
pub use memory::read as read_memory;
pub use sampler::{CallGraph, Entry, Event, Frame, Happening, Loss, Options, Sample, Sampler};
pub use target::process_of;
pub use unwinding::{Halt, Unwinder};

type Result<T> = std::result::Result<T, ProbeError>;
