//! Turns slices into the begins and ends that event formats want, and merges streams by time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter::{self, Peekable};

use hiprofiler_import::{Slice, TimeRange, Trace, TrackSlice, tables};

/// One end of a slice.
#[derive(Debug, Clone, Copy)]
pub struct Edge<T> {
    pub ts: i64,
    pub is_begin: bool,
    pub slice: T,
}

/// The columns that say where a slice lies.
struct Place {
    id: usize,
    ts: i64,
    dur: Option<i64>,
    parent_id: Option<usize>,
}

/// The edges of the rows of `callstack` in a range.
pub fn of_slices(trace: &Trace, range: TimeRange) -> impl Iterator<Item = Edge<Slice<'_>>> {
    let slices = trace.rows_in::<tables::Callstack>(range).map(trace.slice());
    edges(slices, |&Slice { id, ts, dur, parent_id, .. }| Place { id, ts, dur, parent_id }, range)
}

/// The edges of the rows of `track_slice` in a range.
pub fn of_track_slices(trace: &Trace, range: TimeRange) -> impl Iterator<Item = Edge<TrackSlice<'_>>> {
    let place = |&TrackSlice { id, ts, dur, .. }: &TrackSlice<'_>| Place { id, ts, dur: Some(dur), parent_id: None };
    edges(trace.track_slices(range), place, range)
}

/// The edges of slices that come in the order of their begins, cut to `range`. A slice that never ended gets no end.
///
/// Edges of the same time keep the nesting: inner slices end first, and a slice ends before the next begins, unless it
/// encloses that one.
fn edges<T: Copy>(
    slices: impl Iterator<Item = T>,
    place: impl Fn(&T) -> Place,
    range: TimeRange,
) -> impl Iterator<Item = Edge<T>> {
    let mut slices = slices.peekable();
    // By the time of their end, and then the latest begun first.
    let mut open = BTreeMap::<(i64, Reverse<usize>), T>::new();
    iter::from_fn(move || {
        let due = match slices.peek().map(&place) {
            None => open.keys().next(),
            Some(next) => {
                let now = next.ts.max(range.from);
                let parent_of = |&id: &usize| place(open.get(&(now, Reverse(id)))?).parent_id;
                let encloses = |id| iter::successors(next.parent_id, parent_of).any(|outer| outer == id);
                open.keys().take_while(|(end, _)| *end <= now).find(|(end, id)| *end < now || !encloses(id.0))
            }
        };
        if let Some(&key) = due {
            return Some(Edge { ts: key.0, is_begin: false, slice: open.remove(&key)? });
        }
        let slice = slices.next()?;
        let Place { id, ts, dur, .. } = place(&slice);
        if let Some(dur) = dur {
            open.insert(((ts + dur).min(range.to), Reverse(id)), slice);
        }
        Some(Edge { ts: ts.max(range.from), is_begin: true, slice })
    })
}

/// Things with their times.
pub type Stream<'a, T> = Box<dyn Iterator<Item = (i64, T)> + 'a>;

/// Merges streams that are each in time order. At the same time, an earlier stream goes first.
pub fn merged<'a, T: 'a>(streams: Vec<Stream<'a, T>>) -> impl Iterator<Item = (i64, T)> + 'a {
    let mut streams: Vec<Peekable<_>> = streams.into_iter().map(Iterator::peekable).collect();
    iter::from_fn(move || {
        let heads = streams.iter_mut().enumerate().filter_map(|(at, stream)| Some((stream.peek()?.0, at)));
        let (_, first) = heads.min()?;
        streams[first].next()
    })
}
