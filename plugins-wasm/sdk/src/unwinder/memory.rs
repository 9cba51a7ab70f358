//! A process's memory, and what has been learned from it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use super::bindings::hiprofiler::unwinder::memory::{self, Range};
use super::{Link, Mark, Watch};

/// Each read is a round trip to the daemon, and fields lie close together.
const BLOCK_BYTES: u64 = 1024;
const MOST_RANGES: usize = 1024;
const MOST_BYTES: u64 = 256 << 10;
/// Of one call. Beyond it memory reads as absent, so that random bytes cannot get an unwinder stopped.
const MOST_BLOCKS: usize = 16 << 10;
const MOST_CACHED: usize = 1 << 15;

/// The little-endian number of up to 8 bytes at an offset.
pub fn number(bytes: &[u8], offset: u64, size: usize) -> Option<u64> {
    let bytes = bytes.get(usize::try_from(offset).ok()?..)?.get(..size)?;
    let by_bytes = || bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
    Some(bytes.try_into().map_or_else(|_| by_bytes(), u64::from_le_bytes))
}

/// A process as it is now. Within one batch of samples, each place is read once.
#[derive(Debug, Default)]
pub struct Memory {
    pid: u32,
    blocks: RefCell<HashMap<u64, Vec<u8>>>,
    /// Of all that the batch has relied on.
    witnesses: RefCell<Vec<Rc<Witness>>>,
    is_second_pass: Cell<bool>,
    /// Tells this batch from others.
    batch: Rc<()>,
    watches: RefCell<Vec<Watch>>,
}

/// Bytes that stay the same for as long as something that was learned is true.
#[derive(Debug)]
struct Witness {
    /// By their addresses.
    parts: Vec<(u64, Vec<u8>)>,
    is_summoned: Cell<bool>,
    /// How many batches it has lasted, and whether it still does.
    age: Cell<u32>,
    holds: Cell<bool>,
}

impl Memory {
    pub(super) fn of(pid: u32) -> Self {
        Self { pid, ..Self::default() }
    }

    /// At most 256 KiB. `None` where any of it is not mapped.
    pub fn bytes(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        let end = address.checked_add(size).filter(|_| size <= MOST_BYTES && address >= BLOCK_BYTES)?;
        let (starts, mut blocks) =
            ((address / BLOCK_BYTES..end.div_ceil(BLOCK_BYTES)).map(|it| it * BLOCK_BYTES), self.blocks.borrow_mut());
        let missing = starts.clone().filter(|start| !blocks.contains_key(start));
        let missing = Vec::from_iter(missing.map(|address| Range { address, bytes: BLOCK_BYTES as u32 }));
        if !missing.is_empty() && blocks.len() < MOST_BLOCKS {
            let read = memory::read(self.pid, &missing).unwrap_or_else(|_| vec![Vec::new(); missing.len()]);
            blocks.extend(missing.iter().map(|range| range.address).zip(read));
        }
        let mut bytes = Vec::with_capacity(size as usize);
        for start in starts {
            let within = address.saturating_sub(start) as usize..(end - start).min(BLOCK_BYTES) as usize;
            bytes.extend(blocks.get(&start)?.get(within)?);
        }
        Some(bytes)
    }

    /// The number of up to 8 bytes at an offset from an address.
    pub fn number(&self, address: u64, offset: u64, size: usize) -> Option<u64> {
        let address = address.wrapping_add(offset);
        let (start, within) = (address - address % BLOCK_BYTES, address % BLOCK_BYTES);
        let known = self.blocks.borrow().get(&start).and_then(|block| number(block, within, size));
        known.or_else(|| number(&self.bytes(address, size as u64)?, 0, size))
    }

    /// The same, of 8 bytes.
    pub fn word(&self, address: u64, offset: u64) -> Option<u64> {
        self.number(address, offset, 8)
    }

    /// The C string at an address, if it has under 256 bytes.
    pub fn text(&self, address: u64) -> Option<String> {
        let bytes = self.bytes(address, 256).or_else(|| self.bytes(address, BLOCK_BYTES - address % BLOCK_BYTES))?;
        Some(std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into())
    }

    /// Has the kernel copy a chain into the later samples of a thread, or with zero of every thread.
    pub fn watch(&self, tid: u32, start: u64, links: &[Link], mark: Option<Mark>) {
        self.watches.borrow_mut().push(Watch { tid, start, links: links.into(), mark });
    }

    pub(super) fn into_watches(self) -> Vec<Watch> {
        self.watches.into_inner()
    }

