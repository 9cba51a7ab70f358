//! The rows of the main tables as Rust values, for reports and exports. docs/sql.md says what each column means.

#![expect(missing_docs, reason = "fields are the columns of the same names")]

use std::fmt;
use std::rc::Rc;

use hiprofiler_columns::{Column, Value};
use hiprofiler_text::for_terminal;
use rustc_hash::FxHashMap;

use crate::declare::Declared;
use crate::series::Home;
use crate::series::KERNEL_SOURCES;
use crate::state::State;
use crate::tables;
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
    /// `plain_name`.
    pub name: &'a str,
    /// `name`.
    pub shown_name: &'a str,
    pub unit: &'a str,
    pub source: &'a str,
    pub is_counter: bool,
    /// Whether it is one of SmartPerf's counters of a process's memory.
    pub is_memory: bool,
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
    pub arguments: Option<&'a str>,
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
    pub fn threads<'a>(&'a self) -> Vec<Thread<'a>> {
        self.collect(|it: &tables::Thread<'a>, row| Thread {
            tid: it.tid.word(row),
            name: text(it.name, row),
            ipid: it.ipid.word(row) as usize,
            pid: it.pid.word(row),
        })
    }

    /// By ipid.
    pub fn processes<'a>(&'a self) -> Vec<Process<'a>> {
        self.collect(|it: &tables::Process<'a>, row| Process {
            pid: it.pid.word(row),
            name: text(it.name, row),
            parent_pid: it.parent_pid.int(row),
        })
    }

    /// By id.
    pub fn tracks<'a>(&'a self) -> Vec<Track<'a>> {
        self.collect(|it: &tables::Track<'a>, row| {
            let [source, table] = [it.source, it.table_name].map(|column| text(column, row));
            Track {
                name: text(it.plain_name, row),
                shown_name: text(it.name, row),
                unit: text(it.unit, row),
                source,
                is_counter: table != Home::TrackSlice.table(),
                is_memory: table == Home::ProcessMeasure.table() && !KERNEL_SOURCES.contains(&source),
                cpu: it.cpu.int(row),
                ipid: id(it.ipid, row),
                itid: id(it.itid, row),
            }
        })
    }

    /// All that is known to be missing from the tables.
    pub fn losses<'a>(&'a self) -> Vec<Loss<'a>> {
        self.collect(|it: &tables::Loss<'a>, row| Loss {
            source: text(it.source, row),
            count: it.count.int(row),
            unit: text(it.unit, row),
            cause: text(it.cause, row),
            from_ts: it.from_ts.int(row),
            to_ts: it.to_ts.int(row),
            trace_start_ts: self.span().from,
        })
    }

    fn collect<'a, T: Declared<'a>, Row>(&'a self, read: impl Fn(&T, usize) -> Row) -> Vec<Row> {
        let table: T = self.table();
        (0..self.rows::<T>()).map(|row| read(&table, row)).collect()
    }

    /// Reads `sched_slice` by row number.
    pub fn sched_slice(&self) -> impl Fn(usize) -> SchedSlice + Copy {
        let tables::SchedSlice { ts, dur, cpu, itid, .. } = self.table();
        move |row| SchedSlice { ts: ts.word(row), dur: dur.int(row), cpu: cpu.word(row), itid: itid.word(row) as usize }
    }

    /// The rows of `sched_lead` that overlap a range: what CPUs were running before a switch showed it.
    pub fn leads(&self, range: TimeRange) -> impl Iterator<Item = SchedSlice> {
        let tables::SchedLead { ts, dur, cpu, itid } = self.table();
        range.rows_of([ts, dur]).map(move |row| SchedSlice {
            ts: ts.word(row),
            dur: dur.int(row),
            cpu: cpu.word(row),
            itid: itid.word(row) as usize,
        })
    }

    /// Reads `thread_state` by row number.
    pub fn thread_state(&self) -> impl Fn(usize) -> ThreadState + Copy {
        let it: tables::ThreadState = self.table();
        move |row| ThreadState {
            ts: it.ts.word(row),
            dur: it.dur.int(row),
            state: State::named(text(it.state, row)).unwrap_or(State::Sleeping),
            itid: it.itid.word(row) as usize,
            cpu: it.cpu.int(row),
            waker_itid: id(it.waker_itid, row),
            woken_by_irq: it.woken_by_irq.int(row).map(|flag| flag != 0),
        }
    }

    /// Reads `callstack` by row number.
    pub fn slice<'a>(&'a self) -> impl Fn(usize) -> Slice<'a> + Copy {
        let it: tables::Callstack = self.table();
        move |row| Slice {
            id: row,
            ts: it.ts.word(row),
            dur: it.dur.int(row),
            itid: it.callid.word(row) as usize,
            name: text(it.plain_name, row),
            shown_name: text(it.name, row),
            category: it.cat.text(row).or_else(|| it.custom_category.text(row)),
            arguments: it.custom_args.text(row),
            depth: it.depth.word(row) as usize,
            parent_id: id(it.parent_id, row),
            cookie: it.cookie.int(row),
        }
    }

    /// The slices of plugins that overlap a range, in time order.
    pub fn track_slices(&self, range: TimeRange) -> impl Iterator<Item = TrackSlice<'_>> {
        let tables::TrackSlice { ts, dur, track_id: track, depth, name, args, .. } = self.table();
        self.rows_in::<tables::TrackSlice>(range).map(move |row| TrackSlice {
            id: row,
            ts: ts.word(row),
            dur: dur.word(row),
            track_id: track.word(row) as usize,
            depth: depth.word(row) as usize,
            name: text(name, row),
            arguments: args.text(row),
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
            let tables::Measure { ts, dur, value, filter_id: track, .. } = self.measures(home);
            let ends = ends.clone();
            range.rows_of([ts, dur]).filter_map(move |row| {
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
            Some(1) if unit == "processes" => write!(f, "{source}: 1 process: {cause}"),
            Some(1) => write!(f, "{source}: 1 {}: {cause}", unit.strip_suffix('s').unwrap_or(&unit)),
            Some(count) => write!(f, "{source}: {count} {unit}: {cause}"),
            None => write!(f, "{source}: an unknown number of {unit}: {cause}"),
        }?;
        let [from, to] = [self.from_ts, self.to_ts].map(|ts| Some((ts? - self.trace_start_ts) as f64 / 1e9));
        from.zip(to).map_or(Ok(()), |(from, to)| write!(f, " (between {from:.6} s and {to:.6} s)"))
    }
}
