//! What happened in a selected range.

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use hiprofiler_analysis::reports::Chosen;
use hiprofiler_analysis::reports::latency::distributions::Distributions;
use hiprofiler_analysis::reports::sched::{Times, states_in};
use hiprofiler_analysis::reports::slices::{Total, totals_of};
use hiprofiler_analysis::{Filter, Selection, Stacks};
use hiprofiler_import::{Slice, TimeRange, tables};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::timeline::Timeline;

const MOST_ROWS: usize = 2000;

/// A range, and the processes and threads that count in it. With neither, all do.
#[derive(Deserialize)]
pub struct Asked {
    from: i64,
    to: i64,
    #[serde(default, deserialize_with = "super::numbers")]
    pids: Vec<i64>,
    #[serde(default, deserialize_with = "super::numbers")]
    tids: Vec<i64>,
    /// For a flame graph, as in `--weight` and `--event`.
    pub weight: Option<String>,
    pub event: Option<String>,
    /// For a comparison: the other range, as a query of its own.
    pub before: Option<String>,
}

impl Asked {
    pub fn range(&self, timeline: &Timeline) -> Result<TimeRange> {
        ensure!(self.from <= self.to, "the range ends before it begins");
        let (TimeRange { from, to }, all) = (timeline.range_of(self.from, self.to), timeline.span);
        Ok(TimeRange { from: from.clamp(all.from, all.to), to: to.clamp(all.from, all.to) })
    }

    pub fn has(&self, pid: i64, tid: i64) -> bool {
        self.has_process(pid) || self.tids.binary_search(&tid).is_ok()
    }

    pub fn has_process(&self, pid: i64) -> bool {
        (self.pids.is_empty() && self.tids.is_empty()) || self.pids.binary_search(&pid).is_ok()
    }

    /// Each chosen thread brings its whole process.
    pub fn widen_to_processes(&mut self, timeline: &Timeline) {
        let chosen = timeline.lanes.iter().filter(|lane| lane.tid.is_some_and(|tid| self.tids.contains(&tid)));
        let owners: Vec<i64> = chosen.filter_map(|lane| timeline.groups[lane.group].pid).collect();
        self.pids.extend(owners);
        self.pids.sort_unstable();
    }

    /// By itid.
    fn chosen_threads(&self, timeline: &Timeline) -> Vec<bool> {
        timeline.trace.threads().iter().map(|thread| self.has(thread.pid, thread.tid)).collect()
    }
}

/// The first rows of a list.
#[derive(Serialize, TS)]
pub struct Listing<Row> {
    total: usize,
    rows: Vec<Row>,
}

impl<Row> Listing<Row> {
    fn new(all: impl IntoIterator<Item = Row>) -> Self {
        let mut all = all.into_iter();
        let rows: Vec<Row> = all.by_ref().take(MOST_ROWS).collect();
        Self { total: rows.len() + all.count(), rows }
    }
}

#[derive(Serialize, TS)]
#[ts(rename = "ThreadRow")]
pub struct ThreadTimes {
    thread: String,
    tid: i64,
    process: String,
    pid: i64,
    #[serde(flatten)]
    times: Times,
}

/// The threads that did more than sleep, the busiest first. Without scheduling, the time comes from the samples.
pub fn threads(timeline: &Timeline, asked: Asked) -> Result<Listing<ThreadTimes>> {
    let (trace, range) = (&timeline.trace, asked.range(timeline)?);
    let mut rows = match (trace.rows::<tables::ThreadState>() == 0).then(|| Stacks::of(trace)) {
        Some(stacks) => sampled_threads(timeline, &stacks, range, &asked),
        None => {
            let (threads, processes, is_chosen) = (trace.threads(), trace.processes(), asked.chosen_threads(timeline));
            let mut times = vec![Times::default(); threads.len()];
            for (_, state, part) in states_in(trace, range).filter(|(_, state, _)| is_chosen[state.itid]) {
                times[state.itid].add(state.state, part.duration());
            }
            let row = |(thread, times): (hiprofiler_import::Thread<'_>, Times)| {
                let process = processes[thread.ipid].name.into();
                ThreadTimes { thread: thread.name.into(), tid: thread.tid, process, pid: thread.pid, times }
            };
            threads.into_iter().zip(times).map(row).collect()
        }
    };
    rows.retain(|row| row.times.running_ns > 0 || row.times.runnable_ns > 0 || row.times.blocked_ns > 0);
    rows.sort_by_key(|row| (Reverse(row.times.running_ns), row.tid));
    Ok(Listing::new(rows))
}

