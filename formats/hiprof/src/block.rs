//! The header of a block. All numbers are little-endian.

/// The size of every header.
pub const BLOCK_HEADER_SIZE: usize = 44;
/// The first bytes of every header.
pub const SYNC: &[u8; 4] = b"\xb1ock";
/// The most that a body holds when it is unpacked: the largest record of an `.htrace` file, and some.
pub const MOST_RAW_BYTES: usize = 129 << 20;
/// How many times its size in the file a block may hold. A writer pads one that is smaller, so no file is a bomb.
pub const MOST_EXPANSION: usize = 256;

/// What a body holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The header of a section, as an `.htrace` file has it.
    Section = 1,
    /// Framed records of one stream.
    Records,
    /// The next bytes of a section that does not hold records.
    Payload,
    /// An [`Index`](crate::Index).
    Index,
    /// An [`End`](crate::End). It alone is not compressed.
    End,
    /// Of a later release. Readers pass it over.
    Unknown = 0,
}

/// The boot times of the first and the last event in some records.
pub type Span = (u64, u64);

/// A block's header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Block {
    /// What its body holds.
    pub kind: Kind,
    /// Blocks of one chain are one zstd frame, from one whose `place` is zero.
    pub chain: u8,
    /// How many blocks of that frame are before it.
    pub place: u16,
    /// How many blocks of the file are before it.
    pub number: u32,
    /// The size of its body without the padding.
    pub packed_size: u32,
    /// The same when it is unpacked.
    pub raw_size: u32,
    /// Where a reader of another time may leave it out.
    pub span: Option<Span>,
    /// CRC-32 of the body without the padding.
    pub checksum: u32,
}

impl Block {
    /// `None` unless `bytes` begin with a header that is whole, sound and within the limit.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; BLOCK_HEADER_SIZE] = bytes.first_chunk().filter(|bytes| bytes.starts_with(SYNC))?;
        let u32_at = |at: usize| u32::from_le_bytes(std::array::from_fn(|i| bytes[at + i]));
        let u64_at = |at: usize| u64::from_le_bytes(std::array::from_fn(|i| bytes[at + i]));
        let kinds = [Kind::Section, Kind::Records, Kind::Payload, Kind::Index, Kind::End];
        let block = Self {
            kind: kinds.into_iter().find(|&kind| kind as u8 == bytes[4]).unwrap_or(Kind::Unknown),
            chain: bytes[5],
            place: u16::from_le_bytes([bytes[6], bytes[7]]),
            number: u32_at(8),
            packed_size: u32_at(12),
            raw_size: u32_at(16),
            span: Some((u64_at(20), u64_at(28))).filter(|span| span.1 != 0),
            checksum: u32_at(36),
        };
        let fits =
            block.raw_size as usize <= MOST_RAW_BYTES && block.packed_size as usize <= MOST_RAW_BYTES + (1 << 20);
        (fits && crc32fast::hash(&bytes[..40]) == u32_at(40)).then_some(block)
    }

    /// The header as it stands in a file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (from_ns, to_ns) = self.span.unwrap_or_default();
        let mut bytes = [&SYNC[..], &[self.kind as u8, self.chain], &self.place.to_le_bytes()].concat();
        bytes.extend([self.number, self.packed_size, self.raw_size].map(u32::to_le_bytes).as_flattened());
        bytes.extend([from_ns, to_ns].map(u64::to_le_bytes).as_flattened());
        bytes.extend(self.checksum.to_le_bytes());
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// In the file, with its header and its padding.
    pub fn size(&self) -> usize {
        (BLOCK_HEADER_SIZE + self.packed_size as usize).max((self.raw_size as usize).div_ceil(MOST_EXPANSION))
    }
}
