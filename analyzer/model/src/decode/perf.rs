//! Samples with stacks, from perf.data or from the pieces of one that a killed capture has left among its records.

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result};
use hiprofiler_columns::{Layout, NULL, Word, Writer};
use hiprofiler_htrace::Stamp;
use hiprofiler_perf_data::Assembler;
use hiprofiler_recording::{Place, Recording};
use hiprofiler_text::for_terminal;
use rustc_hash::FxHashMap;

use super::Output;
use crate::ledger::Skip;
use crate::queue::Item;

const SOURCE: &str = "perf.data";
pub const TABLES: [&str; 8] = [
    "perf_sample",
    "perf_callchain",
    "perf_thread",
    "perf_files",
    "perf_report",
    "perf_event",
    "perf_binary",
    "perf_gap",
];

#[derive(Default)]
pub struct Perf {
    /// On the boot clock, for the part that is being read. A killed capture has only its start here.
    pub capture_end_ns: u64,
    symfs: Vec<PathBuf>,
    recording: Recording,
    /// By the name of their records, with the data so far.
    pieces: FxHashMap<String, (Assembler, Vec<u8>)>,
}

impl Perf {
    pub fn new(symfs: &[PathBuf]) -> Self {
        Self { symfs: symfs.into(), ..Self::default() }
    }

    pub fn file(&mut self, part: &str, source: &mut dyn Read, out: &mut Output) -> Result<()> {
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes)?;
        self.recording.add(&bytes, &self.symfs).with_context(|| format!("{} cannot be read", for_terminal(part)))?;
        self.end_open_waits(out);
        Ok(())
    }

    /// A damaged section costs the samples, and not the rest of the trace.
    pub fn section(&mut self, source: &mut dyn Read, out: &mut Output) {
        if let Err(error) = self.file("the perf.data section", source, out) {
            out.facts.ledger.warn(format!("{error:#}"));
            out.skip(SOURCE, Skip::Invalid, "sections", "they are damaged");
        }
    }

    /// A sleeping thread makes no records, so its wait goes on past the last one.
    fn end_open_waits(&mut self, out: &mut Output) {
        let Recording { open_waits, knows_its_end, samples, events, .. } = &mut self.recording;
        for index in open_waits.drain(..) {
            let sample = &mut samples[index];
            if let Some(clock_id) = events.values()[sample.event as usize].clock_id {
                let left_ns = out.time_of(Stamp { clock_id, time_ns: sample.time_ns }).cast_unsigned();
                if !*knows_its_end {
                    sample.duration_ns = sample.duration_ns.max(Some(self.capture_end_ns.saturating_sub(left_ns)));
                }
                let end_ns = left_ns.saturating_add(sample.duration_ns.unwrap_or(0));
                out.facts.waits_end_ts = out.facts.waits_end_ts.max(Some(amount(end_ns)));
            }
        }
    }

    pub fn piece(&mut self, name: &str, piece: &[u8]) -> Option<()> {
        let (assembler, data) = self.pieces.entry(name.into()).or_default();
        assembler.add(piece).ok().map(|mut records| data.append(&mut records))
    }

    /// Joins the pieces so far, since those of another part of a split capture begin anew.
    pub fn join_pieces(&mut self, out: &mut Output) {
        for (assembler, data) in std::mem::take(&mut self.pieces).into_values().filter(|pieces| !pieces.0.is_empty()) {
            self.section(&mut [assembler.head(), data, assembler.tail()].concat().as_slice(), out);
        }
    }

    /// Our receipts count the lost samples too, so `has_receipt` leaves that to them.
    pub fn finish(mut self, has_receipt: bool, out: &mut Output) {
        self.join_pieces(out);
        let recording = self.recording;
        recording.warnings.iter().for_each(|warning| out.facts.ledger.warn(warning.clone()));
        if !has_receipt {
            out.facts.ledger.lose(SOURCE, Some(recording.lost), "samples", "the kernel's buffer overflowed");
        }
        write_samples(&recording, out);
        write_gaps(&recording, out);
        write_chains(&recording, &out.writer);
        write_details(&recording, &out.writer);
    }
}

fn word(value: u64) -> Word {
    value.cast_signed()
}

/// Small enough for sums of a few not to overflow.
fn amount(value: u64) -> Word {
    value.min(1 << 61).cast_signed()
}

fn write_samples(recording: &Recording, out: &mut Output) {
    let layout = Layout::new("perf_sample").row_number("id").ints("ts callchain_id timeStamp thread_id event_count");
    let layout = layout.ints("event_type_id timestamp_trace cpu_id").texts("thread_state").ints("dur process_id");
    let table = out.add_table(layout.texts("thread_name"));
    let names: Vec<Word> = recording.threads.values().iter().map(|thread| out.writer.text(&thread.name)).collect();
    let states =
        ["Running", "Suspend"].map(|state| if recording.samples.is_empty() { NULL } else { out.writer.text(state) });
    for sample in &recording.samples {
        let (event, thread) =
            (&recording.events.values()[sample.event as usize], &recording.threads.values()[sample.thread as usize]);
        let time_ns = amount(sample.time_ns).cast_unsigned();
        let ts = event.clock_id.map_or(amount(time_ns), |clock_id| out.time_of(Stamp { clock_id, time_ns }));
        let words = &[
            sample.stack.into(),
            amount(time_ns),
            thread.tid,
            amount(sample.period),
            sample.event.into(),
            ts,
            sample.cpu.map_or(NULL, Word::from),
            states[usize::from(event.is_off_cpu)],
            sample.duration_ns.map_or(NULL, amount),
            thread.pid,
            names[sample.thread as usize],
        ];
        out.queue.push(ts, Item::Row { table, words });
    }
}

