//! Our own tracefs instance. It learns who creates each thread and, where the kernel can, gets a copy of each marker.
//!
//! The kernel ends a marker's delivery at the first buffer that refuses it. So this instance always overwrites, and is
//! never stopped: otherwise it would take markers away from every other tracer.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use hiprofiler_access::{ErrorKind, ProbeError};
use hiprofiler_ftrace_format::{EventFormat, Field, Page, Record};
use hiprofiler_ftrace_probe::{Clock, Instance, PageReader, Tracefs};
use rustix::fs::OFlags;

use super::Written;
use crate::Batch;

const BUFFER_KIB: u32 = 1024;
const COPY_OPTION: &str = "copy_trace_marker";
const BIRTHS_SWITCH: &str = "events/task/task_newtask/enable";
const BIRTHS_KEPT: usize = 1 << 15;

pub struct OwnInstance {
    /// When this closes, even because we were killed, the kernel frees the buffers. It refuses writes meanwhile, so an
    /// instance that copies markers goes without.
    _dead_mans_switch: Option<File>,
    reader: PageReader,
    instance: Arc<Instance>,
    pub copies_markers: bool,
    marker_id: u16,
    text: Field,
    birth_id: u16,
    child: Field,
    clone_flags: Field,
    /// The creator of each task, or `None` for a process. The newer generation, then the older.
    creators: [HashMap<u32, Option<u32>>; 2],
    pages: Vec<u8>,
    /// Every marker up to this time has been read.
    pub complete_until_ns: u64,
}

impl OwnInstance {
    pub fn open(tracefs: &Tracefs, wants_copy: bool) -> Result<Self, ProbeError> {
        let instance = Arc::new(Instance::create(tracefs, Clock::Boot)?);
        instance.write("buffer_size_kb", BUFFER_KIB)?;
        let reader = PageReader::open(instance.clone(), Duration::ZERO)?;
        let format = |event: &str| {
            EventFormat::parse(&tracefs.read(&format!("events/{event}/format"))?, reader.layout().long_size)
                .map_err(|error| ProbeError::new(ErrorKind::Unsupported, error.to_string()))
        };
        let field = |event: &EventFormat, name: &str| {
            let missing = || ProbeError::new(ErrorKind::Unsupported, format!("the event {} has no {name}", event.name));
            event.field(name).cloned().ok_or_else(missing)
        };
        let (marker, birth) = (format("ftrace/print")?, format("task/task_newtask")?);
        let (text, child, clone_flags) = (field(&marker, "buf")?, field(&birth, "pid")?, field(&birth, "clone_flags")?);
        // While an event is on, this has the kernel remember the names of writers.
        instance.set_option("record-cmd", true)?;
        instance.write(BIRTHS_SWITCH, 1)?;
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
            birth_id: birth.id,
            child,
            clone_flags,
            creators: Default::default(),
            pages: Vec::new(),
            complete_until_ns: 0,
        })
    }

    pub fn stop(&mut self) {
        _ = self.instance.set_option(COPY_OPTION, false);
        _ = self.instance.write(BIRTHS_SWITCH, 0);
        self.reader.finish();
    }

    pub fn creator_of(&self, tid: u32) -> Option<u32> {
        *self.creators.iter().find_map(|generation| generation.get(&tid))?
    }

    /// Reads some pages. Returns whether that was all.
    pub fn read(&mut self, into: &mut Vec<Written>, notes: &mut Batch) -> Result<bool, ProbeError> {
        if self.reader.is_drained() {
            return Ok(true);
        }
        let mut pages = std::mem::take(&mut self.pages);
        let batch = self.reader.read(&mut pages)?;
        let mut rest = pages.as_slice();
        for span in &batch.pages {
            let page =
                rest.split_off(..span.length as usize).and_then(|page| Page::parse(self.reader.layout(), page).ok());
            for record in page.iter().flat_map(Page::records) {
                match record {
                    Ok(record) => into.extend(self.take(span.cpu, record)),
                    Err(_) => notes.lose("a page of markers was damaged", "pages", 1),
                }
            }
        }
        if self.copies_markers {
            notes.lose("writes to trace_marker came faster than they were read", "events", batch.lost_events);
        }
        (self.pages, self.complete_until_ns) = (pages, batch.complete_until_ns);
        Ok(batch.caught_up)
    }

    fn take(&mut self, cpu: u32, record: Record) -> Option<Written> {
        let tid = record.common.tid as u32;
        if record.common.id == self.birth_id {
            if self.creators[0].len() == BIRTHS_KEPT {
                self.creators[1] = std::mem::take(&mut self.creators[0]);
            }
            let is_thread = self.clone_flags.integer(record.data)? & i64::from(libc::CLONE_THREAD) != 0;
            self.creators[0].insert(self.child.integer(record.data)? as u32, is_thread.then_some(tid));
        }
        let text = self.text.location.bytes(record.data).filter(|_| record.common.id == self.marker_id)?;
        Some(Written { time_ns: record.timestamp_ns, cpu, tid, text: text.to_vec() })
    }
}
