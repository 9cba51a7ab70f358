//! Names the functions that made a stretch of one thread longer than its usual ones.

use std::cmp::Reverse;

use hiprofiler_import::TimeRange;
use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

use crate::Stacks;

const NAMED: usize = 3;
const PATH_LENGTH: usize = 6;
/// A stack holds at least one part in this many of the stretch, or it is not worth naming.
const LEAST_SHARE: i64 = 10;

/// Time in one call stack.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, TS)]
pub struct Culprit {
    /// The innermost functions in user space, innermost first.
    pub functions: Vec<String>,
    /// Whether the thread was off the CPU there.
    pub is_off_cpu: bool,
    /// In this stretch.
    pub ns: i64,
    /// The mean in the usual stretches.
    pub usual_ns: i64,
}

type Times<'a> = FxHashMap<(bool, Vec<&'a str>), i64>;

/// Where a thread spends the time of its usual stretches, such as frames that were on time.
#[derive(Debug)]
pub struct Baseline<'a> {
    stacks: &'a Stacks<'a>,
    tid: i64,
    usual: Times<'a>,
}

impl<'a> Baseline<'a> {
    /// From stretches that do not overlap.
    pub fn new(stacks: &'a Stacks<'a>, tid: i64, mut stretches: Vec<TimeRange>) -> Self {
        stretches.sort_by_key(|stretch| stretch.from);
        let mut usual = times(stacks, tid, &stretches);
        usual.values_mut().for_each(|ns| *ns /= stretches.len() as i64);
        Self { stacks, tid, usual }
    }

    /// The stacks that took the most time beyond the usual.
    pub fn culprits(&self, stretch: TimeRange) -> Vec<Culprit> {
        let culprit = |(key, ns): ((bool, Vec<&str>), i64)| Culprit {
            functions: key.1.iter().map(|&name| name.into()).collect(),
            is_off_cpu: key.0,
            ns,
            usual_ns: self.usual.get(&key).copied().unwrap_or(0),
        };
        let mut culprits: Vec<Culprit> = times(self.stacks, self.tid, &[stretch]).into_iter().map(culprit).collect();
        culprits.retain(|it| it.ns - it.usual_ns >= stretch.duration() / LEAST_SHARE);
        culprits.sort_by_cached_key(|it| (Reverse(it.ns - it.usual_ns), it.functions.clone()));
        culprits.truncate(NAMED);
        culprits
    }
}

fn times<'a>(stacks: &'a Stacks<'a>, tid: i64, stretches: &[TimeRange]) -> Times<'a> {
    let (Some(first), Some(last)) = (stretches.first(), stretches.last()) else { return Times::default() };
    let (mut by_stack, mut clock) = (FxHashMap::<(bool, i64), i64>::default(), None);
    for row in stacks.samples_within(TimeRange { from: first.from, to: last.to }).filter(|row| row.tid == tid) {
        let (Some(dur), is_off_cpu) = (row.dur, stacks.measures[row.measure].is_off_cpu()) else { continue };
        let later = &stretches[stretches.partition_point(|stretch| stretch.to < row.ts)..];
        let ns = match is_off_cpu {
            true => later.iter().map_while(|stretch| stretch.clip(row.ts, row.dur)).map(TimeRange::duration).sum(),
            // Two clocks would count the same time twice.
            false if *clock.get_or_insert(row.measure) != row.measure => 0,
            false => later.first().filter(|stretch| stretch.contains(row.ts)).map_or(0, |_| dur),
        };
        let total = by_stack.entry((is_off_cpu, row.stack)).or_default();
        *total = total.saturating_add(ns);
    }
    let mut times = Times::default();
    for ((is_off_cpu, stack), ns) in by_stack.into_iter().filter(|&(_, ns)| ns > 0) {
        let calls: Vec<_> = stacks.frames_of(stack).collect();
        let own = stacks.system_depth(stack);
        // A wait keeps the call that waited, such as `nanosleep`.
        let first = own - usize::from(is_off_cpu && own > 0);
        let path = calls[first..].iter().take(PATH_LENGTH).map(|call| call.function).collect();
        let total = times.entry((is_off_cpu, path)).or_default();
        *total = total.saturating_add(ns);
    }
    times
}
