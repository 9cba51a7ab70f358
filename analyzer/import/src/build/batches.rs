//! Merges the records of kernel events that overlap in time, and gives the builder their rows.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

use hiprofiler_columns::{NULL, Word, Writer};
use hiprofiler_kernel_events::{Decoder, KernelEvents, Row, Type};
use hiprofiler_wire::read::Wire;

use super::Builder;
use crate::kinds::Kinds;
use crate::ledger::Skip;
use crate::queue::{Context, LATEST};

/// How the rows of one kind become words.
struct Plan {
    kind: usize,
    /// For each field that has a value: its position, its type, and which of the row's values it comes from.
    fields: Vec<(usize, Type, usize)>,
    /// The fields, as they are before any is filled in.
    words: Vec<Word>,
}

struct Batch {
    decoder: Decoder,
    /// By kind. `None` for one that there was no room for.
    plans: Vec<Option<Plan>>,
    /// By text, and NULL until it is used as one.
    words: Vec<Word>,
    /// The time of its first row in the record, and in the tables.
    first: (u64, i64),
    row: Row,
}

#[derive(Default)]
pub struct Batches {
    kinds: Kinds,
    open: Vec<Option<Box<Batch>>>,
    /// The time of each one's next row, its number in the order of the file, and its place in `open`.
    waiting: BinaryHeap<Reverse<(i64, Word, usize)>>,
    free_places: Vec<usize>,
    /// How many rows have been built.
    pub built: u64,
}

impl Batches {
    pub fn new(kinds: Kinds) -> Self {
        Self { kinds, ..Self::default() }
    }

    /// `order` decides between rows of the same time.
    pub fn open(&mut self, first_ts: i64, order: Word, record: &[u8], builder: &mut Builder) -> io::Result<()> {
        let changed = || io::Error::new(io::ErrorKind::InvalidData, "the scratch file has changed");
        let record = KernelEvents::parse(record).ok_or_else(changed)?;
        let first = (record.times().next().ok_or_else(changed)?.1, first_ts);
        let plans = record.kinds.iter().map(|described| {
            let (kind, slots) = self.kinds.slots(described)?;
            let typed = described.fields.iter().zip(&slots).zip(described.sources());
            let fields = typed.filter_map(|((field, &slot), source)| Some((slot, field.r#type(), source?))).collect();
            Some(Plan { kind, fields, words: vec![NULL; slots.iter().max().map_or(0, |last| last + 1)] })
        });
        let (plans, mut decoder) = (plans.collect(), Decoder::new(record));
        let Some(row) = decoder.next_row() else {
            count_invalid(decoder.invalid_rows, builder);
            return Ok(());
        };
        let batch = Batch { words: vec![NULL; decoder.record.texts.len()], decoder, plans, first, row };
        let place = self.free_places.pop().unwrap_or(self.open.len());
        self.open.resize_with(self.open.len().max(place + 1), || None);
        self.waiting.push(Reverse((batch.ts(), order, place)));
        self.open[place] = Some(batch.into());
        Ok(())
    }

    /// Builds every row that is earlier than `limit_ts`.
    pub fn build_before(&mut self, limit_ts: i64, builder: &mut Builder) {
        while let Some(&Reverse((mut ts, order, place))) = self.waiting.peek().filter(|first| first.0.0 < limit_ts) {
            self.waiting.pop();
            let rival =
                self.waiting.peek().map_or(limit_ts, |next| next.0.0 + i64::from(order < next.0.1)).min(limit_ts);
            let Some(batch) = &mut self.open[place] else { continue };
            loop {
                batch.build(ts, builder);
                self.built += 1;
                let Some(row) = batch.decoder.next_row() else {
                    count_invalid(batch.decoder.invalid_rows, builder);
                    self.open[place] = None;
                    self.free_places.push(place);
                    break;
                };
                batch.row = row;
                ts = batch.ts();
                if ts >= rival {
                    self.waiting.push(Reverse((ts, order, place)));
                    break;
                }
            }
        }
    }
}

fn count_invalid(count: u64, builder: &mut Builder) {
    let cause = "they do not fit their schema, or have too many kinds or fields";
    builder.ledger.skip("kernel", Skip::Invalid, count, "events", cause);
}

impl Batch {
    #[inline(always)]
    fn ts(&self) -> i64 {
        self.first.1.saturating_add_unsigned(self.row.time_ns - self.first.0).min(LATEST)
    }

    #[inline(always)]
    fn build(&mut self, ts: i64, builder: &mut Builder) {
        let (Decoder { record, values, .. }, words) = (&self.decoder, &mut self.words);
        let (head, running) = (record.heads[self.row.head], record.threads[self.row.running as usize]);
        let Some(plan) = &mut self.plans[head.kind as usize] else { return count_invalid(1, builder) };
        let mut text = |id: usize| {
            if words[id] == NULL {
                words[id] = builder.writer.text(&record.texts[id]);
            }
            words[id]
        };
        let comm = text(running.name as usize);
        for &(slot, kind, source) in &plan.fields {
            let value = values[source];
            plan.words[slot] = match kind {
                Type::Signed | Type::Unsigned | Type::Absent => value.cast_signed(),
                Type::Thread | Type::Arriving | Type::Leaving => record.threads[value as usize].tid.into(),
                Type::Priority => record.threads[value as usize].detail.into(),
                Type::ThreadName => text(record.threads[value as usize].name as usize),
                Type::Text => text(value as usize),
                Type::Bytes | Type::SignedList | Type::UnsignedList => {
                    spelt_out(kind, &record.texts[value as usize], &builder.writer)
                }
            };
        }
        let [cpu, flags] = [head.cpu, head.flags].map(|number| Word::from(number.cast_signed()));
        builder.event(
            ts,
            plan.kind,
            Context { cpu, tid: running.tid.into(), tgid: running.detail.into(), comm, flags },
            &plan.words,
        );
    }
}

/// Bytes in hexadecimal, or a list as JSON. Its numbers are signed, as all of SQLite's are.
#[inline(never)]
fn spelt_out(kind: Type, bytes: &[u8], writer: &Writer) -> Word {
    if kind == Type::Bytes {
        return writer.text(hex::encode(bytes));
    }
    let mut numbers = Vec::new();
    _ = Wire::Bytes(bytes).append_to(&mut numbers);
    writer.text(serde_json::Value::from_iter(numbers.into_iter().map(u64::cast_signed)).to_string())
}
