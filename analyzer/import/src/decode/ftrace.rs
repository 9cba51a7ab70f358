//! The kernel's events. Those in upstream's form become columns too, and all wait so for the second pass. The numbers
//! here are those of `TracePluginResult` and the messages inside it.

use std::collections::BTreeMap;

use hiprofiler_columns::Word;
use hiprofiler_htrace::{Clocks, Stamp};
use hiprofiler_kernel_events::KernelEvents;
use hiprofiler_reader::convert::describe_event;
use hiprofiler_upstream::kernel::{self, Reader, Skipped};
use hiprofiler_wire::read::Wire::Bytes;
use hiprofiler_wire::read::{each_field, first_fields};
use prost::Message;
use prost_reflect::MessageDescriptor;

use super::Output;
use super::breaks::OVERFLOW;
use crate::ledger::{Ledger, Skip};

/// What one plugin has said.
#[derive(Debug, Default)]
pub struct Ftrace {
    reader: Reader,
    is_monotonic: bool,
    /// By CPU: the events that the kernel had lost at the start, and at the end.
    lost: BTreeMap<u64, [u64; 2]>,
    has_lost_pages: bool,
}

impl Ftrace {
    pub(super) fn record(
        &mut self,
        plugin: &str,
        message: &MessageDescriptor,
        data: &[u8],
        out: &mut Output,
    ) -> Option<()> {
        let (mut reader, mut skipped, mut clocks) =
            (std::mem::take(&mut self.reader), Skipped::default(), Clocks::default());
        let outcome = match message.full_name() {
            kernel::GENERIC_MESSAGE => {
                reader.generic(data, &mut skipped, &mut |it| self.queue(plugin, &it, &it.encode_to_vec(), out))
            }
            kernel::MESSAGE => each_field(data, |number, value| {
                match (number, value) {
                    (1, Bytes(statistics)) => self.statistics(statistics)?,
                    (2, Bytes(detail)) => {
                        let take =
                            &mut |events: KernelEvents| self.queue(plugin, &events, &events.encode_to_vec(), out);
                        reader.cpu_detail(detail, &|number| describe_event(message, number), &mut skipped, take)?;
                    }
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
            }),
            _ => KernelEvents::parse(data).map(|events| self.queue(plugin, &events, data, out)),
        };
        self.reader = reader;
        out.facts.ledger.skip(plugin, Skip::Invalid, skipped.invalid, "events", "they do not fit their schema");
        out.facts.ledger.skip(plugin, Skip::Unsupported, skipped.unknown, "events", "the schema lacks their kind");
        if out.clocks.boot == 0 {
            out.clocks = clocks;
        }
        outcome
    }

    fn queue(&mut self, plugin: &str, events: &KernelEvents, encoded: &[u8], out: &mut Output) {
        for &cpu in &events.overflowed_cpus {
            self.has_lost_pages = true;
            out.overflow(plugin, cpu.into());
        }
        let Some((_, first_ns)) = events.times().next() else { return };
        events.kinds.iter().for_each(|kind| _ = out.facts.kinds.slots(kind));
        let is_monotonic = if events.trace_clock.is_empty() { self.is_monotonic } else { events.trace_clock == "mono" };
        let first_ts = out.time_of(Stamp { clock_id: if is_monotonic { 1 } else { 7 }, time_ns: first_ns });
        let cpus = events.heads.iter().map(|head| head.cpu as usize + 1).max().unwrap_or(0);
        let (mut is_met, mut last) = (vec![false; cpus], (0, first_ts));
        for (head, time_ns) in events.times() {
            last = (Word::from(head.cpu), first_ts.saturating_add_unsigned(time_ns - first_ns));
            if !std::mem::replace(&mut is_met[head.cpu as usize], true) {
                out.breaks.before_event(last.0, last.1, &mut out.queue);
            }
            out.facts.batched_events += 1;
        }
        out.breaks.before_event(last.0, last.1, &mut out.queue);
        out.queue.push_batch(first_ts, encoded);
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
