//! Matches releases with allocations, into the tables `allocation` and `native_hook_statistic`.

use std::collections::BTreeMap;

use hiprofiler_columns::{NULL, PENDING, TableWriter, Word, Writer};
use rustc_hash::FxHashMap;

use super::threads::Threads;
use crate::declare::{begin, position};
use crate::decode::heap::{HeapFacts, kind};
use crate::tables;

const END_TS: usize = position::<tables::Allocation>("end_ts");
const DURATION: usize = position::<tables::Allocation>("lifetime");
const CURRENT_SIZE_DURATION: usize = position::<tables::Allocation>("total_size_dur");
const PAGE_BYTES: u64 = 4096;

#[derive(Debug, Clone, Copy)]
struct Live {
    row: usize,
    ts: i64,
    size: Word,
}

/// The sum of all blocks, or of all mappings, with the row and the time of its last change.
#[derive(Debug, Default)]
struct Level {
    bytes: Word,
    last: Option<(usize, i64)>,
}

#[derive(Debug)]
pub struct Heap {
    facts: HeapFacts,
    events: TableWriter,
    sums: TableWriter,
    exits: TableWriter,
    event_types: [Word; 4],
    /// By process and address.
    blocks: FxHashMap<(Word, u64), Live>,
    mappings: BTreeMap<(Word, u64), Live>,
    /// By row: into how many more pieces than one a mapping has been cut.
    extra_pieces: FxHashMap<usize, usize>,
    levels: [Level; 2],
}

/// What the rows that one event makes have in common.
#[derive(Clone, Copy)]
struct Event {
    ts: i64,
    kind: Word,
    stack: Word,
    ipid: Word,
    itid: Word,
    sub_type: Word,
}

impl Heap {
    pub fn new(writer: &Writer, facts: HeapFacts) -> Self {
        let event_types = ["allocate", "release", "map", "unmap"].map(|name| writer.text(name));
        let mut plugins = begin::<tables::AllocationSource>(writer);
        facts.plugins.iter().for_each(|plugin| _ = plugins.push(&[writer.text(plugin)]));
        let (blocks, mappings, extra_pieces, levels) = Default::default();
        Self {
            facts,
            events: begin::<tables::Allocation>(writer),
            sums: begin::<tables::NativeHookStatistic>(writer),
            exits: begin::<tables::NativeHookExit>(writer),
            event_types,
            blocks,
            mappings,
            extra_pieces,
            levels,
        }
    }

    pub fn take(&mut self, ts: i64, words: &[Word], threads: &mut Threads) {
        let settled = |list: &[Word], word: Word| if word < 0 && word != NULL { list[!word as usize] } else { word };
        if let [kind::SUMS, pid, stack, ref sums @ ..] = *words {
            self.sums.push_parts(&[settled(&self.facts.stacks, stack), threads.process(pid) as Word, ts], sums);
        } else if let [kind::EXIT, pid] = *words {
            self.exits.push(&[ts, threads.process(pid) as Word]);
        } else if let [kind, pid, tid, name, stack, address, size, sub_type] = *words {
            let itid = threads.named(tid, settled(&self.facts.thread_names, name), ts);
            let stack = settled(&self.facts.stacks, stack);
            let ipid = threads.join(itid, pid) as Word;
            self.follow(Event { ts, kind, stack, ipid, itid: itid as Word, sub_type }, address.cast_unsigned(), size);
        }
    }

    fn follow(&mut self, event: Event, address: u64, size: Word) {
        let key = (event.ipid, address);
        if event.kind < kind::MAP {
            // Also before an allocation at a live address, whose release was lost.
            if let Some(block) = self.blocks.remove(&key) {
                self.push(Event { kind: kind::RELEASE, ..event }, address, block.size, Some(block));
                self.end(block, event.ts);
            }
        } else {
            self.unmap(Event { kind: kind::UNMAP, ..event }, address, size.cast_unsigned());
        }
        if event.kind == kind::ALLOCATE {
            let row = self.push(event, address, size, None);
            self.blocks.insert(key, Live { row, ts: event.ts, size });
        } else if event.kind == kind::MAP {
            let row = self.push(event, address, size, None);
            self.mappings.insert(key, Live { row, ts: event.ts, size });
        }
    }

    fn unmap(&mut self, event: Event, start: u64, size: u64) {
        let end = start.saturating_add(size.max(1).next_multiple_of(PAGE_BYTES));
        let end_of = |address: u64, mapping: &Live| address.saturating_add(mapping.size.cast_unsigned());
        let before_end =
            self.mappings.range((event.ipid, 0)..(event.ipid, end)).rev().map(|(key, live)| (key.1, *live));
        let touched: Vec<_> = before_end.take_while(|(address, mapping)| end_of(*address, mapping) > start).collect();
        for (address, mapping) in touched {
            self.mappings.remove(&(event.ipid, address));
            let (from, to) = (start.max(address), end.min(end_of(address, &mapping)));
            self.push(event, from, (to - from).cast_signed(), Some(mapping));
            let mut pieces = self.extra_pieces.remove(&mapping.row).unwrap_or(0);
            for (from, to) in
                [(address, from), (to, end_of(address, &mapping))].into_iter().filter(|(from, to)| from < to)
            {
                self.mappings.insert((event.ipid, from), Live { size: (to - from).cast_signed(), ..mapping });
                pieces += 1;
            }
            match pieces {
                0 => self.end(mapping, event.ts),
                _ => _ = self.extra_pieces.insert(mapping.row, pieces - 1),
            }
        }
    }

    fn end(&mut self, live: Live, ts: i64) {
        self.events.set(live.row, END_TS, ts);
        self.events.set(live.row, DURATION, ts - live.ts);
    }

    fn push(&mut self, event: Event, address: u64, size: Word, released: Option<Live>) -> usize {
        let Event { ts, kind, stack, ipid, itid, sub_type } = event;
        let level = &mut self.levels[usize::from(kind >= kind::MAP)];
        level.bytes = level.bytes.saturating_add(if released.is_some() { -size } else { size });
        if let Some((row, since)) = level.last.replace((self.events.rows(), ts)) {
            self.events.set(row, CURRENT_SIZE_DURATION, ts - since);
        }
        let (end, origin) = released.map_or((PENDING, NULL), |live| (NULL, live.row as Word));
        let (kind, address) = (self.event_types[kind as usize], address.cast_signed());
        self.events.push(&[
            stack,
            ipid,
            itid,
            kind,
            sub_type,
            ts,
            end,
            end,
            address,
            size,
            level.bytes,
            PENDING,
            origin,
        ])
    }
}
