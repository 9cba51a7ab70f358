//! What the page needs before it can draw: the lanes, and what else the trace has to offer.

use anyhow::Result;
use hiprofiler_analysis::heap::Heap;
use hiprofiler_analysis::{Meaning, Measure};
use serde_json::{Value, json};

use super::Nothing;
use crate::timeline::Timeline;

pub fn outline(timeline: &Timeline, _: Nothing) -> Result<Value> {
    let trace = &timeline.trace;
    let events = Measure::all(trace);
    Ok(json!({
        "name": timeline.name,
        "start_ts": timeline.span.from.to_string(),
        "duration": timeline.time_of(timeline.span.to),
        "groups": timeline.groups,
        "lanes": timeline.lanes,
        "events": events.iter().filter(|event| !event.is_off_cpu()).map(|event| event.name).collect::<Vec<_>>(),
        "has_on_cpu": events.iter().any(|event| event.meaning == Meaning::Running),
        "has_off_cpu": events.iter().any(|event| event.is_off_cpu()),
        "has_heap": Heap::is_in(trace),
        "late_frames": timeline.frames.iter().filter(|frame| frame.is_late).count(),
        "losses": trace.losses().len(),
    }))
}
