//! What one process has allocated and not released.

use std::collections::BTreeMap;

use hiprofiler_sdk::heap::{Event, EventKind};
use rustc_hash::FxHashMap;

#[derive(Debug, Clone, Copy)]
pub struct Block {
    pub size: u64,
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
    older: FxHashMap<u64, Block>,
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
            self.blocks();
        }
        self.newest = Some((address, block));
        earlier
    }

    #[inline(always)]
    pub fn remove(&mut self, address: u64) -> Option<Block> {
        self.vacant = address;
        let newest = self.newest.take_if(|newest| newest.0 == address);
        newest.map(|(_, block)| block).or_else(|| self.older.remove(&address))
    }

    #[inline(never)]
    pub fn blocks(&mut self) -> &mut FxHashMap<u64, Block> {
        if let Some((address, block)) = self.newest.take() {
            self.older.insert(address, block);
        }
        &mut self.older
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
    pub fn take_held(&mut self, pid: u32) -> impl Iterator<Item = Event> {
        self.blocks();
        let blocks = self.older.iter_mut().map(|block| (EventKind::Allocate, block));
        let all = blocks.chain(self.mappings.iter_mut().map(|block| (EventKind::Map, block)));
        all.filter_map(move |(kind, (&address, block))| {
            let Block { size, time_ns, tid, stack, .. } = *block;
            std::mem::take(&mut block.is_held).then_some(Event { kind, pid, tid, stack, time_ns, address, size })
        })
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
