//! Writes rows as `TracePluginResult`, in which each CPU has a list of its events.

use hiprofiler_kernel_events::{Decoder, KernelEvents, Kind, Row, Thread, Type};
use hiprofiler_wire::{Buffer, FIELD_ROOM, Key};

use super::generic;
use crate::RECORD_BYTES;

const CPU_DETAIL: Key = Key::nested(2);
const VERSION: Key = Key::nested(7);
const CPU: Key = Key::number(1);
const EVENT: Key = Key::nested(2);
const OVERWRITE: Key = Key::number(3);
const TIMESTAMP: Key = Key::number(1);
const COMMON_FIELDS: Key = Key::nested(50);
const GENERIC_CLOCK: Key = Key::nested(2);

/// Each CPU may be the busiest once, and on a large machine they must not all keep that much memory.
const MOST_IDLE_BYTES: usize = 16 << 20;
const PIECE_BYTES: usize = 32;

/// One of the two streams.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    /// Of `TracePluginResult`.
    Main,
    /// Of `GenericEvents`.
    Generic,
}

/// Fields that are encoded once for a record, and copied with no call and no branch on their length.
#[derive(Debug, Clone, Copy)]
struct Piece {
    bytes: [u8; PIECE_BYTES],
    /// `None` until it is made, and for one that is too long.
    length: Option<u8>,
}

/// The fields that say who a thread is, by their numbers: its id, its detail and its name. Zero leaves one out.
#[derive(Debug)]
struct Naming {
    numbers: [u16; 3],
    /// By thread.
    pieces: Vec<Piece>,
}

#[derive(Debug)]
enum Step {
    Number(Key),
    Bytes(Key),
    Thread(Naming),
}

#[derive(Debug)]
struct Plan {
    /// `None` for a generic event.
    body: Option<Key>,
    /// One for each of a row's values.
    steps: Vec<Step>,
    sources: Vec<Option<usize>>,
    /// The most that an event takes, apart from its texts.
    room: usize,
}

/// Keeps its buffers from one record to the next.
#[derive(Debug, Default)]
pub struct Writer {
    /// By CPU. Each begins with [`FIELD_ROOM`] bytes that are kept for its key and length.
    cpus: Vec<Buffer>,
    generic: Buffer,
}

impl Writer {
    /// Gives `write` the records that say what this one does. Returns how many of its rows were not sound.
    pub fn write(&mut self, record: KernelEvents, mut write: impl FnMut(Stream, &[u8])) -> u64 {
        let mut decoder = Decoder::new(record);
        let mut plans = Vec::from_iter(decoder.record.kinds.iter().map(Plan::new));
        let mut running = Naming { numbers: [0, 2, 3], pieces: Vec::new() };
        let common = Vec::from_iter(decoder.record.heads.iter().map(|head| {
            let numbers = [decoder.record.kinds[head.kind as usize].id, head.flags, head.preempt_count];
            Piece::of(0, |to| (1..).zip(numbers).for_each(|(field, value)| to.number(Key::number(field), value.into())))
        }));
        let cpus = decoder.record.heads.iter().map(|head| head.cpu as usize + 1).max().unwrap_or(0);
        self.cpus.resize_with(self.cpus.len().max(cpus), with_head_room);
        let longest_text = decoder.record.texts.iter().map(Vec::len).max().unwrap_or(0);
        let mut bytes = 0;
        while let Some(row) = decoder.next_row() {
            let head = decoder.record.heads[row.head];
            let plan = &mut plans[head.kind as usize];
            let buffer = if plan.body.is_some() { &mut self.cpus[head.cpu as usize] } else { &mut self.generic };
            let before = buffer.as_slice().len();
            match plan.body {
                Some(body) => buffer.append(
                    plan.room + (plan.steps.len() + 1) * longest_text,
                    #[inline(always)]
                    |to| append(to, &decoder, row, (&mut running, &common[row.head]), body, &mut plan.steps),
                ),
                None => generic::append(buffer, &decoder, row, &plan.sources),
            }
            bytes += buffer.as_slice().len() - before;
            if bytes >= RECORD_BYTES {
                self.flush(&mut decoder.record, &mut write);
                bytes = 0;
            }
        }
        self.flush(&mut decoder.record, &mut write);
        decoder.invalid_rows
    }

    #[inline(never)]
    fn flush(&mut self, record: &mut KernelEvents, write: &mut dyn FnMut(Stream, &[u8])) {
        // A CPU without events would hide those after it from SmartPerf.
        let busy = (0..).zip(&mut self.cpus).filter(|(_, events)| events.as_slice().len() > FIELD_ROOM);
        let mut details = busy.map(|(cpu, events): (u32, &mut Buffer)| {
            let has_overflowed = record.overflowed_cpus.extract_if(.., |it| *it == cpu).count() > 0;
            events.append(2 * FIELD_ROOM, |to| {
                to.number(CPU, cpu.into());
                to.number(OVERWRITE, has_overflowed.into());
            });
            (events.wrap(CPU_DETAIL), events)
        });
        if let Some((start, first)) = details.next() {
            for (start, events) in details {
                first.extend(&events.as_slice()[start..]);
                reset(events);
            }
            let version = record.kernel_release.as_bytes();
            first.append(FIELD_ROOM + version.len(), |to| to.bytes(VERSION, version));
            write(Stream::Main, &first.as_slice()[start..]);
            reset(first);
        }
        if self.cpus.iter().map(Buffer::capacity).sum::<usize>() > MOST_IDLE_BYTES {
            self.cpus.fill_with(with_head_room);
        }
        if !self.generic.as_slice().is_empty() {
            let clock = record.trace_clock.as_bytes();
            self.generic.append(FIELD_ROOM + clock.len(), |to| to.bytes(GENERIC_CLOCK, clock));
            write(Stream::Generic, self.generic.as_slice());
            self.generic.clear();
        }
    }
}

