//! A view of the next bytes of a stream, as long as the caller needs it to be.

use std::io::{self, BufRead, Read};

const READ_SIZE: usize = 256 << 10;

/// A stream that fails, as a broken gzip file does, simply ends. The failure is kept for the caller to report, after
/// it has used every byte that came before.
pub struct Window<'a> {
    source: &'a mut dyn Read,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    offset: u64,
    ended: bool,
    pub failure: Option<io::Error>,
}

impl<'a> Window<'a> {
    pub fn new(source: &'a mut dyn Read) -> Self {
        Self { source, buffer: Vec::new(), start: 0, end: 0, offset: 0, ended: false, failure: None }
    }

    /// How many bytes have been consumed.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next `size` bytes, or all that are left. Memory grows with what arrives, not with what is asked for.
    pub fn peek(&mut self, size: usize) -> &[u8] {
        while self.end - self.start < size && !self.ended {
            self.read_more();
        }
        &self.buffer[self.start..self.end.min(self.start + size)]
    }

    fn read_more(&mut self) {
        // Moving no more than has been consumed keeps the copying linear.
        if self.start >= self.end - self.start {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.buffer.len() < self.end + READ_SIZE {
            self.buffer.extend_from_slice(&vec![0; READ_SIZE]);
        }
        match self.source.read(&mut self.buffer[self.end..self.end + READ_SIZE]) {
            Ok(0) => self.ended = true,
            Ok(size) => self.end += size,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => (self.ended, self.failure) = (true, Some(error)),
        }
    }
}

impl BufRead for Window<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.peek(1);
        Ok(&self.buffer[self.start..self.end])
    }

    fn consume(&mut self, size: usize) {
        self.start += size;
        self.offset += size as u64;
    }
}

impl Read for Window<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let size = self.fill_buf()?.read(to)?;
        self.consume(size);
        Ok(size)
    }
}
