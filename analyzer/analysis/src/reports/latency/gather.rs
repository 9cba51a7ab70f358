//! Finds all in a trace that took time.

use hiprofiler_import::{TimeRange, Trace, TrackSlice, tables};
use rustc_hash::FxHashMap;

use super::{Gathered, Owner, Span, stretches};
use crate::reports::gaps::Gaps;
use crate::reports::slice_names::group;
use crate::reports::{Chosen, sched};
use crate::{Sample, Stacks};

pub const SLICES: &str = "slices";
pub const WAITS: &str = "waits for a CPU";
/// A plugin that knows the stretches between waits for work puts them on a track of this name.
pub const BUSY: &str = "busy time";
pub const SAMPLED: &str = "sampled busy time";
/// Samples alone cannot tell a wait from a preemption.
pub const UNBROKEN: &str = "sampled runs";

pub(super) fn all<'a>(stacks: &Stacks<'a>, range: TimeRange, chosen: &Chosen) -> Gathered<'a> {
    let (trace, mut all) = (stacks.trace, Gathered::default());
    let (tracks, threads, gaps) = (trace.tracks(), trace.threads(), Gaps::of(trace));
    let is_chosen = chosen.by_ids(trace);
    add_counts(trace, range, &is_chosen, &mut all);
    let of_itid = |itid: usize| Owner { itid: Some(itid), tid: threads[itid].tid, name: threads[itid].name };
    for slice in trace.track_slices(range).filter(|slice| range.contains(slice.ts)) {
        let (track, TrackSlice { dur, ts, name, arguments, .. }) = (&tracks[slice.track_id], slice);
        if chosen.owns(track.itid, track.ipid) {
            all.add(track.name, name, Span { dur, ts, owner: track.itid.map(of_itid), arguments });
        }
    }

    // What seems to last across a gap may have ended inside it.
    let is_sure = |ts: i64, dur| range.contains(ts) && !gaps.overlap(ts, ts.saturating_add(dur).saturating_add(1));
    for slice in trace.rows_in::<tables::Callstack>(range).map(trace.slice()).filter(|it| chosen.has(it.itid)) {
        if let Some(dur) = slice.dur.filter(|&dur| dur > 0 && is_sure(slice.ts, dur)) {
            let (owner, name) = (slice.cookie.is_none().then(|| of_itid(slice.itid)), group(slice.name));
            let arguments = slice.arguments.or(Some(slice.name).filter(|whole| *whole != name));
            all.add(SLICES, &name, Span { dur, ts: slice.ts, owner, arguments });
        }
    }

    let mut add = |section, owner: Owner<'a>, ts, dur: Option<i64>| {
        if let Some(dur) = dur.filter(|&dur| is_sure(ts, dur)) {
            all.add(section, owner.name, Span { dur, ts, owner: Some(owner), arguments: None });
        }
    };
    for (_, it, _) in sched::states_in(trace, range).filter(|(_, it, _)| it.state.is_runnable()) {
        if it.itid != 0 && chosen.has(it.itid) {
            add(WAITS, of_itid(it.itid), it.ts, it.dur);
        }
    }
    let itids = FxHashMap::from_iter(threads.iter().enumerate().map(|(itid, it)| ((it.pid, it.tid), itid)));
    let of_sample =
        |it: &Sample<'a>| Owner { itid: itids.get(&(it.pid, it.tid)).copied(), tid: it.tid, name: it.thread };
    let preempted = stacks.samples_within(range).filter(|it| it.is_preempted && is_chosen(it.pid, it.tid));
    preempted
        .take_while(|_| trace.rows::<tables::SchedSlice>() == 0)
        .for_each(|it| add(WAITS, of_sample(&it), it.ts, it.dur));
    if !tracks.iter().any(|track| track.name == BUSY) {
        let section = if stretches::knows_waits(stacks) { SAMPLED } else { UNBROKEN };
        for (first, stretches) in stretches::between_waits(stacks, range).filter(|(it, _)| is_chosen(it.pid, it.tid)) {
            stretches.iter().for_each(|it| add(section, of_sample(&first), it.from, Some(it.duration())));
        }
    }
    all
}

/// A reading is of up to about a second before its time.
fn add_counts<'a>(trace: &'a Trace, range: TimeRange, is_chosen: impl Fn(i64, i64) -> bool, all: &mut Gathered<'a>) {
    const READING_NS: i64 = 1_200_000_000;
    let (tables::Histogram { ts, name, pid, tid, bound, count, slice, .. }, span) = (trace.table(), trace.span());
    let readings =
        |from, to| ts.rows_within(from..=to).filter_map(move |row| Some((name.text(row)?, slice.text(row)?, row)));
    // In a part of the trace, slices are better than counts, if all were kept. The import may have skipped earlier ones.
    let (mut unkept, is_part) = (FxHashMap::<_, i64>::default(), range != span);
    if is_part {
        let (from, tracks) = (range.from.saturating_sub(6 * READING_NS), trace.tracks());
        for (track, name, row) in readings(from, span.to) {
            unkept
                .entry((track, name))
                .and_modify(|it| *it = it.saturating_add(count.word(row)))
                .or_insert(count.word(row));
        }
        for slice in trace.track_slices(TimeRange { from: from.saturating_sub(READING_NS), ..span }) {
            unkept.entry((tracks[slice.track_id].name, slice.name)).and_modify(|it| *it -= 1);
        }
    }
    for (track, name, row) in readings(range.from, range.to.saturating_add(READING_NS)) {
        if is_chosen(pid.word(row), tid.word(row)) && (!is_part || unkept.get(&(track, name)).is_some_and(|&it| it > 0))
        {
            let timed = all.of(track, name);
            timed.counted.add(f64::from_bits(bound.word(row).cast_unsigned()), count.word(row));
            timed.is_rough = is_part;
        }
    }
}

pub fn is_from_samples(section: &str) -> bool {
    matches!(section, SAMPLED | UNBROKEN)
}
