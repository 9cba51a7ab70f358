//! The allocations of processes. Needs `heap = true` and `processes` in the manifest.
//!
//! Open a [`Reader`] in `start`, and call [`Reader::read`] once in each `report`.

#[allow(missing_docs, clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
mod bindings {
    wit_bindgen::generate!({
        path: ["../../wit/plugin", "../../wit/heap"],
        world: "hiprofiler:heap/heap-probe",
        with: { "hiprofiler:plugin/types@1.0.0": crate::bindings::hiprofiler::plugin::types },
    });
}

use bindings::hiprofiler::heap::heap as probe;
pub use probe::{Batch, Event, EventKind, Frame, Line, Options, Place, Statistics, Thread};

use crate::ProbeError;

const EVENT_BYTES: usize = 40;

/// While a plugin has one open, it gets `report(probe)`. The host counts what is lost, in the plugin's receipt.
/// A plugin has one at a time, and a process can be hooked for one plugin at a time.
#[derive(Debug)]
pub struct Reader(probe::Reader);

impl Reader {
    /// When this returns, the processes that are running are hooked.
    pub fn open(options: &Options) -> Result<Self, ProbeError> {
        probe::Reader::open(options).map(Self)
    }

    /// [`open`](Self::open), with `children` set.
    pub fn open_with_children(options: &Options) -> Result<Self, ProbeError> {
        probe::Reader::open_with_children(options).map(Self)
    }

    /// About 256 KiB of events at most, and perhaps none.
    pub fn read(&self) -> Result<Batch, ProbeError> {
        let (mut batch, bytes) = self.0.read_packed()?;
        batch.events = bytes.as_chunks().0.iter().map(unpack).collect();
        Ok(batch)
    }
}

/// The probe's other functions, such as `build_id`.
impl std::ops::Deref for Reader {
    type Target = probe::Reader;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

#[inline(always)]
fn unpack(bytes: &[u8; EVENT_BYTES]) -> Event {
    use EventKind::*;

    let short = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
    let long = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
    // What a function returns never changes, so there is no other kind.
    let kind = const { &[Allocate, Release, Map, Unmap, Begin, End, Resident, Resident] }[short(0) as usize % 8];
    Event { kind, pid: short(1), tid: short(2), stack: short(3), time_ns: long(2), address: long(3), size: long(4) }
}

/// Every block and mapping with its whole stack, and none lost. It names no process.
impl Default for Options {
    fn default() -> Self {
        Self {
            pids: Vec::new(),
            name: String::new(),
            next_launch: false,
            blocks: true,
            mappings: true,
            min_size: 0,
            sample_interval: 0,
            max_frames: 0,
            frame_pointers: false,
            release_stacks: false,
            unmap_stacks: false,
            buffer_kib: 0,
            blocked: true,
            allocator_statistics: false,
            children: false,
            group: String::new(),
        }
    }
}
