//! Matches one process's releases with its allocations, and decides what is written.

use hiprofiler_sdk::heap::{Event, EventKind};
use hiprofiler_sdk::{host, warn};

use crate::live::{Block, Live};
use crate::settings::Mode;
use crate::sums::{Amount, Sums};
use crate::writer::Writer;

/// Less growth than this may be stacks, or what the allocator holds in reserve.
const NOTABLE_GROWTH_BYTES: u64 = 32 << 20;
/// What an allocator adds to a block, at most.
const BLOCK_OVERHEAD_BYTES: u64 = 32;

/// What holds for every process of a capture.
#[derive(Clone, Copy)]
pub struct Rules {
    pub mode: Mode,
    pub page_size: u64,
    pub sample_interval: u64,
    /// Whether no filter leaves blocks or mappings out.
    pub sees_everything: bool,
}

pub struct Process {
    pid: u32,
    rules: Rules,
    pub live: Live,
    /// Of the latest allocation. No release is written as earlier than its block, whose time is not kept.
    latest_ns: u64,
    sums: Sums,
    /// How much memory what is live accounts for, and the most that it did.
    live_bytes: u64,
    peak_bytes: u64,
    first_resident_bytes: Option<u64>,
    /// The growth beyond that, which has been counted as a loss.
    unseen_mib: u64,
    unseen_releases: u64,
    unkept_allocations: u64,
}

impl Process {
    pub fn new(pid: u32, rules: Rules) -> Self {
        Self {
            pid,
            rules,
            live: Live::default(),
            latest_ns: 0,
            sums: Sums::new(pid, rules.sample_interval > 0),
            live_bytes: 0,
            peak_bytes: 0,
            first_resident_bytes: None,
            unseen_mib: 0,
            unseen_releases: 0,
            unkept_allocations: 0,
        }
    }

