//! Gathers encoded events, by CPU, into the records of the two streams.

use hiprofiler_sdk::ftrace::Event;
use hiprofiler_sdk::ftrace::format::Common;

use crate::generic::{self, Generic};
use crate::plan::Plan;
use crate::threads::Identity;
use crate::wire::{Buffer, FIELD_ROOM, Key, MOST_GROWTH, Writer};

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

#[derive(Debug, Default)]
struct Cpu {
    events: Buffer,
    overflowed: bool,
}

#[derive(Debug, Default)]
pub struct Records {
    kernel_release: String,
    trace_clock: &'static str,
    cpus: Vec<Cpu>,
    generic: Buffer,
    /// Records of the generic stream that were full before the flush.
    full_generic: Vec<Buffer>,
    record: Buffer,
}

impl Records {
    pub fn new(kernel_release: String, trace_clock: &'static str) -> Self {
        Self { kernel_release, trace_clock, ..Self::default() }
    }

    #[inline(always)]
    pub fn add_planned(&mut self, plan: &Plan, event: &Event, thread: &Identity) {
        self.cpu(event.cpu).events.append(
            HEAD_ROOM + plan.room(event),
            #[inline(always)]
            |to| {
                let whole = to.open(EVENT);
                write_head(to, event.timestamp_ns, event.common, thread);
                plan.write(to, event);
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
            write_head(to, print.timestamp_ns, common, &thread);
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
        let Self { kernel_release, record, .. } = self;
        let mut end_record = |record: &mut Buffer| {
            record.append(FIELD_ROOM + kernel_release.len(), |to| to.text(VERSION, kernel_release.as_bytes()));
            write(Stream::Main, record.as_slice());
            record.clear();
        };
        // A CPU without events would hide those after it from SmartPerf.
        for (number, cpu) in self.cpus.iter_mut().enumerate().filter(|(_, cpu)| !cpu.events.as_slice().is_empty()) {
            cpu.events.append(2 * FIELD_ROOM, |to| {
                to.number(CPU, number as u64);
                to.number(OVERWRITE, std::mem::take(&mut cpu.overflowed).into());
            });
            let detail = cpu.events.as_slice();
            record.append(FIELD_ROOM + detail.len(), |to| {
                // A key and a length are the same bytes as a key and a number.
                to.number_or_zero(CPU_DETAIL, detail.len() as u64);
                to.raw(detail);
            });
            cpu.events.clear();
            if record.as_slice().len() >= RECORD_BYTES {
                end_record(record);
            }
        }
        if !record.as_slice().is_empty() {
            end_record(record);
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
            self.cpus.resize_with(number as usize + 1, Cpu::default);
        }
        &mut self.cpus[number as usize]
    }
}

#[inline(always)]
fn write_head(to: &mut Writer, timestamp_ns: u64, common: Common, thread: &Identity) {
    to.number(TIMESTAMP, timestamp_ns);
    thread.write(to);
    let fields = to.open(COMMON_FIELDS);
    to.number(TYPE, common.id.into());
    to.number(FLAGS, common.flags.into());
    to.number(PREEMPT_COUNT, common.preempt_count.into());
    to.number(PID, common.tid as u64);
    to.close(fields);
}
