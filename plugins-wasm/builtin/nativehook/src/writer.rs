//! Writes events, to the trace or as text to the config's file.

use std::fmt::Write;

use hiprofiler_sdk::Output;
use hiprofiler_sdk::heap::{Event, EventKind, Thread};
use hiprofiler_sdk::wire::{Buffer, Field, Key};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, uint64};
use rustc_hash::FxHashMap;

use crate::definitions::{Definitions, append, function_name};
use crate::messages::native_hook_data::Event as Body;
use crate::messages::{BatchNativeHookData, ProcessExit, RecordStatisticsEvent};
use crate::settings::Encoding;
use crate::symbols::Symbols;
use crate::thread_names::ThreadNames;

const RECORD_BYTES: usize = 256 << 10;
const MAX_CACHED_STACKS: usize = 4096;
const AUTHORS: usize = 32;
const SECOND_NS: u64 = 1_000_000_000;

/// The numbers of an event's field in `NativeHookData`, and of its own fields. Zero where it has none.
struct Shape {
    body: u8,
    size: u8,
    frames: u8,
    thread_name: u8,
    stack: u8,
    word: &'static str,
}

#[inline(always)]
fn shape(kind: EventKind) -> &'static Shape {
    match kind {
        EventKind::Allocate => &Shape { body: 3, size: 4, frames: 5, thread_name: 6, stack: 7, word: "malloc" },
        EventKind::Release => &Shape { body: 4, size: 0, frames: 4, thread_name: 5, stack: 6, word: "free" },
        EventKind::Map => &Shape { body: 5, size: 5, frames: 6, thread_name: 7, stack: 8, word: "mmap" },
        _ => &Shape { body: 6, size: 4, frames: 5, thread_name: 6, stack: 7, word: "munmap" },
    }
}

/// The fields that a thread's events share.
#[derive(Clone, Copy, Default)]
struct Author {
    ids: (u32, u32),
    fields: [Field; 2],
}

pub struct Writer {
    pub symbols: Symbols,
    output: Output,
    is_text: bool,
    encoding: Encoding,
    /// From the real clock to the config's.
    clock_shift_ns: u64,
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
    pub fn new(symbols: Symbols, encoding: Encoding, is_text: bool, clock_shift_ns: u64) -> Self {
        let output = if is_text { Output::named("events") } else { Output::main() };
        let (buffer, threads, authors, second, inline_frames) = Default::default();
        let definitions = Definitions::new(encoding);
        Self {
            symbols,
            output,
            is_text,
            encoding,
            clock_shift_ns,
            definitions,
            buffer,
            threads,
            authors,
            second,
            inline_frames,
        }
    }

    pub fn name_threads(&mut self, threads: Vec<Thread>) {
        for Thread { pid, tid, name } in threads {
            self.threads.insert(pid, tid, name);
            self.authors[tid as usize % AUTHORS] = Author::default();
        }
    }