    /// Takes the events up to the first that is another process's, and returns how many those are.
    ///
    /// The hot loop. Each copy of an event has a constant kind, so that what is inlined here need not ask for it.
    #[inline(never)]
    pub fn follow(&mut self, events: &[Event], has_room: bool, writer: &mut Writer) -> usize {
        for (index, event) in events.iter().enumerate() {
            match event.kind {
                _ if event.pid != self.pid => return index,
                EventKind::Allocate | EventKind::Map if !writer.symbols.wants(event.stack) => {}
                EventKind::Allocate | EventKind::Map if !has_room => self.unkept_allocations += 1,
                EventKind::Allocate => {
                    self.latest_ns = self.latest_ns.max(event.time_ns);
                    let block = Block::new(event, self.holds_back());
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
                EventKind::Map => self.map(event, writer),
                EventKind::Unmap => self.unmap(event, writer),
                EventKind::Begin => self.release_everything(event, writer),
                EventKind::End => self.end(event, writer),
                EventKind::Resident => self.compare(event.size),
            }
        }
        events.len()
    }

    #[inline(always)]
    fn holds_back(&self) -> bool {
        matches!(self.rules.mode, Mode::Unmatched { .. })
    }

    /// For a block whose address `event` has given out again.
    #[cold]
    fn release_unseen(&mut self, block: Block, event: &Event, writer: &mut Writer) {
        self.unseen_releases += 1;
        self.release(block, 0, &Event { kind: EventKind::Release, stack: 0, ..*event }, writer);
    }

    #[inline(never)]
    fn map(&mut self, event: &Event, writer: &mut Writer) {
        self.unmap(&Event { stack: 0, ..*event }, writer);
        self.live.mappings.insert(event.address, Block::new(event, self.holds_back()));
        self.acquire(event, writer);
    }

    #[cold]
    fn end(&mut self, event: &Event, writer: &mut Writer) {
        let Event { time_ns, address: seen_alive_ns, .. } = *event;
        if seen_alive_ns == 0 {
            return self.write_held(time_ns, writer);
        }
        // What a process held must not seem to overlap with what the next one does.
        self.write_held(seen_alive_ns.max(self.sums.changed_ns), writer);
        writer.exit(self.pid, seen_alive_ns);
    }

    #[inline(always)]
    fn footprint(&self, size: u64, kind: EventKind) -> u64 {
        if matches!(kind, EventKind::Map | EventKind::Unmap) {
            size
        } else if size >= self.rules.sample_interval {
            size + BLOCK_OVERHEAD_BYTES
        } else {
            Amount::of_block(size, self.rules.sample_interval).with_overhead(BLOCK_OVERHEAD_BYTES)
        }
    }

    #[inline(always)]
    fn acquire(&mut self, event: &Event, writer: &mut Writer) {
        self.live_bytes = self.live_bytes.wrapping_add(self.footprint(event.size, event.kind));
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        match self.rules.mode {
            Mode::Everything => writer.event(event),
            Mode::Unmatched { .. } => {}
            Mode::Statistics { .. } => {
                let is_mapping = event.kind == EventKind::Map;
                let gained = Amount::of_block(event.size, if is_mapping { 0 } else { self.rules.sample_interval });
                self.sums.change(event.stack, is_mapping, event.time_ns, gained, Amount::default());
            }
        }
    }

    /// `remainders` is how many mappings are left of the one that `block` was cut from.
    #[inline(always)]
    fn release(&mut self, block: Block, remainders: u64, event: &Event, writer: &mut Writer) {
        self.live_bytes = self.live_bytes.wrapping_sub(self.footprint(block.size, event.kind));
        if let Mode::Statistics { .. } = self.rules.mode {
            let is_mapping = event.kind == EventKind::Unmap;
            let lost = if is_mapping {
                Amount::exactly((remainders == 0).into(), block.size)
            } else {
                Amount::of_block(block.size, self.rules.sample_interval)
            };
            let split_off = Amount::exactly((remainders == 2).into(), 0);
            self.sums.change(block.stack, is_mapping, event.time_ns, split_off, lost);
        } else if !block.is_held {
            // SmartPerf's reader wants an unmapping to be strictly later than its mapping.
            let earliest = if event.kind == EventKind::Unmap { block.time_ns + 1 } else { self.latest_ns };
            writer.event(&Event { time_ns: event.time_ns.max(earliest), ..*event });
        }
    }

    #[inline(never)]
    fn unmap(&mut self, event: &Event, writer: &mut Writer) {
        let end = event.address + event.size.next_multiple_of(self.rules.page_size);
        for cut in self.live.unmap(event.address, end) {
            let part = Event { kind: EventKind::Unmap, address: cut.address, size: cut.block.size, ..*event };
            self.release(cut.block, cut.remainders, &part, writer);
        }
    }

    /// What the last program held at its `exec` is no leak of the next.
    #[cold]
    fn release_everything(&mut self, event: &Event, writer: &mut Writer) {
        for (address, block) in self.live.take_blocks() {
            self.release(block, 0, &Event { kind: EventKind::Release, address, ..*event }, writer);
        }
        self.unmap(&Event { address: 0, size: 1 << 62, ..*event }, writer);
        (self.first_resident_bytes, self.peak_bytes, self.unseen_mib) = (None, 0, 0);
    }

    #[cold]
    fn compare(&mut self, resident_bytes: u64) {
        let growth = resident_bytes.saturating_sub(*self.first_resident_bytes.get_or_insert(resident_bytes));
        // Among few samples, much may go unseen by chance.
        let is_notable = growth > NOTABLE_GROWTH_BYTES.max(32 * self.rules.sample_interval);
        if !self.rules.sees_everything || !is_notable || growth / 4 <= self.peak_bytes {
            return;
        } else if self.unseen_mib == 0 {
            warn!(
                "the memory of process {} grew by {} MiB, but its hooked allocations by at most {} MiB. It may have an \
                 allocator of its own, or be filling memory that it got before the capture",
                self.pid,
                growth >> 20,
                self.peak_bytes >> 20
            );
        }
        let more_mib = ((growth - self.peak_bytes) >> 20).saturating_sub(self.unseen_mib);
        self.unseen_mib += more_mib;
        let cause = "memory grew through no hooked call: an allocator of the program's own, static data, stacks, or \
                     what it had only reserved";
        host::count_loss(cause, "MiB", more_mib);
    }

    pub fn count_losses(&mut self) {
        if self.unkept_allocations > 0 {
            let cause = "the plugin's memory was full of live blocks: record fewer, with --heap-sample";
            host::count_loss(cause, "allocations", std::mem::take(&mut self.unkept_allocations));
        }
        if self.unseen_releases > 0 {
            let cause = "an address was given out again, though its release had not been seen";
            host::count_loss(cause, "releases", std::mem::take(&mut self.unseen_releases));
        }
    }

    /// Ends a window of matching, or a period of statistics.
    pub fn write_held(&mut self, time_ns: u64, writer: &mut Writer) {
        if self.holds_back() {
            let mut events = self.live.take_held(self.pid);
            events.sort_unstable_by_key(|event| (event.time_ns, event.address));
            events.iter().for_each(|event| writer.event(event));
        }
        self.sums.write(time_ns, writer);
    }

    pub fn begin_segment(&mut self) {
        self.sums.begin_segment();
    }
}
