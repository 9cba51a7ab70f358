//! A trace, laid out for the page.
//!
//! Times here count from the start of the trace, so that they are exact as JavaScript's numbers.

mod arrange;
mod curve;
mod deal;
mod gaps;
mod labels;
mod lane;
mod layout;
mod level;
mod spans;
mod summed;

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use hiprofiler_analysis::reports::frames::{self, Listed, Rule};
use hiprofiler_import::{TimeRange, Trace, tables};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use ts_rs::TS;

pub use self::curve::Swing;
use self::gaps::Gap;
pub use self::labels::{Label, Labels, Tone, state_in_words};
pub use self::lane::{Group, Kind, Lane};
pub use self::level::Level;
use self::level::Span;
pub use self::summed::Grid;

/// A larger lane is made ready when the trace is opened, so that no request waits for it.
const LARGEST_LAZY_LANE: usize = 10_000;

/// One thing on the timeline, as the page refers to it.
#[derive(Debug, Clone, Copy, Serialize, TS)]
pub struct Item {
    pub lane: usize,
    pub depth: usize,
    pub row: u32,
    pub start: i64,
    pub dur: i64,
}

impl Item {
    pub fn new(lane: usize, depth: usize, span: Span) -> Self {
        Self { lane, depth, row: span.row, start: span.start, dur: span.duration() }
    }
}

/// The lanes of the CPUs with only some processes in them, by lane.
pub type FilteredCpus = FxHashMap<usize, Level>;

pub struct Timeline {
    pub name: String,
    pub trace: Trace,
    pub span: TimeRange,
    /// In the order of the page. A lane's id is its position.
    pub groups: Vec<Group>,
    pub lanes: Vec<Lane>,
    /// The rows of the lanes of frames and of losses.
    pub frames: Vec<Listed>,
    pub gaps: Vec<Gap>,
    /// By kind and itid.
    thread_lanes: FxHashMap<(Kind, usize), usize>,
    /// For the latest filter.
    filtered: Mutex<(Vec<i64>, Arc<FilteredCpus>)>,
}

impl Timeline {
    pub fn new(name: String, trace: Trace, rule: &Rule) -> Result<Self> {
        let frames = frames::list(&trace, rule)?;
        let gaps = gaps::gaps(&trace);
        let (groups, lanes) = layout::lay_out(&trace, &frames, &gaps);
        let of_threads = lanes.iter().enumerate().filter_map(|(id, lane)| Some(((lane.kind, lane.itid?), id)));
        let timeline = Self {
            name,
            span: trace.span(),
            trace,
            thread_lanes: of_threads.collect(),
            groups,
            lanes,
            frames,
            gaps,
            filtered: Mutex::default(),
        };
        for lane in timeline.lanes.iter().filter(|lane| lane.size() > LARGEST_LAZY_LANE) {
            if lane.is_counter() { _ = timeline.curve(lane) } else { _ = timeline.levels(lane) }
        }
        Ok(timeline)
    }

    /// A `ts` of the tables as a time of the page.
    pub fn time_of(&self, ts: i64) -> i64 {
        ts.saturating_sub(self.span.from)
    }

    /// The other way round, for a range.
    pub fn range_of(&self, from: i64, to: i64) -> TimeRange {
        TimeRange { from: self.span.from.saturating_add(from), to: self.span.from.saturating_add(to) }
    }

    pub fn lane_of_thread(&self, kind: Kind, itid: usize) -> Option<usize> {
        self.thread_lanes.get(&(kind, itid)).copied()
    }

    /// The last thing to begin at or before `time` on a lane's line.
    pub fn item_at(&self, lane: usize, depth: usize, time: i64) -> Option<Item> {
        let level = self.levels(&self.lanes[lane]).get(depth)?;
        Some(Item::new(lane, depth, level.spans()[level.position_at(time)?]))
    }

    /// Empty when there are no `pids`.
    pub fn cpus_with_only(&self, pids: &[i64]) -> Arc<FilteredCpus> {
        if pids.is_empty() {
            return Arc::default();
        }
        let mut latest = self.filtered.lock().unwrap_or_else(PoisonError::into_inner);
        if latest.0 != pids {
            let wanted: FxHashSet<_> = pids.iter().collect();
            let is_wanted: Vec<bool> = self.trace.threads().iter().map(|it| wanted.contains(&it.pid)).collect();
            let tables::SchedSlice { itid, .. } = self.trace.table();
            let cpus = self.lanes.iter().enumerate().filter(|(_, lane)| lane.kind == Kind::Cpu).map(|(id, lane)| {
                let spans = self.levels(lane).iter().flat_map(Level::spans).copied();
                (id, Level::new(spans.filter(|span| is_wanted[itid.word(span.row as usize) as usize])))
            });
            *latest = (pids.to_vec(), Arc::new(cpus.collect()));
        }
        latest.1.clone()
    }
}
