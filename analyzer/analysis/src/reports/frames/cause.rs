//! Finds where the time of a stretch on one thread went.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter;

use hiprofiler_columns::{Column, Value};
use hiprofiler_import::{Thread, ThreadState, TimeRange, Trace, tables};
use serde::Serialize;
use ts_rs::TS;

use crate::reports::Task;
use crate::reports::sched::Times;
use crate::reports::slices::{self, Total};

/// How many slices, waits and rivals are named.
const NAMED: usize = 3;
/// Each of them holds at least this share of the stretch, or it is not worth naming.
const LEAST_SHARE: i64 = 20;

/// The main reason that a frame was late.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The thread had too much to compute.
    Running,
    /// It was ready, and others had the CPU.
    WaitingForCpu,
    /// It waited until another thread woke it, as for a lock or a reply.
    BlockedOnThread,
    /// It slept until an interrupt woke it, as for a timer or the network.
    Sleeping,
    /// It was in an uninterruptible wait, as for a disk.
    BlockedInKernel,
    /// The trace has no scheduling for the largest part of it.
    Unknown,
}

/// The time that a thread spent waiting for one waker.
#[derive(Debug, Clone, Serialize, TS)]
pub struct Wait {
    /// `None` for an interrupt, and when the trace has no wake-up.
    pub waker: Option<Task>,
    /// The slice in which the waker spent most of the longest wait.
    pub waker_slice: Option<String>,
    /// Summed over the waits.
    pub ns: i64,
}

/// Threads of one name and process that had the CPU while a thread waited for it.
#[derive(Debug, Clone, Serialize, TS)]
pub struct Rival {
    /// The first of them.
    pub thread: Task,
    /// How many there are.
    pub threads: usize,
    /// Summed over them.
    pub ns: i64,
}

/// Where the time went. Each list has the largest first.
#[derive(Debug, Clone, Serialize, TS)]
pub struct Explanation {
    /// The main reason.
    pub cause: Cause,
    /// By the thread's state.
    #[serde(flatten)]
    pub times: Times,
    /// By self time.
    pub slices: Vec<Total>,
    /// Who ended its sleeps and blocks.
    pub waits: Vec<Wait>,
    /// Who ran while it was runnable.
    pub rivals: Vec<Rival>,
}

