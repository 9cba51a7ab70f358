//! Slices and counters as Perfetto's `TrackEvent`, each after the `TrackDescriptor` of its track.

use std::io;

use hiprofiler_columns::Value;
use hiprofiler_model::{Process, Sample, Slice, Thread, Trace, Track, TrackSlice};
use rustc_hash::FxHashMap;

use super::Packets;
use super::message::Message;
use crate::edges::Edge;

const SLICE_BEGIN: i64 = 1;
const SLICE_END: i64 = 2;
const COUNTER: i64 = 4;

/// Slices on one of Perfetto's tracks must nest. So each lane is a track, and Perfetto joins those of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Key<'a> {
    Process(usize),
    Thread(usize),
    Async { ipid: usize, name: &'a str, lane: usize },
    Plugin(&'a str),
    Track { id: usize, lane: usize },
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
        let mut event = edge(self.uuid(key, out)?, is_begin, slice.name);
        if is_begin {
            event = event.with(slice.category, |event, category| event.text(22, category));
            event = event
                .with(slice.arguments, |event, text| event.message(4, Message::new().text(10, "args").text(6, text)));
        }
        out.track_event(ts, event)
    }

    pub fn track_slice(
        &mut self,
        Edge { ts, is_begin, slice }: Edge<TrackSlice<'a>>,
        out: &mut Packets<'_>,
    ) -> io::Result<()> {
        let uuid = self.uuid(Key::Track { id: slice.track_id, lane: slice.depth }, out)?;
        out.track_event(ts, edge(uuid, is_begin, slice.name))
    }

    pub fn sample(&mut self, ts: i64, sample: Sample<'_>, out: &mut Packets<'_>) -> io::Result<()> {
        // Perfetto makes the CPUs' counters from their kernel events.
        if self.tracks[sample.track_id].cpu.is_some() {
            return Ok(());
        }
        let event =
            Message::new().int(9, COUNTER).int(11, self.uuid(Key::Track { id: sample.track_id, lane: 0 }, out)?);
        match sample.value {
            Value::Int(number) => out.track_event(ts, event.int(30, number)),
            Value::Real(number) => out.track_event(ts, event.double(44, number)),
            Value::Null | Value::Text(_) => Ok(()),
        }
    }

    /// Describes a track, and those above it, when it is first used.
    fn uuid(&mut self, key: Key<'a>, out: &mut Packets<'_>) -> io::Result<i64> {
        if let Some(&uuid) = self.uuids.get(&key) {
            return Ok(uuid);
        }
        let (parent, descriptor) = self.describe(key);
        let parent = parent.map(|parent| self.uuid(parent, out)).transpose()?;
        let uuid = self.uuids.len() as i64 + 1;
        self.uuids.insert(key, uuid);
        let descriptor = descriptor.int(1, uuid).with(parent, |descriptor, parent| descriptor.int(5, parent));
        out.write(Message::new().message(60, descriptor))?;
        Ok(uuid)
    }

    fn describe(&self, key: Key<'a>) -> (Option<Key<'a>>, Message) {
        let descriptor = Message::new();
        match key {
            Key::Process(ipid) => {
                let Process { pid, name, .. } = self.processes[ipid];
                (None, descriptor.message(3, Message::new().int(1, pid).text(6, name)))
            }
            Key::Thread(itid) => {
                let Thread { tid, name, pid, ipid } = self.threads[itid];
                (Some(Key::Process(ipid)), descriptor.message(4, Message::new().int(1, pid).int(2, tid).text(5, name)))
            }
            Key::Async { ipid, name, .. } => (Some(Key::Process(ipid)), descriptor.text(2, name)),
            Key::Plugin(name) => (None, descriptor.text(2, name)),
            Key::Track { id, .. } => {
                let track = self.tracks[id];
                let parent =
                    track.itid.map(Key::Thread).or(track.ipid.map(Key::Process)).unwrap_or(Key::Plugin(track.source));
                let counter = track.is_counter.then(|| Message::new().text(6, track.unit));
                (
                    Some(parent),
                    descriptor.text(2, track.name).with(counter, |descriptor, counter| descriptor.message(8, counter)),
                )
            }
        }
    }
}

fn edge(uuid: i64, is_begin: bool, name: &str) -> Message {
    let event = Message::new().int(11, uuid);
    if is_begin { event.int(9, SLICE_BEGIN).text(23, name) } else { event.int(9, SLICE_END) }
}
