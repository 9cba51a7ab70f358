//! Our own tracefs instance. It learns who creates each thread, what it is called and, where the kernel can, gets a copy of each marker.
//!
//! The kernel ends a marker's delivery at the first buffer that refuses it. So this instance always overwrites, and is
//! never stopped: otherwise it would take markers away from every other tracer.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use hiprofiler_access::{ErrorKind, ProbeError};
use hiprofiler_ftrace_format::{EventFormat, Field, Record};
use hiprofiler_ftrace_probe::{Clock, Instance, PageReader, TaskEvent, TaskEvents, Tracefs, affordable_kib};
use rustix::fs::OFlags;

use super::Written;
use crate::Batch;

const BUFFER_KIB: u32 = 1024;
const COPY_OPTION: &str = "copy_trace_marker";
const TASKS_KEPT: usize = 1 << 15;
const MAX_ANCESTORS: usize = 64;

/// A task that was born or renamed during the capture.
#[derive(Default)]
struct Task {
    /// The thread of its own process that created it.
    creator: Option<u32>,
    was_born_first: bool,
    name: String,
    named_ns: u64,
}

pub struct OwnInstance {
    /// When this closes, even because we were killed, the kernel frees the buffers. It refuses writes meanwhile, so an
    /// instance that copies markers goes without.
    _dead_mans_switch: Option<File>,
    pub reader: PageReader,
    instance: Arc<Instance>,
    pub copies_markers: bool,
    marker_id: u16,
    text: Field,
    task_events: TaskEvents,
    /// The newer generation, then the older.
    tasks: [HashMap<u32, Task>; 2],
    pages: Vec<u8>,
    /// Every marker up to this time has been read.
    pub complete_until_ns: u64,
}

impl OwnInstance {
    pub fn open(tracefs: &Tracefs, wants_copy: bool) -> Result<Self, ProbeError> {
        let instance = Arc::new(Instance::create(tracefs, Clock::Boot)?);
        instance.write("buffer_size_kb", affordable_kib(BUFFER_KIB))?;
        let mut reader = PageReader::open(instance.clone(), Duration::ZERO)?;
        let unsupported = |fault: &dyn ToString| ProbeError::new(ErrorKind::Unsupported, fault.to_string());
        let marker = EventFormat::parse(&tracefs.read("events/ftrace/print/format")?, reader.layout().long_size)
            .map_err(|error| unsupported(&error))?;
        let text = marker.field("buf").cloned().ok_or_else(|| unsupported(&"the event print has no buf"))?;
        // While an event is on, this has the kernel remember the names of writers.
        instance.set_option("record-cmd", true)?;
        let task_events = TaskEvents::enable(&instance, &mut reader)?;
        instance.set_tracing(true)?;
        instance.set_option("disable_on_free", false)?;
        let copies_markers = wants_copy && instance.set_option(COPY_OPTION, true)?;
        Ok(Self {
            _dead_mans_switch: if copies_markers {
                None
            } else {
                instance.open_file("free_buffer", OFlags::WRONLY).ok()
            },
            copies_markers,
            reader,
            instance,
            marker_id: marker.id,
            text,
            task_events,
            tasks: Default::default(),
            pages: Vec::new(),
            complete_until_ns: 0,
        })
    }

    pub fn stop(&mut self) {
        _ = self.instance.set_option(COPY_OPTION, false);
        _ = self.instance.write("events/task/enable", 0);
        self.reader.finish();
    }

    pub fn creator_of(&self, tid: u32) -> Option<u32> {
        self.task(tid)?.creator
    }

    /// The last name that a task took during the capture.
    pub fn name_of(&self, tid: u32) -> Option<&str> {
        Some(&self.task(tid)?.name)
    }

    /// The oldest thread of its process that a thread is known to descend from, and whether that was born the first.
    pub fn ancestor_of(&self, tid: u32) -> (u32, bool) {
        let line = std::iter::successors(Some(tid), |&tid| self.creator_of(tid));
        let ancestor = line.take(MAX_ANCESTORS).last().unwrap_or(tid);
        (ancestor, self.task(ancestor).is_some_and(|task| task.was_born_first))
    }

    /// Reads some pages. Returns whether that was all.
    pub fn read(&mut self, into: &mut Vec<Written>, notes: &mut Batch) -> Result<bool, ProbeError> {
        if self.reader.is_drained() {
            return Ok(true);
        }
        let mut pages = std::mem::take(&mut self.pages);
        let batch = self.reader.read(&mut pages)?;
        for (cpu, record) in batch.records(self.reader.layout(), &pages) {
            match record {
                Ok(record) => into.extend(self.take(cpu, record)),
                Err(_) => notes.lose("a page of markers was damaged", "pages", 1),
            }
        }
        if self.copies_markers {
            notes.lose("writes to trace_marker came faster than they were read", "events", batch.lost_events);
        }
        (self.pages, self.complete_until_ns) = (pages, batch.complete_until_ns);
        Ok(batch.caught_up)
    }

    fn task(&self, tid: u32) -> Option<&Task> {
        self.tasks.iter().find_map(|generation| generation.get(&tid))
    }

    fn take(&mut self, cpu: u32, record: Record) -> Option<Written> {
        if let Some(event) = self.task_events.decode(record) {
            self.follow(event);
        }
        let text = self.text.location.bytes(record.data).filter(|_| record.common.id == self.marker_id)?;
        Some(Written { time_ns: record.timestamp_ns, cpu, tid: record.common.tid as u32, text: text.to_vec() })
    }

    fn follow(&mut self, TaskEvent { time_ns, tid, name, creator, is_new_thread }: TaskEvent) {
        if self.tasks[0].len() == TASKS_KEPT {
            self.tasks[1] = std::mem::take(&mut self.tasks[0]);
        }
        let [newer, older] = &mut self.tasks;
        let task = newer.entry(tid as u32).or_insert_with_key(|tid| older.remove(tid).unwrap_or_default());
        if let Some(creator) = creator {
            (task.creator, task.was_born_first) = (is_new_thread.then_some(creator as u32), !is_new_thread);
        }
        // A rename on one CPU may be read before the birth on another.
        if time_ns >= task.named_ns {
            (task.name, task.named_ns) = (name, time_ns);
        }
    }
}
