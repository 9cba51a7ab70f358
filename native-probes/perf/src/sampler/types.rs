//! What a sampler takes and gives.

#![expect(missing_docs, reason = "wit/perf/perf.wit documents each field")]

pub use hiprofiler_contract::perf::{CallGraph, Event};
use hiprofiler_stacks::Location;

use crate::Target;

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub events: Vec<String>,
    pub target: Target,
    pub frequency: u32,
    pub period: u64,
    pub call_graph: CallGraph,
    pub stack_bytes: u32,
    pub kernel_frames: bool,
    pub off_cpu: bool,
    pub raw: bool,
    pub inherit: bool,
    pub cpus: Vec<u32>,
    pub buffer_pages: u32,
    pub exclude_profiler: bool,
    pub symbol_folders: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    pub address: u64,
    pub location: Location,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sample {
    pub event: u32,
    pub period: u64,
    pub in_kernel: bool,
    pub frames: Vec<Frame>,
    pub truncated: bool,
    pub raw: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Happening {
    Sampled(Sample),
    Mapped { start: u64, end: u64 },
    Named(String),
    Executed(String),
    Forked { pid: u32, tid: u32 },
    Exited { pid: u32, tid: u32 },
    SwitchedIn,
    SwitchedOut { preempted: bool },
    Lost(u64),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub time_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    pub what: Happening,
}

/// Something that will be missing, for the receipt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Loss {
    pub cause: &'static str,
    pub unit: &'static str,
    pub count: u64,
}
