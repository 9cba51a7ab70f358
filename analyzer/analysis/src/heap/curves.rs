//! What each stack held over time, which shows a leak beside a cache at a glance.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hiprofiler_text::for_terminal;
use serde::Serialize;
use ts_rs::TS;

use super::Heap;
use super::changes::{Changes, Key};
use super::site::SLICES;

const STEPS: usize = 48;
/// Of each process.
const MOST_CURVES: usize = 12;
const MOST_FUNCTIONS: usize = 8;

/// One stack of one process.
#[derive(Debug, Clone, Serialize, TS)]
pub struct HeldCurve {
    /// The process.
    pub pid: i64,
    /// Innermost first, from the program's own.
    functions: Vec<String>,
    /// If it keeps growing.
    bytes_per_second: Option<u64>,
    /// The bytes at the end of each of some equal times, from the heap's first change to its last.
    held: Vec<u64>,
}

impl Heap<'_, '_> {
    /// Of the stacks that keep growing, the fastest first, and then of those that hold most at the end.
    pub fn curves(&self) -> Vec<HeldCurve> {
        let (stacks, length_ns) = (self.selection.stacks, (self.span.duration() + 1) as f64);
        // As in the report, calls from different lines of the same functions are one.
        let mut groups = BTreeMap::<_, (Option<f64>, f64, Vec<Key>)>::new();
        for (key, (thread, site)) in self.sites.iter().filter(|(_, (_, site))| site.live().bytes >= 1.0) {
            let frames = key.stack.into_iter().flat_map(|it| stacks.frames_of(it).skip(stacks.system_depth(it)));
            let functions = Vec::from_iter(frames.take(MOST_FUNCTIONS).map(|frame| frame.function));
            let (growth, bytes, keys) = groups.entry((thread.pid, key.is_mapping, functions)).or_default();
            *growth = growth.iter().copied().chain(site.growth()).reduce(|one, other| one + other);
            *bytes += site.live().bytes;
            keys.push(*key);
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, (growth, bytes, _))| Reverse((growth.map(|it| it as u64), *bytes as u64)));
        let mut counts = BTreeMap::<i64, usize>::new();
        groups.retain(|((pid, ..), _)| *counts.entry(*pid).and_modify(|count| *count += 1).or_default() < MOST_CURVES);

        let places = groups.iter().enumerate().flat_map(|(at, (_, (.., keys)))| keys.iter().map(move |&key| (key, at)));
        let (places, mut gains) = (BTreeMap::from_iter(places), vec![[0.0; STEPS]; groups.len()]);
        for change in Changes::new(self.trace(), self.selection.range).iter() {
            if let Some(&at) = places.get(&Key { itid: None, ..change.key }) {
                let step = ((change.ts - self.span.from) as f64 / length_ns * STEPS as f64) as usize;
                gains[at][step.min(STEPS - 1)] += change.gained.bytes - change.lost.bytes;
            }
        }
        let curves = groups.into_iter().zip(gains).map(|(((pid, _, functions), (growth, ..)), gains)| {
            let sums = gains.into_iter().scan(0.0, |sum: &mut f64, gain| {
                *sum += gain;
                Some(sum.round() as u64)
            });
            HeldCurve {
                pid,
                functions: functions.into_iter().map(|name| for_terminal(name).into()).collect(),
                bytes_per_second: growth.map(|bytes| (bytes * SLICES as f64 * 1e9 / length_ns).ceil() as u64),
                held: sums.collect(),
            }
        });
        curves.collect()
    }
}
