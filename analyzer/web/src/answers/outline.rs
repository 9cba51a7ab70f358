//! What the page needs before it can draw: the lanes, and what else the trace has to offer.

use anyhow::Result;
use hiprofiler_analysis::heap::Heap;
use hiprofiler_analysis::{Meaning, Measure};
use hiprofiler_import::tables;
use serde::Serialize;
use serde_json::{Value, to_value};
use ts_rs::TS;

use super::Nothing;
use crate::timeline::{Group, Lane, Timeline};

#[derive(Serialize, TS)]
pub struct Outline {
    name: String,
    /// As text, since it may not fit a number.
    start_ts: String,
    duration: i64,
    #[ts(as = "Vec<Group>")]
    groups: Value,
    #[ts(as = "Vec<Lane>")]
    lanes: Value,
    events: Vec<String>,
    has_on_cpu: bool,
    has_off_cpu: bool,
    has_heap: bool,
    /// Whether a plugin has timed things, or counted them in histograms.
    has_timings: bool,
    late_frames: usize,
    losses: usize,
}

pub fn outline(timeline: &Timeline, _: Nothing) -> Result<Outline> {
    let trace = &timeline.trace;
    let events = Measure::all(trace);
    Ok(Outline {
        name: timeline.name.clone(),
        start_ts: timeline.span.from.to_string(),
        duration: timeline.time_of(timeline.span.to),
        groups: to_value(&timeline.groups)?,
        lanes: to_value(&timeline.lanes)?,
        events: events.iter().filter(|event| !event.is_off_cpu()).map(|event| event.name.into()).collect(),
        has_on_cpu: events.iter().any(|event| event.meaning == Meaning::Running),
        has_off_cpu: events.iter().any(|event| event.is_off_cpu()),
        has_heap: Heap::is_in(trace),
        has_timings: trace.rows::<tables::TrackSlice>() + trace.rows::<tables::Histogram>() > 0,
        late_frames: timeline.frames.iter().filter(|frame| frame.is_late).count(),
        losses: trace.losses().len(),
    })
}
