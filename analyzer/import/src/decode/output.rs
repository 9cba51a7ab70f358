//! What the decoders share.

use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;
use hiprofiler_columns::{Layout, TableWriter, Word, Writer};
use hiprofiler_htrace::{Clocks, Stamp};
use hiprofiler_reader::boot_time;
use rustc_hash::FxHashMap;

use super::heap::HeapFacts;
use super::{breaks, stacks};
use crate::kinds::Kinds;
use crate::ledger::{Ledger, Skip};
use crate::names::Names;
use crate::queue::{Context, Item, Queue};
use crate::series::{Home, Series, SeriesList};
use crate::storage_error::StorageError;
use crate::time::TimeRange;

/// What the first pass learned, besides the items.
#[derive(Debug, Default)]
pub struct Facts {
    pub kinds: Kinds,
    pub series: SeriesList,
    /// The tables that [`Item::Row`] refers to.
    pub tables: Vec<TableWriter>,
    /// For the tables of plugins: their number, their name and the name of their records.
    pub plugin_tables: Vec<(usize, String, String)>,
    /// The kernel's functions, by address.
    pub symbols: Vec<(u64, Word)>,
    /// Thread names by tid, for threads that no event names.
    pub comms: FxHashMap<Word, Word>,
    pub heap: HeapFacts,
    /// When the last wait that outlasted its capture was cut off. The trace lasts at least until then.
    pub waits_end_ts: Option<i64>,
    /// What turns a time of the monotonic clock in a marker into one of the tables.
    pub monotonic_offset_ns: i64,
    /// The sources of tracks whose plugins stopped early.
    pub failed: Vec<String>,
    /// How many kernel events wait in [`Item::Batch`]es.
    pub batched_events: u64,
    /// Where only an excerpt was read: the time that the whole covers.
    pub whole_span: Option<TimeRange>,
    pub ledger: Ledger,
}

/// Where decoders put what they find.
pub(super) struct Output {
    pub(super) writer: Writer,
    pub(super) queue: Queue,
    pub(super) facts: Facts,
    pub(super) stacks: stacks::StackTables,
    pub(super) sources: stacks::Sources,
    pub(super) samples_table: usize,
    pub(super) scratch_folder: PathBuf,
    pub(super) table_names: Names,
    pub(super) clocks: Clocks,
    pub(super) breaks: breaks::Breaks,
}

impl Output {
    #[inline]
    pub(super) fn event(&mut self, ts: i64, kind: usize, context: Context, fields: &[Word]) {
        self.breaks.before_event(context.cpu, ts, &mut self.queue);
        self.queue.push(ts, Item::Event { kind, context, fields });
    }

    /// Any CPU's events may be missing at this place in the file.
    pub(super) fn interrupt(&mut self, source: &str, cause: &str) {
        self.breaks.on_all_cpus([source, cause].map(|text| self.writer.text(text)));
    }

    pub(super) fn damage(&mut self, skipped_bytes: u64) {
        const CAUSE: &str = "the file is damaged or cut short";
        self.interrupt("file", CAUSE);
        self.facts.ledger.lose("file", Some(1), "places", CAUSE);
        self.facts.ledger.lose("file", Some(skipped_bytes), "bytes", CAUSE);
    }

    pub(super) fn overflow(&mut self, source: &str, cpu: Word) {
        self.breaks.on_cpu(cpu, [source, breaks::OVERFLOW].map(|text| self.writer.text(text)));
    }

    /// Begins a table whose first stored column is `ts`, and returns its number for [`Item::Row`].
    pub(super) fn add_table(&mut self, layout: Layout) -> usize {
        self.facts.tables.push(self.writer.table(layout));
        self.facts.tables.len() - 1
    }

    pub(super) fn sample(&mut self, ts: i64, series: Series, pid: Word, value: Word) {
        if let Some(series) = self.facts.series.number(series) {
            self.queue.push(ts, Item::Sample { series, pid, tid: 0, value });
        }
    }

    pub(super) fn real_sample(&mut self, ts: i64, source: &str, name: &str, unit: &str, value: f64) {
        self.sample(ts, Series::new(Home::TrackMeasure, source, name, unit), 0, hiprofiler_columns::real(value));
    }

    /// A stamp on the trace's timeline. Old files have no clocks, and then their times are taken as they are.
    pub(super) fn time_of(&self, stamp: Stamp) -> i64 {
        boot_time(stamp, &self.clocks).unwrap_or(i64::try_from(stamp.time_ns).unwrap_or(i64::MAX))
    }

    pub(super) fn skip(&mut self, source: &str, why: Skip, unit: &'static str, cause: &'static str) {
        self.facts.ledger.skip(source, why, 1, unit, cause);
    }

    pub(super) fn scratch_file(&self) -> Result<File, StorageError> {
        tempfile::tempfile_in(&self.scratch_folder).map_err(StorageError)
    }

    pub(super) fn check(&self) -> Result<(), StorageError> {
        self.writer.check().and_then(|()| self.queue.0.check()).map_err(StorageError)
    }
}
