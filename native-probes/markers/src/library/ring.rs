//! Reads an app's ring, as docs/marker-protocol.md specifies it. The app may write anything there, at any time.
//!
//! A *stamp* is a value that the ring's head has had. Its low half is a position in words, and the difference of two
//! has the number of markers between them in its high half. That is how losses are counted without the writer's help.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};
use std::time::{Duration, Instant};

use super::memory::Memory;
use crate::process::text_until_nul;

const MAGIC: u64 = u64::from_le_bytes(*b"HPMARKS1");
const HEADER_WORDS: usize = 16;
const SWITCH_INODE: usize = 2;
const HEAD: usize = 8;
const LEAST_WORDS: usize = 2048;
const ONE_MARKER: u64 = 1 << 32;
/// The stamp and seven fields. The name and the checksum follow.
const FIXED_WORDS: usize = 8;
const MAX_NAME_BYTES: usize = 960;
const MAX_RECORD_WORDS: usize = FIXED_WORDS + MAX_NAME_BYTES / 8 + 1;
/// How long a thread that was preempted in mid-write may hold up the markers after its own.
const PATIENCE: Duration = Duration::from_secs(1);

/// What the app says of itself.
pub struct Header {
    /// In its own namespace.
    pub pid: u32,
    pub switch_inode: u64,
    pub created_ns: u64,
    /// The same moment by the wall clock, which no time namespace shifts.
    pub created_wall_ns: Option<u64>,
    pub process_name: String,
}

/// A marker as the app claims it.
#[derive(Debug, PartialEq, Eq)]
pub struct Record {
    pub phase: u8,
    pub cpu: u16,
    pub tid: u32,
    pub time_ns: u64,
    pub tags: u64,
    pub value: i64,
    pub thread_name: [u8; 16],
    pub name: Vec<u8>,
}

pub struct Ring {
    memory: Memory,
    /// The stamp after the last record that was read or counted as lost.
    next: u64,
    /// Where to look. It is ahead of `next` while the start of a record is being sought.
    position: u32,
    /// The stamp at which this round of reading ends.
    end: u64,
    waiting_since: Option<Instant>,
    lost: u64,
}

impl Ring {
    /// A reader at the ring's first marker.
    pub fn new(memory: Memory) -> Option<(Self, Header)> {
        let (header, records) = memory.words().split_at_checked(HEADER_WORDS)?;
        if header[0].load(Relaxed) != MAGIC || !records.len().is_power_of_two() || records.len() < LEAST_WORDS {
            return None;
        }
        fence(Acquire);
        let word = |index: usize| header[index].load(Relaxed);
        let process_name = text_until_nul([word(4), word(5)].map(u64::to_ne_bytes).as_flattened());
        let (created_ns, created_wall_ns) = (word(3), Some(word(6)).filter(|&it| it != 0));
        let header =
            Header { pid: word(1) as u32, switch_inode: word(SWITCH_INODE), created_ns, created_wall_ns, process_name };
        Some((Self { memory, next: ONE_MARKER, position: 0, end: ONE_MARKER, waiting_since: None, lost: 0 }, header))
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Passes over what has been written so far, without counting it.
    pub fn skip_to_head(&mut self) {
        self.end = self.head();
        (self.next, self.position) = (self.end, self.end as u32);
    }

    /// Lets [`read`](Self::read) go on to what has been written by now.
    pub fn catch_up(&mut self) {
        self.end = self.head();
        if self.unread_words() > self.capacity() {
            self.position = (self.end as u32).wrapping_sub(self.safe_distance());
        }
    }

    pub fn has_unread(&self) -> bool {
        self.next != self.end || self.unread_words() > 0
    }

    pub fn unread_markers(&self) -> u64 {
        self.end.wrapping_sub(self.next) / ONE_MARKER
    }

    pub fn is_filling(&self) -> bool {
        self.unread_words() > self.capacity() / 16
    }

    /// How many markers were passed over since the last call.
    pub fn take_lost(&mut self) -> u64 {
        std::mem::take(&mut self.lost)
    }

    /// The next record. Every word that it looks at takes 8 from `budget`, and it gives up when that is spent.
    /// With `is_last`, it does not wait for a record that is half written.
    pub fn read(&mut self, budget: &mut isize, is_last: bool) -> Option<Record> {
        while self.unread_words() > 0 {
            if *budget <= 0 {
                return None;
            }
            if let Some((stamp, words, record)) = self.record_here(budget) {
                self.pass_to(stamp);
                self.next = stamp.wrapping_add(ONE_MARKER + words);
                self.position = self.next as u32;
                return Some(record);
            }
            let behind = (self.head() as u32).wrapping_sub(self.position);
            let step = if behind > self.capacity() { behind - self.safe_distance() } else { 1 };
            let is_being_written = step == 1 && self.position == self.next as u32 && !is_last;
            if is_being_written && self.waiting_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
                return None;
            }
            self.position = self.position.wrapping_add(step.min(self.unread_words()));
        }
        self.pass_to(self.end);
        None
    }

    fn pass_to(&mut self, stamp: u64) {
        self.lost = self.lost.saturating_add(stamp.wrapping_sub(self.next) / ONE_MARKER);
        (self.next, self.waiting_since) = (stamp, None);
    }

