//! The slices and counters that apps mark. Needs `markers = true` and `processes` in the manifest.
//!
//! Open a [`Reader`] in `start`, and call [`Reader::read`] once in each `report`. The crate `hiprofiler-marker-format`
//! parses a marker's text, and has the tags.

#[allow(missing_docs, clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
mod bindings {
    wit_bindgen::generate!({
        path: ["../../wit/plugin", "../../wit/markers"],
        world: "hiprofiler:markers/markers-probe",
        with: { "hiprofiler:plugin/types@1.0.0": crate::bindings::hiprofiler::plugin::types },
    });
}

pub use bindings::hiprofiler::markers::markers::{Clock, Marker, Options, Reader};
