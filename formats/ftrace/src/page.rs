//! The pages that `trace_pipe_raw` gives. The kernel calls them sub-buffers, since they may be larger than a page.
//!
//! The layout is that of `events/header_page` and `events/header_event`. A page begins with a timestamp and a length.
//! Each entry begins with a word: 5 bits of type or length, and 27 bits of time since the entry before.

use crate::{Common, Field, FormatError, Integer, Location, bytes_at};

const TYPE_BITS: u32 = 5;
const DELTA_BITS: u32 = 27;
/// The length is in the next word. Types from 1 to `LONGEST_SHORT` are the length itself, in words.
const LONG: u32 = 0;
const LONGEST_SHORT: u32 = 28;
const PADDING: u32 = 29;
const TIME_EXTEND: u32 = 30;
/// An absolute time has this many bits, and keeps the higher ones of the time before.
const ABSOLUTE_BITS: u32 = 59;
/// Flags in a page's length: events were lost before this page, and their count follows its entries.
const MISSED_EVENTS: u32 = 1 << 31;
const MISSED_COUNT_STORED: u32 = 1 << 30;
const TIMESTAMP_SIZE: usize = 8;

/// What `events/header_page` says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PageLayout {
    /// The size of the kernel's `long`: 4 or 8.
    pub long_size: u8,
    /// The size of a whole page.
    pub page_size: usize,
}

impl PageLayout {
    /// Reads `events/header_page`.
    pub fn parse(text: &str) -> Result<Self, FormatError> {
        let line = |name: &'static str| text.lines().find(|line| line.contains(&format!(" {name};")));
        let commit = Field::parse(line("commit").ok_or(FormatError::Missing("commit"))?, 8)?;
        let Location::Fixed { offset: 8, size: long_size @ (4 | 8) } = commit.location else {
            return Err(FormatError::Missing("commit"));
        };
        // Not a `Field`, whose sizes have 16 bits.
        let data_size = line("data").and_then(|line| line.split_once("size:")?.1.split(';').next()?.parse().ok());
        let data_size: u32 = data_size.filter(|&size| size < 1 << 30).ok_or(FormatError::Missing("data"))?;
        Ok(Self { long_size: long_size as u8, page_size: TIMESTAMP_SIZE + usize::from(long_size) + data_size as usize })
    }

    pub(crate) fn header_size(self) -> usize {
        TIMESTAMP_SIZE + usize::from(self.long_size)
    }
}

/// Why the rest of a page cannot be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PageError {
    /// The page is shorter than its header says.
    CutPage,
    /// An entry runs past the end of the page, or is too short to be an event.
    BadEntry,
}

impl std::fmt::Display for PageError {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::CutPage => "a page of kernel events is shorter than its header says",
            Self::BadEntry => "an entry does not fit its page of kernel events",
        })
    }
}

impl std::error::Error for PageError {}

/// One page from one CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Page<'a> {
    /// No event in it is earlier, and none of the page before is later.
    pub timestamp_ns: u64,
    /// Whether the kernel overwrote events between the page before and this one.
    pub follows_loss: bool,
    /// How many, where the page had room for the count. A CPU's `stats` file always has it.
    pub lost_count: Option<u64>,
    /// How many bytes of the page are in use, its header included. It parses the same without the rest.
    pub used_size: usize,
    /// Its entries.
    pub entries: &'a [u8],
}

impl<'a> Page<'a> {
    /// Reads the header of a page.
    pub fn parse(layout: PageLayout, bytes: &'a [u8]) -> Result<Self, PageError> {
        let parse = || {
            let commit = u32::from_le_bytes(bytes_at(bytes, TIMESTAMP_SIZE)?);
            let end = layout.header_size() + (commit & !(MISSED_EVENTS | MISSED_COUNT_STORED)) as usize;
            let long = Integer { size: layout.long_size, signed: false };
            let lost_count = long.read(bytes, end).filter(|_| commit & MISSED_COUNT_STORED != 0);
            Some(Self {
                timestamp_ns: u64::from_le_bytes(bytes_at(bytes, 0)?),
                follows_loss: commit & MISSED_EVENTS != 0,
                lost_count,
                used_size: end + lost_count.map_or(0, |_| long.size.into()),
                entries: bytes.get(layout.header_size()..end)?,
            })
        };
        parse().ok_or(PageError::CutPage)
    }

    /// Its events, in order. Nothing follows an error.
    pub fn records(&self) -> impl Iterator<Item = Result<Record<'a>, PageError>> + use<'a> {
        let (mut cursor, entries) = (Cursor::new(self.timestamp_ns), self.entries);
        std::iter::from_fn(move || cursor.next(entries).transpose())
    }
}

