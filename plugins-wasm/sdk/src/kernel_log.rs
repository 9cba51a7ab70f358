//! The kernel's log. Needs `kernel_log = true` in the manifest.
//!
//! Keep a [`Reader`] open, and call [`Reader::read`] in each `report`.

#[allow(missing_docs, clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
mod bindings {
    wit_bindgen::generate!({
        path: ["../../wit/plugin", "../../wit/kernel-log"],
        world: "hiprofiler:kernel-log/kernel-log-probe",
        with: { "hiprofiler:plugin/types@1.0.0": crate::bindings::hiprofiler::plugin::types },
    });
}

pub use bindings::hiprofiler::kernel_log::kernel_log::{Line, Reader};
