//! The flight recorder. Needs `snapshots = true` in the manifest.

#[allow(clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
mod bindings {
    wit_bindgen::generate!({
        path: ["../../wit/plugin", "../../wit/recorder"],
        world: "hiprofiler:recorder/recorder-probe",
        with: { "hiprofiler:plugin/types@1.0.0": crate::bindings::hiprofiler::plugin::types },
    });
}

pub use bindings::hiprofiler::recorder::recorder::request_snapshot;
