//! Writes events and sums, each after the definitions that it needs.

use hiprofiler_stack_format::EventKind;
use hiprofiler_wire::{Buffer, Field, Key};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, uint64};
use rustc_hash::FxHashMap;

use super::definitions::{Definitions, append};
use super::messages::native_hook_data::Event as Body;
use super::messages::{BatchNativeHookData, ProcessExit, RecordStatisticsEvent};
use super::{Encoding, Frames, ThreadNames};

const RECORD_BYTES: usize = 256 << 10;
const MAX_CACHED_STACKS: usize = 4096;
const AUTHORS: usize = 32;
const SECOND_NS: u64 = 1_000_000_000;

/// An allocation, a release, a mapping or an unmapping.
#[derive(Debug, Clone, Copy)]
#[expect(missing_docs, reason = "as in the stack model")]
pub struct Event {
    pub kind: EventKind,
    pub pid: u32,
    pub tid: u32,
    pub stack: u32,
    /// On the config's clock.
    pub time_ns: u64,
    pub address: u64,
    pub size: u64,
}

/// The numbers of an event's field in `NativeHookData`, and of its own fields. Zero where it has none.
struct Shape {
    body: u8,
    size: u8,
    frames: u8,
    thread_name: u8,
    stack: u8,
}

#[inline(always)]
fn shape(kind: EventKind) -> &'static Shape {
    match kind {
        EventKind::Allocate => &Shape { body: 3, size: 4, frames: 5, thread_name: 6, stack: 7 },
        EventKind::Release => &Shape { body: 4, size: 0, frames: 4, thread_name: 5, stack: 6 },
        EventKind::Map => &Shape { body: 5, size: 5, frames: 6, thread_name: 7, stack: 8 },
        _ => &Shape { body: 6, size: 4, frames: 5, thread_name: 6, stack: 7 },
    }
}

/// The fields that a thread's events share.
#[derive(Debug, Clone, Copy, Default)]
struct Author {
    ids: (u32, u32),
    fields: [Field; 2],
}

/// Builds one record after another.
#[derive(Debug)]
pub struct Writer {
    encoding: Encoding,
    definitions: Definitions,
    buffer: Buffer,
    threads: ThreadNames,
    /// Recent threads that this segment has named, by the low bits of their ids.
    authors: [Author; AUTHORS],
    /// When the latest event's second began, and its field.
    second: (u64, Field),
    /// By stack and field number.
    inline_frames: FxHashMap<(u32, u8), Vec<u8>>,
}

impl Writer {
    /// With nothing defined.
    pub fn new(encoding: Encoding) -> Self {
        let (buffer, threads, authors, second, inline_frames) = Default::default();
        Self { encoding, definitions: Definitions::new(encoding), buffer, threads, authors, second, inline_frames }
    }

    /// The thread's next event will have this name.
    pub fn name_thread(&mut self, pid: u32, tid: u32, name: String) {
        self.threads.insert(pid, tid, name);
        self.authors[tid as usize % AUTHORS] = Author::default();
    }

    /// For a process that has ended.
    pub fn forget(&mut self, pid: u32) {
        self.threads.forget(pid);
        self.definitions.forget(pid);
    }

    /// Returns the id of the thread's name, if the event is to have it. Readers keep it for the thread's later events.
    #[cold]
    fn introduce(&mut self, pid: u32, tid: u32) -> u32 {
        let fields = [Field::new(Key::number(1), pid), Field::new(Key::number(2), tid)];
        self.authors[tid as usize % AUTHORS] = Author { ids: (pid, tid), fields };
        let Some(name) = self.threads.take_unwritten(pid, tid) else { return 0 };
        let mut maps = Vec::new();
        let id = self.definitions.thread_name(&mut maps, pid, name);
        self.buffer.extend(&maps);
        id
    }

    #[cold]
    fn define_stack(&mut self, pid: u32, stack: u32, frames: &dyn Frames) {
        let mut maps = Vec::new();
        self.definitions.stack(&mut maps, pid, stack, frames);
        self.buffer.extend(&maps);
    }

