//! The one writer of perf.data.
//!
//! A [`Composer`] turns the stack model's records into [`PerfDataPiece`]s, which a plugin may also make of [`Record`]s
//! by itself. An [`Assembler`] joins the pieces into a file, and [`assemble`] does that in memory.

mod assembler;
mod code;
mod composer;
mod event;
pub mod feature;
mod heading;
mod record;
mod symbols;

pub use assembler::{Assembler, PieceError, assemble};
pub use composer::{Composer, Dialect};
pub use event::{EventAttributes, Rate};
pub use messages::*;
pub use record::{CONTEXT_KERNEL, CONTEXT_USER, Mapping, Origin, Record, Sample, TRUNCATED_FRAME};

/// The full name of [`PerfDataPiece`] in a schema.
pub const PIECE_MESSAGE: &str = "hiprofiler.v1.PerfDataPiece";

#[allow(missing_docs, clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
mod messages {
    include!(concat!(env!("OUT_DIR"), "/hiprofiler.v1.rs"));
}

/// Appends little-endian numbers and hiperf's strings.
trait Put {
    fn put_u32(&mut self, value: u32);
    fn put_u64(&mut self, value: u64);
    /// A length that counts the NUL, and no padding.
    fn put_text(&mut self, text: &str);
}

impl Put for Vec<u8> {
    fn put_u32(&mut self, value: u32) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    fn put_u64(&mut self, value: u64) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    fn put_text(&mut self, text: &str) {
        self.put_u32(text.len() as u32 + 1);
        self.extend_from_slice(text.as_bytes());
        self.push(0);
    }
}