    /// Once the process has gone, what was true last is all that there is. Returns whether all still hold.
    pub(super) fn question_witnesses(&self) -> bool {
        let witnesses = self.witnesses.take();
        let parts = Vec::from_iter(witnesses.iter().flat_map(|it| it.parts.iter().map(move |part| (it, part))));
        for parts in parts.chunks(MOST_RANGES) {
            let ranges = Vec::from_iter(
                parts.iter().map(|&(_, (address, bytes))| Range { address: *address, bytes: bytes.len() as u32 }),
            );
            for ((witness, (_, then)), now) in parts.iter().zip(memory::read(self.pid, &ranges).unwrap_or_default()) {
                witness.holds.set(witness.holds.get() && *then == now);
            }
        }
        witnesses.iter().for_each(|it| it.age.set(it.age.get().saturating_add(it.holds.get().into())));
        self.is_second_pass.set(true);
        witnesses.iter().filter(|it| it.is_summoned.replace(false) && !it.holds.get()).count() == 0
    }
}

/// What has been learned of objects, by their addresses. A runtime may free an object and reuse its place, so at the end
/// of each batch one read checks all that were used. If another object is there now, nobody can say which of the two a
/// sample meant, and it counts as raced.
#[derive(Debug)]
pub struct Cache<V> {
    known: HashMap<u64, (Rc<Witness>, Rc<V>)>,
    /// Whether an object was found, for the keys that `batch` has asked about and that are not in `known` for it. A failed
    /// search is the costliest, and thousands of frames may want the same one.
    asked: HashMap<u64, bool>,
    batch: Rc<()>,
}

impl<V> Default for Cache<V> {
    fn default() -> Self {
        Self { known: HashMap::new(), asked: HashMap::new(), batch: Rc::default() }
    }
}

impl<V> Cache<V> {
    /// Has `learn` asked again where it has failed in this batch. That is for one that draws on the sample too.
    pub fn afresh(&mut self, key: u64) -> &mut Self {
        self.asked.remove(&key);
        self
    }

    /// `learn` is asked if the key is new, once in a batch. It also gives the addresses and the sizes, each up to 1 KiB,
    /// of bytes that would differ in another object.
    pub fn get<const N: usize>(
        &mut self,
        memory: &Memory,
        key: u64,
        learn: impl FnOnce() -> Option<(V, [(u64, u64); N])>,
    ) -> Option<Rc<V>> {
        if !Rc::ptr_eq(&self.batch, &memory.batch) {
            (self.batch, self.asked) = (memory.batch.clone(), HashMap::new());
        }
        match self.known.get(&key) {
            Some((witness, value)) if witness.holds.get() => {
                if !memory.is_second_pass.get() && !witness.is_summoned.replace(true) {
                    memory.witnesses.borrow_mut().push(witness.clone());
                }
                return Some(value.clone());
            }
            // One that had lasted, and has only been freed or moved, was still there for its samples.
            Some((witness, value)) if memory.is_second_pass.get() => {
                let is_gone = || !*self.asked.entry(key).or_insert_with(|| learn().is_some());
                return (witness.age.get() > 0).then(is_gone)?.then(|| value.clone());
            }
            _ if self.asked.contains_key(&key) => return None,
            _ => {}
        }
        let part = |(address, size): (u64, u64)| Some((address, memory.bytes(address, size.min(BLOCK_BYTES))?));
        let witnessed =
            |(value, places): (V, [_; N])| Some((value, places.into_iter().map(part).collect::<Option<_>>()?));
        let Some((value, parts)) = learn().and_then(witnessed) else {
            self.asked.insert(key, false);
            return None;
        };
        if self.known.len() >= MOST_CACHED {
            self.known.clear();
        }
        let witness = Rc::new(Witness { parts, is_summoned: false.into(), age: 0.into(), holds: true.into() });
        // Where one object has taken another's place, a third may be on its way.
        if self.known.contains_key(&key) {
            witness.is_summoned.set(true);
            memory.witnesses.borrow_mut().push(witness.clone());
        }
        Some(self.known.entry(key).insert_entry((witness, value.into())).get().1.clone())
    }
}

#[test]
fn a_failed_search_is_made_once_in_a_batch_unless_it_is_asked_for_afresh() {
    let (mut cache, searches) = (Cache::<()>::default(), Cell::new(0));
    let fail = || {
        searches.set(searches.get() + 1);
        None::<((), [_; 0])>
    };
    let batches = [Memory::of(1), Memory::of(1)];
    for (batch, key, expected) in [(0, 7, 1), (0, 7, 1), (0, 8, 2), (1, 7, 3), (1, 7, 3)] {
        assert_eq!((cache.get(&batches[batch], key, fail), searches.get()), (None, expected));
    }
    assert_eq!((cache.afresh(7).get(&batches[1], 7, fail), searches.get()), (None, 4));
}
