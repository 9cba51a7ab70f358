//! The `perf_` tables as Rust values. docs/sql.md says what each column means.

#![expect(missing_docs, reason = "fields are the columns of the same names")]

use hiprofiler_model::{TimeRange, Trace};

/// A row of `perf_event`.
#[derive(Debug, Clone, Copy)]
pub struct Event<'a> {
    pub name: &'a str,
    pub kind: u32,
    pub config: u64,
    pub is_off_cpu: bool,
}

/// A row of `perf_binary`.
#[derive(Debug, Clone)]
pub struct Binary<'a> {
    pub path: &'a str,
    pub build_id: Vec<u8>,
}

/// A row of `perf_sample`.
#[derive(Debug, Clone, Copy)]
pub struct Row<'a> {
    pub ts: i64,
    pub dur: Option<i64>,
    pub event: usize,
    pub event_count: u64,
    pub callchain_id: i64,
    pub cpu: Option<i64>,
    pub pid: i64,
    pub tid: i64,
    pub thread_name: &'a str,
}

/// A row of `perf_callchain`.
#[derive(Debug, Clone, Copy)]
pub struct Call<'a> {
    pub ip: u64,
    pub address: u64,
    /// From the start of the symbol, if there is one.
    pub symbol_offset: Option<u64>,
    pub file_offset: u64,
    /// An index into [`Samples::binaries`].
    pub binary: usize,
    pub function: &'a str,
    pub source_file: &'a str,
    pub line: u32,
    pub is_inlined: bool,
}

/// A trace's stack samples.
#[derive(Debug)]
pub struct Samples<'a> {
    pub trace: &'a Trace,
    pub events: Vec<Event<'a>>,
    pub binaries: Vec<Binary<'a>>,
}

impl<'a> Samples<'a> {
    /// `None` if nothing was being sampled.
    pub fn of(trace: &'a Trace) -> Option<Self> {
        let [name, kind, config, is_off_cpu] = trace.columns("perf_event", ["name", "type", "config", "is_off_cpu"]);
        let events = (0..trace.table("perf_event").rows()).map(|row| Event {
            name: name.text(row).unwrap_or_default(),
            kind: kind.word(row) as u32,
            config: config.word(row).cast_unsigned(),
            is_off_cpu: is_off_cpu.word(row) != 0,
        });
        let [path, build_id] = trace.columns("perf_binary", ["path", "build_id"]);
        let binaries = (0..trace.table("perf_binary").rows()).map(|row| Binary {
            path: path.text(row).unwrap_or_default(),
            build_id: build_id.text(row).and_then(|id| hex::decode(id).ok()).unwrap_or_default(),
        });
        Some(Self { trace, events: events.collect(), binaries: binaries.collect() }).filter(|it| !it.events.is_empty())
    }

    /// A value of `perf_report`.
    pub fn detail(&self, wanted: &str) -> Option<&'a str> {
        let [name, value] = self.trace.columns("perf_report", ["report_type", "report_value"]);
        value.text((0..self.trace.table("perf_report").rows()).find(|&row| name.text(row) == Some(wanted))?)
    }

    /// In time order. Time off the CPU is cut to the range.
    pub fn within(&self, range: TimeRange) -> impl Iterator<Item = Row<'a>> {
        let [ts, dur, event, count, chain] =
            self.trace.columns("perf_sample", ["ts", "dur", "event_type_id", "event_count", "callchain_id"]);
        let [cpu, pid, tid, name] =
            self.trace.columns("perf_sample", ["cpu_id", "process_id", "thread_id", "thread_name"]);
        self.trace.rows_in("perf_sample", range).filter_map(move |row| {
            let row = Row {
                ts: ts.word(row),
                dur: dur.int(row),
                event: event.word(row) as usize,
                event_count: count.word(row).cast_unsigned(),
                callchain_id: chain.word(row),
                cpu: cpu.int(row),
                pid: pid.word(row),
                tid: tid.word(row),
                thread_name: name.text(row).unwrap_or_default(),
            };
            if !self.events[row.event].is_off_cpu || row.dur.is_none() {
                return range.contains(row.ts).then_some(row);
            }
            range.clip(row.ts, row.dur).map(|part| Row { ts: part.from, dur: Some(part.duration()), ..row })
        })
    }

    /// Reads a call chain by its id, innermost first.
    pub fn chains(&self) -> impl Fn(i64) -> Vec<Call<'a>> + use<'a> {
        let columns = |names| self.trace.columns("perf_callchain", names);
        let [chain, ip, address, in_symbol, offset] =
            columns(["callchain_id", "ip", "vaddr_in_file", "offset_to_vaddr", "file_offset"]);
        let [binary, function, source, line, is_inlined] =
            columns(["file_id", "function", "source_file", "line_number", "is_inlined"]);
        move |id| {
            let calls = chain.rows_within(id..=id).rev().map(|row| Call {
                ip: ip.word(row).cast_unsigned(),
                address: address.word(row).cast_unsigned(),
                symbol_offset: in_symbol.int(row).map(i64::cast_unsigned),
                file_offset: offset.word(row).cast_unsigned(),
                binary: binary.word(row) as usize,
                function: function.text(row).unwrap_or_default(),
                source_file: source.text(row).unwrap_or_default(),
                line: line.int(row).unwrap_or(0) as u32,
                is_inlined: is_inlined.word(row) != 0,
            });
            calls.collect()
        }
    }
}

impl Call<'_> {
    /// Whether it is in a 64-bit kernel's half of the addresses.
    pub fn is_in_kernel(&self) -> bool {
        self.ip >> 63 == 1
    }
}
