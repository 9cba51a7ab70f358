//! What a heap profile says: leaks, the peak, all allocations, short-lived ones, and which stacks keep growing.

mod amount;
mod caveats;
mod changes;
mod curves;
mod peak;
mod report;
mod site;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use hiprofiler_import::{Process, TimeRange, Trace};

use self::changes::{Changes, Key};
pub use self::changes::{recorders, stands_for};
pub use self::curves::HeldCurve;
pub use self::report::Report;
use self::site::{SLICES, Site};
use crate::profile::Thread;
use crate::stacks::has_allocations;
use crate::{Selection, Weight};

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

/// The allocations that a selection keeps, by stack. Sampled sizes are scaled up.
pub struct Heap<'s, 'a> {
    selection: &'s Selection<'a>,
    /// With who allocated.
    sites: BTreeMap<Key, (Thread<'a>, Site)>,
    /// From the first change to the last.
    span: TimeRange,
    peak_ts: i64,
    sample_interval: u64,
    /// False when the trace has only sums.
    has_events: bool,
}

impl<'s, 'a> Heap<'s, 'a> {
    /// Whether the trace has a heap profile.
    pub fn is_in(trace: &Trace) -> bool {
        has_allocations(trace)
    }

    /// With a process's threads together, since a leak may be spread over many. What was allocated before the range
    /// does not count.
    pub fn new(selection: &'s Selection<'a>) -> Result<Self> {
        Self::summed(selection, |key| Key { itid: None, ..key })
    }

    pub(crate) fn by_thread(selection: &'s Selection<'a>) -> Result<Self> {
        Self::summed(selection, |key| key)
    }

    fn summed(selection: &'s Selection<'a>, site_of: fn(Key) -> Key) -> Result<Self> {
        let (trace, range, filter) = (selection.stacks.trace, selection.range, &selection.filter);
        ensure!(Self::is_in(trace), "the trace has no allocations: record with --heap");
        let (changes, threads, processes) = (Changes::new(trace, range), trace.threads(), trace.processes());
        ensure!(
            changes.has_events() || (filter.commands.is_empty() && filter.tids.is_empty()),
            "this heap was recorded as sums for each process, which have no threads: choose with --pids"
        );
        let peak::Peak { index: peak_index, ts: peak_ts, exited } = peak::Peak::of(trace, &changes, range);
        let times = changes.iter().map(|change| TimeRange { from: change.ts, to: change.ts });
        let span = times.reduce(|first, last| TimeRange { to: last.to, ..first }).unwrap_or(range);
        let mut sites = BTreeMap::<Key, (Thread, Site)>::new();
        for (index, change) in changes.iter().enumerate() {
            let Process { pid, name, .. } = processes[change.key.ipid];
            let (tid, name) = change.key.itid.map_or((pid, name), |itid| (threads[itid].tid, threads[itid].name));
            if selection.keeps(pid, tid, name, change.key.stack) {
                let slice = (change.ts - span.from) as f64 / (span.to - span.from + 1) as f64 * SLICES as f64;
                let (_, site) =
                    sites.entry(site_of(change.key)).or_insert((Thread { pid, tid, name }, Site::default()));
                site.take(&change, (slice as usize).min(SLICES - 1));
                if index <= peak_index && !exited.contains(&change.key.ipid) {
                    site.at_peak = site.live();
                }
            }
        }
        sites.values_mut().for_each(|(_, site)| site.finish());
        let (sample_interval, has_events) = (changes.sample_interval, changes.has_events());
        Ok(Self { selection, sites, span, peak_ts, sample_interval, has_events })
    }

    fn trace(&self) -> &'a Trace {
        self.selection.stacks.trace
    }

    /// Gives `add` each thread's stacks with their weights and counts, and returns the mean weight between samples.
    pub(crate) fn weigh(&self, weight: Weight, mut add: impl FnMut(Thread<'a>, Option<i64>, u64, u64)) -> u64 {
        // A leak may be spread over many threads, none of which grows for long.
        let together = (weight == Weight::Growing).then(|| Self::new(self.selection).ok()).flatten();
        let grows = |all: &Self, key| all.sites.get(&Key { itid: None, ..key }).and_then(|it| it.1.growth()).is_some();
        for (key, (thread, site)) in
            self.sites.iter().filter(|it| together.as_ref().is_none_or(|all| grows(all, *it.0)))
        {
            let (bytes, count) = match weight {
                Weight::Growing | Weight::Leaked => site.live(),
                Weight::Peak => site.at_peak,
                _ => site.allocated,
            }
            .rounded();
            let weight = if weight == Weight::Allocations { count } else { bytes };
            if weight > 0 {
                add(*thread, key.stack, weight, count);
            }
        }
        if weight == Weight::Allocations { 1 } else { self.sample_interval.max(1) }
    }
}
