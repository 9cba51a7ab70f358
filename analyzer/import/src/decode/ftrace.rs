//! The kernel's events in upstream's form. The numbers here are those of `TracePluginResult` and the messages inside it.

use std::collections::BTreeMap;

use hiprofiler_columns::{Type, Word};
use hiprofiler_htrace::{Clocks, Stamp};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use rustc_hash::FxHashMap;

use super::Output;
use super::breaks::OVERFLOW;
use super::wire::Wire::{Bytes, Number};
use super::wire::{each_field, first_fields};
use crate::ledger::{Ledger, Skip};
use crate::queue::Context;

pub const MESSAGE: &str = "TracePluginResult";
/// No event's message has numbers this high.
const MOST_FIELD_NUMBER: u32 = 256;

/// Some bytes of a record, with whose they are and the descriptor of the record's message.
#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    pub plugin: &'a str,
    pub result: &'a MessageDescriptor,
    pub data: &'a [u8],
}

#[derive(Debug, Default)]
pub struct Ftrace {
    /// By the number of the event's field in `FtraceEvent`. `None` for one that the schema lacks.
    plans: FxHashMap<u32, Option<Plan>>,
    is_monotonic: bool,
    /// By CPU: the events that the kernel had lost at the start, and at the end.
    lost: BTreeMap<u64, [u64; 2]>,
    has_lost_pages: bool,
    words: Vec<Word>,
}

/// How one kind of event becomes words.
#[derive(Debug)]
struct Plan {
    kind: usize,
    width: usize,
    /// By field number.
    fields: Vec<Option<(usize, Form)>>,
    /// The number and the slot of each repeated field.
    lists: Vec<(u32, usize)>,
}

#[derive(Debug, Clone, Copy)]
enum Form {
    Int32,
    Int64,
    Text,
    List,
}

impl Ftrace {
    pub fn record(&mut self, record: Batch<'_>, out: &mut Output) -> Option<()> {
        let mut clocks = Clocks::default();
        each_field(record.data, |number, value| {
            match (number, value) {
                (1, Bytes(statistics)) => self.statistics(statistics)?,
                (2, Bytes(data)) => self.batch(Batch { data, ..record }, out)?,
                (5, Bytes(symbol)) => {
                    let [address, name] = first_fields(symbol)?;
                    out.facts.symbols.push((address.number(), out.writer.text(name.bytes())));
                }
                (6, Bytes(clock)) => read_clock(clock, &mut clocks)?,
                (8, Bytes(entry)) => {
                    let [tid, comm] = first_fields(entry)?;
                    out.facts.comms.insert(tid.int32(), out.writer.text(comm.bytes()));
                }
                _ => {}
            }
            Some(())
        })?;
        if out.clocks.boot == 0 {
            out.clocks = clocks;
        }
        Some(())
    }

    fn statistics(&mut self, bytes: &[u8]) -> Option<()> {
        let [status, _, clock] = first_fields(bytes)?;
        if !clock.bytes().is_empty() {
            self.is_monotonic = clock.bytes() == b"mono";
        }
        each_field(bytes, |number, value| {
            if number == 2 {
                let [cpu, _, overrun, commit_overrun, .., dropped] = first_fields::<8>(value.bytes())?;
                let lost = overrun.number().saturating_add(commit_overrun.number()).saturating_add(dropped.number());
                self.lost.entry(cpu.number()).or_default()[usize::from(status.number() != 0)] = lost;
            }
            Some(())
        })
    }

    /// Reports what the kernel's own statistics say was lost.
    pub fn report_losses(&self, plugin: &str, ledger: &mut Ledger) {
        let lost = self.lost.values().fold(0u64, |sum, [start, end]| sum.saturating_add(end.saturating_sub(*start)));
        let count = (lost > 0 || !self.has_lost_pages).then_some(lost);
        ledger.lose(plugin, count, "events", OVERFLOW);
    }

    fn batch(&mut self, batch: Batch<'_>, out: &mut Output) -> Option<()> {
        let Batch { plugin, data: bytes, .. } = batch;
        // In a batch that is broken further on, the events before the break are still good.
        let (mut cpu, mut follows_loss) = (0, false);
        _ = each_field(bytes, |number, value| {
            match number {
                1 => cpu = Word::from(value.number() as u32),
                3 => follows_loss = value.number() != 0,
                _ => {}
            }
            Some(())
        });
        if follows_loss {
            self.has_lost_pages = true;
            out.overflow(plugin, cpu);
        }
        each_field(bytes, |number, value| {
            if number == 2 && self.event(Batch { data: value.bytes(), ..batch }, cpu, out).is_none() {
                out.skip(plugin, Skip::Invalid, "events", "they do not fit their schema");
            }
            Some(())
        })
    }

