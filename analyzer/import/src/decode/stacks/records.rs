//! Streams of `hiprofiler.v1.Stacks`, from any plugin.

use hiprofiler_columns::{NULL, Word};
use hiprofiler_stack_format::{Event, EventKind, Frame, FrameKind, Stacks};
use prost::Message;
use rustc_hash::FxHashMap;

use super::{Sample, Sampling};
use crate::decode::Output;
use crate::decode::heap::kind;
use crate::ledger::Skip;
use crate::queue::Item;

/// By the name of their records.
#[derive(Debug, Default)]
pub struct Streams(FxHashMap<String, Stream>);

/// From a stream's own ids to the numbers in the tables.
#[derive(Debug, Default)]
struct Stream {
    /// With what is added to a boot time to give the recorder's.
    measures: FxHashMap<u32, (u32, i64)>,
    binaries: FxHashMap<u32, u32>,
    frames: FxHashMap<u32, u32>,
    stacks: FxHashMap<u32, u32>,
    /// The pid, the tid and the name.
    threads: FxHashMap<u32, [Word; 3]>,
    sampling: Sampling,
    end_ts: i64,
    /// Looking for lines would hold up the process that allocates, so that is left to the import.
    allocates: bool,
}

impl Streams {
    pub(in crate::decode) fn record(&mut self, name: &str, data: &[u8], out: &mut Output) -> Option<()> {
        let (mut record, plugin) = (Stacks::decode(data).ok()?, name.split('.').next()?);
        let (stream, events) = (self.0.entry(name.into()).or_default(), record.events.take().unwrap_or_default());
        stream.allocates |=
            events.kind.iter().any(|&kind| kind == EventKind::Allocate as i32 || kind == EventKind::Map as i32);
        stream.define(plugin, record, out);
        for event in events.rows() {
            match event.map(|event| stream.follow(plugin, event, out)) {
                Some(Some(())) => {}
                Some(None) => out.skip(name, Skip::Invalid, "events", "their measure or stack was never defined"),
                None => out.skip(name, Skip::Unsupported, "events", "this version does not know their kind"),
            }
        }
        Some(())
    }

    pub(in crate::decode) fn finish(self, out: &mut Output) {
        self.0.into_values().for_each(|stream| stream.sampling.finish(stream.end_ts, out));
    }
}

impl Stream {
    fn define(&mut self, plugin: &str, record: Stacks, out: &mut Output) {
        let tables = &mut out.stacks;
        self.end_ts = self.end_ts.max(record.watched_until_ns.cast_signed());
        record.details.iter().for_each(|(name, value)| tables.detail(name, value));
        for measure in record.measures {
            let (id, clock_offset_ns) = (measure.id, measure.perf_event.map_or(0, |event| event.clock_offset_ns));
            self.measures.insert(id, (tables.measure(plugin, measure), clock_offset_ns));
        }
        self.binaries.extend(record.binaries.iter().map(|it| (it.id, tables.binary(&it.path, &it.build_id))));
        for frame in record.frames {
            let binary = self.binaries.get(&frame.binary).copied().unwrap_or_else(|| tables.binary("", &[]));
            let (id, mut frame, (path, build_id)) = (frame.id, Frame { binary, ..frame }, tables.binary_of(binary));
            if (self.allocates || out.sources.has_symfs()) && frame.kind() == FrameKind::Native {
                frame = out.sources.complete(frame, path, build_id);
            }
            self.frames.insert(id, tables.frame(frame));
        }
        for frame in record.named_frames {
            if let Some(&known) = self.frames.get(&frame.id) {
                tables.name_frame(known, frame);
            }
        }
        for stack in record.stacks {
            let frames: Vec<u32> = stack.frames.iter().map_while(|id| self.frames.get(id).copied()).collect();
            let is_defined = frames.len() == stack.frames.len();
            let cut_because = if is_defined { &stack.cut_because } else { "a frame of it was never defined" };
            self.stacks.insert(stack.id, tables.stack(&frames, cut_because));
        }
        for thread in record.threads {
            let [pid, tid] = [thread.pid, thread.tid].map(|id| Word::from(id.cast_signed()));
            self.threads.insert(thread.id, [pid, tid, out.writer.text(&thread.name)]);
            if !thread.process_name.is_empty() {
                out.stacks.threads.entry((pid, pid)).or_insert_with(|| out.writer.text(&thread.process_name));
            }
        }
    }

    fn follow(&mut self, plugin: &str, event: Event<'_>, out: &mut Output) -> Option<()> {
        let ts = i64::try_from(event.time_ns).unwrap_or(i64::MAX);
        let [pid, tid, thread_name] = self.threads.get(&event.thread).copied().unwrap_or_default();
        let stack = if event.stack == 0 { None } else { Some(*self.stacks.get(&event.stack)?) };
        self.end_ts = self.end_ts.max(ts);
        let mut of_heap = |kind| {
            if !out.facts.heap.plugins.contains(plugin) {
                out.facts.heap.plugins.insert(plugin.into());
            }
            stack.inspect(|&stack| out.stacks.note_allocating(stack));
            let (stack, size) = (stack.map_or(NULL, Word::from), event.amount.min(1 << 62).cast_signed());
            let words = &[kind, pid, tid, thread_name, stack, event.address.cast_signed(), size, NULL];
            out.queue.push(ts, Item::Heap { words });
        };
        match event.kind {
            EventKind::Allocate => of_heap(kind::ALLOCATE),
            EventKind::Release => of_heap(kind::RELEASE),
            EventKind::Map => of_heap(kind::MAP),
            EventKind::Unmap => of_heap(kind::UNMAP),
            EventKind::ProcessExit => out.queue.push(ts, Item::Heap { words: &[kind::EXIT, pid] }),
            EventKind::Sample => {
                let &(measure, clock_offset_ns) = self.measures.get(&event.measure)?;
                let (stack, cpu) = (stack.unwrap_or_else(|| out.stacks.stack(&[], "")), event.cpu);
                let (recorded_ns, weight) = (event.time_ns.wrapping_add_signed(clock_offset_ns), event.amount);
                let sample = Sample { ts, recorded_ns, measure, weight, stack, cpu, pid, tid, thread_name };
                self.sampling.sample(sample, out);
            }
            EventKind::SwitchIn => self.sampling.switch_in(tid, ts, out),
            EventKind::SwitchOut if event.amount == 1 => self.sampling.preempt(tid),
            EventKind::SwitchOut => {}
            EventKind::ThreadExit => self.sampling.exit(tid, ts, out),
            EventKind::Lost => self.sampling.lose(plugin, ts, event.cpu, event.amount, out),
        }
        Some(())
    }
}
