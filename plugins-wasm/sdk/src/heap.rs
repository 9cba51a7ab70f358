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

pub use bindings::hiprofiler::heap::heap::{Batch, Event, EventKind, Frame, Options, Reader, Statistics, Thread};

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
        }
    }
}
