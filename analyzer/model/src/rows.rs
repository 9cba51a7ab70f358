//! The rows of the main tables as Rust values, for reports and exports. docs/sql.md says what each column means.

#![expect(missing_docs, reason = "fields are the columns of the same names")]

use std::fmt;
use std::rc::Rc;

use hiprofiler_columns::{Column, Value};
use hiprofiler_text::for_terminal;
use rustc_hash::FxHashMap;

use crate::series::Home;
use crate::state::State;
use crate::time::TimeRange;
use crate::trace::Trace;

/// A row of `thread`. It is shown as `name (tid)`.
#[derive(Debug, Clone, Copy)]
pub struct Thread<'a> {
    pub tid: i64,
    pub name: &'a str,
    pub ipid: usize,
    pub pid: i64,
}

/// A row of `process`. It is shown as `name (pid)`.
#[derive(Debug, Clone, Copy)]
pub struct Process<'a> {
    pub pid: i64,
    pub name: &'a str,
    pub parent_pid: Option<i64>,
}

/// A row of `sched_slice`.
#[derive(Debug, Clone, Copy)]
pub struct SchedSlice {
    pub ts: i64,
    pub dur: Option<i64>,
    pub cpu: i64,
    pub itid: usize,
}

/// A row of `thread_state`.
#[derive(Debug, Clone, Copy)]
pub struct ThreadState {
    pub ts: i64,
    pub dur: Option<i64>,
    pub state: State,
    pub itid: usize,
    pub cpu: Option<i64>,
    pub waker_itid: Option<usize>,
    /// `None` unless a wake-up began this state.
    pub woken_by_irq: Option<bool>,
}

/// A row of `callstack`.
#[derive(Debug, Clone, Copy)]
pub struct Slice<'a> {
    pub id: usize,
    pub ts: i64,
    pub dur: Option<i64>,
    /// `callid`.
    pub itid: usize,
    /// `plain_name`.
    pub name: &'a str,
    /// `name`.
    pub shown_name: &'a str,
    /// `cat`, or else `custom_category`.
    pub category: Option<&'a str>,
    pub arguments: Option<&'a str>,
    pub depth: usize,
    pub parent_id: Option<usize>,
    /// Only an async slice has one.
    pub cookie: Option<i64>,
}

/// A row of `track`.
#[derive(Debug, Clone, Copy)]
pub struct Track<'a> {
    pub name: &'a str,
    pub unit: &'a str,
    pub source: &'a str,
    pub is_counter: bool,
    pub cpu: Option<i64>,
    pub ipid: Option<usize>,
    pub itid: Option<usize>,
}

/// A row of one of the tables of counters.
#[derive(Debug, Clone, Copy)]
pub struct Sample<'a> {
    pub ts: i64,
    pub dur: Option<i64>,
    pub track_id: usize,
    pub value: Value<'a>,
}

/// A row of `track_slice`.
#[derive(Debug, Clone, Copy)]
pub struct TrackSlice<'a> {
    pub id: usize,
    pub ts: i64,
    pub dur: i64,
    pub track_id: usize,
    pub depth: usize,
    pub name: &'a str,
}

/// A row of `loss`. It is shown as a sentence.
#[derive(Debug, Clone, Copy, Default, serde::Serialize)]
pub struct Loss<'a> {
    pub source: &'a str,
    pub count: Option<i64>,
    pub unit: &'a str,
    pub cause: &'a str,
    pub from_ts: Option<i64>,
    pub to_ts: Option<i64>,
    #[serde(skip)]
    pub trace_start_ts: i64,
}

fn id(column: Column<'_>, row: usize) -> Option<usize> {
    column.int(row).map(|id| id as usize)
}

fn text<'a>(column: Column<'a>, row: usize) -> &'a str {
    column.text(row).unwrap_or_default()
}

