//! From rows to a record.

use hiprofiler_wire::{Buffer, zigzag};
use rustc_hash::FxHashMap;

use crate::expected::Expected;
use crate::{Head, KernelEvents, Kind, MOST_CPUS, Thread, Type};

/// A record of this many rows has paid for its names many times over.
const RECORD_ROWS: usize = 1 << 16;
const RECORD_TEXT_BYTES: usize = 1 << 20;
const RECENT_HEADS: usize = 256;
const RECENT_THREADS: usize = 4096;

#[derive(Debug)]
struct Column {
    kind: Type,
    last: u64,
    bytes: Buffer,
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
    /// Its columns `head`, `time_step_ns` and `thread`.
    common: [Buffer; 3],
    kinds: Vec<Known>,
    /// The ids of the present record's kinds, by their numbers in it.
    used_kinds: Vec<u32>,
    texts: FxHashMap<Box<[u8]>, u32>,
    threads: FxHashMap<Thread, u32>,
    heads: FxHashMap<Head, u32>,
    /// In front of `threads`: ids that may be of an earlier record.
    recent_threads: Box<[u32; RECENT_THREADS]>,
    /// In front of `heads`: each one's fields in two words, and its number plus 1.
    recent_heads: Box<[([u64; 2], u32); RECENT_HEADS]>,
    expected: Expected,
    rows: usize,
    text_bytes: usize,
}

impl Default for Encoder {
    fn default() -> Self {
        let (record, common, kinds, used_kinds, texts, threads, heads) = Default::default();
        let recent_heads = Box::new([Default::default(); RECENT_HEADS]);
        let recent_threads = Box::new([0; RECENT_THREADS]);
        let expected = Expected { cpus: Vec::new(), running_after: vec![0] };
        Self {
            record,
            common,
            kinds,
            used_kinds,
            texts,
            threads,
            heads,
            recent_threads,
            recent_heads,
            expected,
            rows: 0,
            text_bytes: 0,
        }
    }
}

impl Encoder {
    /// Gives a kind the id that a [`Head`] has for it.
    pub fn add_kind(&mut self, kind: Kind) -> u32 {
        let columns =
            kind.stored_fields().map(|(_, it)| Column { kind: it.r#type(), last: 0, bytes: Buffer::default() });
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

    /// The same from its name, with no hashing of that for a thread that was met lately.
    #[inline]
    pub fn named_thread(&mut self, tid: i32, detail: i32, name: &[u8]) -> u32 {
        let slot = ((tid ^ detail << 16).cast_unsigned().wrapping_mul(0x9e37_79b9) >> 20) as usize % RECENT_THREADS;
        let known = self.record.threads.get((self.recent_threads[slot] as usize).wrapping_sub(1));
        let name_of = |thread: &Thread| {
            self.record.texts.get((thread.name as usize).wrapping_sub(1)).map_or(&[][..], Vec::as_slice)
        };
        if !known.is_some_and(|it| (it.tid, it.detail) == (tid, detail) && name_of(it) == name) {
            let name = self.text(name);
            self.recent_threads[slot] = self.thread(Thread { tid, detail, name });
        }
        self.recent_threads[slot]
    }

    /// Adds a row. `values` has a number, or the id of a text or a thread, for each field that has a column. A CPU's
    /// number is taken modulo [`MOST_CPUS`].
    #[inline(always)]
    pub fn push(&mut self, head: Head, time_ns: u64, running: u32, values: &[u64]) {
        let head = Head { cpu: head.cpu % MOST_CPUS, ..head };
        let key = [(head.kind, head.cpu), (head.flags, head.preempt_count)]
            .map(|(low, high)| u64::from(low) | u64::from(high) << 32);
        let slot = ((key[0] ^ key[1] << 14).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize % RECENT_HEADS;
        let (known, mut number) = self.recent_heads[slot];
        if (known[0] ^ key[0]) | (known[1] ^ key[1]) != 0 || number == 0 {
            number = self.head_number(head) + 1;
            self.recent_heads[slot] = (key, number);
        }
        let (cpu, [heads, time_steps, threads]) = (head.cpu as usize, &mut self.common);
        let before = self.expected.cpus[cpu];
        heads.varint(u64::from(number - 1) << 1 | u64::from(before.running != running));
        if before.running != running {
            threads.varint(running.into());
            self.expected.correct(cpu, running);
        }
        time_steps.varint(time_ns - std::mem::replace(&mut self.record.to_ns, time_ns));
        self.rows += 1;
        for (column, &value) in self.kinds[head.kind as usize].columns.iter_mut().zip(values) {
            let step = zigzag(value.wrapping_sub(std::mem::replace(&mut column.last, value)));
            let leaving = if value == before.arrived.into() { 0 } else { value.wrapping_add(1) };
            let id = if column.kind == Type::Leaving { leaving } else { value };
            column.bytes.varint(if matches!(column.kind, Type::Signed | Type::Unsigned) { step } else { id });
            if column.kind == Type::Arriving {
                self.expected.switch_to(cpu, value as u32);
            }
        }
    }

    #[cold]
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
        [record.head, record.time_step_ns, record.thread] =
            self.common.each_ref().map(|column| column.as_slice().into());
        self.common.iter_mut().for_each(Buffer::clear);
        record.from_ns = hiprofiler_wire::read::varint(&mut &record.time_step_ns[..]).unwrap_or(0);
        for id in self.used_kinds.drain(..) {
            let known = &mut self.kinds[id as usize];
            let mut kind = known.kind.clone();
            let stored = kind.fields.iter_mut().filter(|field| field.r#type().is_stored());
            for (field, column) in stored.zip(&mut known.columns) {
                let bytes = std::mem::take(&mut column.bytes);
                let used = bytes.as_slice().iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
                (field.values, column.last) = (bytes.as_slice()[..used].into(), 0);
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
