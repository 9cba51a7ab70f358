//! All that the second pass keeps while it goes through a trace.

use hiprofiler_columns::{TableWriter, Word, Writer};
use rustc_hash::FxHashMap;

use super::tracks::Owner;
use super::{frames, heap, irq, raw, sched, slices, spans, threads, tracks};
use crate::ledger::Ledger;
use crate::series::Series;
use crate::time::TimeRange;

#[derive(Debug)]
pub struct Builder {
    pub(super) writer: Writer,
    pub(super) ledger: Ledger,
    pub(super) span: Option<TimeRange>,
    pub(super) waits_end_ts: Option<i64>,
    pub(super) threads: threads::Threads,
    pub(super) sched: sched::Sched,
    pub(super) slices: slices::Slices,
    pub(super) frames: frames::Frames,
    pub(super) spans: spans::Spans,
    pub(super) heap: heap::Heap,
    pub(super) irqs: irq::Irqs,
    pub(super) tracks: tracks::Tracks,
    pub(super) raw: raw::RawEvents,
    /// Those of [`Item::Row`](crate::queue::Item::Row).
    pub(super) tables: Vec<TableWriter>,
    pub(super) plugin_tables: Vec<(usize, String, String)>,
    pub(super) symbols: Vec<(u64, Word)>,
    pub(super) comms: FxHashMap<Word, Word>,
    pub(super) cpu_series: FxHashMap<&'static str, Option<usize>>,
    pub(super) binder_in_flight: FxHashMap<Word, Arrival>,
    /// Without `sched_wakeup`, a thread is runnable from its `sched_waking`.
    pub(super) sees_wakeups: bool,
}

/// What the arrival of a binder message does on the thread that receives it.
#[derive(Debug, Clone, Copy)]
pub enum Arrival {
    BeginsReply,
    EndsCall,
    IsInstant,
}

impl Builder {
    pub(super) fn sample(&mut self, ts: i64, series: Series, owner: Owner, value: Word) {
        if let Some(series) = self.tracks.series.number(series) {
            self.tracks.sample(ts, series, owner, value);
        }
    }
}
