//! Slices and counters as Perfetto's `TrackEvent`, each after the `TrackDescriptor` of its track.

use std::io;

use hiprofiler_columns::Value;
use hiprofiler_import::{Process, Sample, Slice, Thread, Trace, Track, TrackSlice};
use rustc_hash::FxHashMap;

use super::packets::Packets;
use super::proto::packet::Data;
use super::proto::{
    Annotation, CounterDescriptor, EventType, ProcessDescriptor, ThreadDescriptor, TrackDescriptor, TrackEvent,
};
use crate::edges::Edge;

/// Slices on one of Perfetto's tracks must nest. So each lane is a track, and Perfetto joins those of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key<'a> {
    Process(usize),
    Thread(usize),
    Async { ipid: usize, name: &'a str, lane: usize },
    Plugin(&'a str),
    Track { id: usize, lane: usize },
    Heap { ipid: usize, is_mapping: bool },
    Lost { lane: usize },
}

pub struct Tracks<'a> {
    threads: Vec<Thread<'a>>,
    processes: Vec<Process<'a>>,
    tracks: Vec<Track<'a>>,
    uuids: FxHashMap<Key<'a>, i64>,
}

impl<'a> Tracks<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self {
            threads: trace.threads(),
            processes: trace.processes(),
            tracks: trace.tracks(),
            uuids: FxHashMap::default(),
        }
    }

    pub fn slice(&mut self, Edge { ts, is_begin, slice }: Edge<Slice<'a>>, out: &mut Packets<'_>) -> io::Result<()> {
        let key = match slice.cookie {
            None => Key::Thread(slice.itid),
            Some(_) => {
                let (ipid, name) = (self.threads[slice.itid].ipid, slice.category.unwrap_or(slice.name));
                Key::Async { ipid, name, lane: slice.depth }
            }
        };
        if !is_begin {
            return self.event(ts, key, EventType::SliceEnd, None, out);
        }
        let event = TrackEvent {
            name: Some(slice.name.into()),
            categories: slice.category.map(String::from),
            debug_annotations: slice.arguments.map(|it| Annotation { name: "args".into(), string_value: it.into() }),
            ..TrackEvent::default()
        };
        self.write(ts, key, EventType::SliceBegin, event, out)
    }

    pub fn track_slice(
        &mut self,
        Edge { ts, is_begin, slice }: Edge<TrackSlice<'a>>,
        out: &mut Packets<'_>,
    ) -> io::Result<()> {
        let key = Key::Track { id: slice.track_id, lane: slice.depth };
        if !is_begin {
            return self.event(ts, key, EventType::SliceEnd, None, out);
        }
        let debug_annotations = slice.arguments.map(|it| Annotation { name: "args".into(), string_value: it.into() });
        let event = TrackEvent { name: Some(slice.name.into()), debug_annotations, ..TrackEvent::default() };
        self.write(ts, key, EventType::SliceBegin, event, out)
    }

    pub fn sample(&mut self, ts: i64, sample: Sample<'_>, out: &mut Packets<'_>) -> io::Result<()> {
        let key = Key::Track { id: sample.track_id, lane: 0 };
        match sample.value {
            // Perfetto makes the CPUs' counters from their kernel events.
            _ if self.tracks[sample.track_id].cpu.is_some() => Ok(()),
            Value::Int(number) => self.count(ts, key, number, out),
            Value::Real(number) => {
                let event = TrackEvent { double_counter_value: Some(number), ..TrackEvent::default() };
                self.write(ts, key, EventType::Counter, event, out)
            }
            Value::Null | Value::Text(_) => Ok(()),
        }
    }

    pub fn count(&mut self, ts: i64, key: Key<'a>, value: i64, out: &mut Packets<'_>) -> io::Result<()> {
        self.write(ts, key, EventType::Counter, TrackEvent { counter_value: Some(value), ..TrackEvent::default() }, out)
    }

    pub fn event(
        &mut self,
        ts: i64,
        key: Key<'a>,
        kind: EventType,
        name: Option<&str>,
        out: &mut Packets<'_>,
    ) -> io::Result<()> {
        self.write(ts, key, kind, TrackEvent { name: name.map(String::from), ..TrackEvent::default() }, out)
    }

    fn write(
        &mut self,
        ts: i64,
        key: Key<'a>,
        kind: EventType,
        event: TrackEvent,
        out: &mut Packets<'_>,
    ) -> io::Result<()> {
        let track_uuid = self.uuid(key, out)?;
        out.at(ts, Data::TrackEvent(TrackEvent { r#type: kind.into(), track_uuid, ..event }))
    }

    /// Describes a track, and those above it, when it is first used.
    fn uuid(&mut self, key: Key<'a>, out: &mut Packets<'_>) -> io::Result<i64> {
        if let Some(&uuid) = self.uuids.get(&key) {
            return Ok(uuid);
        }
        let (parent, descriptor) = self.describe(key);
        let parent_uuid = parent.map(|parent| self.uuid(parent, out)).transpose()?;
        let uuid = self.uuids.len() as i64 + 1;
        self.uuids.insert(key, uuid);
        out.untimed(Data::TrackDescriptor(TrackDescriptor { uuid, parent_uuid, ..descriptor }))?;
        Ok(uuid)
    }

    fn describe(&self, key: Key<'a>) -> (Option<Key<'a>>, TrackDescriptor) {
        let named = |name: &str| TrackDescriptor { name: Some(name.into()), ..TrackDescriptor::default() };
        let counter = |name, unit: &str| TrackDescriptor {
            counter: Some(CounterDescriptor { unit_name: unit.into() }),
            ..named(name)
        };
        match key {
            Key::Process(ipid) => {
                let Process { pid, name, .. } = self.processes[ipid];
                let process = Some(ProcessDescriptor { pid, process_name: name.into() });
                (None, TrackDescriptor { process, ..TrackDescriptor::default() })
            }
            Key::Thread(itid) => {
                let Thread { tid, name, pid, ipid } = self.threads[itid];
                let thread = Some(ThreadDescriptor { pid, tid, thread_name: name.into() });
                (Some(Key::Process(ipid)), TrackDescriptor { thread, ..TrackDescriptor::default() })
            }
            Key::Async { ipid, name, .. } => (Some(Key::Process(ipid)), named(name)),
            Key::Plugin(name) => (None, named(name)),
            Key::Track { id, .. } => {
                let track = self.tracks[id];
                let parent =
                    track.itid.map(Key::Thread).or(track.ipid.map(Key::Process)).unwrap_or(Key::Plugin(track.source));
                (Some(parent), if track.is_counter { counter(track.shown_name, track.unit) } else { named(track.name) })
            }
            Key::Heap { ipid, is_mapping } => {
                (Some(Key::Process(ipid)), counter(if is_mapping { "Mapped" } else { "Heap" }, "bytes"))
            }
            Key::Lost { .. } => (None, named("Lost data")),
        }
    }
}
