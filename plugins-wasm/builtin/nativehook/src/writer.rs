//! Writes events, to the trace or as text to the config's file.

use std::io::Write;

use hiprofiler_sdk::Output;
use hiprofiler_sdk::heap::{Event, EventKind, Thread};
use rustc_hash::FxHashMap;

use crate::definitions::{Definitions, append, function_name};
use crate::messages::RecordStatisticsEvent;
use crate::messages::native_hook_data::Event as Body;
use crate::settings::Encoding;
use crate::symbols::Symbols;

const RECORD_BYTES: usize = 256 << 10;
const MAX_CACHED_STACKS: usize = 4096;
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

fn shape(kind: EventKind) -> &'static Shape {
    match kind {
        EventKind::Allocate => &Shape { body: 3, size: 4, frames: 5, thread_name: 6, stack: 7, word: "malloc" },
        EventKind::Release => &Shape { body: 4, size: 0, frames: 4, thread_name: 5, stack: 6, word: "free" },
        EventKind::Map => &Shape { body: 5, size: 5, frames: 6, thread_name: 7, stack: 8, word: "mmap" },
        _ => &Shape { body: 6, size: 4, frames: 5, thread_name: 6, stack: 7, word: "munmap" },
    }
}

/// Encodes small fields with no checks for room, which is several times as fast as prost in wasm.
struct Fields {
    bytes: [u8; 128],
    length: usize,
}

impl Fields {
    fn new() -> Self {
        Self { bytes: [0; 128], length: 0 }
    }

    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.bytes[self.length & 127] = value as u8 | 0x80;
            (self.length, value) = (self.length + 1, value >> 7);
        }
        self.bytes[self.length & 127] = value as u8;
        self.length += 1;
    }

    fn number(&mut self, field: u8, value: u64) {
        if field != 0 && value != 0 {
            self.varint(u64::from(field) << 3);
            self.varint(value);
        }
    }

    fn begin_message(&mut self, field: u8, size: usize) {
        self.varint(u64::from(field) << 3 | 2);
        self.varint(size as u64);
    }

    fn as_slice(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

pub struct Writer {
    pub symbols: Symbols,
    output: Output,
    is_text: bool,
    encoding: Encoding,
    definitions: Definitions,
    buffer: Vec<u8>,
    /// By thread: its name, and that name's id once this segment has defined it.
    threads: FxHashMap<u32, (String, u32)>,
    /// By stack and field number.
    inline_frames: FxHashMap<(u32, u8), Vec<u8>>,
}

impl Writer {
    pub fn new(symbols: Symbols, encoding: Encoding, is_text: bool) -> Self {
        let output = if is_text { Output::named("events") } else { Output::main() };
        let (buffer, threads, inline_frames) = Default::default();
        Self {
            symbols,
            output,
            is_text,
            encoding,
            definitions: Definitions::new(encoding),
            buffer,
            threads,
            inline_frames,
        }
    }

    pub fn name_threads(&mut self, threads: Vec<Thread>) {
        self.threads.extend(threads.into_iter().map(|thread| (thread.tid, (thread.name, 0))));
    }

    pub fn event(&mut self, event: &Event) {
        let Event { pid, tid, stack, time_ns, address, size, .. } = *event;
        let shape = shape(event.kind);
        if self.is_text {
            return self.line(format_args!("{};{pid};{tid};{time_ns};{address:#x};{size}", shape.word), stack);
        }
        let (to, mut body) = (&mut self.buffer, Fields::new());
        body.number(1, pid.into());
        body.number(2, tid.into());
        body.number(3, address);
        body.number(shape.size, size);
        if let Some((name, id)) = self.threads.get_mut(&tid) {
            if *id == 0 {
                *id = self.definitions.thread_name(to, pid, name);
            }
            body.number(shape.thread_name, (*id).into());
        }
        let frames: &[u8] = match self.encoding {
            _ if stack == 0 => &[],
            Encoding::Inline | Encoding::StringIds => {
                let encode = || self.definitions.inline_frames(to, pid, stack, shape.frames.into(), &self.symbols);
                self.inline_frames.entry((stack, shape.frames)).or_insert_with(encode)
            }
            // SmartPerf's reader can abort on that.
            Encoding::Addresses if event.kind == EventKind::Unmap => &[],
            Encoding::StackIds | Encoding::Addresses => {
                self.definitions.stack(to, pid, stack, &self.symbols);
                body.number(shape.stack, stack.into());
                &[]
            }
        };
        let (mut head, mut entry) = (Fields::new(), Fields::new());
        head.number(1, time_ns / SECOND_NS);
        head.number(2, time_ns % SECOND_NS);
        head.begin_message(shape.body, body.length + frames.len());
        entry.begin_message(1, head.length + body.length + frames.len());
        for part in [entry.as_slice(), head.as_slice(), body.as_slice(), frames] {
            to.extend_from_slice(part);
        }
        self.flush_when_full();
    }

    pub fn statistics(&mut self, time_ns: u64, sums: &RecordStatisticsEvent) {
        let RecordStatisticsEvent { pid, callstack_id, apply_count, apply_size, release_count, release_size, .. } =
            *sums;
        if self.is_text {
            let word = if sums.r#type == 0 { "malloc" } else { "mmap" };
            let line =
                format_args!("{word}-sums;{pid};{time_ns};{apply_count};{apply_size};{release_count};{release_size}");
            return self.line(line, callstack_id);
        }
        self.definitions.stack(&mut self.buffer, pid, callstack_id, &self.symbols);
        append(&mut self.buffer, time_ns, Body::StatisticsEvent(sums.clone()));
        self.flush_when_full();
    }

    fn line(&mut self, line: std::fmt::Arguments, stack: u32) {
        let _ = writeln!(self.buffer, "{line}");
        for frame in self.symbols.stack(stack).iter().map(|&id| self.symbols.frame(id)) {
            let [function, file] = [&function_name(frame), &frame.file]
                .map(|text| text.replace(|c: char| c == ';' || c.is_control(), "?"));
            let _ = writeln!(self.buffer, "\t{:#x};{function};{file};{:#x}", frame.address, frame.file_address);
        }
        self.flush_when_full();
    }

    fn flush_when_full(&mut self) {
        if self.buffer.len() >= RECORD_BYTES {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        if !self.buffer.is_empty() {
            self.output.write_encoded(&self.buffer);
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
        self.threads.values_mut().for_each(|(_, id)| *id = 0);
    }
}