    fn event(&mut self, Batch { plugin, result, data: bytes }: Batch<'_>, cpu: Word, out: &mut Output) -> Option<()> {
        let (mut time_ns, mut context, mut body) = (0, Context { cpu, ..Context::default() }, None);
        each_field(
            bytes,
            #[inline(always)]
            |number, value| {
                match value {
                    Number(time) if number == 1 => time_ns = time,
                    Number(_) if number == 2 => context.tgid = value.int32(),
                    Bytes(comm) if number == 3 => context.comm = out.writer.text(comm),
                    Bytes(common) if number == 50 => (context.flags, context.tid) = flags_and_tid(common)?,
                    Bytes(fields) if number > 50 => body = Some((number, fields)),
                    _ => {}
                }
                Some(())
            },
        )?;
        let ts = event_time(time_ns, self.is_monotonic, out);
        let (number, fields) = body?;
        let Some(plan) = self.plans.entry(number).or_insert_with(|| Plan::new(number, result, out)) else {
            out.skip(plugin, Skip::Unsupported, "events", "the schema lacks their kind");
            return Some(());
        };
        plan.decode(fields, &mut self.words, out)?;
        out.event(ts, plan.kind, context, &self.words);
        Some(())
    }
}

impl Plan {
    fn new(number: u32, result: &MessageDescriptor, out: &mut Output) -> Option<Self> {
        let event = result.parent_pool().get_message_by_name("FtraceEvent")?.get_field(number)?;
        let kind = out.facts.kinds.number(event.name().strip_suffix("_format").unwrap_or(event.name()))?;
        let (mut fields, mut lists) = (Vec::new(), Vec::new());
        for field in event.kind().as_message()?.fields().filter(|field| field.number() < MOST_FIELD_NUMBER) {
            let (form, column) = form_of(&field);
            let slot = out.facts.kinds.all[kind].slot(field.name(), column)?;
            if matches!(form, Form::List) {
                lists.push((field.number(), slot));
            }
            fields.resize(fields.len().max(field.number() as usize + 1), None);
            fields[field.number() as usize] = Some((slot, form));
        }
        Some(Self { kind, width: out.facts.kinds.all[kind].fields.len(), fields, lists })
    }

    fn decode(&self, bytes: &[u8], words: &mut Vec<Word>, out: &Output) -> Option<()> {
        words.clear();
        words.resize(self.width, 0);

        each_field(
            bytes,
            #[inline(always)]
            |number, value| {
                match (value, self.fields.get(number as usize).copied().flatten()) {
                    (Number(_), Some((slot, Form::Int32))) => words[slot] = value.int32(),
                    (Number(number), Some((slot, Form::Int64))) => words[slot] = number.cast_signed(),
                    (Bytes(text), Some((slot, Form::Text))) => words[slot] = out.writer.text(text),
                    _ => {}
                }
                Some(())
            },
        )?;
        for &(list, slot) in &self.lists {
            let mut numbers = Vec::new();
            each_field(bytes, |number, value| if number == list { value.append_to(&mut numbers) } else { Some(()) })?;
            words[slot] = out.writer.text(list_text(&numbers));
        }
        Some(())
    }
}

#[inline]
fn flags_and_tid(common_fields: &[u8]) -> Option<(Word, Word)> {
    let (mut flags, mut tid) = (0, 0);
    each_field(common_fields, |number, value| {
        flags = if number == 2 { value.int32() } else { flags };
        tid = if number == 4 { value.int32() } else { tid };
        Some(())
    })?;
    Some((flags, tid))
}

fn form_of(field: &FieldDescriptor) -> (Form, Type) {
    match field.kind() {
        Kind::String | Kind::Bytes => (Form::Text, Type::Text),
        _ if field.is_list() => (Form::List, Type::Text),
        Kind::Int32 => (Form::Int32, Type::Int),
        _ => (Form::Int64, Type::Int),
    }
}

/// A JSON array. Its numbers are signed, as all of SQLite's are.
pub fn list_text(numbers: &[u64]) -> String {
    serde_json::Value::from_iter(numbers.iter().map(|number| number.cast_signed())).to_string()
}

pub fn event_time(time_ns: u64, is_monotonic: bool, out: &Output) -> i64 {
    out.time_of(Stamp { clock_id: if is_monotonic { 1 } else { 7 }, time_ns })
}

fn read_clock(bytes: &[u8], clocks: &mut Clocks) -> Option<()> {
    let [id, time] = first_fields(bytes)?;
    let [seconds, nanoseconds] = first_fields(time.bytes())?;
    let clock = match id.number() {
        1 => &mut clocks.boot,
        2 => &mut clocks.real,
        3 => &mut clocks.real_coarse,
        4 => &mut clocks.monotonic,
        5 => &mut clocks.monotonic_coarse,
        6 => &mut clocks.monotonic_raw,
        _ => return Some(()),
    };
    *clock = seconds.number().checked_mul(1_000_000_000)?.checked_add(nanoseconds.number())?;
    Some(())
}
