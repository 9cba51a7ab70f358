//! Matches one process's releases with its allocations, and decides what is written.

use std::collections::BTreeMap;

use hiprofiler_sdk::heap::{Event, EventKind};
use hiprofiler_sdk::warn;

use crate::live::{Block, Live};
use crate::messages::RecordStatisticsEvent;
use crate::settings::Mode;
use crate::writer::Writer;

/// Less growth than this may be stacks, or the allocator's own overhead.
const NOTABLE_GROWTH_BYTES: u64 = 32 << 20;

pub struct Process {
    pid: u32,
    mode: Mode,
    page_size: u64,
    live: Live,
    /// By stack and whether it is of mappings: the sums since the start, and whether they have yet to be written.
    sums: BTreeMap<(u32, bool), (RecordStatisticsEvent, bool)>,
    live_bytes: u64,
    peak_bytes: u64,
    first_resident_bytes: Option<u64>,
    /// False when only some blocks are seen, and once the user has been warned.
    watches_growth: bool,
}

impl Process {
    pub fn new(pid: u32, mode: Mode, page_size: u64, sees_everything: bool) -> Self {
        let (live, sums) = Default::default();
        Self {
            pid,
            mode,
            page_size,
            live,
            sums,
            live_bytes: 0,
            peak_bytes: 0,
            first_resident_bytes: None,
            watches_growth: sees_everything,
        }
    }

    /// Takes the events up to the first that is another process's, and returns how many those are.
    ///
    /// The hot loop. Each copy of an event has a constant kind, so that what is inlined here need not ask for it.
    #[inline(never)]
    pub fn follow(&mut self, events: &[Event], writer: &mut Writer) -> usize {
        for (index, event) in events.iter().enumerate() {
            match event.kind {
                _ if event.pid != self.pid => return index,
                EventKind::Allocate if !writer.symbols.wants(event.stack) => {}
                EventKind::Allocate => {
                    let block = Block::new(event, !matches!(self.mode, Mode::Everything));
                    if let Some(earlier) = self.live.insert(event.address, block) {
                        self.release_unseen(earlier, event, writer);
                    }
                    self.acquire(&Event { kind: EventKind::Allocate, ..*event }, writer);
                }
                EventKind::Release => {
                    if let Some(block) = self.live.remove(event.address) {
                        self.release(block, 0, &Event { kind: EventKind::Release, ..*event }, writer);
                    }
                }
                _ => self.follow_other(event, writer),
            }
        }
        events.len()
    }

    /// For a block whose address `event` has given out again.
    #[cold]
    fn release_unseen(&mut self, block: Block, event: &Event, writer: &mut Writer) {
        self.release(block, 0, &Event { kind: EventKind::Release, stack: 0, ..*event }, writer);
    }

    #[inline(never)]
    fn follow_other(&mut self, event: &Event, writer: &mut Writer) {
        match event.kind {
            EventKind::Allocate | EventKind::Release => {}
            EventKind::Map if !writer.symbols.wants(event.stack) => {}
            EventKind::Map => {
                self.unmap(&Event { stack: 0, ..*event }, writer);
                self.live.mappings.insert(event.address, Block::new(event, self.mode != Mode::Everything));
                self.acquire(event, writer);
            }
            EventKind::Unmap => self.unmap(event, writer),
            EventKind::Begin => self.release_everything(event, writer),
            EventKind::End => {
                self.write_held(event.time_ns, writer);
                if event.address != 0 {
                    writer.exit(self.pid, event.address);
                }
            }
            EventKind::Resident => self.compare(event.size),
        }
    }

    #[inline(always)]
    fn sums(&mut self, stack: u32, is_mapping: bool) -> Option<&mut RecordStatisticsEvent> {
        matches!(self.mode, Mode::Statistics { .. }).then(|| self.changed_sums(stack, is_mapping))
    }

