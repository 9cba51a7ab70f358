//! Reads a lane's rows as spans or as points.

use hiprofiler_columns::{Column, Value};
use hiprofiler_import::state::State;
use hiprofiler_import::{TimeRange, tables};

use super::curve::{Curve, Point};
use super::level::{Level, Rank, Span};
use super::{Kind, Lane, Timeline};

/// What `cpu_idle` reports when a CPU leaves its idle state: -1 in 32 bits.
const NOT_IDLE: i64 = 0xffff_ffff;

/// A row's `ts`, its `dur` if it ended, and its rank.
type Reader<'a> = Box<dyn Fn(usize) -> (i64, Option<i64>, Rank) + 'a>;

impl Timeline {
    /// Empty for a counter.
    pub fn levels<'a>(&self, lane: &'a Lane) -> &'a [Level] {
        lane.levels.get_or_init(|| {
            let Some(read) = self.reader(lane.kind) else { return Vec::new() };
            let tables::Thread { end_ts: exit, .. } = self.trace.table();
            let watched_ts = lane.known.map_or(self.span.to, |[_, to]| self.span.from + to);
            let last_ts = lane.itid.and_then(|itid| exit.int(itid)).unwrap_or(watched_ts);
            let span = |&row: &u32| {
                let (ts, dur, rank) = read(row as usize);
                let end = dur.map_or(last_ts, |dur| ts.saturating_add(dur)).max(ts);
                Span { start: self.time_of(ts), end: self.time_of(end), row, rank }
            };
            let level = if matches!(lane.kind, Kind::Activity | Kind::Loss) { Level::union } else { Level::new };
            lane.rows.iter().map(|rows| level(rows.iter().map(span))).collect()
        })
    }

    /// Only for a counter.
    pub fn curve<'a>(&self, lane: &'a Lane) -> &'a Curve {
        lane.curve.get_or_init(|| {
            let Some(home) = lane.home else { return Curve::new(std::iter::empty()) };
            let tables::Measure { ts, value, .. } = self.trace.measures(home);
            let point = |&row: &u32| {
                let value = match value.value(row as usize) {
                    Value::Int(NOT_IDLE) if lane.name.ends_with("cpu_idle") => -1.0,
                    Value::Int(number) => number as f64,
                    Value::Real(number) => number,
                    Value::Null | Value::Text(_) => f64::NAN,
                };
                Point { time: self.time_of(ts.word(row as usize)), value }
            };
            Curve::new(lane.rows.iter().flatten().map(point))
        })
    }

    fn reader(&self, kind: Kind) -> Option<Reader<'_>> {
        fn plain<'a>([ts, dur]: [Column<'a>; 2]) -> Reader<'a> {
            Box::new(move |row| (ts.word(row), dur.int(row), Rank::Plain))
        }
        let whole = |span: TimeRange, rank| (span.from, Some(span.to.saturating_sub(span.from)), rank);
        Some(match kind {
            Kind::Cpu | Kind::Activity => plain(self.trace.times::<tables::SchedSlice>()),
            Kind::Slices | Kind::Async => plain(self.trace.times::<tables::Callstack>()),
            Kind::Irq => plain(self.trace.times::<tables::Irq>()),
            Kind::PluginSlices => plain(self.trace.times::<tables::TrackSlice>()),
            Kind::State => {
                let tables::ThreadState { ts, dur, state, .. } = self.trace.table();
                Box::new(move |row| match state.text(row).and_then(State::named).unwrap_or(State::Sleeping) {
                    state if state.is_gone() => (ts.word(row), Some(0), Rank::Quiet),
                    State::Sleeping | State::Idle | State::Parked => (ts.word(row), dur.int(row), Rank::Quiet),
                    _ => (ts.word(row), dur.int(row), Rank::Plain),
                })
            }
            Kind::Samples => {
                let tables::StackSample { ts, .. } = self.trace.table();
                Box::new(move |row| (ts.word(row), Some(0), Rank::Plain))
            }
            Kind::Log => {
                let tables::Log { ts, level, .. } = self.trace.table();
                Box::new(move |row| (ts.word(row), Some(0), rank_of_log(level.text(row))))
            }
            Kind::Frames => Box::new(move |row| {
                whole(self.frames[row].span, if self.frames[row].is_late { Rank::Urgent } else { Rank::Plain })
            }),
            Kind::Loss => Box::new(move |row| whole(self.gaps[row].span, Rank::Plain)),
            Kind::Heap | Kind::Counter => return None,
        })
    }
}

pub fn rank_of_log(level: Option<&str>) -> Rank {
    match level {
        Some("E" | "F") => Rank::Urgent,
        Some("W") => Rank::Notable,
        _ => Rank::Plain,
    }
}