    /// Adds an event to the record.
    #[inline(always)]
    pub fn event(&mut self, event: &Event, frames: &dyn Frames) {
        let (Event { pid, tid, mut stack, time_ns, address, size, .. }, shape) = (*event, shape(event.kind));
        let is_known = self.authors[tid as usize % AUTHORS].ids == (pid, tid);
        let name = if is_known { 0 } else { self.introduce(pid, tid) };
        match self.encoding {
            _ if stack == 0 => {}
            // The slow way gets a copy, so that this one need not keep the event in memory.
            Encoding::Inline | Encoding::StringIds => return self.event_with_frames(&{ *event }, name, frames),
            // SmartPerf's reader can abort on that.
            Encoding::Addresses if event.kind == EventKind::Unmap => stack = 0,
            _ if self.definitions.has_stack(stack) => {}
            _ => self.define_stack(pid, stack, frames),
        }
        if time_ns.wrapping_sub(self.second.0) >= SECOND_NS {
            self.second = (time_ns - time_ns % SECOND_NS, Field::new(Key::number(1), (time_ns / SECOND_NS) as u32));
        }
        let (author, (second_ns, second)) = (&self.authors[tid as usize % AUTHORS], self.second);
        self.buffer.append_small(
            #[inline(always)]
            |to| {
                let whole = to.open(Key::nested(1));
                to.put(second);
                to.number(Key::number(2), (time_ns - second_ns) & u64::from(u32::MAX));
                let body = to.open(Key::nested(shape.body.into()));
                to.put(author.fields[0]);
                to.put(author.fields[1]);
                to.number(Key::number(3), address);
                if shape.size != 0 {
                    to.small_number(Key::number(shape.size.into()), size);
                }
                if name != 0 {
                    to.small_number(Key::number(shape.thread_name.into()), name.into());
                }
                if stack != 0 {
                    to.small_number(Key::number(shape.stack.into()), stack.into());
                }
                to.close(body);
                to.close(whole);
            },
        );
    }

    #[inline(never)]
    fn event_with_frames(&mut self, event: &Event, name: u32, frames: &dyn Frames) {
        let (Event { pid, tid, stack, time_ns, address, size, .. }, shape) = (*event, shape(event.kind));
        let encode = |fields: &[(u8, u64)]| {
            let mut bytes = Vec::with_capacity(64);
            for (number, value) in fields.iter().filter(|&&(number, value)| number != 0 && value != 0) {
                uint64::encode((*number).into(), value, &mut bytes);
            }
            bytes
        };
        let mut out = Vec::new();
        let define = || self.definitions.inline_frames(&mut out, pid, stack, shape.frames.into(), frames);
        let frames = self.inline_frames.entry((stack, shape.frames)).or_insert_with(define);
        let ids =
            [(1, pid.into()), (2, tid.into()), (3, address), (shape.size, size), (shape.thread_name, name.into())];
        let (body, mut head) = (encode(&ids), encode(&[(1, time_ns / SECOND_NS), (2, time_ns % SECOND_NS)]));
        let begin_message = |number: u8, size: usize, to: &mut Vec<u8>| {
            encode_key(number.into(), WireType::LengthDelimited, to);
            encode_varint(size as u64, to);
        };
        begin_message(shape.body, body.len() + frames.len(), &mut head);
        begin_message(1, head.len() + body.len() + frames.len(), &mut out);
        [&out, &head, &body, frames].into_iter().for_each(|part| self.buffer.extend(part));
    }

    /// Adds one stack's sums.
    pub fn statistics(&mut self, time_ns: u64, sums: RecordStatisticsEvent, frames: &dyn Frames) {
        let mut out = Vec::new();
        self.definitions.stack(&mut out, sums.pid, sums.callstack_id, frames);
        append(&mut out, time_ns, Body::StatisticsEvent(sums));
        self.buffer.extend(&out);
    }

    /// Says that a process is gone, and when it was last seen.
    pub fn exit(&mut self, pid: u32, time_ns: u64) {
        let exit = ProcessExit { pid: pid.cast_signed(), time_ns };
        self.buffer.extend(&BatchNativeHookData { events: Vec::new(), exits: vec![exit] }.encode_to_vec());
    }

    /// Whether it is time to flush.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.buffer.as_slice().len() >= RECORD_BYTES
    }

    /// Gives `write` the record, unless it is empty.
    #[inline(never)]
    pub fn flush(&mut self, write: &mut dyn FnMut(&[u8])) {
        if !self.buffer.as_slice().is_empty() {
            write(self.buffer.as_slice());
            self.buffer.clear();
        }
        if self.inline_frames.len() > MAX_CACHED_STACKS {
            self.inline_frames.clear();
        }
    }

    /// Makes later records stand without earlier ones. Flush first.
    pub fn begin_segment(&mut self) {
        self.definitions.begin_segment();
        self.inline_frames.clear();
        self.threads.begin_segment();
        self.authors = Default::default();
    }
}
