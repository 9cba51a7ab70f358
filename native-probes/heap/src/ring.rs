//! The memory that is shared with a hook. The target can write all of it at any time, so it is only ever read as
//! atomic words, into copies that are then checked. Its size is sealed, so no access can fault.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use hiprofiler_maps::Inode;
use memmap2::MmapRaw;
use rustix::fs::{FallocateFlags, SealFlags, fallocate, fcntl_add_seals};
use rustix::thread::futex;

use crate::layout::{
    ANNOUNCEMENTS, CELL_BYTES, CELLS, Field, MAX_MODULES, MODULES, QUESTION_COUNT, QUESTIONS, STATISTICS,
};
use crate::target::Area;

pub struct Ring {
    file: File,
    memory: MmapRaw,
    pub cell_bits: u32,
}

/// A copy of one cell.
#[derive(Clone, Copy)]
pub struct Cell {
    pub kind: u8,
    pub stack: u32,
    pub tid: u32,
    pub words: [u64; 3],
}

impl Ring {
    /// Sizes, seals and maps an empty memfd, with room for about `bytes` of events.
    pub fn new(file: File, bytes: u64) -> io::Result<Self> {
        let cell_bits = (bytes / CELL_BYTES as u64).ilog2();
        let size = CELLS + (CELL_BYTES << cell_bits);
        file.set_len(size as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        if file.metadata()?.len() != size as u64 {
            return Err(io::Error::other("the process resized the shared memory"));
        }
        let ring = Self { memory: memmap2::MmapOptions::new().len(size).map_raw(&file)?, file, cell_bits };
        ring.beat();
        Ok(ring)
    }

    pub fn size(&self) -> u64 {
        self.memory.len() as u64
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, cannot shrink, lives as long as `self`, and is only used as atomics.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), self.memory.len() / 8) }
    }

    pub fn get(&self, field: Field) -> u64 {
        self.words()[field as usize / 8].load(Ordering::Acquire)
    }

    pub fn set(&self, field: Field, value: u64) {
        self.words()[field as usize / 8].store(value, Ordering::Release);
    }

    pub fn take(&self, field: Field) -> u64 {
        self.words()[field as usize / 8].swap(0, Ordering::AcqRel)
    }

    pub fn announcement(&self, index: usize) -> u64 {
        self.words()[ANNOUNCEMENTS / 8 + index].load(Ordering::Acquire)
    }

    pub fn set_announcement(&self, index: usize, value: u64) {
        self.words()[ANNOUNCEMENTS / 8 + index].store(value, Ordering::Release);
    }

    /// Gives a rule for each place in the code that the hook has asked about.
    pub fn answer_questions(&self, mut rule_at: impl FnMut(u64) -> u64) {
        for [asked, rule, check] in &self.words()[QUESTIONS / 8..].as_chunks().0[..QUESTION_COUNT] {
            if let question @ 1.. = asked.load(Ordering::Acquire) {
                let answer = rule_at(question);
                rule.store(answer, Ordering::Release);
                check.store(answer ^ question, Ordering::Release);
                asked.store(0, Ordering::Release);
            }
        }
    }

    /// Whether that mapping is of this ring.
    pub fn is_at(&self, area: &Area) -> bool {
        let (major, minor) = (rustix::fs::major, rustix::fs::minor);
        let inode = |it: std::fs::Metadata| Inode { major: major(it.dev()), minor: minor(it.dev()), number: it.ino() };
        area.path.starts_with("/memfd:") && self.file.metadata().is_ok_and(|metadata| inode(metadata) == area.inode)
    }

    /// Shows that the reader is alive. Another daemon can tell the heartbeat's age, as it is a time.
    pub fn beat(&self) {
        self.set(Field::Heartbeat, crate::clock_ns(rustix::time::ClockId::Monotonic));
    }

    /// The cell at that position, once its writer has finished it.
    #[inline(always)]
    pub fn cell(&self, position: u64) -> Option<Cell> {
        let first = (CELLS + (position & ((1 << self.cell_bits) - 1)) as usize * CELL_BYTES) / 8;
        let [tag, a, b, c] = &self.words()[first..first + 4] else { return None };
        let tag = tag.load(Ordering::Acquire);
        (tag >> 4 & 0xfff == ((position >> self.cell_bits) + 1) & 0xfff).then(|| Cell {
            kind: tag as u8 & 15,
            stack: (tag >> 16) as u32 & 0xff_ffff,
            tid: (tag >> 40) as u32,
            words: [a.load(Ordering::Relaxed), b.load(Ordering::Relaxed), c.load(Ordering::Relaxed)],
        })
    }

    /// Each is a range of code and its `.eh_frame_hdr`, in the order of their addresses.
    pub fn set_modules(&self, modules: &[[u64; 3]]) {
        let modules = &modules[..modules.len().min(MAX_MODULES)];
        for (word, &value) in self.words()[MODULES / 8..].iter().zip(modules.as_flattened()) {
            word.store(value, Ordering::Relaxed);
        }
        self.set(Field::ModuleCount, modules.len() as u64);
    }

    pub fn statistics(&self) -> impl Iterator<Item = u64> {
        self.words()[STATISTICS / 8..CELLS / 8].iter().map(|word| word.load(Ordering::Relaxed))
    }

    fn bell(&self) -> &AtomicU32 {
        // SAFETY: the low half of a word of the mapping. Only the kernel reads through this reference.
        unsafe { AtomicU32::from_ptr(self.words()[Field::Bell as usize / 8].as_ptr().cast()) }
    }

    /// Sleeps until the bell is no longer `seen`.
    pub fn wait(&self, seen: u64, at_most: Duration) {
        let _ = futex::wait(self.bell(), futex::Flags::empty(), seen as u32, at_most.try_into().ok().as_ref());
    }
}

impl Drop for Ring {
    /// The target keeps its mapping, so the pages are taken out from under it.
    fn drop(&mut self) {
        self.set(Field::Closed, 1);
        let (flags, start) = (FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, MODULES as u64);
        let _ = fallocate(&self.file, flags, start, self.size() - start);
    }
}
