//! Sorts any number of rows by time in bounded memory.
//!
//! A window that releases old events would be cheaper, but no window is wide enough: a quiet CPU's batch may arrive
//! minutes after a busy one's. So sorted runs are spilled to a file, and merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io;
use std::ops::Range;

use hiprofiler_portable::FileExt;

use crate::block::array_at;
use crate::sink::Sink;
use crate::word::Word;

const BUFFER_SIZE: usize = 64 << 10;
/// What has been merged is given back to the file system in pieces of this size, so that the tables can use its space.
const RELEASE_SIZE: u64 = 2 << 20;
const GROUP: usize = 8;
/// The most bytes that coding one word touches.
const WORD_ROOM: usize = 10;
/// A coded row begins with its time, and the numbers of words in its two parts as 16 bits each.
const HEAD_SIZE: usize = 12;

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

    /// Adds the row that is `head` followed by `rest`. Each has fewer than 65,536 words.
    #[inline]
    pub fn push(&mut self, time: i64, head: &[Word], rest: &[Word]) {
        let (start, count) = (self.used, head.len() + rest.len());
        let needed = start + HEAD_SIZE + count * WORD_ROOM;
        if self.bytes.len() < needed {
            self.bytes.resize(needed + BUFFER_SIZE, 0);
        }
        let bytes = &mut self.bytes[..];
        let counts = [head, rest].map(|words| u16::try_from(words.len()).expect("a row is short").to_le_bytes());
        bytes[start..start + 8].copy_from_slice(&time.to_le_bytes());
        bytes[start + 8..start + HEAD_SIZE].copy_from_slice(counts.as_flattened());
        let middle = encode(head, bytes, start + HEAD_SIZE);
        let end = encode(rest, bytes, middle);
        self.rows.push(Row { time, start: start as u32, end: end as u32 });
        (self.used, self.count) = (end, self.count + 1);
        if end + size_of_val(&self.rows[..]) >= self.run_size {
            self.spill_run();
        }
    }

    /// Keeps some bytes in the file, where they can be read once [`drain`](Self::drain) has begun. Returns their offset.
    pub fn stash(&mut self, bytes: &[u8]) -> u64 {
        self.spill.append(bytes)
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
        let mut runs: Vec<_> =
            self.runs.into_iter().map(|unread| Run { released: unread.start, unread, ..Run::default() }).collect();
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
    released: u64,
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
        self.fill(HEAD_SIZE, file)?;
        if self.at == self.end {
            return Ok(None);
        }
        let time = i64::from_le_bytes(array_at(&self.buffer, self.at));
        let [head, rest] = [8, 10].map(|at| usize::from(u16::from_le_bytes(array_at(&self.buffer, self.at + at))));
        self.at += HEAD_SIZE;
        self.fill((head + rest) * WORD_ROOM, file)?;
        self.row.resize(head + rest, 0);
        let middle = decode(&self.buffer, self.at, &mut self.row[..head]);
        self.at = decode(&self.buffer, middle, &mut self.row[head..]);
        Ok(Some(time))
    }

    #[inline(always)]
    fn fill(&mut self, wanted: usize, file: &File) -> io::Result<()> {
        if self.end - self.at < wanted && !self.unread.is_empty() { self.read_more(wanted, file) } else { Ok(()) }
    }

    #[cold]
    fn read_more(&mut self, wanted: usize, file: &File) -> io::Result<()> {
        self.buffer.copy_within(self.at..self.end, 0);
        let size = (self.unread.end - self.unread.start).min((wanted + BUFFER_SIZE) as u64) as usize;
        (self.at, self.end) = (0, self.end - self.at + size);
        self.buffer.resize(self.end + WORD_ROOM, 0);
        file.read_exact_at(&mut self.buffer[self.end - size..self.end], self.unread.start)?;
        self.unread.start += size as u64;
        if self.unread.start - self.released >= RELEASE_SIZE {
            let size = self.unread.start - self.released;
            // Where the file system cannot do this, the space comes back when the file is closed.
            #[cfg(target_os = "linux")]
            {
                use rustix::fs::{FallocateFlags, fallocate};
                _ = fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, self.released, size);
            }
            self.released += size;
        }
        Ok(())
    }
}

/// Each group of words begins with two bits for each, which give its size as 1, 2, 4 or 8 bytes. With the sizes apart
/// from the values, decoding one word does not wait for the one before.
#[inline]
fn encode(words: &[Word], to: &mut [u8], mut at: usize) -> usize {
    for group in words.chunks(GROUP) {
        let (sizes_at, mut sizes) = (at, 0u16);
        at += size_of::<u16>();
        for (place, &word) in group.iter().enumerate() {
            let magnitude = word ^ word >> 63;
            let size = u16::from(magnitude > 0x7f) + u16::from(magnitude > 0x7fff) + u16::from(magnitude > 0x7fff_ffff);
            to[at..at + size_of::<Word>()].copy_from_slice(&word.to_le_bytes());
            sizes |= size << (2 * place);
            at += 1 << size;
        }
        to[sizes_at..sizes_at + size_of::<u16>()].copy_from_slice(&sizes.to_le_bytes());
    }
    at
}

#[inline]
fn decode(bytes: &[u8], mut at: usize, words: &mut [Word]) -> usize {
    for group in words.chunks_mut(GROUP) {
        let mut sizes = u16::from_le_bytes(array_at(bytes, at));
        at += size_of::<u16>();
        for word in group {
            let size = 1 << (sizes & 3);
            let unused = 64 - 8 * size;
            *word = Word::from_le_bytes(array_at(bytes, at)) << unused >> unused;
            (at, sizes) = (at + size, sizes >> 2);
        }
    }
    at
}
