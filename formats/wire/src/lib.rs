//! Writes protobuf several times as fast as prost does in wasm, for a plugin with millions of events a second.
//!
//! In wasm a copy of variable length is a call out of the guest. So this writes whole words, past the end of what it
//! means to write, and the next field overwrites the excess.
//!
//! ```
//! use hiprofiler_wire::{Buffer, Key};
//!
//! // message Batch { repeated Event events = 1; }  message Event { uint64 size = 2; }
//! let mut batch = Buffer::default();
//! batch.append_small(|to| {
//!     let event = to.open(Key::nested(1));
//!     to.number(Key::number(2), 300);
//!     to.close(event);
//! });
//! // For `Output::write_encoded`.
//! assert_eq!(batch.as_slice(), [0x0a, 3, 0x10, 0xac, 2]);
//! ```

pub mod read;
mod write;

pub use write::{Buffer, FIELD_ROOM, Field, Key, Opened, SMALL_BYTES, Writer};

/// A signed step as the unsigned number that a `sint64` is written as.
#[inline(always)]
pub fn zigzag(step: u64) -> u64 {
    step << 1 ^ (step.cast_signed() >> 63).cast_unsigned()
}

/// The inverse of [`zigzag`].
#[inline(always)]
pub fn unzigzag(number: u64) -> u64 {
    number >> 1 ^ (number & 1).wrapping_neg()
}