    pub fn forget(&mut self, pid: u32) {
        self.threads.forget(pid);
        self.symbols.forget(pid);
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
    fn define_stack(&mut self, pid: u32, stack: u32) {
        let mut maps = Vec::new();
        self.definitions.stack(&mut maps, pid, stack, &self.symbols);
        self.buffer.extend(&maps);
    }

    #[inline(always)]
    pub fn event(&mut self, event: &Event) {
        let (Event { pid, tid, mut stack, address, size, .. }, shape) = (*event, shape(event.kind));
        let time_ns = event.time_ns.wrapping_add(self.clock_shift_ns);
        // The slow ways get copies, so that this one need not keep the event in memory.
        if self.is_text {
            return self.event_as_text(&{ *event }, time_ns);
        }
        let is_known = self.authors[tid as usize % AUTHORS].ids == (pid, tid);
        let name = if is_known { 0 } else { self.introduce(pid, tid) };
        match self.encoding {
            _ if stack == 0 => {}
            Encoding::Inline | Encoding::StringIds => return self.event_with_frames(&{ *event }, time_ns, name),
            // SmartPerf's reader can abort on that.
            Encoding::Addresses if event.kind == EventKind::Unmap => stack = 0,
            _ if self.definitions.has_stack(stack) => {}
            _ => self.define_stack(pid, stack),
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
        self.flush_when_full();
    }

    #[inline(never)]
    fn event_as_text(&mut self, &Event { kind, pid, tid, stack, address, size, .. }: &Event, time_ns: u64) {
        self.line(format_args!("{};{pid};{tid};{time_ns};{address:#x};{size}", shape(kind).word), stack);
    }

    #[inline(never)]
    fn event_with_frames(&mut self, event: &Event, time_ns: u64, name: u32) {
        let (Event { pid, tid, stack, address, size, .. }, shape) = (*event, shape(event.kind));
        let encode = |fields: &[(u8, u64)]| {
            let mut bytes = Vec::with_capacity(64);
            for (number, value) in fields.iter().filter(|&&(number, value)| number != 0 && value != 0) {
                uint64::encode((*number).into(), value, &mut bytes);
            }
            bytes
        };
        let mut out = Vec::new();
        let define = || self.definitions.inline_frames(&mut out, pid, stack, shape.frames.into(), &self.symbols);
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
        self.flush_when_full();
    }

    pub fn statistics(&mut self, time_ns: u64, sums: RecordStatisticsEvent) {
        let RecordStatisticsEvent { pid, callstack_id, apply_count, apply_size, release_count, release_size, .. } =
            sums;
        let time_ns = time_ns.wrapping_add(self.clock_shift_ns);
        if self.is_text {
            let word = if sums.r#type == 0 { "malloc" } else { "mmap" };
            let line =
                format_args!("{word}-sums;{pid};{time_ns};{apply_count};{apply_size};{release_count};{release_size}");
            return self.line(line, callstack_id);
        }
        let mut out = Vec::new();
        self.definitions.stack(&mut out, pid, callstack_id, &self.symbols);
        append(&mut out, time_ns, Body::StatisticsEvent(sums));
        self.buffer.extend(&out);
        self.flush_when_full();
    }

    pub fn exit(&mut self, pid: u32, seen_ns: u64) {
        if !self.is_text {
            let exit = ProcessExit { pid: pid.cast_signed(), time_ns: seen_ns.wrapping_add(self.clock_shift_ns) };
            self.buffer.extend(&BatchNativeHookData { events: Vec::new(), exits: vec![exit] }.encode_to_vec());
        }
    }

    #[inline(never)]
    fn line(&mut self, line: std::fmt::Arguments, stack: u32) {
        let mut text = format!("{line}\n");
        for frame in self.symbols.stack(stack).iter().map(|&id| self.symbols.frame(id)) {
            let [function, file] = [&*function_name(frame), &*frame.file]
                .map(|text| text.replace(|c: char| c == ';' || c.is_control(), "?"));
            let _ = writeln!(text, "\t{:#x};{function};{file};{:#x}", frame.address, frame.file_address);
        }
        self.buffer.extend(text.as_bytes());
        self.flush_when_full();
    }

    #[inline(always)]
    fn flush_when_full(&mut self) {
        if self.buffer.as_slice().len() >= RECORD_BYTES {
            self.flush();
        }
    }

    #[inline(never)]
    pub fn flush(&mut self) {
        if !self.buffer.as_slice().is_empty() {
            self.output.write_encoded(self.buffer.as_slice());
            self.buffer.clear();
        }
        if self.inline_frames.len() > MAX_CACHED_STACKS {
            self.inline_frames.clear();
        }
    }

    pub fn begin_segment(&mut self) {
        self.flush();
        self.definitions.begin_segment();
        self.inline_frames.clear();
        self.threads.begin_segment();
        self.authors = Default::default();
    }
}