fn sampled_threads(timeline: &Timeline, stacks: &Stacks<'_>, range: TimeRange, asked: &Asked) -> Vec<ThreadTimes> {
    let names: FxHashMap<_, _> = timeline.groups.iter().map(|group| (group.pid, &group.name)).collect();
    let mut threads = FxHashMap::<_, (&str, i64)>::default();
    let (selection, weight) = (Selection::new(stacks, range), stacks.weight(Some("cpu"), None).ok());
    for row in weight.into_iter().flat_map(|weight| selection.samples(weight)).filter(|row| asked.has(row.pid, row.tid))
    {
        let (name, ns) = threads.entry((row.pid, row.tid)).or_default();
        (*name, *ns) = (row.thread, ns.saturating_add(row.dur.unwrap_or(0)));
    }
    let row = |((pid, tid), (name, running_ns)): ((i64, i64), (&str, i64))| {
        let process = names.get(&Some(pid)).map_or(String::new(), |&name| name.clone());
        ThreadTimes { thread: name.into(), tid, process, pid, times: Times { running_ns, ..Times::default() } }
    };
    threads.into_iter().map(row).collect()
}

/// The threads' slices by name, and then async slices and the plugins' tracks. Each is cut to the range, and the most
/// self time comes first.
pub fn slices(timeline: &Timeline, asked: Asked) -> Result<Listing<Total>> {
    let (trace, range, is_chosen) = (&timeline.trace, asked.range(timeline)?, asked.chosen_threads(timeline));
    let tables::Thread { end_ts: exit, .. } = trace.table();
    let traced_end = trace.traced_part(trace.span()).map_or(0, |traced| traced.to);
    let all = || {
        trace.rows_in::<tables::Callstack>(range).map(trace.slice()).map(|slice| {
            let end = || exit.int(slice.itid).filter(|_| slice.cookie.is_none()).unwrap_or(traced_end);
            Slice { dur: slice.dur.or_else(|| Some((end() - slice.ts).max(0))), ..slice }
        })
    };
    let mut totals = totals_of(trace, all().filter(|slice| is_chosen[slice.itid]), range);

    // These do not nest, so all their time is their own.
    let mut flat = FxHashMap::<(&str, &str), Total>::default();
    let mut add = |source, name, ts, dur| {
        if let Some(ns) = range.clip(ts, dur).map(TimeRange::duration) {
            let total = flat.entry((source, name)).or_default();
            total.count += 1;
            total.total_ns = total.total_ns.saturating_add(ns);
            total.max_ns = total.max_ns.max(ns);
        }
    };
    let (tracks, threads, processes) = (trace.tracks(), trace.threads(), trace.processes());
    for slice in all().filter(|slice| slice.cookie.is_some() && asked.has_process(threads[slice.itid].pid)) {
        add("async", slice.name, slice.ts, slice.dur);
    }
    for slice in trace.track_slices(range) {
        let track = tracks[slice.track_id];
        let pid = track.ipid.map_or(-1, |ipid| processes[ipid].pid);
        if track.itid.map_or_else(|| asked.has_process(pid), |itid| is_chosen[itid]) {
            add(track.source, track.name, slice.ts, Some(slice.dur));
        }
    }
    let named = |((source, name), total): (_, Total)| Total {
        name: format!("{source}: {name}"),
        self_ns: total.total_ns,
        ..total
    };
    let first_flat = totals.len();
    totals.extend(flat.into_iter().map(named));
    totals[first_flat..].sort_by_key(|total| Reverse(total.self_ns));
    Ok(Listing::new(totals))
}

pub fn latency(timeline: &Timeline, asked: Asked) -> Result<Vec<Distributions>> {
    let trace = &timeline.trace;
    let mut filter = Filter { members: asked.pids.iter().copied().collect(), ..Filter::default() };
    if !asked.tids.is_empty() {
        let tids = trace.threads().into_iter().filter(|it| asked.has(it.pid, it.tid)).map(|it| it.tid);
        filter = Filter { tids: tids.chain(asked.tids.iter().copied()).collect(), ..Filter::default() };
    }
    // A thread that only samples tell of cannot be chosen, and has no slice or wait.
    let (range, chosen) = (asked.range(timeline)?, Chosen::new(trace, &filter).ok());
    Ok(chosen.map_or(Vec::new(), |chosen| Distributions::all(&Stacks::of(trace), range, &chosen)))
}

#[derive(Serialize, TS)]
pub struct LogLine {
    time: i64,
    pid: i64,
    level: String,
    tag: String,
    text: String,
}

pub fn log(timeline: &Timeline, asked: Asked) -> Result<Listing<LogLine>> {
    let range = asked.range(timeline)?;
    let tables::Log { ts, pid, tid, level, tag, context: text, .. } = timeline.trace.table();
    let rows =
        Listing::new(ts.rows_within(range.from..=range.to).filter(|&row| asked.has(pid.word(row), tid.word(row))));
    let line = |row| {
        let [level, tag, text] = [level, tag, text].map(|column| column.text(row).unwrap_or_default().into());
        LogLine { time: timeline.time_of(ts.word(row)), pid: pid.word(row), level, tag, text }
    };
    Ok(Listing { total: rows.total, rows: rows.rows.into_iter().map(line).collect() })
}
