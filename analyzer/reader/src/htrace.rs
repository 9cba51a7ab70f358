//! Walks the sections and records of an `.htrace` stream.
//!
//! A record section's length is only checked, never obeyed: a killed writer leaves records beyond it. Sections are told
//! apart by their magic instead, which read as a record's length is far above the limit.

use std::io::{self, BufRead, Read};

use anyhow::Result;
use hiprofiler_htrace::{Envelope, HEADER_SIZE, Header, LENGTH_SIZE, MAGIC, SectionKind};
use sha2::{Digest, Sha256};

use crate::limits;
use crate::visitor::{Damage, Position, Record, Visitor};
use crate::window::Window;

/// The key of the envelope's name, which every writer puts first.
const NAME_KEY: u8 = 0x0a;
const LONGEST_NAME: usize = 127;
const SCAN_SIZE: usize = 4096;

pub fn read(part: &str, window: &mut Window<'_>, visitor: &mut dyn Visitor) -> Result<()> {
    let mut reader = Reader { part, window, visitor, digest: Sha256::new() };
    while !reader.window.peek(1).is_empty() {
        reader.section()?;
    }
    Ok(())
}

struct Reader<'a, 'w> {
    part: &'a str,
    window: &'a mut Window<'w>,
    visitor: &'a mut dyn Visitor,
    digest: Sha256,
}

/// Takes all that is read into a digest.
struct Digested<'a, R>(R, &'a mut Sha256);

impl<R: Read> Read for Digested<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.update(&buffer[..count]))
    }
}

impl Reader<'_, '_> {
    fn section(&mut self) -> Result<()> {
        let offset = self.window.offset();
        let header = match Header::parse(self.window.peek(HEADER_SIZE)) {
            Ok(header) => header,
            Err(_) => {
                let skipped = self.skip_until(|window| window.peek(MAGIC.len()) == MAGIC);
                self.damage(offset, "a section's header is missing or cut short".into(), skipped);
                return Ok(());
            }
        };
        self.window.consume(HEADER_SIZE);
        self.visitor.section(&header)?;
        let end = self.window.offset().saturating_add(header.payload_size);
        let is_reported = match header.kind {
            SectionKind::Records => self.records(end)?,
            SectionKind::PerfData | SectionKind::Other(_) => {
                let mut payload = Digested(self.window.take(header.payload_size), &mut self.digest);
                self.visitor.payload(&header, &mut payload)?;
                io::copy(&mut payload, &mut io::sink())?;
                false
            }
        };
        self.visitor.section_end(self.digest.finalize_reset()[..] == header.digest);
        let reached = self.window.offset();
        if reached < end && !is_reported {
            self.damage(reached, format!("a section is cut short by {} bytes", end - reached), 0);
        }
        Ok(())
    }

    /// Returns whether the section ended in damage, which has then been reported.
    fn records(&mut self, declared_end: u64) -> Result<bool> {
        let mut ends_in_damage = false;
        loop {
            let offset = self.window.offset();
            let next = self.window.peek(MAGIC.len());
            if next.is_empty() || next == MAGIC {
                return Ok(ends_in_damage);
            }
            match next_record(self.window) {
                Ok((envelope, frame)) => {
                    let size = frame.len();
                    self.digest.update(frame);
                    self.visitor.record(Record { envelope, frame, at: Position { part: self.part, offset } })?;
                    self.window.consume(size);
                    ends_in_damage = false;
                    if offset == declared_end {
                        let cause = "records go on beyond the length in the header, as after a crash; they are kept";
                        self.damage(offset, cause.into(), 0);
                    }
                }
                Err(cause) => {
                    let skipped = self.skip_until(is_at_boundary);
                    let cause =
                        if offset >= declared_end { "bytes that are no record follow a section" } else { cause };
                    self.damage(offset, cause.into(), skipped);
                    ends_in_damage = true;
                }
            }
        }
    }

    /// Skips at least one byte, and returns how many.
    fn skip_until(&mut self, is_found: impl Fn(&mut Window<'_>) -> bool) -> u64 {
        let from = self.window.offset();
        self.window.consume(1);
        while !self.window.peek(1).is_empty() && !is_found(self.window) {
            // A section begins with its magic, and a record has its name's key after its length.
            let ahead = self.window.peek(SCAN_SIZE);
            let sign = memchr::memchr2(MAGIC[0], NAME_KEY, ahead).unwrap_or(ahead.len());
            self.window.consume(sign.saturating_sub(LENGTH_SIZE).max(1));
        }
        self.window.offset() - from
    }

    fn damage(&mut self, offset: u64, cause: String, skipped: u64) {
        self.visitor.damage(Damage { at: Position { part: self.part, offset }, cause, skipped });
    }
}

fn next_record<'a>(window: &'a mut Window<'_>) -> Result<(Envelope<'a>, &'a [u8]), &'static str> {
    const CUT: &str = "the file ends inside a record";
    let size = u32::from_le_bytes(*window.peek(LENGTH_SIZE).first_chunk().ok_or(CUT)?) as usize;
    if size > limits::RECORD_SIZE {
        return Err("a record's length is above the limit of 128 MiB");
    }
    let frame = window.peek(LENGTH_SIZE + size);
    if frame.len() < LENGTH_SIZE + size {
        return Err(CUT);
    }
    let envelope = Envelope::parse(&frame[LENGTH_SIZE..]).filter(|envelope| !envelope.name.is_empty());
    Ok((envelope.ok_or("a record is malformed")?, frame))
}

/// Whether a section or a record begins here. Stricter than [`next_record`], since it is asked of every damaged byte.
fn is_at_boundary(window: &mut Window<'_>) -> bool {
    let next = window.peek(LENGTH_SIZE + 2 + LONGEST_NAME);
    if next.starts_with(MAGIC) {
        return true;
    }
    let Some([NAME_KEY, size @ 3..=127, rest @ ..]) = next.get(LENGTH_SIZE..) else { return false };
    let is_name = |name: &[u8]| name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(byte));
    rest.get(..usize::from(*size)).is_some_and(is_name) && next_record(window).is_ok()
}
