//! Makes the blocks of one file, and keeps their index.

use std::io::{self, Write};

use zstd::stream::write::Encoder;

use crate::{BLOCK_HEADER_SIZE, Block, CHAINS, End, Index, Kind, START_SIZE, Span, WINDOW_BITS};

/// Higher levels save a few percent of columns, for twice the time.
const LEVEL: i32 = 1;
/// A chain begins anew after this much, which bounds what damage costs and what a reader of one time reads.
const CHAIN_BYTES: usize = 256 << 10;
const CHAIN_BLOCKS: u16 = 32;
const INDEXED_BLOCKS: usize = 1024;

struct Chain {
    encoder: Encoder<'static, Vec<u8>>,
    place: u16,
    raw_bytes: usize,
}

/// Each method gives `write` whole blocks with their offsets. After it has failed, the file must be cut back to
/// [`size`](Self::size), and can then be added to.
pub struct Packer {
    chains: Vec<Option<Chain>>,
    /// What has a chain: a stream's name, and whether its blocks have a span.
    streams: Vec<(String, bool)>,
    index: Index,
    number: u32,
    size: u64,
}

type WriteAt<'a> = &'a mut dyn FnMut(&[u8], u64) -> io::Result<()>;

impl Default for Packer {
    fn default() -> Self {
        let chains = std::iter::repeat_with(|| None).take(CHAINS).collect();
        Self { chains, streams: Vec::new(), index: Index::default(), number: 0, size: START_SIZE as u64 }
    }
}

impl std::fmt::Debug for Packer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Packer of {} blocks", self.number)
    }
}

impl Packer {
    /// Of the file so far, with its start.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Adds records of one stream.
    pub fn records(&mut self, stream: &str, span: Option<Span>, records: &[u8], write: WriteAt) -> io::Result<()> {
        let known = self.streams.iter().position(|it| it.0 == stream && it.1 == span.is_some());
        // The last chain takes what has none of its own, which no reader leaves out. The first is for `other`.
        let (chain, span) = match known {
            Some(known) => (known + 1, span),
            None if self.streams.len() + 2 == CHAINS => (CHAINS - 1, None),
            None => {
                self.streams.push((stream.into(), span.is_some()));
                (self.streams.len(), span)
            }
        };
        self.add(Kind::Records, chain, span, records, write)
    }

    /// Adds a section's header, or some of its payload.
    pub fn other(&mut self, kind: Kind, bytes: &[u8], write: WriteAt) -> io::Result<()> {
        self.add(kind, 0, None, bytes, write)
    }

    /// Adds the last index and the end.
    pub fn end(&mut self, duration_ns: u64, write: WriteAt) -> io::Result<()> {
        self.write_index(write)?;
        let body = End { duration_ns, index: self.index.previous, offset: self.size }.to_bytes();
        let mut bytes = [&[0; BLOCK_HEADER_SIZE][..], &body].concat();
        self.write((Kind::End, 0, 0, None), body.len(), &mut bytes, write)
    }

    fn add(&mut self, kind: Kind, chain: usize, span: Option<Span>, raw: &[u8], write: WriteAt) -> io::Result<()> {
        if self.index.blocks.len() >= INDEXED_BLOCKS {
            self.write_index(write)?;
        }
        self.pack(kind, chain, span, raw, write)
    }

    fn write_index(&mut self, write: WriteAt) -> io::Result<()> {
        let previous = self.size;
        self.pack(Kind::Index, 0, None, &self.index.to_bytes(), write)?;
        self.index = Index { previous, blocks: Vec::new() };
        Ok(())
    }

    fn pack(&mut self, kind: Kind, number: usize, span: Option<Span>, raw: &[u8], write: WriteAt) -> io::Result<()> {
        // A chain whose block is not written is dropped, and so begins anew.
        let mut chain = self.chains[number].take().map_or_else(Chain::new, Ok)?;
        chain.encoder.get_mut().clear();
        chain.encoder.get_mut().resize(BLOCK_HEADER_SIZE, 0);
        chain.raw_bytes += raw.len();
        let is_last = number == 0 || chain.raw_bytes >= CHAIN_BYTES || chain.place + 1 == CHAIN_BLOCKS;
        chain.encoder.write_all(raw)?;
        chain.encoder.flush()?;
        self.write((kind, number as u8, chain.place, span), raw.len(), chain.encoder.get_mut(), write)?;
        chain.place += 1;
        self.chains[number] = Some(chain).filter(|_| !is_last);
        Ok(())
    }

    /// `bytes` has room for the header, and then the body.
    fn write(
        &mut self,
        head: (Kind, u8, u16, Option<Span>),
        raw_size: usize,
        bytes: &mut Vec<u8>,
        write: WriteAt,
    ) -> io::Result<()> {
        let ((kind, chain, place, span), body) = (head, &bytes[BLOCK_HEADER_SIZE..]);
        let (packed_size, raw_size, checksum) = (body.len() as u32, raw_size as u32, crc32fast::hash(body));
        let block = Block { kind, chain, place, number: self.number, packed_size, raw_size, span, checksum };
        bytes[..BLOCK_HEADER_SIZE].copy_from_slice(&block.to_bytes());
        bytes.resize(block.size(), 0);
        write(bytes, self.size)?;
        self.index.blocks.push((self.size, block));
        (self.number, self.size) = (self.number.wrapping_add(1), self.size + bytes.len() as u64);
        Ok(())
    }
}

impl Chain {
    fn new() -> io::Result<Self> {
        let mut encoder = Encoder::new(Vec::new(), LEVEL)?;
        encoder.window_log(WINDOW_BITS)?;
        Ok(Self { encoder, place: 0, raw_bytes: 0 })
    }
}
