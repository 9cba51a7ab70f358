//! Finds all in a trace that took time.

use hiprofiler_import::{TimeRange, TrackSlice, tables};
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

pub(super) fn all<'a>(stacks: &Stacks<'a>, range: TimeRange, chosen: &Chosen) -> Gathered<'a> {
    let (trace, mut all) = (stacks.trace, Gathered::default());
    let (tracks, threads, gaps) = (trace.tracks(), trace.threads(), Gaps::of(trace));
    let tables::Histogram { ts, name, pid, tid, bound, count, slice, .. } = trace.table();
    let is_chosen = chosen.by_ids(trace);
    for row in ts.rows_within(range.from..=range.to).filter(|&row| is_chosen(pid.word(row), tid.word(row))) {
        if let Some((track, slice)) = name.text(row).zip(slice.text(row)) {
            all.of(track, slice).counted.add(f64::from_bits(bound.word(row).cast_unsigned()), count.word(row));
        }
    }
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
        for (first, stretches) in stretches::between_waits(stacks, range).filter(|(it, _)| is_chosen(it.pid, it.tid)) {
            stretches.iter().for_each(|it| add(SAMPLED, of_sample(&first), it.from, Some(it.duration())));
        }
    }
    all
}
