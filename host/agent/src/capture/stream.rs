//! Follows one stream of the stack model.

use std::rc::Rc;

use anyhow::{Result, ensure};
use hiprofiler_analysis::heap::stands_for;
use hiprofiler_analysis::profile::{Unit, file_name};
use hiprofiler_stack_format::{self as format, Binary, Event, EventKind, Frame, Meaning, Stacks, Thread};
use prost::Message;
use rustc_hash::FxHashMap;

use super::jobs::Role;
use crate::origins::Origins;
use crate::periods::{Key, Measure, Periods, Place, Stack};

/// What one stream may make the agent hold, about. Beyond it the capture is started anew.
const MOST_BYTES: usize = 64 << 20;
/// What a definition, a wait or a block takes beyond its encoding.
const ENTRY_BYTES: usize = 160;
/// A thread is still sampled for a moment after its exit is reported.
const LINGER_NS: u64 = 1_000_000_000;

/// By id, each with its size.
struct Table<T>(FxHashMap<u32, (T, usize)>, usize);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(FxHashMap::default(), 0)
    }
}

impl<T> Table<T> {
    fn define(&mut self, id: u32, bytes: usize, value: T) {
        self.1 += bytes + ENTRY_BYTES;
        self.1 -= self.0.insert(id, (value, bytes + ENTRY_BYTES)).map_or(0, |(_, bytes)| bytes);
    }

    fn get(&self, id: u32) -> Option<&T> {
        self.0.get(&id).map(|(value, _)| value)
    }
}

#[derive(Default)]
struct Definitions {
    measures: Table<(Measure, Meaning)>,
    binaries: Table<Rc<Binary>>,
    places: Table<Rc<Place>>,
    stacks: Table<Stack>,
    threads: Table<Thread>,
}

pub struct Stream {
    /// It goes before the names of a stranger's measures, whose samples must not be added to the agent's own.
    prefix: String,
    is_sampler: bool,
    heap_sample_bytes: u64,
    defined: Definitions,
    no_stack: Stack,
    /// By tid, the threads that are off the CPU, with the time up to which that has been counted.
    away: FxHashMap<u32, (Key, u64)>,
    exited_ns: FxHashMap<u32, u64>,
    /// By pid and address, with the bytes and the blocks that each stands for.
    live: FxHashMap<u32, FxHashMap<u64, (Key, u64, f64)>>,
}

impl Stream {
    pub fn new(role: &Role, plugin: &str) -> Self {
        let (defined, away, exited_ns, live) = Default::default();
        let prefix = if *role == Role::Plugin { format!("{plugin}_") } else { String::new() };
        let heap_sample_bytes = if let &Role::Heap { sample_bytes } = role { sample_bytes.into() } else { 1 };
        let (is_sampler, no_stack) = (*role == Role::Sampler, Stack(Rc::new([])));
        Self { prefix, is_sampler, heap_sample_bytes, defined, no_stack, away, exited_ns, live }
    }

    /// Returns how many events were of no use.
    pub fn add(&mut self, mut record: Stacks, origins: &mut Origins, periods: &mut Periods) -> Result<u64> {
        let events = record.events.take().unwrap_or_default();
        self.define(record)?;
        let unusable = events.rows().filter(|event| event.and_then(|it| self.follow(it, origins, periods)).is_none());
        Ok(unusable.count() as u64)
    }

    fn define(&mut self, record: Stacks) -> Result<()> {
        // The sampler defines its measures once in each segment, and a segment defines all that it uses.
        if self.is_sampler && !record.measures.is_empty() {
            self.defined = Definitions::default();
        }
        let Definitions { measures, binaries, places, stacks, threads } = &mut self.defined;
        record
            .measures
            .iter()
            .for_each(|it| measures.define(it.id, it.encoded_len(), (measure(it, &self.prefix), it.meaning())));
        record.binaries.into_iter().for_each(|it| binaries.define(it.id, it.encoded_len(), it.into()));
        for frame in record.frames {
            let binary = binaries.get(frame.binary).cloned().unwrap_or_default();
            places.define(
                frame.id,
                frame.encoded_len(),
                Rc::new(Place { frame: named(frame, &binary).into(), binary }),
            );
        }
        for frame in record.named_frames {
            if let Some(place) = places.get(frame.id).cloned() {
                let (id, bytes, kind) = (frame.id, frame.encoded_len(), place.frame.borrow().kind);
                place.frame.replace(named(Frame { kind, ..frame }, &place.binary));
                places.define(id, bytes, place);
            }
        }
        for stack in record.stacks {
            let mut frames = Vec::from_iter(stack.frames.iter().map_while(|&id| places.get(id).cloned()));
            frames.extend((frames.len() < stack.frames.len() || !stack.cut_because.is_empty()).then(Place::truncation));
            stacks.define(stack.id, size_of_val(&frames[..]), Stack(frames.into()));
        }
        record.threads.into_iter().for_each(|it| threads.define(it.id, it.encoded_len(), it));
        let entries = self.away.len() + self.exited_ns.len() + self.live.values().map(|it| 1 + it.len()).sum::<usize>();
        let bytes = measures.1 + binaries.1 + places.1 + stacks.1 + threads.1 + entries * ENTRY_BYTES;
        ensure!(
            bytes <= MOST_BYTES,
            "its stacks and live blocks took more than {} MiB: sample less often",
            MOST_BYTES >> 20
        );
        Ok(())
    }

