//! Between `KernelEvents` and the two streams that an `.htrace` file has for them.

mod generic;
mod read;
mod write;

pub use read::{Described, Reader, Skipped};
pub use write::{Stream, Writer};

/// The full name of upstream's message.
pub const MESSAGE: &str = "TracePluginResult";
/// That of ours, for the events that upstream's lacks.
pub const GENERIC_MESSAGE: &str = "hiprofiler.v1.GenericEvents";
