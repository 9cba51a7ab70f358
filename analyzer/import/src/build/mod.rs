//! The second pass: from items in time order to rows.

mod batches;
mod builder;
mod by_number;
mod frames;
mod heap;
mod irq;
mod kernel;
mod lanes;
mod markers;
mod meaning;
mod raw;
mod sched;
mod slices;
mod spans;
mod threads;
mod tracks;

use hiprofiler_columns::{TableWriter, Word, Writer};
use rustc_hash::FxHashMap;

pub use self::batches::Batches;
pub use self::builder::Builder;
pub use self::irq::SOFTIRQS;
use self::meaning::Meaning;
pub use self::raw::COMMON_COLUMNS;
use self::tracks::Owner;
use crate::declare::begin;
use crate::decode::Facts;
use crate::ledger::{Dating, Skip};
use crate::queue::{Context, Item};
use crate::series::Home;
use crate::tables;
use crate::time::TimeRange;

impl Builder {
    pub fn new(writer: &Writer, facts: Facts) -> (Self, Batches) {
        let frames = frames::Frames::new(facts.monotonic_offset_ns);
        let Facts {
            kinds,
            series,
            tables,
            plugin_tables,
            mut symbols,
            comms,
            heap,
            waits_end_ts,
            failed,
            whole_span,
            ledger,
            ..
        } = facts;
        symbols.sort_by_key(|symbol| symbol.0);
        symbols.dedup_by_key(|symbol| symbol.0);
        let sees_births = ["task_newtask", "sched_process_fork", "sched_wakeup_new"].iter().any(|name| kinds.has(name));
        let builder = Self {
            writer: writer.clone(),
            ledger,
            span: whole_span,
            waits_end_ts,
            threads: threads::Threads::new(writer, sees_births && whole_span.is_none()),
            sched: sched::Sched::new(writer),
            slices: slices::Slices::new(writer),
            frames,
            spans: spans::Spans::new(failed, kinds.has("sched_switch")),
            heap: heap::Heap::new(writer, heap),
            irqs: irq::Irqs::new(writer),
            tracks: tracks::Tracks::new(writer, series),
            raw: raw::RawEvents::new(writer, &kinds),
            tables,
            plugin_tables,
            symbols,
            comms,
            cpu_series: FxHashMap::default(),
            binder_in_flight: FxHashMap::default(),
            sees_wakeups: kinds.has("sched_wakeup"),
        };
        (builder, Batches::new(kinds))
    }

    #[inline]
    pub fn take(&mut self, ts: i64, item: Item<'_>) {
        self.reach(ts, if let Item::Slice { dur, .. } = item { ts + dur } else { ts });
        match item {
            Item::Event { kind, context, fields } => self.event(ts, kind, context, fields),
            Item::Batch { .. } => {}
            Item::Lost { cpu, source, cause } => self.sched.gap(cpu, ts, source, cause),
            Item::Row { table, words } => _ = self.tables[table].push_parts(&[ts], words),
            Item::Sample { series, pid, tid, value } => {
                let owner = self.owner(pid, tid);
                self.spans.series(series, ts, ts);
                self.tracks.sample(ts, series, owner, value);
                if let (Owner::Process(ipid), Home::ProcessMeasure) = (owner, self.tracks.series.all[series].home) {
                    self.threads.processes[ipid].mem_count += 1;
                }
            }
            Item::Slice { series, pid, tid, dur, name, arguments } => {
                let owner = self.owner(pid, tid);
                self.spans.series(series, ts, ts + dur);
                self.tracks.slice(ts, dur, series, owner, [name, arguments]);
            }
            Item::Heap { words } => self.heap.take(ts, words, &mut self.threads),
            Item::Thread { pid, tid, name } => {
                if let Owner::Thread(itid) = self.owner(pid, tid) {
                    self.threads.threads[itid].name = name;
                }
            }
            Item::Process { pid: ..=0, .. } => {}
            Item::Process { pid, name, parent_pid } => {
                let ipid = self.threads.process(pid);
                let process = &mut self.threads.processes[ipid];
                process.name = if name == 0 { process.name } else { name };
                process.parent_pid = if parent_pid == 0 { process.parent_pid } else { parent_pid };
            }
        }
    }

    #[inline(always)]
    fn reach(&mut self, from: i64, to: i64) {
        let span = self.span.get_or_insert(TimeRange { from, to });
        *span = span.joined(TimeRange { from, to });
    }

    #[inline]
    fn event(&mut self, ts: i64, kind: usize, context: Context, fields: &[Word]) {
        self.reach(ts, ts);
        let itid = self.threads.of_event(&context, ts);
        self.raw.push(ts, kind, &context, itid, fields);
        self.spans.kernel_event(ts);
        if self.raw.kinds[kind].picker.as_ref().is_none_or(|picker| picker.meaning != Meaning::Marker) {
            self.sched.witness(context.cpu, ts, itid);
        }
        if let raw::RawKind { name, picker: Some(ref picker), .. } = self.raw.kinds[kind] {
            self.handle(picker.meaning, kernel::Event { ts, name, context, itid }, picker.pick(fields));
        }
        self.sched.saw(context.cpu, ts);
    }

    fn owner(&mut self, pid: Word, tid: Word) -> Owner {
        if tid > 0 {
            let itid = self.threads.latest(tid);
            if pid > 0 {
                self.threads.join(itid, pid);
            }
            Owner::Thread(itid)
        } else if pid > 0 {
            Owner::Process(self.threads.process(pid))
        } else {
            Owner::System
        }
    }

    pub fn finish(mut self) {
        let writer = &self.writer;
        let TimeRange { from, to } = self.span.unwrap_or(TimeRange { from: 0, to: 0 });
        let end_ts = to.max(self.waits_end_ts.unwrap_or(to));
        begin::<tables::TraceRange>(writer).push(&[from, end_ts]);

        let mut symbols = begin::<tables::Symbols>(writer);
        self.symbols.iter().for_each(|&(address, name)| _ = symbols.push(&[name, address.cast_signed()]));

        let mut sources = begin::<tables::SourceTable>(writer);
        let mut list = |name: &str, kind: &str, source: Word, table: &TableWriter| {
            sources.push(&[writer.text(name), writer.text(kind), source, table.rows() as Word]);
        };
        self.raw.kinds.sort_by(|one, other| one.table_name.cmp(&other.table_name));
        for kind in &self.raw.kinds {
            list(&kind.table_name, "ftrace", kind.name, &kind.table);
            self.ledger.receive(&writer.text_of(kind.name), kind.table.rows() as u64);
        }
        for (table, name, record) in &self.plugin_tables {
            list(name, "plugin", writer.text(record), &self.tables[*table]);
        }

        self.ledger.skip("marker", Skip::Unsupported, self.slices.refused, "slices", "too many were open at once");
        self.ledger.skip("track", Skip::Unsupported, self.tracks.series.refused, "values", "there are too many tracks");
        for (source, cause, gap) in self.sched.gaps() {
            self.ledger.date(&writer.text_of(source), &writer.text_of(cause), Dating::Neighbours, gap);
        }
        self.ledger.write(writer, TimeRange { from, to: end_ts });
        self.threads.settle(&self.comms);
        self.threads.write(writer);
        self.spans.write(writer, &self.tracks.series, TimeRange { from, to: end_ts });
        self.frames.write(writer);
        self.tracks.finish(writer, &self.threads);
        self.sched.finish(writer);
    }
}
