//! Writes events in the way that the capture and the config want.

use hiprofiler_sdk::heap::{Event, EventKind, Thread};
use hiprofiler_sdk::host::{self, Clocks};
use hiprofiler_sdk::{Output, stacks};
use hiprofiler_upstream::heap::messages::{NativeHookConfig, RecordStatisticsEvent};
use hiprofiler_upstream::heap::{self as upstream, Encoding};

use crate::columns::Columns;
use crate::settings::Mode;
use crate::symbols::Symbols;
use crate::text;

const TEXT_RECORD_BYTES: usize = 256 << 10;

enum Way {
    Columns(Box<Columns>),
    /// Also for sums, which the stack model does not have.
    Upstream(Box<upstream::Writer>),
    Text(String),
}

pub struct Writer {
    pub symbols: Symbols,
    way: Way,
    output: Output,
    /// From the real clock to that of the output.
    clock_shift_ns: u64,
}

impl Writer {
    pub fn new(symbols: Symbols, config: &NativeHookConfig, mode: Mode, now: &Clocks) -> Self {
        let configured = match upstream::clock_id(&config.clock) {
            0 => now.real,
            1 => now.monotonic,
            4 => now.monotonic_raw,
            _ => now.boot,
        };
        let (way, output, clock) = if config.save_file {
            (Way::Text(String::new()), Output::named("events"), configured)
        } else if host::wants_compact() && !matches!(mode, Mode::Statistics { .. }) {
            (Way::Columns(Box::default()), Output::named("stacks"), now.boot)
        } else {
            (Way::Upstream(upstream::Writer::new(Encoding::of(config)).into()), Output::main(), configured)
        };
        Self { symbols, way, output, clock_shift_ns: clock.wrapping_sub(now.real) }
    }

    pub fn name_threads(&mut self, threads: Vec<Thread>) {
        for Thread { pid, tid, name } in threads {
            match &mut self.way {
                Way::Columns(columns) => columns.name_thread(pid, tid, name),
                Way::Upstream(writer) => writer.name_thread(pid, tid, name),
                Way::Text(_) => {}
            }
        }
    }

    pub fn forget(&mut self, pid: u32) {
        self.symbols.forget(pid);
        match &mut self.way {
            Way::Columns(columns) => columns.names.forget(pid),
            Way::Upstream(writer) => writer.forget(pid),
            Way::Text(_) => {}
        }
    }

    #[inline(always)]
    pub fn event(&mut self, &Event { kind, pid, tid, stack, time_ns, address, size }: &Event) {
        let kind = match kind {
            EventKind::Allocate => stacks::EventKind::Allocate,
            EventKind::Release => stacks::EventKind::Release,
            EventKind::Map => stacks::EventKind::Map,
            _ => stacks::EventKind::Unmap,
        };
        let event = upstream::Event {
            kind,
            pid,
            tid,
            stack,
            time_ns: time_ns.wrapping_add(self.clock_shift_ns),
            address,
            size,
        };
        match &mut self.way {
            Way::Columns(columns) => columns.event(&event, &self.symbols),
            Way::Upstream(writer) => writer.event(&event, &self.symbols),
            Way::Text(to) => text::event(to, event, &self.symbols),
        }
        self.flush_when_full();
    }

    pub fn statistics(&mut self, time_ns: u64, sums: RecordStatisticsEvent) {
        let time_ns = time_ns.wrapping_add(self.clock_shift_ns);
        match &mut self.way {
            Way::Columns(_) => {}
            Way::Upstream(writer) => writer.statistics(time_ns, sums, &self.symbols),
            Way::Text(to) => text::sums(to, time_ns, &sums, &self.symbols),
        }
        self.flush_when_full();
    }

    pub fn exit(&mut self, pid: u32, seen_ns: u64) {
        let (kind, time_ns) = (stacks::EventKind::ProcessExit, seen_ns.wrapping_add(self.clock_shift_ns));
        let event = upstream::Event { kind, pid, tid: pid, stack: 0, time_ns, address: 0, size: 0 };
        match &mut self.way {
            Way::Columns(columns) => columns.event(&event, &self.symbols),
            Way::Upstream(writer) => writer.exit(pid, time_ns),
            Way::Text(_) => {}
        }
    }

    #[inline(always)]
    fn flush_when_full(&mut self) {
        let is_full = match &self.way {
            Way::Columns(columns) => columns.is_full(),
            Way::Upstream(writer) => writer.is_full(),
            Way::Text(text) => text.len() >= TEXT_RECORD_BYTES,
        };
        if is_full {
            self.flush();
        }
    }

    #[inline(never)]
    pub fn flush(&mut self) {
        let write = &mut |record: &[u8]| self.output.write_encoded(record);
        match &mut self.way {
            Way::Columns(columns) => columns.flush(write),
            Way::Upstream(writer) => writer.flush(write),
            Way::Text(text) if text.is_empty() => {}
            Way::Text(text) => write(std::mem::take(text).as_bytes()),
        }
    }

    pub fn begin_segment(&mut self) {
        self.flush();
        match &mut self.way {
            Way::Columns(columns) => columns.begin_segment(),
            Way::Upstream(writer) => writer.begin_segment(),
            Way::Text(_) => {}
        }
    }
}
