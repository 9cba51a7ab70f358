//! Numbers the frames and stacks of all targets, and names the frames.

use hiprofiler_stacks::{Detail, FileId, Location, Stacks};
use rustc_hash::FxHashMap;

use crate::{Batch, Frame};

/// Together they bound the daemon's memory at about 200 MiB, whatever the targets write.
const MAX_FRAMES: usize = 1 << 20;
const MAX_STACK_WORDS: usize = 32 << 20;
const WORDS_OF_AN_ENTRY: usize = 12;
const MAX_NAME_BYTES: usize = 2048;

#[derive(Default)]
pub struct Names {
    frames: FxHashMap<(u32, u64, Location), u32>,
    stacks: FxHashMap<Box<[u32]>, u32>,
    stack_words: usize,
    unnamed: Vec<(u64, Location)>,
    /// The file of each frame, by its number less one.
    files: Vec<FileId>,
}

impl Names {
    /// The stack's number, or zero when there are too many. Each location is that of the byte before its address.
    pub fn stack(&mut self, pid: u32, frames: impl Iterator<Item = (u64, Location)>, batch: &mut Batch) -> u32 {
        let ids: Option<Vec<u32>> = frames.map(|(address, location)| self.frame(pid, address, location)).collect();
        match ids {
            Some(ids) if self.stacks.contains_key(&ids[..]) => self.stacks[&ids[..]],
            Some(ids) if self.stack_words < MAX_STACK_WORDS => {
                self.stack_words += ids.len() + WORDS_OF_AN_ENTRY;
                self.stacks.insert(ids[..].into(), self.stacks.len() as u32 + 1);
                batch.stacks.push(ids);
                self.stacks.len() as u32
            }
            _ => {
                batch.lose("there were too many different stacks", "stacks", 1);
                0
            }
        }
    }

    fn frame(&mut self, pid: u32, address: u64, location: Location) -> Option<u32> {
        let key = (pid, address, location);
        if !self.frames.contains_key(&key) && self.frames.len() < MAX_FRAMES {
            self.frames.insert(key, self.frames.len() as u32 + 1);
            self.unnamed.push((address, location));
            self.files.push(location.file);
        }
        self.frames.get(&key).copied()
    }

    pub fn file_of(&self, frame: u32) -> Option<FileId> {
        self.files.get((frame as usize).checked_sub(1)?).copied()
    }

    /// Takes room for a reader's own table from the same budget. False if there is none.
    pub fn make_room(&mut self, words: usize) -> bool {
        let fits = self.stack_words + words <= MAX_STACK_WORDS;
        self.stack_words += if fits { words } else { 0 };
        fits
    }

    pub fn give_back_room(&mut self, words: usize) {
        self.stack_words -= words;
    }

    pub fn unnamed_count(&self) -> usize {
        self.unnamed.len()
    }

    pub fn name_new_frames(&mut self, stacks: &mut Stacks, batch: &mut Batch) {
        let locations: Vec<Location> = self.unnamed.iter().map(|&(_, location)| location).collect();
        for ((address, location), name) in self.unnamed.drain(..).zip(stacks.names(&locations, Detail::Symbols)) {
            let (file_address, symbol) = (name.address.wrapping_add(1), name.symbol);
            let function_offset = symbol.as_ref().map_or(0, |symbol| file_address.wrapping_sub(symbol.address));
            let mut function = symbol.map(|symbol| symbol.name).unwrap_or_default();
            function.truncate(function.floor_char_boundary(MAX_NAME_BYTES));
            let file = stacks.file(location.file).path.clone();
            batch.frames.push(Frame { address, file, file_address, function, function_offset });
        }
        batch.warnings.extend(stacks.take_warnings());
    }
}
