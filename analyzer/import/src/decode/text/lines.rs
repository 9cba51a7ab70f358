//! Splits text into lines, however an editor or a shell has ended them.

use std::io::{self, BufRead};

/// The kernel's longest line is about 4 KiB. The rest of a longer one than this is dropped.
const LONGEST_LINE: usize = 64 << 10;

pub struct Lines<'a> {
    source: &'a mut dyn BufRead,
    bytes: Vec<u8>,
    line: String,
    follows_return: bool,
    /// That of the latest line, from 1.
    pub number: u64,
    /// Whether the latest line had a line ending.
    pub is_ended: bool,
}

impl<'a> Lines<'a> {
    pub fn new(source: &'a mut dyn BufRead) -> Self {
        Self { source, bytes: Vec::new(), line: String::new(), follows_return: false, number: 0, is_ended: true }
    }

    /// The next line, without the space and the invisible marks around it. It ends with LF, CR LF or CR.
    pub fn next(&mut self) -> io::Result<Option<&str>> {
        loop {
            self.bytes.clear();
            let end = self.read_to_ending()?;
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
        self.line.push_str(&String::from_utf8_lossy(&self.bytes));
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
    fn read_to_ending(&mut self) -> io::Result<Option<u8>> {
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
}
