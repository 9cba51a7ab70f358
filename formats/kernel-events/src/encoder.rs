//! From rows to a record.

use hiprofiler_wire::{push_varint, zigzag};
use rustc_hash::FxHashMap;

use crate::expected::Expected;
use crate::{Head, KernelEvents, Kind, MOST_CPUS, Thread, Type};

/// A record of this many rows has paid for its names many times over.
const RECORD_ROWS: usize = 1 << 16;
const RECORD_TEXT_BYTES: usize = 1 << 20;
const RECENT_HEADS: usize = 256;

#[derive(Debug)]
struct Column {
    kind: Type,
    last: u64,
    bytes: Vec<u8>,
}

#[derive(Debug)]
struct Known {
    kind: Kind,
    columns: Vec<Column>,
    /// Its number in the present record.
    number: Option<u32>,
}

/// Builds one record after another. The ids of kinds last, and those of texts and threads hold for one record.
#[derive(Debug)]
pub struct Encoder {
    record: KernelEvents,
    kinds: Vec<Known>,
    /// The ids of the present record's kinds, by their numbers in it.
    used_kinds: Vec<u32>,
    texts: FxHashMap<Box<[u8]>, u32>,
    threads: FxHashMap<Thread, u32>,
    heads: FxHashMap<Head, u32>,
    /// In front of `heads`, with each number plus 1.
    recent_heads: Box<[(Head, u32); RECENT_HEADS]>,
    expected: Expected,
    rows: usize,
    text_bytes: usize,
}

impl Default for Encoder {
    fn default() -> Self {
        let (record, kinds, used_kinds, texts, threads, heads) = Default::default();
        let recent_heads = Box::new([Default::default(); RECENT_HEADS]);
        let expected = Expected { cpus: Vec::new(), running_after: vec![0] };
        Self { record, kinds, used_kinds, texts, threads, heads, recent_heads, expected, rows: 0, text_bytes: 0 }
    }
}

impl Encoder {
    /// Gives a kind the id that a [`Head`] has for it.
    pub fn add_kind(&mut self, kind: Kind) -> u32 {
        let columns = kind.stored_fields().map(|(_, it)| Column { kind: it.r#type(), last: 0, bytes: Vec::new() });
        self.kinds.push(Known { columns: columns.collect(), kind, number: None });
        self.kinds.len() as u32 - 1
    }

    /// Whether a row of this time can be added. If not, [`take`](Self::take) the record first.
    #[inline(always)]
    pub fn has_room_for(&self, time_ns: u64) -> bool {
        self.rows < RECORD_ROWS && self.text_bytes < RECORD_TEXT_BYTES && time_ns >= self.record.to_ns
    }

    /// The id of a text.
    pub fn text(&mut self, text: &[u8]) -> u32 {
        if text.is_empty() {
            return 0;
        }
        self.texts.get(text).copied().unwrap_or_else(|| {
            self.record.texts.push(text.into());
            self.text_bytes += text.len() + 16;
            self.texts.insert(text.into(), self.record.texts.len() as u32);
            self.record.texts.len() as u32
        })
    }

    /// The id of a thread.
    pub fn thread(&mut self, thread: Thread) -> u32 {
        if thread == Thread::default() {
            return 0;
        }
        *self.threads.entry(thread).or_insert_with(|| {
            self.record.threads.push(thread);
            self.expected.running_after.push(0);
            self.record.threads.len() as u32
        })
    }

    /// Adds a row. `value` is asked for each field that has a column, by its place among those, and gives a number or
    /// the id of a text or a thread. A CPU's number is taken modulo [`MOST_CPUS`].
    #[inline(always)]
    pub fn push(&mut self, head: Head, time_ns: u64, running: u32, mut value: impl FnMut(usize, &mut Self) -> u64) {
        let head = Head { cpu: head.cpu % MOST_CPUS, ..head };
        let mixed = head.kind ^ head.cpu << 8 ^ head.flags << 20 ^ head.preempt_count << 27;
        let slot = (mixed.wrapping_mul(0x9e37_79b9) >> 24) as usize % RECENT_HEADS;
        if self.recent_heads[slot].0 != head || self.recent_heads[slot].1 == 0 {
            self.recent_heads[slot] = (head, self.head_number(head) + 1);
        }
        let cpu = head.cpu as usize;
        let is_unexpected = self.expected.cpus[cpu].running != running;
        push_varint(&mut self.record.head, u64::from(self.recent_heads[slot].1 - 1) << 1 | u64::from(is_unexpected));
        if is_unexpected {
            push_varint(&mut self.record.thread, running.into());
            self.expected.correct(cpu, running);
        }
        push_varint(&mut self.record.time_step_ns, time_ns - self.record.to_ns);
        self.record.to_ns = time_ns;
        if self.rows == 0 {
            self.record.from_ns = time_ns;
        }
        self.rows += 1;

        let had_cpu = u64::from(self.expected.cpus[cpu].arrived);
        for place in 0..self.kinds[head.kind as usize].columns.len() {
            let value = value(place, self);
            let column = &mut self.kinds[head.kind as usize].columns[place];
            let coded = match column.kind {
                Type::Signed | Type::Unsigned => zigzag(value.wrapping_sub(std::mem::replace(&mut column.last, value))),
                Type::Leaving if value == had_cpu => 0,
                Type::Leaving => value + 1,
                _ => value,
            };
            push_varint(&mut column.bytes, coded);
            if column.kind == Type::Arriving {
                self.expected.switch_to(cpu, value as u32);
            }
        }
    }

    #[inline(never)]
    fn head_number(&mut self, head: Head) -> u32 {
        *self.heads.entry(head).or_insert_with(|| {
            let number = self.kinds[head.kind as usize].number.get_or_insert_with(|| {
                self.used_kinds.push(head.kind);
                self.used_kinds.len() as u32 - 1
            });
            let cpus = &mut self.expected.cpus;
            cpus.resize(cpus.len().max(head.cpu as usize + 1), Default::default());
            self.record.heads.push(Head { kind: *number, ..head });
            self.record.heads.len() as u32 - 1
        })
    }

    /// Whether a CPU has a row in the present record.
    pub fn has_row_of(&self, cpu: u32) -> bool {
        self.record.heads.iter().any(|head| head.cpu == cpu)
    }

    /// The record, unless it has no rows. Its times are those of its rows, on whatever clock they are.
    pub fn take(&mut self) -> Option<KernelEvents> {
        if self.rows == 0 {
            return None;
        }
        let mut record = std::mem::take(&mut self.record);
        for id in self.used_kinds.drain(..) {
            let known = &mut self.kinds[id as usize];
            let mut kind = known.kind.clone();
            let stored = kind.fields.iter_mut().filter(|field| field.r#type().is_stored());
            for (field, column) in stored.zip(&mut known.columns) {
                let used = column.bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
                (field.values, column.last) = (std::mem::take(&mut column.bytes), 0);
                field.values.truncate(used);
            }
            known.number = None;
            record.kinds.push(kind);
        }
        // A marker may begin a slice that lasts for hours, so every reader needs it.
        if record.kinds.iter().any(|kind| kind.name.rsplit('/').next() == Some("print")) {
            (record.from_ns, record.to_ns) = (0, 0);
        }
        self.texts.clear();
        self.threads.clear();
        self.heads.clear();
        self.recent_heads.fill(Default::default());
        self.expected = Expected { cpus: Vec::new(), running_after: vec![0] };
        (self.rows, self.text_bytes) = (0, 0);
        Some(record)
    }
}
