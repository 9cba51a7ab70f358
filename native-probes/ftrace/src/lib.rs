//! Records kernel events in a private tracefs instance, and hands over its raw pages.
//!
//! [`Tracer`] is what a plugin gets, within its [`Access`](hiprofiler_access::Access). [`Tracefs`], [`Instance`] and
//! [`PageReader`] are the parts that it is made of, which check no grant.

mod buffers;
mod conceal;
mod cpu;
mod dynamic;
mod instance;
mod local_ids;
mod mount;
mod pages;
mod perf_ring;
mod scope;
mod task_events;
mod threads;
mod tracefs;
mod tracer;

pub use buffers::affordable_kib;
pub use conceal::Concealer;
pub use dynamic::{Definitions, JANITOR_FLAG, is_own_event, janitor_main};
pub use hiprofiler_contract::ftrace::{Clock, Options, PageSpan, Thread};
pub use hiprofiler_ftrace_format::tables::CpuStatistics;
pub use instance::{Instance, remove_stale_instances};
pub use pages::{Batch, PageReader};
pub use perf_ring::Ring;
pub use task_events::{TaskEvent, TaskEvents};
pub use threads::Remembered;
pub use tracefs::{Folder, Tracefs};
pub use tracer::{Tracer, list_events};

use hiprofiler_access::ProbeError;

type Result<T> = std::result::Result<T, ProbeError>;
