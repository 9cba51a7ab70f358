//! Turns the probe's entries into perf.data records.
//!
//! A thread's name and a mapping are written just before the first sample of a segment that needs them. So every
//! segment stands alone, and a whole-system recording carries nothing of the processes that never ran.

use std::collections::{BTreeSet, VecDeque};

use hiprofiler_perf_data::{self as data, CONTEXT_KERNEL, CONTEXT_USER, Origin, Record, TRUNCATED_FRAME};
use hiprofiler_sdk::Result;
use hiprofiler_sdk::perf::{CallGraph, Entry, Event, Happening, Location, Sample, Sampler, Task};

use crate::arguments::Arguments;
use crate::names::Names;
use crate::preamble::{TRUNCATED, event_id};
use crate::tasks::Tasks;

/// A thread is still sampled for a moment after its exit is reported.
const LINGER_NS: u64 = 1_000_000_000;
const KERNEL_NAME_BYTES: usize = 15;

pub struct Encoder {
    pub arguments: Arguments,
    pub names: Names,
    pub records: Vec<u8>,
    pub samples: u64,
    pub truncated: u64,
    pub lost: u64,
    /// Added to a boot time, gives the file's clock.
    pub clock_offset_ns: u64,
    events: Vec<Event>,
    tasks: Tasks,
    exited: VecDeque<(u64, Task)>,
    /// The processes for which the segment has the mapping of cut stacks.
    has_truncated: BTreeSet<u32>,
}

impl Encoder {
    pub fn new(arguments: Arguments, events: Vec<Event>, clock_offset_ns: u64) -> Self {
        let (names, records, tasks, exited, has_truncated) = Default::default();
        Self {
            arguments,
            names,
            records,
            samples: 0,
            truncated: 0,
            lost: 0,
            clock_offset_ns,
            events,
            tasks,
            exited,
            has_truncated,
        }
    }

    pub fn add(&mut self, sampler: &Sampler, Entry { time_ns, pid, tid, cpu, what }: Entry) -> Result<()> {
        while let Some((_, task)) = self.exited.pop_front_if(|(exited_ns, _)| *exited_ns + LINGER_NS < time_ns) {
            self.tasks.forget(task);
        }
        let task = Task { pid, tid };
        let origin = Origin { pid, tid, time_ns: time_ns.wrapping_add(self.clock_offset_ns), cpu, id: event_id(0) };
        match what {
            Happening::Mapped(mapping) => self.tasks.map(pid, mapping),
            Happening::Named(name) => self.tasks.rename(task, name),
            Happening::Executed(name) => {
                // The threads that the exec ended include the one whose id the survivor takes.
                self.exited.retain(|(_, exited)| exited.pid != pid);
                if self.tasks.is_told(task) {
                    Record::Name { name: &name, is_exec: true }.write(&origin, &mut self.records);
                }
                self.has_truncated.remove(&pid);
                self.tasks.exec(pid, name);
            }
            Happening::Forked(parent) => {
                self.exited.retain(|(_, exited)| exited.tid != tid);
                self.has_truncated.remove(&tid);
                self.tasks.fork(parent, task);
                if self.tasks.is_told(parent) && !self.is_excluded(task) {
                    Record::Fork { parent_pid: parent.pid, parent_tid: parent.tid }.write(&origin, &mut self.records);
                }
            }
            Happening::Exited(parent) => {
                self.exited.push_back((time_ns, task));
                if self.tasks.is_told(task) {
                    Record::Exit { parent_pid: parent.pid, parent_tid: parent.tid }.write(&origin, &mut self.records);
                }
            }
            Happening::Lost(samples) => {
                self.lost += samples;
                Record::Lost { samples }.write(&origin, &mut self.records);
            }
            _ if self.is_excluded(task) => {}
            Happening::SwitchedIn => self.write_named(Record::SwitchIn, &origin),
            Happening::SwitchedOut(preempted) => self.write_named(Record::SwitchOut { preempted }, &origin),
            Happening::Sampled(sample) => self.add_sample(sampler, &sample, origin)?,
        }
        Ok(())
    }

    pub fn begin_segment(&mut self) {
        self.tasks.begin_segment();
        self.has_truncated.clear();
    }

    fn is_excluded(&self, task: Task) -> bool {
        let is_among = |names: &[String], name: &str| {
            names.iter().any(|listed| listed[..listed.floor_char_boundary(KERNEL_NAME_BYTES)] == *name)
        };
        self.arguments.excluded_tids.contains(&task.tid)
            || is_among(&self.arguments.excluded_threads, self.tasks.thread_name(task))
            || is_among(&self.arguments.excluded_processes, self.tasks.process_name(task.pid))
    }

    /// Readers name a process after its main thread, so that is named too.
    fn name_thread(&mut self, origin: &Origin) {
        for tid in [origin.pid, origin.tid] {
            if let Some(name) = self.tasks.tell_name(Task { pid: origin.pid, tid }) {
                Record::Name { name, is_exec: false }.write(&Origin { tid, ..*origin }, &mut self.records);
            }
        }
    }

    fn write_named(&mut self, record: Record<'_>, origin: &Origin) {
        self.name_thread(origin);
        record.write(origin, &mut self.records);
    }

    fn add_sample(&mut self, sampler: &Sampler, sample: &Sample, origin: Origin) -> Result<()> {
        self.name_thread(&origin);
        let (mut call_chain, mut context) = (Vec::with_capacity(sample.frames.len() + 3), 0);
        for &frame in &sample.frames {
            self.names.see(frame.location);
            let own_context = if frame.location.file == Location::KERNEL_FILE { CONTEXT_KERNEL } else { CONTEXT_USER };
            if std::mem::replace(&mut context, own_context) == own_context {
                call_chain.push(frame.address.wrapping_add(1));
            } else {
                call_chain.extend([own_context, frame.address]);
            }
            if context == CONTEXT_USER
                && let Some((range, start)) = self.tasks.tell_mapping(origin.pid, frame)
            {
                let file = self.names.file(sampler, start.file)?;
                let (size, path, build_id) = (range.end - range.start, &file.path, &file.build_id);
                let mapping = data::Mapping { start: range.start, size, file_offset: start.offset, path, build_id };
                Record::Mapping(mapping).write(&origin, &mut self.records);
            }
        }
        if self.arguments.options.call_graph == CallGraph::None {
            call_chain.clear();
        } else if sample.truncated {
            if self.has_truncated.insert(origin.pid) {
                Record::Mapping(TRUNCATED).write(&origin, &mut self.records);
            }
            call_chain.extend((context != CONTEXT_USER).then_some(CONTEXT_USER).into_iter().chain([TRUNCATED_FRAME]));
            self.truncated += 1;
        }
        self.samples += 1;
        let innermost = sample.frames.first();
        let written = data::Sample {
            address: innermost.map_or(0, |frame| frame.address),
            in_kernel: innermost.map_or(sample.in_kernel, |frame| frame.location.file == Location::KERNEL_FILE),
            period: sample.period,
            call_chain: &call_chain,
            raw: self.events.get(sample.event as usize).is_some_and(|event| event.raw).then_some(&sample.raw),
        };
        Record::Sample(written).write(&Origin { id: event_id(sample.event), ..origin }, &mut self.records);
        Ok(())
    }
}
