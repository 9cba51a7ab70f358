//! The blocks that say where the others are. Each index names the one before it, and the end names the last.

use crate::{BLOCK_HEADER_SIZE, Block};

/// The size of the block that ends a file.
pub const END_SIZE: usize = BLOCK_HEADER_SIZE + 24;

/// The blocks since the last index.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Index {
    /// Where that one is, or zero.
    pub previous: u64,
    /// Each with its offset.
    pub blocks: Vec<(u64, Block)>,
}

/// Says that a capture's writer has ended the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct End {
    /// How long the capture ran.
    pub duration_ns: u64,
    /// Where the last index is.
    pub index: u64,
    /// Where this is. In files that were joined, it is not.
    pub offset: u64,
}

impl Index {
    /// From an unpacked body.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (previous, entries) = bytes.split_first_chunk()?;
        let entry = |entry: &[u8]| {
            entry.split_first_chunk().and_then(|(at, block)| Some((u64::from_le_bytes(*at), Block::parse(block)?)))
        };
        let blocks = entries.chunks(8 + BLOCK_HEADER_SIZE).map(entry).collect::<Option<_>>()?;
        Some(Self { previous: u64::from_le_bytes(*previous), blocks })
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let entries = self.blocks.iter().flat_map(|(at, block)| at.to_le_bytes().into_iter().chain(block.to_bytes()));
        self.previous.to_le_bytes().into_iter().chain(entries).collect()
    }
}

impl End {
    /// From its body.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let [duration_ns, index, offset] = bytes.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
        Some(Self { duration_ns, index, offset })
    }

    pub(crate) fn to_bytes(self) -> Vec<u8> {
        [self.duration_ns, self.index, self.offset].map(u64::to_le_bytes).concat()
    }
}