    fn follow(&mut self, event: Event<'_>, origins: &mut Origins, periods: &mut Periods) -> Option<()> {
        let Event { time_ns, amount, address, .. } = event;
        let (pid, tid, name) =
            self.defined.threads.get(event.thread).map_or((0, 0, ""), |it| (it.pid, it.tid, &*it.process_name));
        // The idle threads do no work and wait for nothing.
        if self.is_sampler && pid == 0 {
            return Some(());
        }
        let stack = if event.stack == 0 { &self.no_stack } else { self.defined.stacks.get(event.stack)? };
        let mut key = |measure| Key { measure, origin: origins.of(pid, name), stack: stack.clone() };
        // A sample too, where a switch was lost.
        if matches!(event.kind, EventKind::Sample | EventKind::SwitchIn | EventKind::ThreadExit)
            && let Some((key, since_ns)) = self.away.remove(&tid)
        {
            periods.add_wait(since_ns, time_ns, key);
        }
        match event.kind {
            EventKind::Sample => match self.defined.measures.get(event.measure)?.clone() {
                (_, Meaning::Leaving)
                    if self.exited_ns.get(&tid).is_some_and(|&it| time_ns.saturating_sub(it) < LINGER_NS) => {}
                (measure, Meaning::Leaving) => _ = self.away.insert(tid, (key(measure), time_ns)),
                (measure, _) => periods.add(time_ns, key(measure), amount, 1.0),
            },
            EventKind::ThreadExit => _ = self.exited_ns.insert(tid, time_ns),
            EventKind::Allocate => {
                let blocks = stands_for(amount as f64, self.heap_sample_bytes as f64);
                let of_heap = |name| Measure {
                    name: format!("{}{name}", self.prefix).into(),
                    unit: Unit::Bytes,
                    period: self.heap_sample_bytes,
                };
                let bytes = (amount as f64 * blocks).round() as u64;
                periods.add(time_ns, key(of_heap("allocated")), bytes, blocks);
                self.live.entry(pid).or_default().insert(address, (key(of_heap("leaked")), bytes, blocks));
            }
            EventKind::Release => _ = self.live.get_mut(&pid).and_then(|blocks| blocks.remove(&address)),
            EventKind::ProcessExit => _ = self.live.remove(&pid),
            // Receipts count the samples that were lost.
            EventKind::SwitchIn | EventKind::SwitchOut | EventKind::Lost | EventKind::Map | EventKind::Unmap => {}
        }
        Some(())
    }

    pub fn settle(&mut self, periods: &mut Periods) {
        let end_ns = periods.current.to_ns;
        for (key, since_ns) in self.away.values_mut().filter(|(_, since_ns)| *since_ns < end_ns) {
            periods.add_wait(std::mem::replace(since_ns, end_ns), end_ns, key.clone());
        }
        self.exited_ns.retain(|_, exited_ns| end_ns.saturating_sub(*exited_ns) < LINGER_NS);
        for (key, bytes, blocks) in self.live.values().flat_map(|blocks| blocks.values()) {
            periods.current.add(key.clone(), *bytes, *blocks);
        }
    }

    pub fn end_waits(&mut self, end_ns: u64, periods: &mut Periods) {
        self.away.drain().for_each(|(_, (key, since_ns))| periods.add_wait(since_ns, end_ns, key));
    }
}

fn measure(measure: &format::Measure, prefix: &str) -> Measure {
    let clock_period =
        measure.perf_event.and_then(|it| 1_000_000_000_u64.checked_div(it.frequency).or(Some(it.period)));
    let (name, unit, period) = match (measure.meaning(), measure.unit(), clock_period) {
        (Meaning::Leaving, ..) => ("off-cpu", Unit::Nanoseconds, 1),
        (Meaning::Running, format::Unit::Nanoseconds, Some(period)) => ("cpu", Unit::Nanoseconds, period),
        (_, format::Unit::Nanoseconds, _) => (&*measure.name, Unit::Nanoseconds, 1),
        (_, format::Unit::Bytes, _) => (&*measure.name, Unit::Bytes, 1),
        (_, format::Unit::Count, _) => (&*measure.name, Unit::Count, 1),
    };
    Measure { name: format!("{prefix}{}", hiprofiler_text::truncated(name, 128)).into(), unit, period }
}

/// Code with no symbol is called after its file and its place there.
fn named(mut frame: Frame, binary: &Binary) -> Frame {
    if frame.function.is_empty() {
        let of_lines = frame.lines.last().map(|line| line.function.clone()).filter(|name| !name.is_empty());
        let is_in_file = frame.kind() == format::FrameKind::Native && frame.offset != frame.process_address;
        let file = file_name(&binary.path);
        frame.function = of_lines.unwrap_or_else(|| match file {
            "" => "[unknown]".into(),
            _ if is_in_file => format!("{file}+{:#x}", frame.offset - frame.function_offset.min(frame.offset)),
            _ => file.into(),
        });
    }
    frame
}
