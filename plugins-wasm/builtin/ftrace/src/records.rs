//! Gathers encoded events, by CPU, into the records of the two streams.

use std::cmp::Reverse;

use hiprofiler_sdk::ftrace::Event;
use hiprofiler_sdk::ftrace::format::Common;
use hiprofiler_sdk::wire::{Buffer, FIELD_ROOM, Key, Writer};

use crate::generic::{self, Generic};
use crate::plan::Plan;
use crate::repeats::Encoded;
use crate::text::{MOST_GROWTH, WriteText, put_halves};
use crate::threads::Identity;

const CPU_DETAIL: Key = Key::nested(2);
const VERSION: Key = Key::nested(7);

const CPU: Key = Key::number(1);
const EVENT: Key = Key::nested(2);
const OVERWRITE: Key = Key::number(3);

const TIMESTAMP: Key = Key::number(1);
const COMMON_FIELDS: Key = Key::nested(50);
const TYPE: Key = Key::number(1);
const FLAGS: Key = Key::number(2);
const PREEMPT_COUNT: Key = Key::number(3);
const PID: Key = Key::number(4);

const PRINT: Key = Key::nested(1109);
const PRINT_BUF: Key = Key::nested(2);

/// The most that an event takes without its body.
const HEAD_ROOM: usize = 8 * FIELD_ROOM + Identity::ROOM;
/// A record ends with the CPU, or the generic event, that takes it past this size.
const RECORD_BYTES: usize = 1 << 20;
const MOST_IDLE_BYTES: usize = 16 << 20;

/// One of the plugin's streams.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Main,
    Generic,
}

/// An app's marker, or anything else that was written to `trace_marker`.
#[derive(Debug, Clone, Copy)]
pub struct Print<'a> {
    pub cpu: u32,
    /// On the clock of the settings.
    pub timestamp_ns: u64,
    pub tid: i32,
    pub tgid: i32,
    pub comm: &'a [u8],
    pub text: &'a [u8],
}

#[derive(Debug)]
struct Cpu {
    /// After [`FIELD_ROOM`] bytes that are kept for their key and length.
    events: Buffer,
    overflowed: bool,
}

impl Cpu {
    fn new() -> Self {
        let mut cpu = Self { events: Buffer::default(), overflowed: false };
        cpu.reset();
        cpu
    }

    fn reset(&mut self) {
        self.overflowed = false;
        self.events.clear();
        self.events.extend(&[0; FIELD_ROOM]);
    }
}

#[derive(Debug, Default)]
pub struct Records {
    kernel_release: String,
    trace_clock: &'static str,
    cpus: Vec<Cpu>,
    generic: Buffer,
    /// Records of the generic stream that were full before the flush.
    full_generic: Vec<Buffer>,
}

impl Records {
    pub fn new(kernel_release: String, trace_clock: &'static str) -> Self {
        Self { kernel_release, trace_clock, ..Self::default() }
    }

    /// Returns the event's fields after its timestamp, with whatever follows them in the buffer, and their length.
    #[inline(always)]
    pub fn add_planned(&mut self, plan: &Plan, event: &Event, thread: &Identity) -> (&[u8], usize) {
        let (events, mut length) = (&mut self.cpu(event.cpu).events, 0);
        events.append(
            HEAD_ROOM + plan.room(event),
            #[inline(always)]
            |to| {
                let whole = to.open(EVENT);
                to.number(TIMESTAMP, event.timestamp_ns);
                let start = to.position();
                write_thread(to, event.common, thread);
                plan.write(to, event);
                length = to.position() - start;
                to.close(whole);
            },
        );
        (events.padded_end(length), length)
    }

    #[inline(always)]
    pub fn add_repeated(&mut self, cpu: u32, timestamp_ns: u64, encoded: &Encoded) {
        self.cpu(cpu).events.append_small(
            #[inline(always)]
            |to| {
                let whole = to.open(EVENT);
                to.number_or_zero(TIMESTAMP, timestamp_ns);
                put_halves(to, &encoded.bytes, encoded.length);
                to.close(whole);
            },
        );
    }

