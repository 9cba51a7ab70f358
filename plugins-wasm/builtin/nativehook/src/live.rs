//! What one process has allocated and not released.

use std::collections::BTreeMap;

use hiprofiler_sdk::heap::{Event, EventKind};
use rustc_hash::FxHashMap;

use crate::packed::Packed;

#[derive(Debug, Clone, Copy)]
pub struct Block {
    pub size: u64,
    /// These two are kept only of mappings, and of blocks that are held.
    pub time_ns: u64,
    pub tid: u32,
    pub stack: u32,
    /// Whether its event has yet to be written.
    pub is_held: bool,
}

impl Block {
    pub fn new(event: &Event, is_held: bool) -> Self {
        Self { size: event.size, time_ns: event.time_ns, tid: event.tid, stack: event.stack, is_held }
    }

    fn unpacked((size, stack): (u64, u32)) -> Self {
        Self { size, time_ns: 0, tid: 0, stack, is_held: false }
    }
}

/// A part of a mapping that was unmapped.
pub struct Cut {
    pub address: u64,
    /// With the size of the part.
    pub block: Block,
    /// How many mappings are left of it: none, one or two.
    pub remainders: u64,
}

#[derive(Default)]
pub struct Live {
    packed: Packed,
    /// Those that are held, or too large to pack.
    whole: FxHashMap<u64, Block>,
    /// Many a block is released before the next is allocated, and so need never enter the table.
    newest: Option<(u64, Block)>,
    /// The address that was released last, which an allocator is likely to give out next. Zero once it has.
    vacant: u64,
    pub mappings: BTreeMap<u64, Block>,
}

impl Live {
    /// Returns the block that had this address.
    #[inline(always)]
    pub fn insert(&mut self, address: u64, block: Block) -> Option<Block> {
        let earlier = if address == self.vacant && address != 0 { None } else { self.remove(address) };
        self.vacant = 0;
        if self.newest.is_some() {
            self.store_newest();
        }
        self.newest = Some((address, block));
        earlier
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<Block> {
        self.vacant = address;
        let newest = self.newest.take_if(|newest| newest.0 == address);
        newest.map(|(_, block)| block).or_else(|| self.remove_older(address))
    }

    #[inline(never)]
    fn remove_older(&mut self, address: u64) -> Option<Block> {
        self.packed.remove(address).map(Block::unpacked).or_else(|| self.whole.remove(&address))
    }

    #[inline(never)]
    fn store_newest(&mut self) {
        if let Some((address, block)) = self.newest.take()
            && (block.is_held || !self.packed.insert(address, block.size, block.stack))
        {
            self.whole.insert(address, block);
        }
    }

    /// Of blocks and mappings.
    pub fn count(&self) -> usize {
        self.packed.count + self.whole.len() + self.mappings.len()
    }

    pub fn unpacked_count(&self) -> usize {
        self.whole.len()
    }

    pub fn take_blocks(&mut self) -> impl Iterator<Item = (u64, Block)> + use<> {
        let packed = std::mem::take(&mut self.packed).into_blocks();
        let packed = packed.map(|(address, block)| (address, Block::unpacked(block)));
        packed.chain(std::mem::take(&mut self.whole)).chain(self.newest.take())
    }

    pub fn unmap(&mut self, start: u64, end: u64) -> Vec<Cut> {
        let before_end = self.mappings.range(..end).rev().map(|(&address, &block)| (address, block));
        let touched: Vec<_> = before_end.take_while(|(address, block)| address + block.size > start).collect();
        let cut = |(address, block): (u64, Block)| {
            self.mappings.remove(&address);
            let (from, to) = (start.max(address), end.min(address + block.size));
            let mut remainders = 0;
            for (address, end) in
                [(address, from), (to, address + block.size)].into_iter().filter(|(from, to)| from < to)
            {
                self.mappings.insert(address, Block { size: end - address, ..block });
                remainders += 1;
            }
            Cut { address: from, block: Block { size: to - from, ..block }, remainders }
        };
        touched.into_iter().map(cut).collect()
    }

    /// The events that were held back, which no longer are.
    pub fn take_held(&mut self, pid: u32) -> Vec<Event> {
        self.store_newest();
        let blocks = self.whole.iter_mut().map(|block| (EventKind::Allocate, block));
        let all = blocks.chain(self.mappings.iter_mut().map(|block| (EventKind::Map, block)));
        let held = all.filter_map(move |(kind, (&address, block))| {
            let Block { size, time_ns, tid, stack, .. } = *block;
            std::mem::take(&mut block.is_held).then_some(Event { kind, pid, tid, stack, time_ns, address, size })
        });
        let events = held.collect();
        self.whole.retain(|&address, block| !self.packed.insert(address, block.size, block.stack));
        self.whole.shrink_to_fit();
        events
    }
}

#[test]
fn unmapping_cuts_across_mappings() {
    let block = Block { size: 100, time_ns: 0, tid: 0, stack: 0, is_held: false };
    let mut live = Live { mappings: [(0, block), (100, block), (200, block)].into(), ..Live::default() };
    let mut unmap = |start, end| {
        Vec::from_iter(live.unmap(start, end).iter().map(|cut| (cut.address, cut.block.size, cut.remainders)))
    };
    assert_eq!(unmap(50, 250), [(200, 50, 1), (100, 100, 0), (50, 50, 1)]);
    assert_eq!(unmap(10, 20), [(10, 10, 2)]);
    assert_eq!(unmap(50, 250), []);
}
