//! The stack model's records, which `protos/hiprofiler/v1/stacks.proto` describes.

mod encoder;
mod events;
#[allow(missing_docs, clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
#[rustfmt::skip]
mod generated;

pub use encoder::Encoder;
pub use events::Event;
pub use generated::Stacks;
pub use generated::stacks::*;

/// The full name of [`Stacks`] in a schema.
pub const MESSAGE: &str = "hiprofiler.v1.Stacks";

/// The function under which readers show a stack whose outer frames are missing.
pub const TRUNCATED: &str = "[truncated]";

/// About what an event takes in perf.data, for [`Stacks::flat_bytes`].
pub fn flat_bytes(frames: usize, payload_bytes: usize) -> u64 {
    let markers = if frames > 1 { 2 } else { 0 };
    (72 + 8 * (frames + markers) + payload_bytes) as u64
}

/// The [`Stacks::flat_bytes`] of an encoded record, without decoding the rest.
pub fn flat_bytes_of(record: &[u8]) -> u64 {
    #[derive(prost::Message)]
    struct Only {
        #[prost(uint64, tag = "10")]
        flat_bytes: u64,
    }
    // A plugin's word, which must overflow no sum.
    <Only as prost::Message>::decode(record).map_or(0, |only| only.flat_bytes.min(1 << 30))
}

impl Frame {
    /// A frame that has only a name.
    pub fn named(function: impl Into<String>) -> Self {
        Self { function: function.into(), ..Self::default() }
    }

    /// The same frame, at a line of source code.
    pub fn at(self, file: impl Into<String>, line: u32) -> Self {
        Self { lines: vec![Line { function: self.function.clone(), file: file.into(), line }], ..self }
    }
}

impl Measure {
    /// A measure that is neither time on the CPU nor time off it.
    pub fn new(name: impl Into<String>, unit: Unit) -> Self {
        Self { name: name.into(), unit: unit.into(), ..Self::default() }
    }
}

impl Thread {
    /// A thread whose process's name is not known.
    pub fn new(pid: u32, tid: u32, name: impl Into<String>) -> Self {
        Self { pid, tid, name: name.into(), ..Self::default() }
    }
}
