//! Turns a trace's stack samples into profiles, scripts and Linux perf files.

pub mod blame;
mod gather;
mod linux;
mod rows;
mod script;
mod selection;
pub mod summary;

pub use gather::{Gathered, gather};
pub use linux::linux_perf;
pub use rows::{Binary, Call, Event, Row, Samples};
pub use script::script;
pub use selection::{Selection, Weight};
