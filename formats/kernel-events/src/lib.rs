//! Kernel events in columns, which `protos/hiprofiler/v1/kernel_events.proto` describes.

mod decoder;
mod encoder;
mod expected;
mod messages;

pub use decoder::{Decoder, Row};
pub use encoder::Encoder;
pub use messages::{Field, Head, KernelEvents, Kind, Thread, Type};

/// The full name of [`KernelEvents`] in a schema.
pub const MESSAGE: &str = "hiprofiler.v1.KernelEvents";

/// CPUs have lower numbers than this, which is the most that Linux can be built for.
pub const MOST_CPUS: u32 = 8192;
/// No event of a kernel's has more.
pub const MOST_FIELDS: usize = 256;
