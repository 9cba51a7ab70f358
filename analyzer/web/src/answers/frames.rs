//! The late frames, and why each was late.

use std::cmp::Reverse;

use anyhow::Result;
use hiprofiler_analysis::Stacks;
use hiprofiler_analysis::blame::{Baseline, Culprit};
use hiprofiler_analysis::reports::frames::{Explanation, Listed, explain};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::timeline::{Item, Kind, Timeline};

const MOST_LISTED: usize = 500;

#[derive(Deserialize)]
pub struct Asked {
    #[serde(default, deserialize_with = "super::numbers")]
    only: Vec<i64>,
}

#[derive(Serialize, TS)]
pub struct LateFrames {
    total: usize,
    /// The longest, from the longest down.
    frames: Vec<LateFrame>,
}

#[derive(Serialize, TS)]
struct LateFrame {
    item: Item,
    number: usize,
    thread: String,
    cause: String,
    /// The slice with the most self time.
    slice: Option<String>,
}

/// Where a frame's time went.
#[derive(Serialize, TS)]
pub struct Verdict {
    is_late: bool,
    budget_ns: i64,
    in_words: String,
    #[serde(flatten)]
    explanation: Explanation,
    /// The call stacks that took longer than in the frames that were on time.
    stacks: Vec<Culprit>,
}

pub fn late_frames(timeline: &Timeline, asked: Asked) -> Result<LateFrames> {
    let mut late = Vec::new();
    for (id, lane) in timeline.lanes.iter().enumerate() {
        if lane.kind == Kind::Frames && super::passes(&asked.only, timeline.groups[lane.group].pid) {
            let spans = timeline.levels(lane)[0].spans().iter().filter(|it| timeline.frames[it.row as usize].is_late);
            late.extend(spans.map(|&span| Item::new(id, 0, span)));
        }
    }
    late.sort_by_key(|item| Reverse(item.dur));
    let threads = timeline.trace.threads();
    let describe = |&item: &Item| {
        let frame = &timeline.frames[item.row as usize];
        let explanation = explain(&timeline.trace, &threads, frame.itid, frame.span, frame.budget_ns);
        let (thread, cause) = (threads[frame.itid].to_string(), explanation.in_words());
        let slice = explanation.slices.into_iter().next().map(|slice| slice.name);
        LateFrame { item, number: frame.number, thread, cause, slice }
    };
    Ok(LateFrames { total: late.len(), frames: late.iter().take(MOST_LISTED).map(describe).collect() })
}

pub fn verdict(timeline: &Timeline, frame: &Listed) -> Verdict {
    let threads = timeline.trace.threads();
    let explanation = explain(&timeline.trace, &threads, frame.itid, frame.span, frame.budget_ns);
    let stacks = frame.is_late.then(|| Stacks::of(&timeline.trace)).map_or(Vec::new(), |samples| {
        let usual = timeline.frames.iter().filter(|it| it.series == frame.series && !it.is_late && !it.is_in_gap);
        Baseline::new(&samples, threads[frame.itid].tid, usual.map(|it| it.span).collect()).culprits(frame.span)
    });
    Verdict {
        is_late: frame.is_late,
        budget_ns: frame.budget_ns,
        in_words: explanation.in_words(),
        explanation,
        stacks,
    }
}
