//! Splits text into lines, however an editor or a shell has saved it.

use std::io::{self, BufRead};

/// The kernel's longest line is about 4 KiB. The rest of a longer one than this is dropped.
const LONGEST_LINE: usize = 64 << 10;

#[derive(Debug, Clone, Copy)]
struct Encoding {
    /// Bytes in a code unit: 1 for UTF-8, 2 for UTF-16 and 4 for UTF-32.
    width: usize,
    is_big_endian: bool,
}

impl Encoding {
    /// A trace begins with a byte order mark or with ASCII, and the zero bytes of either tell the encodings apart.
    fn of(start: &[u8]) -> Self {
        let (width, is_big_endian) = match start {
            [0, 0, 0, 1..=127, ..] | [0, 0, 0xfe, 0xff, ..] => (4, true),
            [1..=127, 0, 0, 0, ..] | [0xff, 0xfe, 0, 0, ..] => (4, false),
            [0, 1..=127, ..] | [0xfe, 0xff, ..] => (2, true),
            [1..=127, 0, ..] | [0xff, 0xfe, ..] => (2, false),
            _ => (1, false),
        };
        Self { width, is_big_endian }
    }

    fn unit(self, bytes: &[u8]) -> u32 {
        let append = |unit: u32, byte: &u8| unit << 8 | u32::from(*byte);
        if self.is_big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
    }

    fn decode(self, bytes: &[u8], to: &mut String) {
        let units = bytes.chunks_exact(self.width).map(|bytes| self.unit(bytes));
        let or_replacement = |letter: Option<char>| letter.unwrap_or(char::REPLACEMENT_CHARACTER);
        match self.width {
            1 => to.push_str(&String::from_utf8_lossy(bytes)),
            2 => to.extend(char::decode_utf16(units.map(|unit| unit as u16)).map(|letter| or_replacement(letter.ok()))),
            _ => to.extend(units.map(|unit| or_replacement(char::from_u32(unit)))),
        }
    }
}

pub struct Lines<'a> {
    source: &'a mut dyn BufRead,
    encoding: Encoding,
    bytes: Vec<u8>,
    line: String,
    follows_return: bool,
    /// That of the latest line, from 1.
    pub number: u64,
    /// Whether the latest line had a line ending.
    pub is_ended: bool,
}

impl<'a> Lines<'a> {
    pub fn new(source: &'a mut dyn BufRead) -> io::Result<Self> {
        let encoding = Encoding::of(source.fill_buf()?);
        Ok(Self {
            source,
            encoding,
            bytes: Vec::new(),
            line: String::new(),
            follows_return: false,
            number: 0,
            is_ended: true,
        })
    }

    /// The next line, without the space and the invisible marks around it. It ends with LF, CR LF or CR.
    pub fn next(&mut self) -> io::Result<Option<&str>> {
        loop {
            self.bytes.clear();
            let end = if self.encoding.width == 1 { self.read_narrow()? } else { self.read_wide()? };
            let completes_pair = self.follows_return && end == Some(b'\n') && self.bytes.is_empty();
            self.follows_return = end == Some(b'\r');
            if end.is_none() && self.bytes.is_empty() {
                return Ok(None);
            } else if !completes_pair {
                self.is_ended = end.is_some();
                break;
            }
        }
        self.number += 1;
        self.line.clear();
        self.encoding.decode(&self.bytes, &mut self.line);
        if !self.line.is_ascii() {
            self.line = self.line.replace('\u{a0}', " ");
        }
        let is_blank =
            |letter: char| letter.is_whitespace() || matches!(letter, '\0' | '\x1a' | '\u{200b}' | '\u{feff}');
        Ok(Some(self.line.trim_matches(is_blank)))
    }

    /// Whether the latest line was as long as the limit, or longer.
    pub fn is_cut(&self) -> bool {
        self.bytes.len() >= LONGEST_LINE
    }

    /// Reads up to the end of a line, and returns the byte that ended it.
    fn read_narrow(&mut self) -> io::Result<Option<u8>> {
        loop {
            let buffer = self.source.fill_buf()?;
            let at = memchr::memchr2(b'\n', b'\r', buffer);
            let (size, end) = (at.unwrap_or(buffer.len()), at.map(|at| buffer[at]));
            self.bytes.extend_from_slice(&buffer[..size.min(LONGEST_LINE - self.bytes.len())]);
            self.source.consume(size + usize::from(end.is_some()));
            if end.is_some() || size == 0 {
                return Ok(end);
            }
        }
    }

    fn read_wide(&mut self) -> io::Result<Option<u8>> {
        let unit = &mut [0; 4][..self.encoding.width];
        loop {
            match self.source.read_exact(unit).map(|()| self.encoding.unit(unit)) {
                Ok(end @ (0x0a | 0x0d)) => return Ok(Some(end as u8)),
                Ok(_) if self.bytes.len() < LONGEST_LINE => self.bytes.extend_from_slice(unit),
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }
}
