//! The records of nativehook, in each of upstream's encodings.

mod chains;
mod facts;

use hiprofiler_columns::{NULL, Word};
use hiprofiler_htrace::Stamp;
use hiprofiler_upstream::heap::clock_id;
use hiprofiler_wire::read::{Wire, each_field, first_fields};
use rustc_hash::FxHashMap;

use super::Output;
use crate::ledger::Skip;
use crate::queue::Item;
use chains::Chains;
use facts::later;
pub use facts::{HeapFacts, kind};

pub use hiprofiler_upstream::heap::MESSAGE;

pub const CONFIG_MESSAGE: &str = "NativeHookConfig";
const REAL_CLOCK: u32 = 0;
const EXITS_FIELD: u32 = 1000;
const ESTIMATES_FIELD: u32 = 1000;
const CLOCK_FIELD: u32 = 23;
/// No machine has been up for this long. Not every recorder heeds the config's clock, so a later time is a real one.
const LONGEST_UPTIME_NS: u64 = 1_000_000_000_000_000_000;

/// What a plugin's config says of its records.
#[derive(Clone, Copy, Default)]
struct Settings {
    /// Keeps two plugins' ids apart.
    number: u64,
    /// Whether each process has ids of its own.
    has_many_processes: bool,
    /// Linux's number for the config's clock.
    clock_id: u32,
}

#[derive(Default)]
pub struct Heap {
    by_plugin: FxHashMap<String, Settings>,
    /// Those of the record that is being read.
    settings: Settings,
    chains: Chains,
    thread_numbers: FxHashMap<(u64, u64), usize>,
    thread_names: Vec<Word>,
}

impl Heap {
    pub fn config(&mut self, plugin: &str, data: &[u8]) {
        let (mut present, mut clock) = (0u64, REAL_CLOCK);
        let _ = each_field(data, |number, value| {
            present |= 1 << number.min(63);
            if number == CLOCK_FIELD {
                clock = clock_id(&String::from_utf8_lossy(value.bytes()));
            }
            Some(())
        });
        let [pid, process_name, expand_pids] = [1, 7, 26].map(|number| present >> number & 1 == 1);
        let number = self.by_plugin.get(plugin).map_or(self.by_plugin.len() as u64, |known| known.number);
        let has_many_processes = expand_pids || (pid && process_name);
        self.by_plugin.insert(plugin.into(), Settings { number, has_many_processes, clock_id: clock });
    }

    fn scope(&self, pid: Wire) -> u64 {
        self.settings.number << 32 | if self.settings.has_many_processes { u64::from(pid.number() as u32) } else { 0 }
    }

    pub(super) fn record(&mut self, name: &str, data: &[u8], out: &mut Output) -> Option<()> {
        let plugin = name.split('.').next()?;
        self.settings = self.by_plugin.get(plugin).copied().unwrap_or_default();
        out.facts.heap.plugins.insert(plugin.into());
        each_field(data, |number, event| {
            if number == EXITS_FIELD {
                let [pid, time_ns] = first_fields(event.bytes())?;
                let ts = self.time_of(time_ns.number(), out);
                out.queue.push(ts, Item::Heap { words: &[kind::EXIT, pid.int32()] });
                return Some(());
            }
            let (mut time_ns, mut body) = (0u64, (0, &[][..]));
            each_field(event.bytes(), |number, value| {
                match number {
                    1 => time_ns = time_ns.saturating_add(value.number().saturating_mul(1_000_000_000)),
                    2 => time_ns = time_ns.saturating_add(value.number()),
                    _ => body = (number, value.bytes()),
                }
                Some(())
            })?;
            self.body(name, body.0, body.1, self.time_of(time_ns, out), out)
        })
    }

    fn time_of(&self, time_ns: u64, out: &mut Output) -> i64 {
        let clock_id = if time_ns < LONGEST_UPTIME_NS { self.settings.clock_id } else { REAL_CLOCK };
        out.time_of(Stamp { clock_id, time_ns })
    }

    fn body(&mut self, name: &str, number: u32, body: &[u8], ts: i64, out: &mut Output) -> Option<()> {
        let fields: [Wire; 8] = first_fields(body)?;
        let field = |number: usize| number.checked_sub(1).map_or(Wire::Number(0), |index| fields[index]);
        // The numbers of its size, frames, thread name, stack and sub type.
        let (kind, [size, frames, thread_name, stack, sub_type]) = match number {
            3 => (kind::ALLOCATE, [4, 5, 6, 7, 0]),
            4 => (kind::RELEASE, [0, 4, 5, 6, 0]),
            5 => (kind::MAP, [5, 6, 7, 8, 4]),
            6 => (kind::UNMAP, [4, 5, 6, 7, 0]),
            10 => {
                let number = self.thread_number(self.scope(field(3)), field(1).number());
                self.thread_names[number] = out.writer.text(field(2).bytes());
                return Some(());
            }
            8 | 9 | 13 => return self.chains.define(number, self.scope(field(3)), body, &out.writer),
            11 => return self.chains.define(number, self.scope(field(1)), body, &out.writer),
            12 => return self.chains.define(number, self.scope(field(7)), body, &out.writer),
            14 => return self.chains.define(number, self.scope(field(4)), body, &out.writer),
            15 => {
                let chain = self.chains.by_id(self.scope(field(1)), field(2).number());
                let [kind, applied, released, applied_size, released_size] =
                    [3, 4, 5, 6, 7].map(|number| amount(field(number)));
                let sums = [kind::SUMS, field(1).int32(), chain, kind, applied, released, applied_size, released_size];
                let mut estimates = [NULL; 4];
                each_field(body, |number, value| {
                    if number == ESTIMATES_FIELD {
                        estimates = first_fields(value.bytes())?.map(amount);
                    }
                    Some(())
                })?;
                out.queue.push(ts, Item::Heap { words: &[&sums[..], &estimates].concat() });
                return Some(());
            }
            0 | 7 => return Some(()),
            _ => {
                out.skip(name, Skip::Unsupported, "events", "they are of resources other than memory");
                return Some(());
            }
        };
        let scope = self.scope(field(1));
        let chain = match field(frames) {
            Wire::Bytes(_) => self.chains.inline(scope, body, frames as u32, &out.writer)?,
            Wire::Number(_) => self.chains.by_id(scope, field(stack).number()),
        };
        let thread = later(self.thread_number(scope, field(thread_name).number()));
        let sub_type =
            Some(field(sub_type).bytes()).filter(|text| !text.is_empty()).map_or(NULL, |text| out.writer.text(text));
        let (pid, tid, address) = (field(1).int32(), field(2).int32(), field(3).number().cast_signed());
        out.queue
            .push(ts, Item::Heap { words: &[kind, pid, tid, thread, chain, address, amount(field(size)), sub_type] });
        Some(())
    }

    fn thread_number(&mut self, scope: u64, id: u64) -> usize {
        *self.thread_numbers.entry((scope, id)).or_insert_with(|| {
            self.thread_names.push(0);
            self.thread_names.len() - 1
        })
    }

    pub(super) fn finish(self, out: &mut Output) {
        out.facts.heap.stacks = self.chains.finish(&out.writer, &mut out.sources, &mut out.stacks);
        out.facts.heap.thread_names = self.thread_names;
    }
}

fn amount(value: Wire) -> Word {
    value.number().min(1 << 62).cast_signed()
}
