//! A JIT's `jit-PID.dump`, in the format that Linux's perf defines. Unlike a map, it says when each function came.

use rangemap::RangeMap;
use serde::{Deserialize, Serialize};

use crate::Symbol;
use crate::table::{MAX_NAME_BYTES, readable};

const MAGIC: &[u8; 4] = b"DTiJ";
const LOAD: u64 = 0;
const MOVE: u64 = 1;
const MOST_GENERATIONS: usize = 4096;

/// Code that has taken the place of other code.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reuse {
    /// On CLOCK_MONOTONIC. `None` where the dump counts the processor's cycles.
    pub time_ns: Option<u64>,
    /// Its first address, and the one after its last.
    pub range: (u64, u64),
    /// How often the place has been reused.
    pub generation: u32,
}

/// The functions that have been read so far.
#[derive(Debug, Default)]
pub struct JitDump {
    read_bytes: u64,
    has_times: bool,
    generations: Vec<RangeMap<u64, Symbol>>,
    latest: RangeMap<u64, u32>,
}

impl JitDump {
    /// Goes on where it left off. `read` gives up to so many bytes at an offset of a file of `size` bytes.
    pub fn follow(&mut self, size: u64, read: impl Fn(u64, usize) -> Vec<u8>) -> Vec<Reuse> {
        let number = |bytes: &[u8], at: usize, size: usize| {
            Some(bytes.get(at..at + size)?.iter().rev().fold(0, |all, &byte| all << 8 | u64::from(byte)))
        };
        if self.read_bytes == 0 {
            let header = read(0, 40);
            let (Some(length), Some(flags)) =
                (number(&header, 8, 4).filter(|_| header.starts_with(MAGIC)), number(&header, 32, 8))
            else {
                return Vec::new();
            };
            (self.read_bytes, self.has_times) = (length, flags & 1 == 0);
        }
        let mut reuses = Vec::new();
        while let record = read(self.read_bytes, 64 + MAX_NAME_BYTES)
            && let Some(length) =
                number(&record, 4, 4).filter(|&length| length >= 16 && self.read_bytes + length <= size)
        {
            self.read_bytes += length;
            let word = |at| number(&record, at, 8).unwrap_or(0);
            let (name, address, size) = match number(&record, 0, 4) {
                Some(LOAD) => {
                    let name = record.get(56..).and_then(|it| it.split(|&byte| byte == 0).next());
                    (name.map(|name| readable(&String::from_utf8_lossy(name))), word(32), word(40))
                }
                Some(MOVE) => (
                    self.latest.get(&word(32)).and_then(|&it| self.find(it, word(32))).map(|it| it.name),
                    word(40),
                    word(48),
                ),
                _ => continue,
            };
            let (Some(name), Some(end)) = (name, address.checked_add(size).filter(|_| size > 0)) else { continue };
            let generation = self.latest.overlapping(address..end).map(|(_, earlier)| earlier + 1).max().unwrap_or(0);
            let generation = generation.min(MOST_GENERATIONS as u32);
            self.generations.resize_with(self.generations.len().max(generation as usize + 1), RangeMap::new);
            self.generations[generation as usize].insert(address..end, Symbol { name, address, size });
            self.latest.insert(address..end, generation);
            reuses.extend((generation > 0).then(|| Reuse {
                time_ns: self.has_times.then(|| word(8)),
                range: (address, end),
                generation,
            }));
        }
        reuses
    }

    /// The function that had an address in one of its generations.
    pub fn find(&self, generation: u32, address: u64) -> Option<Symbol> {
        self.generations.get(generation as usize)?.get(&address).cloned()
    }
}
