//! The `.hiprof` container: a [`MAGIC`] and a version, and then blocks, each a [`Block`] header and a compressed body.
//! `docs/trace-format.md` has the layout.

mod block;
mod index;
mod packer;
mod unpacker;

pub use block::{BLOCK_HEADER_SIZE, Block, Kind, MOST_EXPANSION, MOST_RAW_BYTES, SYNC, Span};
pub use index::{END_SIZE, End, Index};
pub use packer::Packer;
pub use unpacker::{Fault, Unpacker};

/// The first bytes of a file. A transfer that changes high bytes or line ends spoils them.
pub const MAGIC: &[u8; 8] = b"\x89HIPROF\n";
/// Follows the magic, in four bytes. It changes only if an earlier reader would be misled.
pub const VERSION: u32 = 1;
/// The size of those two.
pub const START_SIZE: usize = 12;

/// What a file begins with.
pub fn start() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// A reader needs at most this much of a chain's past.
const WINDOW_BITS: u32 = 19;
/// Streams beyond this many share chains.
const CHAINS: usize = 64;
