//! What each stack of one process has gained and lost, for `statistics_interval`.

use std::collections::BTreeMap;

use hiprofiler_upstream::heap::messages::{Estimates, RecordStatisticsEvent};

use crate::writer::Writer;

/// A sampled block stands for a fraction of others. In whole parts, a release cancels its allocation exactly.
const PARTS: u64 = 1024;
/// A peak gets sums of its own only if the process has since given back more than one in this many bytes.
const NOTABLE_FALL: u64 = 128;

/// Blocks or mappings as they were recorded, and with those that they stand for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Amount {
    count: u64,
    bytes: u64,
    estimated_parts: u64,
    estimated_bytes: u64,
}

impl Amount {
    #[inline(always)]
    pub fn exactly(count: u64, bytes: u64) -> Self {
        Self { count, bytes, estimated_parts: count * PARTS, estimated_bytes: bytes }
    }

    /// Each block is scaled by its own chance of being sampled, which the mean size of a stack's blocks does not give.
    #[inline(always)]
    pub fn of_block(bytes: u64, sample_interval: u64) -> Self {
        if bytes >= sample_interval {
            return Self::exactly(1, bytes);
        }
        let scale = -1.0 / (-(bytes.max(1) as f64) / sample_interval as f64).exp_m1();
        let [estimated_parts, estimated_bytes] = [PARTS, bytes].map(|each| (each as f64 * scale).round() as u64);
        Self { count: 1, bytes, estimated_parts, estimated_bytes }
    }

    /// The estimated bytes, with this many more for each block.
    pub fn with_overhead(self, bytes: u64) -> u64 {
        self.estimated_bytes + self.estimated_parts * bytes / PARTS
    }

    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.bytes = self.bytes.wrapping_add(other.bytes);
        self.estimated_parts = self.estimated_parts.wrapping_add(other.estimated_parts);
        self.estimated_bytes = self.estimated_bytes.wrapping_add(other.estimated_bytes);
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Totals {
    gained: Amount,
    lost: Amount,
}

#[derive(Default)]
struct Entry {
    now: Totals,
    /// Saved at the first change after the peak of `peak_bytes`, so that a new peak costs nothing.
    at_peak: Totals,
    peak_bytes: u64,
    is_due: bool,
}

#[derive(Default)]
pub struct Sums {
    pid: u32,
    is_sampled: bool,
    /// By stack, and whether it is of mappings.
    entries: BTreeMap<(u32, bool), Entry>,
    held_bytes: u64,
    peak_bytes: u64,
    /// When the peak was, if that is since the last writing.
    peak_ns: Option<u64>,
    pub changed_ns: u64,
    written_ns: u64,
}

impl Sums {
    pub fn new(pid: u32, is_sampled: bool) -> Self {
        Self { pid, is_sampled, ..Self::default() }
    }

    #[inline(never)]
    pub fn change(&mut self, stack: u32, is_mapping: bool, time_ns: u64, gained: Amount, lost: Amount) {
        let entry = self.entries.entry((stack, is_mapping)).or_default();
        if entry.peak_bytes != self.peak_bytes {
            (entry.at_peak, entry.peak_bytes) = (entry.now, self.peak_bytes);
        }
        entry.now.gained.add(gained);
        entry.now.lost.add(lost);
        (entry.is_due, self.changed_ns) = (true, time_ns);
        self.held_bytes = self.held_bytes.wrapping_add(gained.estimated_bytes).wrapping_sub(lost.estimated_bytes);
        if self.held_bytes > self.peak_bytes {
            (self.peak_bytes, self.peak_ns) = (self.held_bytes, Some(time_ns));
        }
    }

    /// Writes the stacks that have changed: first as they were at a peak that has passed, then as they are.
    pub fn write(&mut self, time_ns: u64, writer: &mut Writer) {
        // Events are read late, and readers sort by time.
        let time_ns = time_ns.max(self.written_ns + 2);
        let has_fallen = self.peak_bytes - self.held_bytes > self.peak_bytes / NOTABLE_FALL;
        if let Some(peak_ns) = self.peak_ns.take().filter(|_| has_fallen) {
            for (&key, entry) in self.entries.iter().filter(|(_, entry)| entry.is_due) {
                let totals = if entry.peak_bytes == self.peak_bytes { entry.at_peak } else { entry.now };
                if totals != Totals::default() {
                    writer.statistics(peak_ns.clamp(self.written_ns + 1, time_ns - 1), self.message(key, totals));
                }
            }
        }
        for (&key, entry) in self.entries.iter().filter(|(_, entry)| entry.is_due) {
            writer.statistics(time_ns, self.message(key, entry.now));
        }
        self.entries.values_mut().for_each(|entry| entry.is_due = false);
        self.written_ns = time_ns;
    }

    fn message(&self, (stack, is_mapping): (u32, bool), Totals { gained, lost }: Totals) -> RecordStatisticsEvent {
        let whole = |parts: u64| parts.saturating_add(PARTS / 2) / PARTS;
        RecordStatisticsEvent {
            pid: self.pid,
            callstack_id: stack,
            r#type: is_mapping.into(),
            apply_count: gained.count,
            release_count: lost.count,
            apply_size: gained.bytes,
            release_size: lost.bytes,
            estimates: (self.is_sampled && !is_mapping).then(|| Estimates {
                apply_count: whole(gained.estimated_parts),
                release_count: whole(lost.estimated_parts),
                apply_size: gained.estimated_bytes,
                release_size: lost.estimated_bytes,
            }),
            ..Default::default()
        }
    }

    /// The next period repeats every stack that holds memory, so that the segment shows all of the heap.
    pub fn begin_segment(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.is_due |= entry.now.gained.bytes != entry.now.lost.bytes);
    }
}
