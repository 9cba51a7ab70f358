//! The first pass: from records and lines to items on the queue.

mod breaks;
mod ftrace;
pub mod heap;
mod memory;
mod message;
mod output;
pub mod perf_data;
mod plugin;
mod receipts;
mod stacks;
mod system;
mod text;

use std::collections::BTreeMap;
use std::io::{BufRead, Read};
use std::path::{Path, PathBuf};

use anyhow::Result;
use hiprofiler_columns::{Sorter, Writer};
use hiprofiler_htrace::{Clocks, Envelope, Header, SectionKind, Stamp};
use hiprofiler_perf_data::PIECE_MESSAGE;
use hiprofiler_protos::record_name;
use hiprofiler_reader::{Damage, Record, Schemas, Undecodable, Visitor, is_too_heavy};
use hiprofiler_stack_format::MESSAGE as STACKS_MESSAGE;
use hiprofiler_upstream::kernel;

pub use self::output::Facts;
use self::output::Output;
pub use self::plugin::live;
use crate::declare::layout;
use crate::ledger::Skip;
use crate::names::Names;
use crate::queue::Queue;
use crate::series::KERNEL_SOURCES;
use crate::tables;

/// These fill the stack model's tables, and get none of their own.
const OF_STACKS: [&str; 3] = [STACKS_MESSAGE, PIECE_MESSAGE, heap::MESSAGE];
/// These get a table for each kind of event in them.
const OF_KERNEL_EVENTS: [&str; 3] = [hiprofiler_kernel_events::MESSAGE, kernel::MESSAGE, kernel::GENERIC_MESSAGE];

pub struct Decoder {
    out: Output,
    schemas: Schemas,
    has_wrong_digest: bool,
    /// Damage is reported by itself, and explains a wrong digest.
    is_damaged: bool,
    /// By plugin.
    ftrace: BTreeMap<String, ftrace::Ftrace>,
    heap: heap::Heap,
    perf: perf_data::PerfData,
    stacks: stacks::Streams,
    system: system::System,
    plugins: plugin::Plugins,
    receipts: receipts::Receipts,
    /// The time of the latest record that had one, for those that have none.
    latest_ts: i64,
}

impl Decoder {
    pub fn new(writer: &Writer, sorter: Sorter, scratch_folder: &Path, symfs: &[PathBuf]) -> Self {
        let mut out = Output {
            writer: writer.clone(),
            queue: Queue(sorter),
            facts: Facts::default(),
            stacks: stacks::StackTables::default(),
            samples_table: 0,
            scratch_folder: scratch_folder.into(),
            table_names: Names::default(),
            clocks: Clocks::default(),
            sources: stacks::Sources::new(symfs),
            breaks: breaks::Breaks::default(),
        };
        out.samples_table = out.add_table(layout::<tables::StackSample>(writer));
        let (system, receipts) = (system::System::new(&mut out), receipts::Receipts::default());
        let (schemas, has_wrong_digest, is_damaged, ftrace, stacks) = Default::default();
        let plugins = plugin::Plugins::new(system.log, &mut out);
        let (heap, perf) = (heap::Heap::default(), perf_data::PerfData::new(symfs));
        Self {
            out,
            schemas,
            has_wrong_digest,
            is_damaged,
            ftrace,
            heap,
            perf,
            stacks,
            system,
            plugins,
            receipts,
            latest_ts: 0,
        }
    }

    pub fn perf_folder(&mut self, files: &[PathBuf]) -> Result<()> {
        self.perf.folder(files, &mut self.out)
    }

    pub fn finish(mut self) -> Result<(Queue, Facts)> {
        // Our receipts count the same losses as the kernel's statistics, and more.
        if !self.receipts.has_one() {
            self.ftrace.iter().for_each(|(plugin, it)| it.report_losses(plugin, &mut self.out.facts.ledger));
        }
        // Upstream writes no receipts, and often a wrong digest. A capture that is under way has none yet.
        if self.receipts.is_final() && self.has_wrong_digest && !self.is_damaged {
            self.out.facts.ledger.warn("the trace's digest is wrong, so it has changed since it was written".into());
        }
        self.perf.finish(self.receipts.has_one(), &mut self.out)?;
        self.stacks.finish(&mut self.out);
        self.heap.finish(&mut self.out);
        self.out.facts.failed = self.receipts.failed().map(String::from).collect();
        if self.ftrace.keys().any(|plugin| self.out.facts.failed.contains(plugin)) {
            self.out.facts.failed.extend(KERNEL_SOURCES.map(String::from));
        }
        self.receipts.finish(&mut self.out);
        self.out.breaks.finish(&mut self.out.queue);
        self.out.facts.monotonic_offset_ns = self.out.time_of(Stamp { clock_id: 1, time_ns: 0 });
        self.out.stacks.finish(&self.out.writer);
        Ok((self.out.queue, self.out.facts))
    }

