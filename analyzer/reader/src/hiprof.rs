//! Walks the blocks of a `.hiprof` stream, or of several that were joined.

use std::io::{self, BufRead, Read};

use anyhow::{Result, ensure};
use hiprofiler_hiprof::{BLOCK_HEADER_SIZE, Block, End, Kind, MAGIC, START_SIZE, SYNC, Unpacker, VERSION};
use hiprofiler_htrace::{Envelope, Frames, Header, LENGTH_SIZE, SectionKind};
use hiprofiler_protos::record_name;
use hiprofiler_text::for_terminal;

use crate::visitor::{Damage, Position, Record, Visitor};
use crate::window::Window;

const SCAN_SIZE: usize = 64 << 10;

/// `is_excerpt` says that blocks were left out on purpose.
pub fn read(part: &str, window: &mut Window<'_>, visitor: &mut dyn Visitor, is_excerpt: bool) -> Result<()> {
    let mut blocks =
        Blocks { window, unpacker: Unpacker::default(), next_number: None, is_excerpt, damage: Vec::new() };
    // A capture of ours says by its receipts whether it is whole.
    let (mut is_ended, mut has_receipts) = (false, false);
    loop {
        let offset = blocks.window.offset();
        if let Some(version) = blocks.window.peek(START_SIZE).strip_prefix(MAGIC).and_then(<[u8]>::first_chunk) {
            let (version, part) = (u32::from_le_bytes(*version), for_terminal(part));
            ensure!(
                version == VERSION,
                "{part} has version {version} of .hiprof, and this release reads {VERSION}: upgrade hiprofiler"
            );
            blocks.window.consume(START_SIZE);
            blocks.next_number = Some(0);
            continue;
        } else if blocks.window.peek(1).is_empty() {
            if !is_ended && !has_receipts {
                visitor.damage(Damage {
                    at: Position { part, offset },
                    cause: "the file lacks its end".into(),
                    skipped: 0,
                });
            }
            return Ok(());
        }
        let (at, mut fault) = (Position { part, offset }, None);
        let block = blocks.next();
        is_ended = block.is_none_or(|(kind, _)| kind == Kind::End);
        match block {
            Some((Kind::Section, body)) => match Header::parse(body) {
                Ok(header) => {
                    visitor.section(&header)?;
                    if header.kind != SectionKind::Records {
                        let mut payload = Payload { blocks: &mut blocks, rest: io::Cursor::default() };
                        visitor.payload(&header, &mut payload)?;
                        io::copy(&mut payload, &mut io::sink())?;
                    }
                    visitor.section_end(true);
                }
                Err(_) => fault = Some(("a section's header is malformed", body.len())),
            },
            Some((Kind::Records, body)) => {
                let (mut frames, mut start) = (Frames::new(body), 0);
                for record in frames.by_ref() {
                    let frame = &body[start..start + LENGTH_SIZE + record.len()];
                    let Some(envelope) = Envelope::parse(record).filter(|it| !it.name.is_empty()) else { break };
                    has_receipts |= envelope.name == record_name::RECEIPT;
                    visitor.record(Record { envelope, frame, at })?;
                    start += frame.len();
                }
                fault = (start < body.len()).then_some(("a record is malformed", body.len() - start));
            }
            Some((Kind::Payload, body)) => fault = Some(("a section has lost its beginning", body.len())),
            Some((Kind::End, body)) => End::parse(body).into_iter().for_each(|end| visitor.ended(end.duration_ns)),
            Some((Kind::Index | Kind::Unknown, _)) | None => {}
        }
        let own = fault.map(|(cause, skipped)| (offset, cause.into(), skipped as u64));
        for (offset, cause, skipped) in blocks.damage.drain(..).chain(own) {
            visitor.damage(Damage { at: Position { part, offset }, cause, skipped });
        }
    }
}

struct Blocks<'a, 'w> {
    window: &'a mut Window<'w>,
    unpacker: Unpacker,
    /// `None` after damage.
    next_number: Option<u32>,
    is_excerpt: bool,
    /// Where, why, and how many bytes.
    damage: Vec<(u64, String, u64)>,
}

impl Blocks<'_, '_> {
    /// `None` when something was skipped, or there is damage to tell of before the block.
    fn next(&mut self) -> Option<(Kind, &[u8])> {
        let offset = self.window.offset();
        let Some(block) = Block::parse(self.window.peek(BLOCK_HEADER_SIZE)) else {
            self.skip_to_a_block();
            self.damage.push((
                offset,
                "a block's header is damaged or cut short".into(),
                self.window.offset() - offset,
            ));
            return None;
        };
        if self.next_number.take().is_some_and(|next| next != block.number) && !self.is_excerpt {
            self.damage.push((offset, "blocks are missing or out of order".into(), 0));
            return None;
        }
        self.next_number = block.number.checked_add(1);
        let bytes = self.window.peek(block.size());
        let (size, body) = (bytes.len(), self.unpacker.unpack(&block, bytes));
        self.window.consume(size);
        body.inspect_err(|fault| self.damage.push((offset, fault.to_string(), size as u64)))
            .ok()
            .map(|body| (block.kind, body))
    }

    fn skip_to_a_block(&mut self) {
        self.next_number = None;
        self.window.consume(1);
        loop {
            let ahead = self.window.peek(SCAN_SIZE);
            if ahead.is_empty() || ahead.starts_with(MAGIC) || Block::parse(ahead).is_some() {
                return;
            }
            let next = memchr::memchr2(SYNC[0], MAGIC[0], &ahead[1..]).map_or(ahead.len(), |at| at + 1);
            self.window.consume(next);
        }
    }
}

/// The blocks of one section's payload, up to any damage.
struct Payload<'a, 'b, 'w> {
    blocks: &'a mut Blocks<'b, 'w>,
    rest: io::Cursor<Vec<u8>>,
}

impl Read for Payload<'_, '_, '_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        while self.rest.fill_buf()?.is_empty()
            && self.blocks.damage.is_empty()
            && Block::parse(self.blocks.window.peek(BLOCK_HEADER_SIZE)).is_some_and(|block| block.kind == Kind::Payload)
        {
            self.rest = io::Cursor::new(self.blocks.next().map(|(_, body)| body.to_vec()).unwrap_or_default());
        }
        self.rest.read(to)
    }
}