fn write_gaps(recording: &Recording, out: &mut Output) {
    let mut rows = Vec::new();
    for gap in &recording.gaps {
        let (clock_id, time_ns) =
            (recording.events.values()[gap.event as usize].clock_id, amount(gap.from_ns).cast_unsigned());
        let ts = clock_id.map_or(amount(time_ns), |clock_id| out.time_of(Stamp { clock_id, time_ns }));
        rows.push([ts, amount(gap.to_ns - gap.from_ns), gap.cpu.map_or(NULL, Word::from), amount(gap.samples)]);
    }
    rows.sort_unstable();
    let mut table = out.writer.table(Layout::new("perf_gap").ints("ts dur cpu samples"));
    rows.iter().for_each(|row| _ = table.push(row));
}

fn write_chains(recording: &Recording, writer: &Writer) {
    let files = Layout::new("perf_files").row_number("id").ints("file_id serial_id").texts("symbol path");
    let (mut files, binaries) = (writer.table(files), recording.binaries.values());
    let mut serials = vec![FxHashMap::<Word, Word>::default(); binaries.len()];
    // For each place, its rows from the outermost function to the innermost inlined one.
    let rows_of = |Place { address, binary, offset, name }: &Place| -> Vec<[Word; 12]> {
        let (path, serials) = (&binaries[*binary as usize].path, &mut serials[*binary as usize]);
        let unnamed = || format!("{}+{:#x}", path.rsplit('/').next().unwrap_or_default(), name.address);
        let symbol = writer.text(name.symbol.as_ref().map_or_else(unnamed, |symbol| symbol.name.clone()));
        let in_symbol = name.symbol.as_ref().map_or(NULL, |symbol| amount(name.address.saturating_sub(symbol.address)));
        let lines = name.lines.iter().rev().map(Some).chain(name.lines.is_empty().then_some(None));
        let row = |(depth, line): (usize, Option<&hiprofiler_recording::Line>)| {
            let is_named = line.filter(|line| !line.function.is_empty() && (depth > 0 || name.symbol.is_none()));
            let (function, next) = (is_named.map_or(symbol, |line| writer.text(&line.function)), serials.len() as Word);
            let serial = *serials.entry(function).or_insert_with(|| {
                files.push(&[(*binary).into(), next, function, writer.text(path)]);
                next
            });
            let source = line.filter(|line| !line.file.is_empty()).map_or(NULL, |line| writer.text(&line.file));
            let number = line.filter(|line| line.line != 0).map_or(NULL, |line| line.line.into());
            let (ip, binary, is_inlined) = (word(*address), Word::from(*binary), Word::from(depth > 0));
            [
                ip,
                word(name.address),
                in_symbol,
                binary,
                serial,
                function,
                source,
                number,
                word(*offset),
                is_inlined,
                function,
                source,
            ]
        };
        lines.enumerate().map(row).collect()
    };
    let rows: Vec<_> = recording.places.iter().map(rows_of).collect();

    let layout =
        Layout::new("perf_callchain").row_number("id").ints("callchain_id depth ip vaddr_in_file offset_to_vaddr");
    let layout = layout.ints("file_id symbol_id name source_file_id line_number file_offset is_inlined");
    let mut chains = writer.table(layout.texts("function source_file"));
    for (id, places) in (0..).zip(recording.stacks.values()) {
        for (depth, row) in (0..).zip(places.iter().rev().flat_map(|&place| &rows[place as usize])) {
            chains.push_parts(&[id, depth], row);
        }
    }
}

fn write_details(recording: &Recording, writer: &Writer) {
    let mut threads =
        writer.table(Layout::new("perf_thread").row_number("id").ints("thread_id process_id").texts("thread_name"));
    // One row for each thread, with its last name, so that a join does not repeat samples.
    let latest = recording.threads.values().iter().map(|thread| ((thread.tid, thread.pid), &thread.name));
    for ((tid, pid), name) in latest.collect::<std::collections::BTreeMap<_, _>>() {
        threads.push(&[tid, pid, writer.text(name)]);
    }

    let mut events =
        writer.table(Layout::new("perf_event").row_number("id").texts("name").ints("type config is_off_cpu"));
    // The events come first, since `event_type_id` is an `id` of this table too.
    let mut report = writer.table(Layout::new("perf_report").row_number("id").texts("report_type report_value"));
    for event in recording.events.values() {
        events.push(&[writer.text(&event.name), event.kind.into(), word(event.config), event.is_off_cpu.into()]);
        report.push(&[writer.text("config_name"), writer.text(&event.name)]);
    }
    recording
        .details
        .values()
        .iter()
        .for_each(|(name, value)| _ = report.push(&[writer.text(name), writer.text(value)]));

    let mut binaries = writer.table(Layout::new("perf_binary").row_number("file_id").texts("path build_id"));
    for binary in recording.binaries.values() {
        binaries.push(&[writer.text(&binary.path), writer.text(hex::encode(&binary.build_id))]);
    }
}