    fn decode(&mut self, envelope: &Envelope<'_>) -> Result<(), Undecodable> {
        let malformed = || Undecodable::Misfit(String::new());
        let (out, message) = (&mut self.out, self.schemas.message_of(envelope.name));
        let kind = message.as_ref().map(|message| message.full_name());
        let plugin = envelope.name.split_once('.').map_or(envelope.name, |(plugin, _stream)| plugin);
        match envelope.name {
            record_name::SCHEMA => {
                self.receipts.expect_one();
                for record in self.schemas.learn(envelope.data)? {
                    let is_plain = |name: &str| !OF_STACKS.contains(&name) && !OF_KERNEL_EVENTS.contains(&name);
                    if let Some(message) = self.schemas.message_of(&record).filter(|it| is_plain(it.full_name())) {
                        self.plugins.declare(&record, &message, out);
                    }
                }
                Ok(())
            }
            record_name::RECEIPT => {
                self.receipts.receipt(envelope.data, &mut out.facts.ledger).ok_or_else(malformed)?;
                if self.receipts.is_final() {
                    out.interrupt("capture", "one capture had ended, and the next had not begun");
                }
                Ok(())
            }
            record_name::GAP => {
                let gap = self.receipts.gap(envelope.data).ok_or_else(malformed)?;
                if gap.plugin == record_name::WHOLE_FILE {
                    out.damage(gap.bytes);
                }
                let streams = self.schemas.messages_of(&gap.plugin);
                if streams.iter().any(|message| OF_KERNEL_EVENTS.contains(&message.full_name())) {
                    out.interrupt(&gap.plugin, &gap.cause);
                }
                Ok(())
            }
            name if name.ends_with(record_name::CONFIG_SUFFIX) && envelope.stamp.is_none() => {
                if let (Some(plugin), Some(heap::CONFIG_MESSAGE)) =
                    (name.strip_suffix(record_name::CONFIG_SUFFIX), kind)
                {
                    self.heap.config(plugin, envelope.data);
                }
                self.receipts.config(name, self.schemas.decode(envelope).ok().as_ref(), out);
                Ok(())
            }
            _ if let Some(message) = message.as_ref().filter(|it| OF_KERNEL_EVENTS.contains(&it.full_name())) => self
                .ftrace
                .entry(plugin.into())
                .or_default()
                .record(plugin, message, envelope.data, out)
                .ok_or_else(malformed),
            name if kind == Some(heap::MESSAGE) => self.heap.record(name, envelope.data, out).ok_or_else(malformed),
            name if kind == Some(PIECE_MESSAGE) => self.perf.piece(name, envelope.data, out).ok_or_else(malformed),
            name if kind == Some(STACKS_MESSAGE) => {
                let is_light = message.as_ref().is_some_and(|message| !is_too_heavy(message, envelope.data));
                is_light.then(|| self.stacks.record(name, envelope.data, out)).flatten().ok_or_else(malformed)
            }
            name => {
                let message = self.schemas.decode(envelope)?;
                self.latest_ts = envelope.stamp.map_or(self.latest_ts, |stamp| out.time_of(stamp));
                self.system.record(plugin, &message, self.latest_ts, out);
                self.plugins.record(name, &message, self.latest_ts, out);
                Ok(())
            }
        }
    }
}

impl Visitor for Decoder {
    fn section(&mut self, header: &Header) -> Result<()> {
        if header.kind == SectionKind::Records {
            self.perf.join_pieces(&mut self.out)?;
            self.receipts.begin_file(header);
            self.out.clocks = header.clocks;
            self.perf.capture_end_ns = header.clocks.boot.saturating_add(header.duration_ns);
            self.latest_ts = self.latest_ts.max(header.clocks.boot.cast_signed());
        }
        Ok(())
    }

    fn section_end(&mut self, matches_digest: bool) {
        self.has_wrong_digest |= !matches_digest;
    }

    fn parts_ended(&mut self) {
        self.receipts.is_ended = false;
    }

    fn ended(&mut self, duration_ns: u64) {
        self.receipts.is_ended = duration_ns != 0;
        self.perf.capture_end_ns = self.out.clocks.boot.saturating_add(duration_ns);
    }

    fn record(&mut self, Record { envelope, at, .. }: Record<'_>) -> Result<()> {
        match self.decode(&envelope) {
            Ok(()) => {}
            Err(Undecodable::NoSchema) => {
                self.out.skip(envelope.name, Skip::Unsupported, "records", "the trace has no schema for them");
            }
            Err(Undecodable::Misfit(why)) => {
                let why = if why.is_empty() { why } else { format!(": {}", hiprofiler_text::for_terminal(&why)) };
                self.out.facts.ledger.warn(format!("at {at}, a record does not fit its schema{why}"));
                self.out.skip(envelope.name, Skip::Invalid, "records", "they do not fit their schema");
            }
        }
        self.perf.check()?;
        Ok(self.out.check()?)
    }

    fn payload(&mut self, header: &Header, payload: &mut dyn Read) -> Result<()> {
        match header.kind {
            SectionKind::PerfData => self.perf.section(&header.plugin, payload, &mut self.out)?,
            _ => self.out.skip(&header.plugin, Skip::Unsupported, "sections", "this version does not read them"),
        }
        Ok(())
    }

    fn perf_data(&mut self, part: &str, data: &mut dyn Read) -> Result<()> {
        self.perf.file(part, data, &mut self.out)
    }

    fn text(&mut self, part: &str, text: &mut dyn BufRead) -> Result<()> {
        text::read(part, text, &mut self.out)
    }

    fn damage(&mut self, damage: Damage<'_>) {
        self.is_damaged = true;
        self.out.facts.ledger.warn(damage.to_string());
        self.out.damage(damage.skipped);
    }

    fn warning(&mut self, text: String) {
        self.out.facts.ledger.warn(text);
    }
}
