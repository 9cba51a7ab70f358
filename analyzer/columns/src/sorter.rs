//! Sorts any number of rows by time in bounded memory.
//!
//! A window that releases old events would be cheaper, but no window is wide enough: a quiet CPU's batch may arrive
//! minutes after a busy one's. So sorted runs are spilled to a file, and merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::block::array_at;
use crate::sink::Sink;
use crate::word::Word;

const BUFFER_SIZE: usize = 64 << 10;
/// The most bytes that coding one word touches.
const WORD_ROOM: usize = 9;
/// A coded row begins with its time and its number of words.
const HEAD_ROOM: usize = 2 * WORD_ROOM;

/// Rows of the same time keep the order in which they were pushed.
#[derive(Debug)]
pub struct Sorter {
    run_size: usize,
    /// The coded rows of the current run, up to `used`.
    bytes: Vec<u8>,
    used: usize,
    rows: Vec<Row>,
    file: File,
    spill: Sink,
    runs: Vec<Range<u64>>,
    count: u64,
}

#[derive(Debug, Clone, Copy)]
struct Row {
    time: i64,
    start: u32,
    end: u32,
}

impl Sorter {
    /// Sorts runs of `run_size` bytes in memory, and spills them to `file`, which must be empty.
    pub fn new(file: File, run_size: usize) -> io::Result<Self> {
        let spill = Sink::new(file.try_clone()?);
        Ok(Self { run_size, bytes: Vec::new(), used: 0, rows: Vec::new(), file, spill, runs: Vec::new(), count: 0 })
    }

    /// How many rows have been pushed.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Adds the row that is `head` followed by `rest`.
    #[inline]
    pub fn push(&mut self, time: i64, head: &[Word], rest: &[Word]) {
        let (start, count) = (self.used, head.len() + rest.len());
        let needed = start + HEAD_ROOM + count * WORD_ROOM;
        if self.bytes.len() < needed {
            self.bytes.resize(needed + BUFFER_SIZE, 0);
        }
        let (bytes, mut end) = (&mut self.bytes[..], start);
        for words in [&[time, count as Word], head, rest] {
            words.iter().for_each(|&word| encode(word, bytes, &mut end));
        }
        self.rows.push(Row { time, start: start as u32, end: end as u32 });
        (self.used, self.count) = (end, self.count + 1);
        if end + size_of_val(&self.rows[..]) >= self.run_size {
            self.spill_run();
        }
    }

    /// Fails if any write has failed so far.
    pub fn check(&self) -> io::Result<()> {
        self.spill.check()
    }

    fn spill_run(&mut self) {
        self.rows.sort_by_key(|row| row.time);
        let start = self.spill.append(&[]);
        // Rows that were in order already are copied together.
        for rows in self.rows.chunk_by(|row, next| row.end == next.start) {
            let bytes = &self.bytes[rows[0].start as usize..rows[rows.len() - 1].end as usize];
            bytes.chunks(BUFFER_SIZE).for_each(|bytes| _ = self.spill.append(bytes));
        }
        self.runs.push(start..self.spill.append(&[]));
        self.rows.clear();
        self.used = 0;
    }

    /// Gives every row to `visit`, in time order.
    pub fn drain(mut self, mut visit: impl FnMut(i64, &[Word]) -> io::Result<()>) -> io::Result<()> {
        self.spill_run();
        self.spill.flush()?;
        drop((self.bytes, self.rows));
        let mut runs: Vec<_> = self.runs.into_iter().map(|unread| Run { unread, ..Run::default() }).collect();
        let mut waiting = BinaryHeap::new();
        for (number, run) in runs.iter_mut().enumerate() {
            waiting.extend(run.advance(&self.file)?.map(|time| Reverse((time, number))));
        }
        while let Some(Reverse((mut time, number))) = waiting.pop() {
            let (run, rival) = (&mut runs[number], waiting.peek().map(|first| first.0));
            // Runs overlap only at their ends, so most rows need no work on the heap.
            loop {
                visit(time, &run.row)?;
                let Some(next) = run.advance(&self.file)? else { break };
                time = next;
                if rival.is_some_and(|rival| rival < (time, number)) {
                    waiting.push(Reverse((time, number)));
                    break;
                }
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Run {
    /// In the file.
    unread: Range<u64>,
    /// With room after `end`, since decoding reads ahead.
    buffer: Vec<u8>,
    at: usize,
    end: usize,
    row: Vec<Word>,
}

impl Run {
    /// Reads the next row, and returns its time.
    #[inline]
    fn advance(&mut self, file: &File) -> io::Result<Option<i64>> {
        self.fill(HEAD_ROOM, file)?;
        if self.at == self.end {
            return Ok(None);
        }
        let (time, count) = (decode(&self.buffer, &mut self.at), decode(&self.buffer, &mut self.at) as usize);
        self.fill(count * WORD_ROOM, file)?;
        let (buffer, mut at) = (&self.buffer[..], self.at);
        self.row.clear();
        self.row.extend((0..count).map(|_| decode(buffer, &mut at)));
        self.at = at;
        Ok(Some(time))
    }

    #[inline]
    fn fill(&mut self, wanted: usize, file: &File) -> io::Result<()> {
        if self.end - self.at < wanted && !self.unread.is_empty() {
            self.buffer.copy_within(self.at..self.end, 0);
            let size = (self.unread.end - self.unread.start).min((wanted + BUFFER_SIZE) as u64) as usize;
            (self.at, self.end) = (0, self.end - self.at + size);
            self.buffer.resize(self.end + WORD_ROOM, 0);
            file.read_exact_at(&mut self.buffer[self.end - size..self.end], self.unread.start)?;
            self.unread.start += size as u64;
        }
        Ok(())
    }
}

/// The low three bits of the first byte count the bytes that follow, so neither direction loops over bytes. The value
/// comes next, with its sign lowest. A count of seven stands for a whole word in the next eight bytes.
#[inline]
fn encode(word: Word, to: &mut [u8], at: &mut usize) {
    let value = (word << 1 ^ word >> 63).cast_unsigned();
    let following = (u64::BITS + 2 - value.leading_zeros()) / 8;
    let to = &mut to[*at..*at + WORD_ROOM];
    if following < 7 {
        to[..8].copy_from_slice(&(value << 3 | u64::from(following)).to_le_bytes());
        *at += 1 + following as usize;
    } else {
        to[0] = 7;
        to[1..].copy_from_slice(&word.to_le_bytes());
        *at += WORD_ROOM;
    }
}

#[inline]
fn decode(bytes: &[u8], at: &mut usize) -> Word {
    let coded = u64::from_le_bytes(array_at(bytes, *at));
    let size = 1 + (coded & 7);
    if size == 8 {
        *at += WORD_ROOM;
        return Word::from_le_bytes(array_at(bytes, *at - 8));
    }
    *at += size as usize;
    let value = (coded & ((1 << (8 * size)) - 1)) >> 3;
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}