    /// Copies the record, and only then checks it. Returns its stamp and its length too.
    fn record_here(&self, budget: &mut isize) -> Option<(u64, u64, Record)> {
        let records = self.records();
        let word = |offset: usize| records[(self.position as usize + offset) & (records.len() - 1)].load(Relaxed);
        *budget -= 8;
        let stamp = word(0);
        if stamp as u32 != self.position || stamp.wrapping_sub(self.next) >= self.end.wrapping_sub(self.next) {
            return None;
        }
        fence(Acquire);
        let shape = word(1);
        let name_bytes = usize::from(shape as u16);
        let length = FIXED_WORDS + name_bytes.div_ceil(8) + 1;
        if name_bytes > MAX_NAME_BYTES || length > self.unread_words() as usize {
            return None;
        }
        *budget -= 8 * length as isize;
        let mut copy = [0; MAX_RECORD_WORDS];
        (copy[0], copy[1]) = (stamp, shape);
        (2..length).for_each(|offset| copy[offset] = word(offset));
        let (&sum, words) = copy[..length].split_last()?;
        let bytes = |range: std::ops::RangeFrom<usize>| words[range].iter().flat_map(|word| word.to_ne_bytes());
        let record = Record {
            phase: (shape >> 16) as u8,
            cpu: (shape >> 24) as u16,
            tid: words[2] as u32,
            time_ns: words[3],
            tags: words[4],
            value: words[5] as i64,
            thread_name: [words[6], words[7]].map(u64::to_ne_bytes).as_flattened().try_into().ok()?,
            name: bytes(FIXED_WORDS..).take(name_bytes).collect(),
        };
        (checksum(words) == sum).then_some((stamp, length as u64, record))
    }

    fn head(&self) -> u64 {
        self.memory.words()[HEAD].load(Relaxed)
    }

    fn records(&self) -> &[AtomicU64] {
        &self.memory.words()[HEADER_WORDS..]
    }

    fn capacity(&self) -> u32 {
        self.records().len() as u32
    }

    /// How far behind the head an overtaken reader resumes, so that it is not overtaken again at once.
    fn safe_distance(&self) -> u32 {
        self.capacity() / 8 * 7
    }

    fn unread_words(&self) -> u32 {
        (self.end as u32).wrapping_sub(self.position)
    }
}

/// Which switch belongs to a ring.
pub fn switch_inode(ring: &Memory) -> Option<u64> {
    Some(ring.words().get(SWITCH_INODE)?.load(Relaxed))
}

fn checksum(words: &[u64]) -> u64 {
    words.iter().fold(0, |sum, word| {
        let sum = (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        sum ^ sum >> 32
    })
}

#[cfg(test)]
mod tests {
    use rustix::fs::SealFlags;

    use super::super::memory::{Use, tests::memfd};
    use super::*;

    fn ring_at(head: u64) -> Ring {
        let memory = Memory::map(&memfd(8 * (HEADER_WORDS + LEAST_WORDS), SealFlags::SHRINK), Use::Write).unwrap();
        memory.words()[0].store(MAGIC, Relaxed);
        memory.words()[HEAD].store(head, Relaxed);
        let mut ring = Ring::new(memory).unwrap().0;
        ring.skip_to_head();
        ring
    }

    fn reserve(ring: &Ring) -> u64 {
        ring.memory.words()[HEAD].fetch_add(ONE_MARKER + FIXED_WORDS as u64 + 1, Relaxed)
    }

    fn fill(ring: &Ring, stamp: u64, value: u64) {
        let mut words = vec![stamp, u64::from(b'C') << 16, 1, 2, 3, value, 0, 0];
        words.push(checksum(&words));
        for (offset, word) in words.into_iter().enumerate() {
            ring.records()[(stamp as usize + offset) % LEAST_WORDS].store(word, Relaxed);
        }
    }

    fn write(ring: &Ring, values: std::ops::Range<u64>) {
        values.for_each(|value| fill(ring, reserve(ring), value));
    }

    fn read(ring: &mut Ring, is_last: bool) -> (Vec<i64>, u64) {
        ring.catch_up();
        let mut budget = 64 << 20;
        let values = std::iter::from_fn(|| ring.read(&mut budget, is_last)).map(|record| record.value).collect();
        (values, ring.take_lost())
    }

    #[test]
    fn read_and_lost_add_up_when_the_writer_laps_and_the_counters_wrap() {
        for head in [ONE_MARKER, 2 * ONE_MARKER - 5000, u64::MAX - 5000] {
            let mut ring = ring_at(head);
            write(&ring, 0..100);
            assert_eq!(read(&mut ring, false), ((0..100).collect(), 0));
            write(&ring, 100..1100);
            let (values, lost) = read(&mut ring, false);
            assert!(values.len() > 150);
            assert_eq!(values, (100 + lost as i64..1100).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_half_written_record_is_waited_for_until_the_last_read() {
        let mut ring = ring_at(ONE_MARKER);
        let slow = reserve(&ring);
        write(&ring, 1..2);
        assert_eq!(read(&mut ring, false), (vec![], 0));
        fill(&ring, slow, 0);
        reserve(&ring);
        write(&ring, 3..4);
        assert_eq!(read(&mut ring, true), (vec![0, 1, 3], 1));
    }

    #[test]
    fn a_damaged_record_and_one_that_the_app_had_no_room_for_are_counted() {
        let mut ring = ring_at(ONE_MARKER);
        write(&ring, 0..2);
        ring.records()[5].store(77, Relaxed);
        ring.memory.words()[HEAD].fetch_add(ONE_MARKER, Relaxed);
        write(&ring, 3..4);
        assert_eq!(read(&mut ring, true), (vec![1, 3], 2));
    }

    #[test]
    fn a_ring_full_of_false_starts_yields_nothing_and_ends() {
        let mut ring = ring_at(ONE_MARKER);
        for head in [1 << 40 | 2000, 0, u64::MAX, 1 << 31] {
            ring.records().iter().zip(0..).for_each(|(word, index)| word.store(ONE_MARKER | index, Relaxed));
            ring.memory.words()[HEAD].store(head, Relaxed);
            assert!(read(&mut ring, true).0.is_empty());
            assert!(!ring.has_unread());
        }
    }
}
