//! Finds frames, slices and log lines by their text, and samples by any function of their stacks.

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::timeline::{Item, Kind, Labels, Timeline};

#[derive(Deserialize)]
pub struct Asked {
    /// Any part of the text, in any case.
    text: String,
    /// Which match, in time order. Without it, the first at or after `near`.
    index: Option<usize>,
    #[serde(default)]
    near: i64,
    #[serde(default, deserialize_with = "super::numbers")]
    only: Vec<i64>,
}

#[derive(Serialize, TS)]
pub struct Found {
    total: usize,
    index: usize,
    item: Option<Item>,
}

pub fn search(timeline: &Timeline, asked: Asked) -> Result<Found> {
    let wanted = asked.text.trim().to_lowercase();
    let (mut verdicts, mut matches) = (FxHashMap::default(), Vec::new());
    for (id, lane) in timeline.lanes.iter().enumerate() {
        use Kind::{Async, Frames, Irq, Log, PluginSlices, Samples, Slices};
        let has_texts = matches!(lane.kind, Frames | Slices | Async | PluginSlices | Irq | Log | Samples);
        if !has_texts || !super::passes(&asked.only, timeline.groups[lane.group].pid) {
            continue;
        }
        let labels = Labels::new(timeline, lane.kind);
        let mut is_match = |row: u32| {
            let verdict = || labels.has_text(row, |text| text.to_lowercase().contains(&wanted));
            if lane.kind == Log {
                verdict()
            } else {
                *verdicts.entry((lane.kind, labels.key(row))).or_insert_with(verdict)
            }
        };
        for (depth, level) in timeline.levels(lane).iter().enumerate() {
            let found = level.spans().iter().filter(|span| is_match(span.row));
            matches.extend(found.map(|span| (span.start, id as u32, depth as u32, span.row)));
        }
    }
    let total = matches.len();
    if total == 0 {
        return Ok(Found { total, index: 0, item: None });
    }
    let index = asked.index.unwrap_or_else(|| matches.iter().filter(|found| found.0 < asked.near).count()) % total;
    let (_, lane, depth, row) = *matches.select_nth_unstable(index).1;
    let level = &timeline.levels(&timeline.lanes[lane as usize])[depth as usize];
    let item = level.position_of(row).map(|at| Item::new(lane as usize, depth as usize, level.spans()[at]));
    Ok(Found { total, index, item })
}