    pub fn add_generic(&mut self, generic: &Generic, event: &Event, thread: &Identity) {
        if self.generic.as_slice().len() >= RECORD_BYTES {
            self.full_generic.push(std::mem::take(&mut self.generic));
        }
        generic.append(&mut self.generic, event, thread);
    }

    pub fn add_print(&mut self, print: Print) {
        let common = Common { id: 0, flags: 0, preempt_count: 0, tid: print.tid };
        let thread = Identity::new(print.tgid, print.comm);
        self.cpu(print.cpu).events.append(HEAD_ROOM + 2 * FIELD_ROOM + MOST_GROWTH * print.text.len(), |to| {
            let whole = to.open(EVENT);
            to.number(TIMESTAMP, print.timestamp_ns);
            write_thread(to, common, &thread);
            let body = to.open(PRINT);
            to.text(PRINT_BUF, print.text);
            to.close(body);
            to.close(whole);
        });
    }

    /// Flags the CPU's next events as following a loss.
    pub fn note_overflow(&mut self, cpu: u32) {
        self.cpu(cpu).overflowed = true;
    }

    /// Hands over all that has been added.
    pub fn flush(&mut self, mut write: impl FnMut(Stream, &[u8])) {
        // A CPU without events would hide those after it from SmartPerf.
        let has_events = |cpu: &Cpu| cpu.events.as_slice().len() > FIELD_ROOM;
        let mut details: Vec<_> = self.cpus.iter_mut().enumerate().filter(|(_, cpu)| has_events(cpu)).collect();
        details.sort_by_key(|(_, cpu)| Reverse(cpu.events.as_slice().len()));
        let mut details = details.into_iter().map(|(number, cpu)| {
            cpu.events.append(2 * FIELD_ROOM, |to| {
                to.number(CPU, number as u64);
                to.number(OVERWRITE, cpu.overflowed.into());
            });
            (cpu.events.wrap(CPU_DETAIL), cpu)
        });
        // The busiest CPU's buffer becomes the record, so that most events are never copied.
        while let Some((start, busiest)) = details.next() {
            let record = &mut busiest.events;
            while record.as_slice().len() < RECORD_BYTES
                && let Some((start, cpu)) = details.next()
            {
                record.extend(&cpu.events.as_slice()[start..]);
                cpu.reset();
            }
            record
                .append(FIELD_ROOM + self.kernel_release.len(), |to| to.text(VERSION, self.kernel_release.as_bytes()));
            write(Stream::Main, &record.as_slice()[start..]);
            busiest.reset();
        }
        // Each CPU may be the busiest once, and on a large machine they must not all keep that much memory.
        if self.cpus.iter().map(|cpu| cpu.events.capacity()).sum::<usize>() > MOST_IDLE_BYTES {
            self.cpus.iter_mut().for_each(|cpu| *cpu = Cpu { overflowed: cpu.overflowed, ..Cpu::new() });
        }
        let generic = self.full_generic.iter_mut().chain([&mut self.generic]);
        for events in generic.filter(|events| !events.as_slice().is_empty()) {
            events.append(2 * FIELD_ROOM, |to| to.text(generic::TRACE_CLOCK, self.trace_clock.as_bytes()));
            write(Stream::Generic, events.as_slice());
            events.clear();
        }
        self.full_generic.clear();
    }

    #[inline(always)]
    fn cpu(&mut self, number: u32) -> &mut Cpu {
        if self.cpus.len() <= number as usize {
            self.cpus.resize_with(number as usize + 1, Cpu::new);
        }
        &mut self.cpus[number as usize]
    }
}

#[inline(always)]
fn write_thread(to: &mut Writer, common: Common, thread: &Identity) {
    thread.write(to);
    let fields = to.open(COMMON_FIELDS);
    to.number(TYPE, common.id.into());
    to.number(FLAGS, common.flags.into());
    to.number(PREEMPT_COUNT, common.preempt_count.into());
    to.number(PID, common.tid as u64);
    to.close(fields);
}
