//! The `.htrace` container: sections, each a [`Header`] and a payload. The payload of a record section repeats a
//! 32-bit little-endian length and one [`Envelope`].

mod envelope;
mod header;

pub use envelope::{Envelope, Frames, LENGTH_SIZE, Stamp};
pub use header::{Clocks, HEADER_SIZE, Header, HeaderError, MAGIC, SectionKind};
