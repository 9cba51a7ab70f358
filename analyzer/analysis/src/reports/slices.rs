//! Slices, totalled by name without their arguments.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, Write};

use hiprofiler_import::{Slice, TimeRange, Trace, tables};
use rustc_hash::FxHashMap;
use serde::Serialize;
use ts_rs::TS;

use crate::reports::Chosen;
use crate::reports::gaps::Gaps;
use crate::reports::layout::{self, duration};
use crate::reports::slice_names::{group, meaning};

/// The slices of one name.
#[derive(Debug, Clone, Default, Serialize, TS)]
#[ts(rename = "SliceTotal")]
pub struct Total {
    /// Without arguments.
    pub name: String,
    /// For a well-known name.
    pub meaning: Option<&'static str>,
    /// How many there are.
    pub count: u64,
    /// The sum of their durations.
    pub total_ns: i64,
    /// The same, less the time in the slices inside them.
    pub self_ns: i64,
    /// The longest.
    pub max_ns: i64,
    /// How many more are in none of these figures, since events were lost during them and their ends may be others'.
    pub in_gaps: u64,
}

/// The totals of the threads' finished slices in a range, with the most self time first. Async slices are not a thread's
/// work, and are left out.
pub fn totals(trace: &Trace, range: TimeRange, chosen: &Chosen) -> Vec<Total> {
    let slices = trace.rows_in::<tables::Callstack>(range).map(trace.slice());
    totals_of(trace, slices.filter(|slice| slice.dur.is_some() && chosen.has(slice.itid)), range)
}

/// The totals of those parts of some slices that lie in a range.
pub fn totals_of<'a>(trace: &'a Trace, slices: impl Iterator<Item = Slice<'a>>, range: TimeRange) -> Vec<Total> {
    let (read, gaps) = (trace.slice(), Gaps::of(trace));
    let mut totals = FxHashMap::<Cow<'_, str>, Total>::default();
    // By thread: the ids of the counted slices that may enclose the next one.
    let mut stacks = FxHashMap::<usize, Vec<usize>>::default();
    for slice in slices.filter(|slice| slice.cookie.is_none()) {
        let Some(ns) = range.clip(slice.ts, slice.dur).map(TimeRange::duration) else { continue };
        let total = totals.entry(group(slice.name)).or_default();
        if gaps.overlap(slice.ts, slice.dur.map_or(range.to, |dur| slice.ts + dur)) {
            total.in_gaps += 1;
            continue;
        }
        total.count += 1;
        total.total_ns = total.total_ns.saturating_add(ns);
        total.self_ns = total.self_ns.saturating_add(ns);
        total.max_ns = total.max_ns.max(ns);
        let stack = stacks.entry(slice.itid).or_default();
        while stack.pop_if(|id| Some(*id) != slice.parent_id).is_some() {}
        if let Some(parent) = stack.last().and_then(|&id| totals.get_mut(&group(read(id).name))) {
            parent.self_ns = parent.self_ns.saturating_sub(ns);
        }
        stack.push(slice.id);
    }
    let named = totals.into_iter().map(|(name, total)| Total { meaning: meaning(&name), name: name.into(), ..total });
    let mut totals: Vec<Total> = named.collect();
    totals.sort_by(|a, b| (Reverse(a.self_ns), &a.name).cmp(&(Reverse(b.self_ns), &b.name)));
    totals
}

pub(crate) fn write(totals: &[Total], top: usize, out: &mut dyn Write) -> io::Result<()> {
    let rows = totals.iter().take(top).map(|total| {
        let [own, all, longest] = [total.self_ns, total.total_ns, total.max_ns].map(duration);
        vec![own, all, total.count.to_string(), longest, layout::name(&total.name), total.meaning.unwrap_or("").into()]
    });
    let title = layout::titled("Slices by name", top, totals.len());
    layout::table(&title, ">Self|>Total|>Count|>Longest|Name|", rows, out)?;
    match totals.iter().map(|total| total.in_gaps).sum::<u64>() {
        0 => Ok(()),
        count => writeln!(out, "\nSlices left out, since events were lost during them: {count}"),
    }
}
