//! What is on the screen: some lines of some lanes, over a stretch of time, no finer than a pixel.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::timeline::{Grid, Kind, Label, Labels, Level, Swing, Timeline, Tone};

/// Far more than any screen has.
const MOST_STEPS: i64 = 16_384;
const MOST_LINES: usize = 2048;

#[derive(Deserialize)]
pub struct Asked {
    from: i64,
    to: i64,
    step: i64,
    /// Ids with commas between them. `7:2-5` is the lines of lane 7 from depth 2 up to, but without, 5.
    lanes: String,
    /// The processes that the lanes of the CPUs show. None means all.
    #[serde(default, deserialize_with = "super::numbers")]
    only: Vec<i64>,
    /// In lower case. Samples with it anywhere in their stacks get the tone `found`.
    #[serde(default)]
    search: String,
}

#[derive(Default, Serialize, TS)]
pub struct Window {
    lanes: Vec<Content>,
    labels: Vec<Label>,
}

#[derive(Serialize, TS)]
#[serde(untagged)]
enum Content {
    Spans { id: usize, first_depth: usize, lines: Vec<Vec<Mark>> },
    Counter { id: usize, bounds: (f64, f64), swings: Vec<Swing> },
}

/// The start, the duration, an index into the labels, the row, how many spans it stands for, and the percentage of it
/// that is busy.
type Mark = (i64, i64, u32, u32, u32, u8);

pub fn window(timeline: &Timeline, asked: Asked) -> Result<Window> {
    let Asked { from, to, step, .. } = asked;
    ensure!(from <= to && step > 0, "a window needs from <= to, and a step above 0");
    ensure!(to.saturating_sub(from) / step <= MOST_STEPS, "a window has at most {MOST_STEPS} steps");
    let (grid, filtered) = (Grid { from, to, step }, timeline.cpus_with_only(&asked.only));
    let (mut window, mut numbers, mut line_count) = (Window::default(), FxHashMap::<(Kind, i64), u32>::default(), 0);
    for wanted in asked.lanes.split_terminator(',') {
        let (id, depths) = parse_lane(wanted).context("lanes are written as 7, or with depths as 7:2-5")?;
        let lane = timeline.lanes.get(id).with_context(|| format!("there is no lane {id}"))?;
        let levels = filtered.get(&id).map_or_else(|| timeline.levels(lane), std::slice::from_ref);
        let levels = levels.get(depths.start..depths.end.min(levels.len())).unwrap_or_default();
        line_count += levels.len().max(1);
        ensure!(line_count <= MOST_LINES, "a window has at most {MOST_LINES} lines");
        if lane.is_counter() {
            let curve = timeline.curve(lane);
            window.lanes.push(Content::Counter { id, bounds: curve.bounds, swings: curve.swings(grid).collect() });
            continue;
        }
        let labels = Labels::new(timeline, lane.kind);
        let line = |level: &Level| {
            let marks = level.marks(grid).map(|mark| {
                let (row, duration) = (mark.chief.2, mark.end.saturating_sub(mark.start));
                let label = *numbers.entry((lane.kind, labels.key(row))).or_insert_with(|| {
                    let (Label(text, tone), search) = (labels.label(row), &asked.search);
                    let is_searched = lane.kind == Kind::Samples && !search.is_empty();
                    let is_found = is_searched && labels.has_text(row, |text| text.to_lowercase().contains(search));
                    window.labels.push(Label(text, if is_found { Tone::Named("found") } else { tone }));
                    window.labels.len() as u32 - 1
                });
                let busy = (100.0 * mark.busy_ns as f64 / duration.max(1) as f64).ceil() as u8;
                (mark.start, duration, label, row, mark.count, busy)
            });
            marks.collect()
        };
        let lines = levels.iter().map(line).collect();
        window.lanes.push(Content::Spans { id, first_depth: depths.start, lines });
    }
    Ok(window)
}

fn parse_lane(text: &str) -> Option<(usize, Range<usize>)> {
    let Some((id, depths)) = text.split_once(':') else { return Some((text.parse().ok()?, 0..usize::MAX)) };
    let (first, end) = depths.split_once('-')?;
    Some((id.parse().ok()?, first.parse().ok()?..end.parse().ok()?))
}