/// One event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Record<'a> {
    /// On the trace's clock.
    pub timestamp_ns: u64,
    /// The fields that every event has.
    pub common: Common,
    /// The whole record, from which a [`Field`] reads.
    pub data: &'a [u8],
}

/// A place among a page's entries, which can be kept without borrowing them.
#[derive(Debug, Clone, Copy, Default)]
pub struct Cursor {
    offset: usize,
    timestamp_ns: u64,
}

impl Cursor {
    /// The start of a page that has this timestamp.
    pub fn new(timestamp_ns: u64) -> Self {
        Self { offset: 0, timestamp_ns }
    }

    /// The offset in the entries at which the last record ended.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The next event. After an error the cursor is at the end.
    #[inline(always)]
    pub fn next<'a>(&mut self, entries: &'a [u8]) -> Result<Option<Record<'a>>, PageError> {
        while let Some(header) = bytes_at(entries, self.offset).map(u32::from_le_bytes) {
            let (kind, delta) = (header % (1 << TYPE_BITS), u64::from(header >> TYPE_BITS));
            let start = std::mem::replace(&mut self.offset, entries.len()) + 4;
            let (start, length) = if (1..=LONGEST_SHORT).contains(&kind) {
                (start, kind as usize * 4)
            } else if kind == PADDING && delta == 0 {
                break;
            } else {
                let word = u32::from_le_bytes(bytes_at(entries, start).ok_or(PageError::BadEntry)?);
                if kind > PADDING {
                    self.move_time(kind, u64::from(word) << DELTA_BITS | delta);
                    self.offset = start + 4;
                    continue;
                }
                // This length counts the word that holds it.
                (start + 4, (word as usize).checked_sub(4).ok_or(PageError::BadEntry)?)
            };
            let data = entries.get(start..).and_then(|rest| rest.get(..length)).ok_or(PageError::BadEntry)?;
            if kind == PADDING {
                // A discarded event keeps its time. The kernel writes 1 in place of none.
                self.timestamp_ns = self.timestamp_ns.wrapping_add(if delta == 1 { 0 } else { delta });
                self.offset = start + length;
                continue;
            }
            let common = Common::read(data).ok_or(PageError::BadEntry)?;
            *self = Self { offset: start + length, timestamp_ns: self.timestamp_ns.wrapping_add(delta) };
            return Ok(Some(Record { timestamp_ns: self.timestamp_ns, common, data }));
        }
        Ok(None)
    }

    fn move_time(&mut self, kind: u32, time: u64) {
        let high_bits = self.timestamp_ns >> ABSOLUTE_BITS << ABSOLUTE_BITS;
        self.timestamp_ns = if kind == TIME_EXTEND { self.timestamp_ns.wrapping_add(time) } else { high_bits | time };
    }
}

/// Writes a page as the kernel would, for tests and for filters.
#[derive(Debug)]
pub struct PageBuilder {
    layout: PageLayout,
    bytes: Vec<u8>,
    timestamp_ns: u64,
}

impl PageBuilder {
    /// An empty page.
    pub fn new(layout: PageLayout, timestamp_ns: u64) -> Self {
        let mut bytes = timestamp_ns.to_le_bytes().to_vec();
        bytes.resize(layout.header_size(), 0);
        Self { layout, bytes, timestamp_ns }
    }

    /// Adds a record, which is padded to whole words.
    pub fn push(&mut self, timestamp_ns: u64, record: &[u8]) -> &mut Self {
        let mut delta = timestamp_ns.saturating_sub(self.timestamp_ns);
        self.timestamp_ns += delta;
        if delta >> DELTA_BITS != 0 {
            self.push_words(&[TIME_EXTEND | (delta as u32) << TYPE_BITS, (delta >> DELTA_BITS) as u32]);
            delta = 0;
        }
        let (words, time) = (record.len().div_ceil(4) as u32, (delta as u32) << TYPE_BITS);
        match words {
            1..=LONGEST_SHORT => self.push_words(&[words | time]),
            _ => self.push_words(&[LONG | time, words * 4 + 4]),
        }
        self.bytes.extend(record);
        self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        self
    }

    /// The page, without its unused end.
    pub fn finish(&mut self, follows_loss: bool) -> Vec<u8> {
        let commit =
            (self.bytes.len() - self.layout.header_size()) as u32 | if follows_loss { MISSED_EVENTS } else { 0 };
        self.bytes[TIMESTAMP_SIZE..][..4].copy_from_slice(&commit.to_le_bytes());
        std::mem::replace(self, Self::new(self.layout, self.timestamp_ns)).bytes
    }

    fn push_words(&mut self, words: &[u32]) {
        self.bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    }
}

#[cfg(test)]
mod tests;
