//! From a record to its rows. Nothing here trusts the record.

use hiprofiler_wire::read::{each_field, varint};
use hiprofiler_wire::unzigzag;
use prost::Message;

use crate::expected::Expected;
use crate::{Head, KernelEvents, MOST_CPUS, MOST_FIELDS, Thread, Type};

/// Bounds the memory of a decoded record at about 200 MB. Ours have a few hundred thousand at the very most.
const MOST_DEFINITIONS: usize = 1 << 21;

/// One event. Its values are in [`Decoder::values`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Row {
    /// The number of its head in the record.
    pub head: usize,
    /// On the record's clock.
    pub time_ns: u64,
    /// The thread that was running.
    pub running: u32,
}

#[derive(Debug, Default)]
struct Numbers {
    bytes: Vec<u8>,
    at: usize,
}

impl Numbers {
    fn take(bytes: &mut Vec<u8>) -> Self {
        Self { bytes: std::mem::take(bytes), at: 0 }
    }

    #[inline(always)]
    fn next(&mut self) -> Option<u64> {
        let mut rest = self.bytes.get(self.at..)?;
        let number = varint(&mut rest);
        self.at = self.bytes.len() - rest.len();
        number
    }
}

#[derive(Debug)]
struct Column {
    kind: Type,
    last: u64,
    numbers: Numbers,
}

/// Yields the rows of one record. Every id that it gives is of something that the record defines.
#[derive(Debug)]
pub struct Decoder {
    /// Without its columns. Its texts and threads begin with number 0.
    pub record: KernelEvents,
    /// Those of the latest row: a number, or the id of a text or a thread, for each field that has a column.
    pub values: Vec<u64>,
    /// How many rows were left out, since they named what the record does not define.
    pub invalid_rows: u64,
    heads: Numbers,
    time_steps: Numbers,
    threads: Numbers,
    /// By kind.
    columns: Vec<Vec<Column>>,
    expected: Expected,
    time_ns: u64,
}

impl KernelEvents {
    /// `None` if it is malformed or too large.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut definitions = 0;
        each_field(bytes, |number, value| {
            definitions += if number == 7 { value.bytes().len() + 1 } else { 1 };
            if number == 5 {
                each_field(value.bytes(), |_, _| Some(()).inspect(|()| definitions += 1))?;
            }
            (definitions <= MOST_DEFINITIONS).then_some(())
        })?;
        let record = Self::decode(bytes).ok()?;
        let is_sound = record.heads.iter().all(|it| (it.kind as usize) < record.kinds.len() && it.cpu < MOST_CPUS)
            && record.threads.iter().all(|thread| thread.name as usize <= record.texts.len())
            && record.kinds.iter().all(|kind| kind.fields.len() <= MOST_FIELDS)
            && record.kinds.iter().flat_map(|kind| &kind.fields).all(|field| Type::try_from(field.r#type).is_ok());
        is_sound.then_some(record)
    }

    /// The head and the time of each row, which is much quicker than all of it.
    pub fn times(&self) -> impl Iterator<Item = (&Head, u64)> {
        let (mut heads, mut steps, mut time_ns) = (&self.head[..], &self.time_step_ns[..], 0_u64);
        std::iter::from_fn(move || {
            let head = self.heads.get(usize::try_from(varint(&mut heads)? >> 1).ok()?)?;
            time_ns = time_ns.saturating_add(varint(&mut steps).unwrap_or(0));
            Some((head, time_ns))
        })
    }
}

impl Decoder {
    /// For a record that was parsed, or that an encoder gave.
    pub fn new(mut record: KernelEvents) -> Self {
        record.texts.insert(0, Vec::new());
        record.threads.insert(0, Thread::default());
        let columns = record.kinds.iter_mut().map(|kind| {
            let stored = kind.fields.iter_mut().filter(|field| field.r#type().is_stored());
            stored.map(|it| Column { kind: it.r#type(), last: 0, numbers: Numbers::take(&mut it.values) }).collect()
        });
        let cpus = record.heads.iter().map(|head| head.cpu as usize + 1).max().unwrap_or(0);
        Self {
            columns: columns.collect(),
            values: Vec::new(),
            invalid_rows: 0,
            heads: Numbers::take(&mut record.head),
            time_steps: Numbers::take(&mut record.time_step_ns),
            threads: Numbers::take(&mut record.thread),
            expected: Expected { cpus: vec![Default::default(); cpus], running_after: vec![0; record.threads.len()] },
            time_ns: 0,
            record,
        }
    }

    /// The next row that is sound.
    #[inline(always)]
    pub fn next_row(&mut self) -> Option<Row> {
        loop {
            let coded = self.heads.next()?;
            match self.row(coded) {
                None => self.invalid_rows += 1,
                row => return row,
            }
        }
    }

    #[inline(always)]
    fn row(&mut self, coded: u64) -> Option<Row> {
        self.time_ns = self.time_ns.saturating_add(self.time_steps.next().unwrap_or(0));
        let number = usize::try_from(coded >> 1).ok()?;
        let (head, texts, threads) =
            (self.record.heads.get(number)?, self.record.texts.len() as u64, self.record.threads.len() as u64);
        let (cpu, mut is_sound) = (head.cpu as usize, true);
        if coded & 1 == 1 {
            let running = self.threads.next().unwrap_or(0);
            is_sound = running < threads;
            self.expected.correct(cpu, if is_sound { running as u32 } else { 0 });
        }
        let before = self.expected.cpus[cpu];
        self.values.clear();
        for column in &mut self.columns[head.kind as usize] {
            let coded = column.numbers.next().unwrap_or(0);
            let (value, limit) = match column.kind {
                Type::Signed | Type::Unsigned => {
                    column.last = column.last.wrapping_add(unzigzag(coded));
                    self.values.push(column.last);
                    continue;
                }
                Type::Leaving => (coded.checked_sub(1).unwrap_or(before.arrived.into()), threads),
                Type::Thread | Type::Arriving => (coded, threads),
                _ => (coded, texts),
            };
            is_sound &= value < limit;
            if column.kind == Type::Arriving && value < limit {
                self.expected.switch_to(cpu, value as u32);
            }
            self.values.push(value);
        }
        is_sound.then_some(Row { head: number, time_ns: self.time_ns, running: before.running })
    }
}
