//! Sorts rows into the lines of lanes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::Hash;

use hiprofiler_import::{Trace, tables};
use rustc_hash::FxHashMap;

/// Sorts `count` rows by the lane and the depth that `place` gives each.
pub fn deal<K: Hash + Eq>(count: usize, place: impl Fn(usize) -> Option<(K, usize)>) -> FxHashMap<K, Vec<Vec<u32>>> {
    let mut lanes = FxHashMap::<K, Vec<Vec<u32>>>::default();
    for (row, (key, depth)) in (0..count).filter_map(|row| Some((row, place(row)?))) {
        let levels = lanes.entry(key).or_default();
        if levels.len() <= depth {
            levels.resize(depth + 1, Vec::new());
        }
        levels[depth].push(row as u32);
    }
    lanes
}

/// Puts each of some rows of `callstack` on the first line that is free when it begins.
pub fn stack_up(trace: &Trace, mut rows: Vec<u32>) -> Vec<Vec<u32>> {
    let tables::Callstack { ts, dur, .. } = trace.table();
    let (mut levels, mut free, mut taken) = (Vec::<Vec<u32>>::new(), BinaryHeap::new(), BinaryHeap::new());
    rows.sort_unstable();
    for row in rows {
        let start = ts.word(row as usize);
        while let Some(&Reverse((_, depth))) = taken.peek().filter(|first: &&Reverse<(i64, usize)>| first.0.0 <= start)
        {
            taken.pop();
            free.push(Reverse(depth));
        }
        let depth = free.pop().map_or(levels.len(), |first| first.0);
        levels.resize(levels.len().max(depth + 1), Vec::new());
        levels[depth].push(row);
        taken.push(Reverse((dur.int(row as usize).map_or(i64::MAX, |dur| start.saturating_add(dur)), depth)));
    }
    levels
}
