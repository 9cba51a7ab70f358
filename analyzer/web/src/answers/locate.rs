//! Finds on the timeline what a row of a table, or a name in an explanation, is about.

use anyhow::Result;
use hiprofiler_analysis::reports::slice_names::group;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::timeline::{Item, Kind, Labels, Lane, Timeline};

/// A stretch, and whatever else is known.
#[derive(Deserialize)]
pub struct Asked {
    from: i64,
    to: i64,
    tid: Option<i64>,
    itid: Option<usize>,
    pid: Option<i64>,
    /// Of a slice, a state, a function or a counter.
    name: Option<String>,
}

#[derive(Serialize, TS)]
pub struct Located {
    lane: Option<usize>,
    item: Option<Item>,
}

/// An item must begin with the stretch, or else lie in it on the named thread.
pub fn locate(timeline: &Timeline, asked: Asked) -> Result<Located> {
    let Asked { from, to, tid, itid, pid, .. } = asked;
    let is_named = |text: &str| asked.name.as_ref().is_some_and(|name| text == name || group(text) == *name);
    let is_of_process = |lane: &Lane| pid.is_none() || timeline.groups[lane.group].pid.is_none_or(|it| Some(it) == pid);
    let lanes = || timeline.lanes.iter().enumerate().filter(|(_, lane)| is_of_process(lane));
    if let Some((id, _)) = lanes().find(|(_, lane)| lane.is_counter() && is_named(&lane.name)) {
        return Ok(Located { lane: Some(id), item: None });
    }
    let is_own = |lane: &Lane| (tid.is_some() && lane.tid == tid) || (itid.is_some() && lane.itid == itid);
    let is_anyones = tid.is_none() && itid.is_none();
    let mut found = Vec::new();
    for (id, lane) in lanes().filter(|(_, lane)| lane.kind != Kind::Activity) {
        if !(is_anyones || is_own(lane) || lane.tid.is_none()) {
            continue;
        }
        let (labels, last_start) = (Labels::new(timeline, lane.kind), if is_own(lane) { to } else { from });
        for (depth, level) in timeline.levels(lane).iter().enumerate() {
            let later = &level.spans()[level.spans().partition_point(|span| span.end < from)..];
            let inside = later.iter().take_while(|span| span.start <= last_start);
            let ranked = inside.filter(|span| is_own(lane) || span.start == from).map(|&span| {
                let fits = (labels.has_text(span.row, is_named), span.start == from && span.end == to);
                let shared_ns = span.end.min(to) - span.start.max(from);
                let rank = (fits, span.start == from, is_own(lane), lane.kind == Kind::State, shared_ns);
                (rank, Item::new(id, depth, span))
            });
            found.extend(ranked.max_by_key(|it| it.0));
        }
    }
    let item = found.into_iter().max_by_key(|it| it.0).map(|it| it.1);
    Ok(Located { lane: item.map(|item| item.lane).or_else(|| lanes().find(|it| is_own(it.1)).map(|it| it.0)), item })
}
