//! The values of a running capture's counter tracks. The analyzer imports each excerpt of the trace, so the names,
//! units and rates are those that the timeline will have.

use std::collections::{HashMap, VecDeque};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use hiprofiler_columns::Value as Cell;
use hiprofiler_import::{Options, TimeRange, Trace};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::tail::Tail;

const MAX_TRACKS: usize = 20_000;
const MAX_POINTS: usize = 120;
/// A track keeps its last value of each such step.
const STEP_NS: i64 = 250_000_000;

#[derive(Clone, PartialEq, Eq, Hash, Serialize, TS)]
struct Key {
    source: String,
    name: String,
    unit: String,
    /// The process or the thread, or empty for the machine.
    owner: String,
}

#[derive(Default)]
pub struct Counters {
    tail: Tail,
    /// Each track's times and values, in the order of appearance.
    tracks: Vec<(Key, VecDeque<(i64, f64)>)>,
    indexes: HashMap<Key, usize>,
}

#[derive(Deserialize)]
pub struct Selection {
    /// Words that a track's name, owner or plugin must all have.
    #[serde(default)]
    filter: String,
    limit: Option<usize>,
}

#[derive(Serialize, TS)]
pub struct Shown {
    counters: Vec<Counter>,
    total: usize,
}

#[derive(Serialize, TS)]
struct Counter {
    track: Key,
    /// Seconds before the newest value of any track, and the value.
    points: Vec<(f64, f64)>,
}

impl Counters {
    pub fn catch_up(&mut self, trace: &Path) -> Result<()> {
        let Some(excerpt) = self.tail.excerpt(trace)? else { return Ok(()) };
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(&excerpt)?;
        let trace = Trace::open(file.path(), Options::default())?;

        let (processes, threads) = (trace.processes(), trace.threads());
        let mut index_of = |track: hiprofiler_import::Track<'_>| {
            let thread = track.itid.and_then(|id| threads.get(id)).map(ToString::to_string);
            let owner = thread.or_else(|| processes.get(track.ipid?).map(ToString::to_string)).unwrap_or_default();
            let key = Key { source: track.source.into(), name: track.name.into(), unit: track.unit.into(), owner };
            if !self.indexes.contains_key(&key) && track.is_counter && self.tracks.len() < MAX_TRACKS {
                self.indexes.insert(key.clone(), self.tracks.len());
                self.tracks.push((key.clone(), VecDeque::new()));
            }
            self.indexes.get(&key).copied()
        };
        let indexes: Vec<_> = trace.tracks().into_iter().map(&mut index_of).collect();
        let TimeRange { from, to } = trace.span();
        for sample in trace.samples(TimeRange { from, to: to + 1 }).into_iter().flatten() {
            let value = match sample.value {
                Cell::Int(number) => number as f64,
                Cell::Real(number) if number.is_finite() => number,
                _ => continue,
            };
            if let Some(index) = indexes[sample.track_id] {
                add(&mut self.tracks[index].1, sample.ts, value);
            }
        }
        Ok(())
    }

    /// Tracks of uploaded plugins come first, and those of single processes last.
    pub fn select(&self, Selection { filter, limit }: &Selection) -> Shown {
        let filter = filter.to_lowercase();
        let is_wanted = |Key { source, name, owner, .. }: &Key| {
            let text = format!("{source} {name} {owner}").to_lowercase();
            filter.split_whitespace().all(|word| text.contains(word))
        };
        let mut tracks: Vec<_> =
            self.tracks.iter().filter(|(key, points)| !points.is_empty() && is_wanted(key)).collect();
        tracks.sort_by_key(|(key, _)| (!key.owner.is_empty(), hiprofiler_built_in::is_reserved_name(&key.source)));
        let newest = tracks.iter().filter_map(|(_, points)| points.back()).map(|(ts, _)| *ts).max().unwrap_or(0);
        let shown = tracks.iter().take(limit.unwrap_or(usize::MAX)).map(|(key, points)| {
            let points = points.iter().map(|(ts, value)| ((ts - newest) as f64 / 1e9, *value));
            Counter { track: key.clone(), points: points.collect() }
        });
        Shown { counters: shown.collect(), total: tracks.len() }
    }
}

/// Excerpts overlap, so a value that is not newer is known already.
fn add(points: &mut VecDeque<(i64, f64)>, ts: i64, value: f64) {
    match points.back() {
        Some(&(latest, _)) if ts <= latest => return,
        Some(&(latest, _)) if ts / STEP_NS == latest / STEP_NS => drop(points.pop_back()),
        _ if points.len() == MAX_POINTS => drop(points.pop_front()),
        _ => {}
    }
    points.push_back((ts, value));
}