#[inline(always)]
fn append(
    to: &mut hiprofiler_wire::Writer,
    Decoder { record, values, .. }: &Decoder,
    row: Row,
    (running, common): (&mut Naming, &Piece),
    body: Key,
    steps: &mut [Step],
) {
    let whole = to.open(EVENT);
    to.number(TIMESTAMP, row.time_ns);
    running.write(to, row.running as usize, record);
    let fields = to.open(COMMON_FIELDS);
    to.prepared(&common.bytes, common.length.unwrap_or(0).into());
    to.number(Key::number(4), record.threads[row.running as usize].tid as u64);
    to.close(fields);
    let body = to.open(body);
    for (step, &value) in steps.iter_mut().zip(values) {
        match step {
            Step::Number(key) => to.number(*key, value),
            Step::Bytes(_) if value == 0 => {}
            Step::Bytes(key) => to.bytes(*key, &record.texts[value as usize]),
            Step::Thread(naming) => naming.write(to, value as usize, record),
        }
    }
    to.close(body);
    to.close(whole);
}

fn with_head_room() -> Buffer {
    let mut events = Buffer::default();
    reset(&mut events);
    events
}

fn reset(events: &mut Buffer) {
    events.clear();
    events.extend(&[0; FIELD_ROOM]);
}

impl Plan {
    fn new(kind: &Kind) -> Self {
        let (sources, number) = (kind.sources(), |number: u32| u16::try_from(number).ok().filter(|&it| it != 0));
        let steps = kind.stored_fields().enumerate().map(|(place, (_, field))| {
            let of_type = |wanted| {
                let mut parts = kind.fields.iter().zip(&sources).filter(|(_, source)| **source == Some(place));
                parts.find(|(it, _)| it.r#type() == wanted).map_or(0, |(it, _)| it.upstream_number as u16)
            };
            match field.r#type() {
                Type::Signed | Type::Unsigned => Step::Number(Key::number(field.upstream_number as u16)),
                kind if kind.is_thread() => Step::Thread(Naming {
                    numbers: [kind, Type::Priority, Type::ThreadName].map(of_type),
                    pieces: Vec::new(),
                }),
                _ => Step::Bytes(Key::nested(field.upstream_number as u16)),
            }
        });
        let (steps, is_numbered) =
            (Vec::from_iter(steps), kind.fields.iter().all(|it| number(it.upstream_number).is_some()));
        let body = number(kind.upstream_number).filter(|&it| it > 50 && is_numbered).map(Key::nested);
        Self { body, room: (4 * steps.len() + 16) * FIELD_ROOM, steps, sources }
    }
}

impl Piece {
    const NONE: Self = Self { bytes: [0; PIECE_BYTES], length: None };

    fn of(text_bytes: usize, write: impl FnOnce(&mut hiprofiler_wire::Writer)) -> Self {
        let (mut buffer, mut bytes) = (Buffer::default(), [0; PIECE_BYTES]);
        buffer.append(4 * FIELD_ROOM + text_bytes, write);
        let Some(used) = bytes.get_mut(..buffer.as_slice().len()) else { return Self::NONE };
        used.copy_from_slice(buffer.as_slice());
        Self { bytes, length: Some(buffer.as_slice().len() as u8) }
    }
}

impl Naming {
    #[inline(always)]
    fn write(&mut self, to: &mut hiprofiler_wire::Writer, thread: usize, record: &KernelEvents) {
        if self.pieces.get(thread).is_none_or(|piece| piece.length.is_none()) {
            self.prepare(thread, record);
        }
        match self.pieces.get(thread) {
            Some(Piece { bytes, length: Some(length) }) => to.prepared(bytes, (*length).into()),
            _ => spell_out(to, self.numbers, record.threads[thread], record),
        }
    }

    #[inline(never)]
    fn prepare(&mut self, thread: usize, record: &KernelEvents) {
        /// Bounds the memory of a record that has many kinds and many threads.
        const MOST_PIECES: usize = 1 << 12;
        if thread < MOST_PIECES {
            let named = record.threads[thread];
            self.pieces.resize(self.pieces.len().max(thread + 1), Piece::NONE);
            let text_bytes = record.texts[named.name as usize].len();
            self.pieces[thread] = Piece::of(text_bytes, |to| spell_out(to, self.numbers, named, record));
        }
    }
}

#[inline(always)]
fn spell_out(to: &mut hiprofiler_wire::Writer, [tid, detail, name]: [u16; 3], thread: Thread, record: &KernelEvents) {
    to.number(Key::number(tid), if tid == 0 { 0 } else { thread.tid as u64 });
    to.number(Key::number(detail), if detail == 0 { 0 } else { thread.detail as u64 });
    if name != 0 && thread.name != 0 {
        to.bytes(Key::nested(name), &record.texts[thread.name as usize]);
    }
}
