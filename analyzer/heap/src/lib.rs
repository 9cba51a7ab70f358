//! What a heap profile says: leaks, the peak, all allocations, short-lived ones, and which stacks keep growing.

mod caveats;
mod changes;
mod peak;
mod report;
mod site;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use hiprofiler_model::{Process, TimeRange, Trace};
use hiprofiler_profile::{Frame, Profile, Sample, Unit};

use changes::{Changes, Key};
pub use report::Report;
use site::{SLICES, Site};

/// What a heap's stacks are weighed by.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    /// The bytes that were not released by the end.
    Leaked,
    /// The bytes that were held when the sum of all was largest.
    Peak,
    /// All bytes.
    Allocated,
    /// The number of allocations.
    Allocations,
}

/// A change in what a process holds.
#[derive(Debug, Clone, Copy)]
pub struct Growth {
    /// When.
    pub ts: i64,
    /// The process.
    pub ipid: usize,
    /// Whether it is of mappings, and not of blocks.
    pub is_mapping: bool,
    /// Negative for a release. A sampled size is scaled up.
    pub bytes: f64,
}

/// Calls `take` with every change of the trace, in time order.
pub fn for_each_growth(trace: &Trace, mut take: impl FnMut(Growth)) {
    for change in Changes::new(trace, trace.span()).iter() {
        let Key { ipid, is_mapping, .. } = change.key;
        take(Growth { ts: change.ts, ipid, is_mapping, bytes: change.gained.bytes - change.lost.bytes });
    }
}

/// The allocations of a range of time, by process and stack. Sampled sizes are scaled up.
pub struct Heap<'a> {
    trace: &'a Trace,
    processes: Vec<Process<'a>>,
    sites: BTreeMap<Key, Site>,
    /// From the first change to the last.
    span: TimeRange,
    peak_ts: i64,
    sample_interval: u64,
    /// False when the trace has only sums.
    has_events: bool,
    /// Whether an inlined call is a frame of its own, which it is at first.
    pub has_inlined: bool,
}

impl<'a> Heap<'a> {
    /// Whether the trace has a heap profile.
    pub fn is_in(trace: &Trace) -> bool {
        ["native_hook", "native_hook_statistic"].iter().any(|table| trace.table(table).rows() > 0)
    }

    /// What was allocated before the range does not count.
    pub fn new(trace: &'a Trace, range: TimeRange) -> Result<Self> {
        ensure!(Self::is_in(trace), "the trace has no allocations: record with --heap");
        let changes = Changes::new(trace, range);
        let peak::Peak { index: peak_index, ts: peak_ts, exited } = peak::Peak::of(trace, &changes, range);
        let times = changes.iter().map(|change| TimeRange { from: change.ts, to: change.ts });
        let span = times.reduce(|first, last| TimeRange { to: last.to, ..first }).unwrap_or(range);
        let mut sites = BTreeMap::<Key, Site>::new();
        for (index, change) in changes.iter().enumerate() {
            let slice = (change.ts - span.from) as f64 / (span.to - span.from + 1) as f64 * SLICES as f64;
            let site = sites.entry(change.key).or_default();
            site.take(&change, (slice as usize).min(SLICES - 1));
            if index <= peak_index && !exited.contains(&change.key.ipid) {
                site.at_peak = site.live();
            }
        }
        sites.values_mut().for_each(Site::finish);
        Ok(Self {
            trace,
            processes: trace.processes(),
            sites,
            span,
            peak_ts,
            sample_interval: changes.sample_interval,
            has_events: changes.has_events(),
            has_inlined: true,
        })
    }

    /// Innermost first.
    fn frames(&self, chain: Option<i64>) -> Vec<Frame> {
        let columns = ["callchain_id", "symbol_id", "file_id", "offset", "place_id"];
        let [chains, symbols, files, offsets, places] = self.trace.columns("native_hook_frame", columns);
        let [line_places, functions, sources, lines] =
            self.trace.columns("native_hook_line", ["place_id", "function", "file", "line"]);
        let [ids, texts] = self.trace.columns("data_dict", ["id", "data"]);
        let text = |id| texts.text(ids.rows_within(id..=id).next()?).filter(|text| !text.is_empty());
        let mut frames = Vec::new();
        for row in chain.map_or(0..0, |chain| chains.rows_within(chain..=chain)).rev() {
            let [function, library] = [&symbols, &files].map(|names| text(names.word(row)).unwrap_or("[unknown]"));
            let frame = Frame { address: offsets.word(row).cast_unsigned(), ..Frame::named(function, library) };
            let mut calls = places.int(row).map_or(0..0, |place| line_places.rows_within(place..=place));
            let at = |call| Frame {
                file: sources.text(call).unwrap_or_default().into(),
                line: lines.word(call) as u32,
                ..frame.clone()
            };
            let outermost = calls.next_back();
            let inlined = |call| Frame { function: functions.text(call).unwrap_or("[unknown]").into(), ..at(call) };
            frames.extend(calls.filter(|_| self.has_inlined).map(inlined));
            frames.push(outermost.map_or_else(|| frame.clone(), at));
        }
        frames
    }

    /// The stacks with one of their weights. Each process stands as one thread.
    pub fn profile(&self, weight: Weight) -> Profile {
        let mut profile = match weight {
            Weight::Leaked => Profile::new("leaked", Unit::Bytes),
            Weight::Peak => Profile::new("peak", Unit::Bytes),
            Weight::Allocated => Profile::new("allocated", Unit::Bytes),
            Weight::Allocations => Profile::new("allocations", Unit::Count),
        };
        if profile.unit == Unit::Bytes {
            profile.period = self.sample_interval.max(1);
        }
        for (key, site) in &self.sites {
            let (bytes, count) = match weight {
                Weight::Leaked => site.live(),
                Weight::Peak => site.at_peak,
                Weight::Allocated | Weight::Allocations => site.allocated,
            }
            .rounded();
            let weight = if weight == Weight::Allocations { count } else { bytes };
            if weight > 0 {
                let frames: Vec<_> = self.frames(key.chain).into_iter().map(|frame| profile.frame(frame)).collect();
                let process = self.processes[key.ipid];
                let (stack, thread) =
                    (profile.stack(frames, true), profile.thread(process.pid, process.pid, process.name));
                profile.samples.push(Sample { stack, thread, weight, count, time_ns: 0 });
            }
        }
        profile
    }
}