    #[inline(never)]
    fn changed_sums(&mut self, stack: u32, is_mapping: bool) -> &mut RecordStatisticsEvent {
        let empty = || RecordStatisticsEvent {
            pid: self.pid,
            callstack_id: stack,
            r#type: is_mapping.into(),
            ..Default::default()
        };
        let (sums, has_changed) = self.sums.entry((stack, is_mapping)).or_insert_with(|| (empty(), true));
        *has_changed = true;
        sums
    }

    #[inline(always)]
    fn acquire(&mut self, event: &Event, writer: &mut Writer) {
        self.live_bytes = self.live_bytes.wrapping_add(event.size);
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        if let Some(sums) = self.sums(event.stack, event.kind == EventKind::Map) {
            (sums.apply_count, sums.apply_size) = (sums.apply_count + 1, sums.apply_size.wrapping_add(event.size));
        } else if matches!(self.mode, Mode::Everything) {
            writer.event(event);
        }
    }

    /// `remainders` is how many mappings are left of the one that `block` was cut from.
    #[inline(always)]
    fn release(&mut self, block: Block, remainders: u64, event: &Event, writer: &mut Writer) {
        self.live_bytes = self.live_bytes.wrapping_sub(block.size);
        if let Some(sums) = self.sums(block.stack, event.kind == EventKind::Unmap) {
            sums.release_count += u64::from(remainders == 0);
            sums.apply_count += u64::from(remainders == 2);
            sums.release_size = sums.release_size.wrapping_add(block.size);
        } else if !block.is_held {
            // SmartPerf's reader wants an unmapping to be strictly later than its mapping.
            let earliest = block.time_ns + u64::from(event.kind == EventKind::Unmap);
            writer.event(&Event { time_ns: event.time_ns.max(earliest), ..*event });
        }
    }

    fn unmap(&mut self, event: &Event, writer: &mut Writer) {
        for cut in self.live.unmap(event.address, event.address + event.size.next_multiple_of(self.page_size)) {
            let part = Event { kind: EventKind::Unmap, address: cut.address, size: cut.block.size, ..*event };
            self.release(cut.block, cut.remainders, &part, writer);
        }
    }

    /// What the last program held at its `exec` is no leak of the next.
    fn release_everything(&mut self, event: &Event, writer: &mut Writer) {
        for (address, block) in std::mem::take(self.live.blocks()) {
            self.release(block, 0, &Event { kind: EventKind::Release, address, ..*event }, writer);
        }
        self.unmap(&Event { address: 0, size: 1 << 62, ..*event }, writer);
        (self.first_resident_bytes, self.peak_bytes) = (None, 0);
    }

    fn compare(&mut self, resident_bytes: u64) {
        let growth = resident_bytes.saturating_sub(*self.first_resident_bytes.get_or_insert(resident_bytes));
        if self.watches_growth && growth > NOTABLE_GROWTH_BYTES && growth / 4 > self.peak_bytes {
            self.watches_growth = false;
            warn!(
                "the memory of process {} grew by {} MiB, but its hooked allocations by at most {} MiB. It may have an \
                 allocator of its own, or be filling memory that it got before the capture",
                self.pid,
                growth >> 20,
                self.peak_bytes >> 20
            );
        }
    }

    /// Ends a window of matching, or a period of statistics.
    pub fn write_held(&mut self, time_ns: u64, writer: &mut Writer) {
        if let Mode::Unmatched { .. } = self.mode {
            let mut events: Vec<Event> = self.live.take_held(self.pid).collect();
            events.sort_unstable_by_key(|event| (event.time_ns, event.address));
            events.iter().for_each(|event| writer.event(event));
        }
        for (sums, has_changed) in self.sums.values_mut() {
            if std::mem::take(has_changed) {
                writer.statistics(time_ns, sums);
            }
        }
    }

    /// The next period repeats every stack that holds memory, so that the segment shows all of the heap.
    pub fn begin_segment(&mut self) {
        self.sums.values_mut().for_each(|(sums, has_changed)| *has_changed |= sums.apply_size != sums.release_size);
    }
}
