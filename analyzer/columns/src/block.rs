//! A run of one column's cells, packed as distances from the smallest, in as few whole bytes as they need.

use crate::sink::Sink;
use crate::word::{NULL, PENDING, Word};

pub const ROWS: usize = 1024;
pub const ENTRY_SIZE: usize = 16;

/// Where a block is, and how it is packed.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    pub offset: u64,
    /// Bytes in a cell. At 0 every cell is `base`, and at 8 cells are whole words. Otherwise 0 is NULL and 1 is `base`.
    width: u8,
    base: Word,
}

impl Entry {
    /// A block with a pending cell keeps whole words, so that the cell can be overwritten in the file.
    /// `low` and `high` are the bounds of the cells that have a value.
    pub fn write(words: &[Word], (low, high): (Word, Word), has_absent: bool, sink: &Sink) -> Self {
        let (width, base) = match high.abs_diff(low) {
            _ if has_absent && words.contains(&PENDING) => (8, 0),
            _ if low > high => (0, NULL),
            0 if !has_absent => (0, low),
            ..0xff => (1, low),
            0xff..0xffff => (2, low),
            0xffff..0xffff_ffff => (4, low),
            _ => (8, 0),
        };
        let code = |word: Word| if has_absent && word == NULL { 0 } else { word.wrapping_sub(base).wrapping_add(1) };
        let offset = sink.append_with(words.len() * usize::from(width), |bytes| match width {
            0 => {}
            1 => pack(words, bytes, |word| [code(word) as u8]),
            2 => pack(words, bytes, |word| (code(word) as u16).to_le_bytes()),
            4 => pack(words, bytes, |word| (code(word) as u32).to_le_bytes()),
            _ => pack(words, bytes, Word::to_le_bytes),
        });
        Self { offset, width, base }
    }

    #[inline]
    pub fn read(&self, file: &[u8], row: usize) -> Word {
        let at = self.offset as usize + row * usize::from(self.width);
        let code = match self.width {
            0 => return self.base,
            1 => Word::from(file[at]),
            2 => Word::from(u16::from_le_bytes(array_at(file, at))),
            4 => Word::from(u32::from_le_bytes(array_at(file, at))),
            _ => {
                let word = Word::from_le_bytes(array_at(file, at));
                return if word == PENDING { NULL } else { word };
            }
        };
        if code == 0 { NULL } else { self.base + (code - 1) }
    }

    pub fn to_bytes(self) -> [u8; ENTRY_SIZE] {
        let place = self.offset << 8 | u64::from(self.width);
        (u128::from(self.base.cast_unsigned()) << 64 | u128::from(place)).to_le_bytes()
    }

    #[inline]
    pub fn at(file: &[u8], at: usize) -> Self {
        let packed = u128::from_le_bytes(array_at(file, at));
        Self { offset: packed as u64 >> 8, width: packed as u8, base: (packed >> 64) as Word }
    }
}

fn pack<const WIDTH: usize>(words: &[Word], to: &mut [u8], encode: impl Fn(Word) -> [u8; WIDTH]) {
    for (cell, &word) in to.as_chunks_mut().0.iter_mut().zip(words) {
        *cell = encode(word);
    }
}

#[inline]
pub fn array_at<const SIZE: usize>(file: &[u8], at: usize) -> [u8; SIZE] {
    *file.get(at..at + SIZE).and_then(<[u8]>::first_chunk).expect("the writer put these bytes here")
}
