//! Samples and counters. Needs `samples = true` or `counters = true`, and `processes`, in the manifest. Call stacks
//! need `stacks = true` as well.
//!
//! Open a [`Sampler`] in `start`, and call [`Sampler::read`] once in each `report`.

#[allow(missing_docs, clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
mod bindings {
    wit_bindgen::generate!({
        path: ["../../wit/plugin", "../../wit/perf"],
        world: "hiprofiler:perf/perf-probe",
        with: { "hiprofiler:plugin/types@1.0.0": crate::bindings::hiprofiler::plugin::types },
        additional_derives: [PartialEq],
    });
}

pub use bindings::hiprofiler::perf::perf::{
    Beginning, CallGraph, Count, Counters, Descriptor, Ending, Entry, Event, File, FileKind, Frame, Happening, Line,
    Location, Machine, Mapping, Moment, Name, Options, Probe, Probed, Probes, Sample, Sampler, Shape, Site, Symbol,
    Target, Task, get_machine,
};

use crate::{ProbeError, host};

/// The most locations that [`Sampler::names`] takes, and the same for the sampler's other lists.
pub const NAMES_PER_CALL: usize = 1024;
/// The `event` of a sample that [`Sampler::find_sleepers`] added.
pub const ASLEEP: u32 = 65535;

impl Target {
    /// What the user aimed the capture at.
    pub fn of_capture() -> Result<Self, ProbeError> {
        let (Some(target), group) = (host::get_target()?, host::get_group()) else { return Ok(Self::All) };
        Ok(match target.pids[..] {
            _ if !group.is_empty() => Self::Group(group),
            _ if !target.name.is_empty() => Self::Named(target.name),
            [pid] if target.is_launched => Self::Launch(pid),
            _ if !target.tids.is_empty() => Self::Threads(target.tids),
            _ => Self::Processes(target.pids),
        })
    }
}

/// The CPU's cycles at 4000 Hz, without stacks, in all that the grant covers.
impl Default for Options {
    fn default() -> Self {
        Self {
            events: vec!["cpu-cycles".into()],
            target: Target::All,
            frequency: 0,
            period: 0,
            call_graph: CallGraph::None,
            stack_bytes: 0,
            kernel_frames: true,
            off_cpu: false,
            raw: false,
            inherit: true,
            cpus: Vec::new(),
            buffer_pages: 0,
            exclude_profiler: false,
            symbol_folders: Vec::new(),
            probes: Vec::new(),
            lazy_stacks: false,
            runtimes: false,
        }
    }
}

impl Location {
    /// The `file` of an address that no known mapping holds.
    pub const UNKNOWN_FILE: u32 = 0;
    /// The `file` of the kernel and its modules.
    pub const KERNEL_FILE: u32 = 1;
    /// With `runtimes`, the `file` of a language runtime's frames.
    pub const RUNTIME_FILE: u32 = u32::MAX - 1;
    /// With `runtimes`, the `file` of a truncated stack's last frame, whose symbol is the reason.
    pub const REASON_FILE: u32 = u32::MAX;

    fn key(&self) -> (u32, u64) {
        (self.file, self.offset)
    }
}

impl Eq for Location {}

impl Ord for Location {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.key().cmp(&other.key())
    }
}

impl PartialOrd for Location {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Sampler {
    /// The function at each of any number of locations.
    pub fn symbols(&self, locations: &[Location]) -> Result<Vec<Option<Symbol>>, ProbeError> {
        let mut symbols = Vec::with_capacity(locations.len());
        for part in locations.chunks(NAMES_PER_CALL) {
            symbols.extend(self.names(part, false)?.into_iter().map(|name| name.symbol));
        }
        Ok(symbols)
    }
}