/// Explains a stretch of the thread `itid`. `threads` are those of the trace.
pub fn explain(trace: &Trace, threads: &[Thread<'_>], itid: usize, span: TimeRange, budget_ns: i64) -> Explanation {
    let it: tables::ThreadState = trace.table();
    let states = rows_from([it.itid, it.ts], itid as i64, span.from).iter();
    let mut states = states.map(|&row| row as usize).map(trace.thread_state()).peekable();
    let (mut times, mut on_threads_ns) = (Times::default(), 0);
    // By waker: the sum of the waits, and the longest.
    let mut waits = BTreeMap::<Option<usize>, (i64, TimeRange)>::new();
    let mut rivals = BTreeMap::<(usize, &str), BTreeMap<usize, i64>>::new();
    while let Some(state) = states.next().filter(|state| state.ts < span.to) {
        let Some(part) = span.clip(state.ts, state.dur) else { continue };
        times.add(state.state, part.duration());
        let next: Option<&ThreadState> = states.peek();
        if state.state.is_runnable() {
            for (rival, ns) in next.and_then(|next| next.cpu).into_iter().flat_map(|cpu| running_on(trace, cpu, part)) {
                *rivals.entry((threads[rival].ipid, threads[rival].name)).or_default().entry(rival).or_default() += ns;
            }
        } else if state.cpu.is_none() && !state.state.is_gone() {
            let waker = next.and_then(|next| next.waker_itid);
            let (ns, longest) = waits.entry(waker).or_insert((0, part));
            *ns += part.duration();
            *longest = if part.duration() > longest.duration() { part } else { *longest };
            on_threads_ns += if waker.is_some() && !state.state.is_uninterruptible() { part.duration() } else { 0 };
        }
    }

    let waits = waits.into_iter().map(|(waker, (ns, longest))| {
        let busiest = waker.and_then(|waker| slices_of(trace, waker, longest).into_iter().next());
        let waker_slice =
            busiest.filter(|slice| slice.self_ns >= longest.duration() / LEAST_SHARE).map(|slice| slice.name);
        Wait { waker: waker.map(|waker| threads[waker].into()), waker_slice, ns }
    });
    let rivals = rivals.into_values().filter_map(|alike| {
        Some(Rival { thread: threads[*alike.keys().next()?].into(), threads: alike.len(), ns: alike.values().sum() })
    });
    Explanation {
        cause: main_cause(times, on_threads_ns, span.duration(), budget_ns),
        times,
        slices: largest(slices_of(trace, itid, span), |slice| slice.self_ns, span),
        waits: largest(waits, |wait| wait.ns, span),
        rivals: largest(rivals, |rival| rival.ns, span),
    }
}

/// Waiting for a CPU stretches every frame on a busy machine. So it is the cause only when it is the largest part, and
/// the frame would have been on time without it.
fn main_cause(times: Times, on_threads_ns: i64, whole_ns: i64, budget_ns: i64) -> Cause {
    let own = [
        (times.running_ns, Cause::Running),
        (on_threads_ns, Cause::BlockedOnThread),
        (times.sleeping_ns - on_threads_ns, Cause::Sleeping),
        (times.blocked_ns, Cause::BlockedInKernel),
    ];
    let own_ns = own.iter().map(|part| part.0).sum::<i64>();
    let waiting = (own_ns <= budget_ns).then_some((times.runnable_ns, Cause::WaitingForCpu));
    let parts = iter::once((whole_ns - own_ns - times.runnable_ns, Cause::Unknown)).chain(own).chain(waiting);
    parts.filter(|part| part.0 > 0).max_by_key(|part| part.0).map_or(Cause::Unknown, |part| part.1)
}

fn largest<T>(all: impl IntoIterator<Item = T>, ns: impl Fn(&T) -> i64, span: TimeRange) -> Vec<T> {
    let mut kept: Vec<T> = all.into_iter().filter(|each| ns(each) > span.duration() / LEAST_SHARE).collect();
    kept.sort_by_key(|each| Reverse(ns(each)));
    kept.truncate(NAMED);
    kept
}

/// The rows that have `key`, and how many of them begin at or before `ts`.
fn rows_of([keys, times]: [Column<'_>; 2], key: i64, ts: i64) -> (&[u32], usize) {
    let rows = keys.rows_with(Value::Int(key));
    (rows, rows.partition_point(|&row| times.word(row as usize) <= ts))
}

/// For a table whose rows of one key follow each other without overlap: those from the one that holds at `ts`.
fn rows_from(columns: [Column<'_>; 2], key: i64, ts: i64) -> &[u32] {
    let (rows, earlier) = rows_of(columns, key, ts);
    &rows[earlier.saturating_sub(1)..]
}

/// Each thread that a CPU ran in a range, and for how long.
fn running_on(trace: &Trace, cpu: i64, range: TimeRange) -> impl Iterator<Item = (usize, i64)> {
    let it: tables::SchedSlice = trace.table();
    let rows = rows_from([it.cpu, it.ts], cpu, range.from).iter().map(|&row| row as usize);
    let slices = rows.map(trace.sched_slice()).take_while(move |slice| slice.ts < range.to);
    slices
        .filter(|slice| slice.itid != 0)
        .filter_map(move |slice| Some((slice.itid, range.clip(slice.ts, slice.dur)?.duration())))
}

fn slices_of(trace: &Trace, itid: usize, range: TimeRange) -> Vec<Total> {
    let (read, tables::Callstack { callid, ts, .. }) = (trace.slice(), trace.table());
    let (rows, earlier) = rows_of([callid, ts], itid as i64, range.from);
    // Whatever is open at the start of the range is the last slice that began before it, or encloses that one.
    let last = rows[..earlier].iter().rev().map(|&row| read(row as usize)).find(|slice| slice.cookie.is_none());
    let open: Vec<_> = iter::successors(last, |slice| slice.parent_id.map(read)).collect();
    let later = rows[earlier..].iter().map(|&row| read(row as usize)).take_while(|slice| slice.ts < range.to);
    slices::totals_of(trace, open.into_iter().rev().chain(later), range)
}
