//! Follows what a program's anonymous address space is used for, so that only memory that it has taken counts.

use std::ops::Range;

use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use crate::layout::kind;
use crate::target::{Area, Memory, Target};
use crate::{Batch, Event, Kind};

/// With `MAP_NORESERVE`, this much is a runtime's arena, of which little may ever be touched. Less is there to be used.
const LEAST_ARENA_BYTES: u64 = 64 << 20;
/// Twice the kernel's usual limit.
const MAX_RANGES: usize = 1 << 17;
const MAX_MOVES: usize = 1 << 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Use {
    Counted,
    /// Taken before the hook came. It may be an allocator's, so no `mprotect` changes this.
    Earlier,
    /// It cannot be accessed.
    Reserved,
    Arena,
}

/// The first half of an `mremap`.
struct Move {
    /// That of its end, which any growth continues.
    usage: Use,
    earlier_bytes: u64,
}

/// A range that is not here is a file's, an allocator's, or free.
#[derive(Default)]
pub struct Mappings {
    ranges: RangeMap<u64, Use>,
    /// By thread.
    moves: FxHashMap<u32, Move>,
}

impl Mappings {
    pub fn of(target: &Target) -> Self {
        let is_anonymous = |area: &Area| {
            area.path.is_empty() || ["[anon", "/dev/zero", "/anon_hugepage"].iter().any(|it| area.path.starts_with(it))
        };
        let (mut ranges, memory) = (RangeMap::new(), target.memory().ok());
        for area in target.areas().into_iter().filter(|it| is_anonymous(it) && it.start < it.end).take(MAX_RANGES) {
            let is_taken = area.is_readable || area.is_writable || area.is_code;
            ranges.insert(area.start..area.end, if is_taken { Use::Earlier } else { Use::Reserved });
            if !is_taken && let Some(rest) = memory.as_ref().and_then(|it| rest_of_glibc_heap(&area, &ranges, it)) {
                ranges.insert(rest, Use::Earlier);
            }
        }
        Self { ranges, moves: FxHashMap::default() }
    }

    /// `event` has all but its kind, which follows from the cell's.
    #[inline(never)]
    pub fn take(&mut self, kind: u8, event: Event, batch: &mut Batch) {
        let range = pages(&event);
        let is_arena = || event.size >= LEAST_ARENA_BYTES && self.parts(&range, &[Use::Reserved]).is_empty();
        match kind {
            kind::MAP_UNBACKED if is_arena() => self.replace(event, Some(Use::Arena), batch),
            kind::MAP | kind::MAP_UNBACKED => self.replace(event, Some(Use::Counted), batch),
            kind::RESERVE => self.replace(event, Some(Use::Reserved), batch),
            kind::OPEN => self.change(event, &[Use::Reserved], Use::Counted, batch),
            kind::CLOSE => self.change(event, &[Use::Counted, Use::Arena], Use::Reserved, batch),
            kind::MOVE_FROM | kind::COPY_FROM => {
                self.begin_move(event.tid, &range);
                if kind == kind::MOVE_FROM {
                    self.remove(event, batch);
                }
            }
            kind::MOVE_TO => self.end_move(event, batch),
            _ => self.remove(event, batch),
        }
    }

    fn parts(&self, range: &Range<u64>, uses: &[Use]) -> Vec<Range<u64>> {
        let found = self.ranges.overlapping(range).filter(|(_, usage)| !range.is_empty() && uses.contains(usage));
        found.map(|(part, _)| part.start.max(range.start)..part.end.min(range.end)).collect()
    }

    fn remove(&mut self, event: Event, batch: &mut Batch) {
        batch.events.push(Event { kind: Kind::Unmap, ..event });
        self.set(pages(&event), None, batch);
    }

    fn replace(&mut self, event: Event, usage: Option<Use>, batch: &mut Batch) {
        if !self.parts(&pages(&event), &[Use::Counted]).is_empty() {
            batch.events.push(Event { kind: Kind::Unmap, stack: 0, ..event });
        }
        batch.events.extend((usage == Some(Use::Counted)).then_some(Event { kind: Kind::Map, ..event }));
        self.set(pages(&event), usage, batch);
    }

    fn change(&mut self, event: Event, from: &[Use], to: Use, batch: &mut Batch) {
        let kind = if to == Use::Counted { Kind::Map } else { Kind::Unmap };
        for part in self.parts(&pages(&event), from) {
            batch.events.push(Event { kind, address: part.start, size: part.end - part.start, ..event });
            self.set(part, Some(to), batch);
        }
    }

    fn begin_move(&mut self, tid: u32, range: &Range<u64>) {
        self.moves.remove(&tid);
        if let Some(&usage) = range.clone().next_back().and_then(|last| self.ranges.get(&last)) {
            let earlier_bytes = self.parts(range, &[Use::Earlier]).iter().map(|part| part.end - part.start).sum();
            // Only those whose second half was lost stay for long.
            if self.moves.len() == MAX_MOVES {
                self.moves.clear();
            }
            self.moves.insert(tid, Move { usage, earlier_bytes });
        }
    }

    /// Of a mapping from before the hook, only the growth counts.
    fn end_move(&mut self, event: Event, batch: &mut Batch) {
        match self.moves.remove(&event.tid) {
            Some(Move { usage: Use::Counted | Use::Earlier, earlier_bytes }) => {
                let kept = earlier_bytes.min(event.size);
                self.replace(Event { size: kept, ..event }, Some(Use::Earlier), batch);
                if kept < event.size {
                    let grown = Event { address: event.address + kept, size: event.size - kept, ..event };
                    self.replace(grown, Some(Use::Counted), batch);
                }
            }
            other => self.replace(event, other.map(|it| it.usage), batch),
        }
    }

    fn set(&mut self, range: Range<u64>, usage: Option<Use>, batch: &mut Batch) {
        match usage {
            _ if range.is_empty() => {}
            _ if self.ranges.len() >= MAX_RANGES => {
                let cause = "the process had too many, so a later mprotect or mremap of these is not followed";
                batch.lose(cause, "mappings", std::mem::take(&mut self.ranges).len() as u64);
            }
            Some(usage) => self.ranges.insert(range, usage),
            None => self.ranges.remove(range),
        }
    }
}

/// glibc reserves each thread's heap whole, aligned to its size, and opens it by calls that are not seen. Others reserve
/// in the same way, so its first word must tell: that points to an arena, which lies just behind the header of a heap.
fn rest_of_glibc_heap(closed: &Area, below: &RangeMap<u64, Use>, memory: &Memory) -> Option<Range<u64>> {
    let heap_bytes: u64 = if memory.abi.word_bytes() == 8 { 64 << 20 } else { 1 << 20 };
    let start = closed.start - closed.start % heap_bytes;
    let has_the_shape = closed.end - start >= heap_bytes && below.get(&start) == Some(&Use::Earlier);
    let is_behind_a_header = |arena: u64| arena > heap_bytes && (16..=64).contains(&(arena % heap_bytes));
    (has_the_shape && memory.word(start).is_ok_and(is_behind_a_header)).then(|| closed.start..start + heap_bytes)
}

fn pages(event: &Event) -> Range<u64> {
    event.address..event.address + event.size.next_multiple_of(rustix::param::page_size() as u64)
}
