//! Counters, the slices of plugins, and the table `track` that names them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use hiprofiler_columns::{NULL, PENDING, TableWriter, Word, Writer, real};
use hiprofiler_marker_format::plain_name;
use rustc_hash::FxHashMap;

use super::lanes::Lanes;
use super::threads::Threads;
use crate::declare::{begin, layout_named, position};
use crate::series::{Home, MARKER_SOURCE, SeriesList};
use crate::tables;

const DUR: usize = position::<tables::Measure>("dur");
const MOST_TRACKS: usize = 500_000;

/// What a track belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    System,
    Cpu(Word),
    Process(usize),
    Thread(usize),
}

#[derive(Debug)]
struct Track {
    series: usize,
    owner: Owner,
    /// The row and the time of its latest sample.
    latest: Option<(usize, i64)>,
    /// The time and the value of a cumulative counter's latest total.
    total: Option<(i64, f64)>,
}

#[derive(Debug, Default)]
struct OpenSlices {
    lanes: Lanes,
    /// When each ends, and its lane.
    ends: BinaryHeap<Reverse<(i64, usize)>>,
}

#[derive(Debug)]
pub struct Tracks {
    pub series: SeriesList,
    /// By [`Home`].
    counters: [TableWriter; 4],
    slices: TableWriter,
    tracks: Vec<Track>,
    ids: FxHashMap<(usize, Owner), usize>,
    open_slices: FxHashMap<usize, OpenSlices>,
}

impl Tracks {
    pub fn new(writer: &Writer, series: SeriesList) -> Self {
        let counters = Home::COUNTERS.map(|home| match home {
            Home::TrackMeasure => begin::<tables::TrackMeasure>(writer),
            _ => writer.table(layout_named::<tables::Measure>(home.table(), writer)),
        });
        let (tracks, ids, open_slices) = Default::default();
        Self { series, counters, slices: begin::<tables::TrackSlice>(writer), tracks, ids, open_slices }
    }

    fn id(&mut self, series: usize, owner: Owner) -> Option<usize> {
        if self.tracks.len() == MOST_TRACKS && !self.ids.contains_key(&(series, owner)) {
            self.series.refused += 1;
            return None;
        }
        Some(*self.ids.entry((series, owner)).or_insert_with(|| {
            self.tracks.push(Track { series, owner, latest: None, total: None });
            self.tracks.len() - 1
        }))
    }

    pub fn sample(&mut self, ts: i64, series: usize, owner: Owner, mut value: Word) {
        let Some(id) = self.id(series, owner) else { return };
        let (track, series) = (&mut self.tracks[id], &self.series.all[series]);
        if series.is_cumulative {
            let total = f64::from_bits(value.cast_unsigned());
            // The first total has no growth to show, and nor has one that was reset.
            match track.total.replace((ts, total)) {
                Some((since, before)) if ts > since && total >= before => {
                    value = real((total - before) * 1e9 / (ts - since) as f64);
                }
                _ => return,
            }
        }
        let table = &mut self.counters[series.home as usize];
        if let Some((row, since)) = track.latest.replace((table.rows(), ts)) {
            table.set(row, DUR, ts - since);
        }
        table.push(&[ts, PENDING, value, id as Word]);
    }

    pub fn slice(&mut self, ts: i64, dur: i64, series: usize, owner: Owner, [name, arguments]: [Word; 2]) {
        let Some(id) = self.id(series, owner) else { return };
        let open = self.open_slices.entry(id).or_default();
        while let Some(&Reverse((_, lane))) = open.ends.peek().filter(|first| first.0.0 <= ts) {
            open.ends.pop();
            open.lanes.release(lane);
        }
        let lane = open.lanes.take();
        open.ends.push(Reverse((ts + dur, lane)));
        self.slices.push(&[ts, dur, id as Word, lane as Word, name, arguments]);
    }

    pub fn finish(self, writer: &Writer, threads: &Threads) {
        let mut table = begin::<tables::Track>(writer);
        for track in &self.tracks {
            let series = &self.series.all[track.series];
            let texts = [&series.name, &series.unit, &series.source, series.home.table()].map(|text| writer.text(text));
            let owner = match track.owner {
                Owner::System => [NULL; 3],
                Owner::Cpu(cpu) => [cpu, NULL, NULL],
                Owner::Process(ipid) => [NULL, ipid as Word, NULL],
                Owner::Thread(itid) => [NULL, threads.process_of(itid) as Word, itid as Word],
            };
            let plain = if series.source == MARKER_SOURCE { plain_name(&series.name) } else { &series.name };
            table.push(&[&texts[..], &owner, &[writer.text(plain)]].concat());
        }
    }
}