impl Trace {
    /// By itid.
    pub fn threads(&self) -> Vec<Thread<'_>> {
        let [tid, name, ipid, pid] = self.columns("thread", ["tid", "name", "ipid", "pid"]);
        self.collect("thread", |row| Thread {
            tid: tid.word(row),
            name: text(name, row),
            ipid: ipid.word(row) as usize,
            pid: pid.word(row),
        })
    }

    /// By ipid.
    pub fn processes(&self) -> Vec<Process<'_>> {
        let [pid, name, parent] = self.columns("process", ["pid", "name", "parent_pid"]);
        self.collect("process", |row| Process {
            pid: pid.word(row),
            name: text(name, row),
            parent_pid: parent.int(row),
        })
    }

    /// By id.
    pub fn tracks(&self) -> Vec<Track<'_>> {
        let [name, unit, source, table, cpu, ipid, itid] =
            self.columns("track", ["name", "unit", "source", "table_name", "cpu", "ipid", "itid"]);
        self.collect("track", |row| Track {
            name: text(name, row),
            unit: text(unit, row),
            source: text(source, row),
            is_counter: text(table, row) != Home::TrackSlice.table(),
            cpu: cpu.int(row),
            ipid: id(ipid, row),
            itid: id(itid, row),
        })
    }

    /// All that is known to be missing from the tables.
    pub fn losses(&self) -> Vec<Loss<'_>> {
        let [source, count, unit, cause, from, to] =
            self.columns("loss", ["source", "count", "unit", "cause", "from_ts", "to_ts"]);
        self.collect("loss", |row| Loss {
            source: text(source, row),
            count: count.int(row),
            unit: text(unit, row),
            cause: text(cause, row),
            from_ts: from.int(row),
            to_ts: to.int(row),
            trace_start_ts: self.span().from,
        })
    }

    fn collect<T>(&self, table: &str, read: impl Fn(usize) -> T) -> Vec<T> {
        (0..self.table(table).rows()).map(read).collect()
    }

    /// The numbers of the rows that overlap a range, in a table with `ts` and `dur`.
    pub fn rows_in<'a>(&'a self, table: &str, range: TimeRange) -> impl Iterator<Item = usize> + use<'a> {
        let [ts, dur] = self.columns(table, ["ts", "dur"]);
        let within = ts.rows_within(range.from..=range.to);
        (0..within.start).filter(move |&row| range.clip(ts.word(row), dur.int(row)).is_some()).chain(within)
    }

    /// Reads `sched_slice` by row number.
    pub fn sched_slice(&self) -> impl Fn(usize) -> SchedSlice + Copy {
        self.turns_of("sched_slice")
    }

    pub(crate) fn turns_of<'a>(&'a self, table: &str) -> impl Fn(usize) -> SchedSlice + Copy + use<'a> {
        let [ts, dur, cpu, itid] = self.columns(table, ["ts", "dur", "cpu", "itid"]);
        move |row| SchedSlice { ts: ts.word(row), dur: dur.int(row), cpu: cpu.word(row), itid: itid.word(row) as usize }
    }

    /// Reads `thread_state` by row number.
    pub fn thread_state(&self) -> impl Fn(usize) -> ThreadState + Copy {
        let [ts, dur, state, itid, cpu, waker, by_irq] =
            self.columns("thread_state", ["ts", "dur", "state", "itid", "cpu", "waker_itid", "woken_by_irq"]);
        move |row| ThreadState {
            ts: ts.word(row),
            dur: dur.int(row),
            state: State::named(text(state, row)).unwrap_or(State::Sleeping),
            itid: itid.word(row) as usize,
            cpu: cpu.int(row),
            waker_itid: id(waker, row),
            woken_by_irq: by_irq.int(row).map(|flag| flag != 0),
        }
    }

    /// Reads `callstack` by row number.
    pub fn slice<'a>(&'a self) -> impl Fn(usize) -> Slice<'a> + Copy {
        let [ts, dur, itid, name, depth, parent, cookie] =
            self.columns("callstack", ["ts", "dur", "callid", "plain_name", "depth", "parent_id", "cookie"]);
        let [shown, cat, category, arguments] =
            self.columns("callstack", ["name", "cat", "custom_category", "custom_args"]);
        move |row| Slice {
            id: row,
            ts: ts.word(row),
            dur: dur.int(row),
            itid: itid.word(row) as usize,
            name: text(name, row),
            shown_name: text(shown, row),
            category: cat.text(row).or_else(|| category.text(row)),
            arguments: arguments.text(row),
            depth: depth.word(row) as usize,
            parent_id: id(parent, row),
            cookie: cookie.int(row),
        }
    }

    /// The slices of plugins that overlap a range, in time order.
    pub fn track_slices(&self, range: TimeRange) -> impl Iterator<Item = TrackSlice<'_>> {
        let [ts, dur, track, depth, name] = self.columns("track_slice", ["ts", "dur", "track_id", "depth", "name"]);
        self.rows_in("track_slice", range).map(move |row| TrackSlice {
            id: row,
            ts: ts.word(row),
            dur: dur.word(row),
            track_id: track.word(row) as usize,
            depth: depth.word(row) as usize,
            name: text(name, row),
        })
    }

    /// For each table of counters, the values that hold during a range, in time order. A track's last value holds for as
    /// long as its source went on.
    pub fn samples(&self, range: TimeRange) -> [impl Iterator<Item = Sample<'_>>; 4] {
        let mut ends = FxHashMap::default();
        let end_of = |source| self.span_of(source).map(|span| span.to).filter(|&end| end < self.span().to);
        let ends: Rc<[_]> = self
            .tracks()
            .iter()
            .map(|track| *ends.entry(track.source).or_insert_with(|| end_of(track.source)))
            .collect();
        Home::COUNTERS.map(|home| {
            let [ts, dur, track, value] = self.columns(home.table(), ["ts", "dur", "filter_id", "value"]);
            let ends = ends.clone();
            self.rows_in(home.table(), range).filter_map(move |row| {
                let (ts, track_id) = (ts.word(row), track.word(row) as usize);
                let dur = dur.int(row).or_else(|| Some(ends[track_id]? - ts));
                range.clip(ts, dur).map(|_| Sample { ts, dur, track_id, value: value.value(row) })
            })
        })
    }
}

fn show(f: &mut fmt::Formatter<'_>, name: &str, number: i64) -> fmt::Result {
    write!(f, "{} ({number})", if name.is_empty() { "?".into() } else { for_terminal(name) })
}

impl fmt::Display for Thread<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(f, self.name, self.tid)
    }
}

impl fmt::Display for Process<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(f, self.name, self.pid)
    }
}

impl fmt::Display for Loss<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [source, unit, cause] = [self.source, self.unit, self.cause].map(for_terminal);
        match self.count {
            Some(1) => write!(f, "{source}: 1 {}: {cause}", unit.strip_suffix('s').unwrap_or(&unit)),
            Some(count) => write!(f, "{source}: {count} {unit}: {cause}"),
            None => write!(f, "{source}: an unknown number of {unit}: {cause}"),
        }?;
        let [from, to] = [self.from_ts, self.to_ts].map(|ts| Some((ts? - self.trace_start_ts) as f64 / 1e9));
        from.zip(to).map_or(Ok(()), |(from, to)| write!(f, " (between {from:.6} s and {to:.6} s)"))
    }
}
