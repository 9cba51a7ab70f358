//! `report --sched`: who used the CPUs, who waited for them, and who was blocked.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use hiprofiler_import::state::State;
use hiprofiler_import::{ThreadState, TimeRange, Trace, tables};
use serde::Serialize;
use ts_rs::TS;

use crate::reports::gaps::Gaps;
use crate::reports::layout::{self, duration, moment, percent};
use crate::reports::{Chosen, Task};

/// Where a thread's time went.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, TS)]
pub struct Times {
    /// On a CPU.
    pub running_ns: i64,
    /// Waiting for a CPU.
    pub runnable_ns: i64,
    /// In a wait that a signal could end, such as for a lock or a timer, or else idle or stopped.
    pub sleeping_ns: i64,
    /// In an uninterruptible wait, usually for a disk.
    pub blocked_ns: i64,
}

impl Times {
    /// Counts some time in a state.
    pub fn add(&mut self, state: State, ns: i64) {
        let total = match state {
            State::Running => &mut self.running_ns,
            _ if state.is_runnable() => &mut self.runnable_ns,
            _ if state.is_uninterruptible() => &mut self.blocked_ns,
            _ if state.is_gone() => return,
            _ => &mut self.sleeping_ns,
        };
        *total = total.saturating_add(ns);
    }
}

/// A thread's or a process's use of the CPUs.
#[derive(Debug, Clone, Serialize)]
pub struct Usage {
    /// `None` for a whole process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<Task>,
    /// The process, or the thread's.
    pub process: Task,
    /// Summed over threads.
    #[serde(flatten)]
    pub times: Times,
    /// How often it was put on a CPU.
    pub switches: u64,
    /// The part of its running time in which no CPU's events were lost. Its share of a CPU is this, of `watched_ns`.
    pub watched_running_ns: i64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Tally {
    times: Times,
    switches: u64,
    watched_running_ns: i64,
}

/// Each state that is known in a range, with its part of the range. A row of `thread_state` comes with its number.
pub fn states_in(trace: &Trace, range: TimeRange) -> impl Iterator<Item = (Option<usize>, ThreadState, TimeRange)> {
    trace.traced_part(range).into_iter().flat_map(move |range| {
        let leads = trace.leads(range).filter(|lead| lead.itid != 0).map(|lead| {
            let (ts, dur, itid, cpu) = (lead.ts, lead.dur, lead.itid, Some(lead.cpu));
            (None, ThreadState { ts, dur, state: State::Running, itid, cpu, waker_itid: None, woken_by_irq: None })
        });
        let read = trace.thread_state();
        let states = leads.chain(trace.rows_in::<tables::ThreadState>(range).map(move |row| (Some(row), read(row))));
        states.filter_map(move |(row, state)| Some((row, state, range.clip(state.ts, state.dur)?)))
    })
}

/// The wait between a wake-up and running.
#[derive(Debug, Clone, Serialize)]
pub struct Delay {
    /// When the thread was woken.
    pub ts: i64,
    /// How long it then waited.
    pub delay_ns: i64,
    /// The thread that waited.
    pub thread: Task,
    /// `None` for an interrupt, such as a timer's.
    pub waker: Option<Task>,
}

/// The scheduling in a range of a trace.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    /// The trace's first `ts`.
    pub trace_start_ts: i64,
    /// Where the part of the range begins for which scheduling was recorded.
    pub from_ts: i64,
    /// The length of that part.
    pub duration_ns: i64,
    /// The same, less the time in which any CPU's events were lost.
    pub watched_ns: i64,
    /// The time that each CPU ran one of the threads.
    pub busy_ns: BTreeMap<i64, i64>,
    /// The time for which it is known what each CPU did.
    pub known_ns: BTreeMap<i64, i64>,
    #[serde(skip)]
    asked_ns: i64,
    #[serde(skip)]
    is_of_all_threads: bool,
    /// How many switches in the whole trace do not follow from the one before on their CPU. The time between is not counted.
    pub broken_switches: i64,
    /// With the most CPU time first.
    pub processes: Vec<Usage>,
    /// The same.
    pub threads: Vec<Usage>,
    /// The longest first.
    pub worst_delays: Vec<Delay>,
    /// How many delays are not ranked, since events were lost during them.
    pub delays_in_gaps: u64,
}

impl Report {
    /// Keeps the `top` worst delays.
    pub fn new(trace: &Trace, asked: TimeRange, chosen: &Chosen, top: usize) -> Result<Self> {
        let (start, turn) = (trace.span().from, trace.sched_slice());
        let recorded = trace.traced_part(trace.span()).filter(|_| trace.rows::<tables::SchedSlice>() > 0);
        let mut recorded = recorded.context("the trace has no scheduling: record it with `--sched`")?;
        recorded.from = trace.leads(recorded).map(|lead| lead.ts).fold(turn(0).ts, i64::min);
        let range = recorded.shared(asked).with_context(|| {
            let [from, to] = [recorded.from, recorded.to].map(|ts| moment(ts, start));
            format!("that range has no scheduling, which was recorded from {from} s to {to} s")
        })?;
        let (threads, processes, read) = (trace.threads(), trace.processes(), trace.thread_state());
        let mut by_thread = vec![Tally::default(); threads.len()];
        let mut by_process = vec![Tally::default(); processes.len()];
        let mut delays = BinaryHeap::new();
        let (gaps, mut delays_in_gaps) = (Gaps::of(trace), 0);
        for (row, state, part) in states_in(trace, range).filter(|(_, state, _)| chosen.has(state.itid)) {
            for tally in [&mut by_thread[state.itid], &mut by_process[threads[state.itid].ipid]] {
                tally.times.add(state.state, part.duration());
                if state.state == State::Running {
                    tally.switches += u64::from(row.is_some());
                    tally.watched_running_ns = tally.watched_running_ns.saturating_add(gaps.outside(part));
                }
            }
            if let (Some(row), Some(delay), Some(_)) = (row, state.dur, state.woken_by_irq) {
                // The import ends a wait where a gap begins, so one that only touches a gap counts too.
                if gaps.overlap(state.ts, state.ts.saturating_add(delay).saturating_add(1)) {
                    delays_in_gaps += 1;
                    continue;
                }
                delays.push(Reverse((delay, Reverse(row))));
                if delays.len() > top {
                    delays.pop();
                }
            }
        }
        let is_empty = by_thread.iter().all(|tally| *tally == Tally::default());
        ensure!(chosen.is_all() || !is_empty, "the scheduling in that time shows none of those threads");
        let (mut busy_ns, mut known_ns) = (BTreeMap::new(), BTreeMap::new());
        for turn in trace.leads(range).chain(trace.rows_in::<tables::SchedSlice>(range).map(turn)) {
            let ns = range.clip(turn.ts, turn.dur).map_or(0, TimeRange::duration);
            *known_ns.entry(turn.cpu).or_default() += ns;
            *busy_ns.entry(turn.cpu).or_default() += if turn.itid != 0 && chosen.has(turn.itid) { ns } else { 0 };
        }

        let of_thread = |itid: usize| (Some(threads[itid].into()), processes[threads[itid].ipid].into());
        let worst_delays = delays.into_sorted_vec().into_iter().map(|Reverse((delay_ns, Reverse(row)))| {
            let state = read(row);
            let waker = state.waker_itid.map(|itid| threads[itid].into());
            Delay { ts: state.ts, delay_ns, thread: threads[state.itid].into(), waker }
        });
        Ok(Self {
            trace_start_ts: start,
            from_ts: range.from,
            duration_ns: range.duration(),
            watched_ns: gaps.outside(range),
            busy_ns,
            known_ns,
            asked_ns: asked.duration(),
            is_of_all_threads: chosen.is_all(),
            broken_switches: broken_switches(trace),
            processes: ranked(by_process, |ipid| (None, processes[ipid].into())),
            threads: ranked(by_thread, of_thread),
            worst_delays: worst_delays.collect(),
            delays_in_gaps,
        })
    }

    /// Writes the `top` rows of each table.
    pub fn write(&self, top: usize, out: &mut dyn Write) -> io::Result<()> {
        self.write_processes(top, out)?;
        self.write_usage("CPU time by thread", self.threads.iter().collect(), top, out)?;
        let mut waiting: Vec<_> = self.threads.iter().filter(|usage| usage.times.runnable_ns > 0).collect();
        waiting.sort_by_key(|usage| Reverse(usage.times.runnable_ns));
        self.write_usage("Threads that waited longest for a CPU", waiting, top, out)?;
        let mut blocked: Vec<_> = self.threads.iter().filter(|usage| usage.times.blocked_ns > 0).collect();
        blocked.sort_by_key(|usage| Reverse(usage.times.blocked_ns));
        self.write_usage("Threads that were blocked longest (uninterruptible, as for a disk)", blocked, top, out)?;
        self.write_delays(out)
    }

    pub(crate) fn write_processes(&self, top: usize, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out)?;
        if self.duration_ns < self.asked_ns {
            let [from, to] = [self.from_ts, self.from_ts + self.duration_ns].map(|ts| moment(ts, self.trace_start_ts));
            writeln!(out, "Scheduling was recorded from {from} s to {to} s.")?;
        }
        let busy = self.busy_ns.iter().zip(self.known_ns.values());
        let busy: Vec<_> = busy.map(|((cpu, &ns), &known_ns)| format!("cpu{cpu} {}", percent(ns, known_ns))).collect();
        write_list(if self.is_of_all_threads { "Busy:" } else { "Busy with these threads:" }, &busy, out)?;
        let unknown = self.known_ns.iter().map(|(cpu, known_ns)| (cpu, self.duration_ns - known_ns));
        let unknown = unknown.filter(|(_, ns)| *ns > self.duration_ns / 1000);
        let unknown: Vec<_> = unknown.map(|(cpu, ns)| format!("cpu{cpu} {}", duration(ns))).collect();
        write_list("Unknown, and in no share:", &unknown, out)?;
        if self.broken_switches > 0 {
            writeln!(out, "Missing switches: at least {}. The time around them is not counted.", self.broken_switches)?;
        }
        self.write_usage("CPU time by process", self.processes.iter().collect(), top, out)
    }

    fn write_usage(&self, title: &str, usages: Vec<&Usage>, top: usize, out: &mut dyn Write) -> io::Result<()> {
        let rows = usages.iter().take(top).map(|Usage { thread, process, times, switches, watched_running_ns }| {
            let mut row = vec![duration(times.running_ns), percent(*watched_running_ns, self.watched_ns)];
            row.extend([times.runnable_ns, times.blocked_ns].map(duration));
            row.extend(thread.iter().map(|_| duration(times.sleeping_ns)));
            row.push(switches.to_string());
            row.extend(thread.iter().chain([process]).map(Task::to_string));
            row
        });
        let header = match usages.first().is_some_and(|usage| usage.thread.is_some()) {
            true => ">Running|>Of a CPU|>Runnable|>Blocked|>Sleeping|>Switches|Thread|Process",
            false => ">Running|>Of a CPU|>Runnable|>Blocked|>Switches|Process",
        };
        layout::table(&layout::titled(title, top, usages.len()), header, rows, out)
    }

    pub(crate) fn write_delays(&self, out: &mut dyn Write) -> io::Result<()> {
        let rows = self.worst_delays.iter().map(|delay| {
            let waker = delay.waker.as_ref().map_or("an interrupt".into(), Task::to_string);
            vec![duration(delay.delay_ns), moment(delay.ts, self.trace_start_ts), delay.thread.to_string(), waker]
        });
        layout::table("Worst delays from wake-up to running", ">Delay|>At (s)|Thread|Woken by", rows, out)?;
        if self.delays_in_gaps > 0 {
            writeln!(out, "\nWake-up delays left out, since events were lost during them: {}", self.delays_in_gaps)?;
        }
        Ok(())
    }
}

fn write_list(title: &str, cpus: &[String], out: &mut dyn Write) -> io::Result<()> {
    for (line, cpus) in cpus.chunks(8).enumerate() {
        writeln!(out, "{:width$} {}", if line == 0 { title } else { "" }, cpus.join(", "), width = title.len())?;
    }
    Ok(())
}

fn broken_switches(trace: &Trace) -> i64 {
    let tables::Stat { event_name: name, stat_type: kind, count, .. } = trace.table();
    let is_it = |&row: &usize| (name.text(row), kind.text(row)) == (Some("sched_switch"), Some("not_match"));
    (0..trace.rows::<tables::Stat>()).filter(is_it).filter_map(|row| count.int(row)).sum()
}

fn ranked(all: Vec<Tally>, name: impl Fn(usize) -> (Option<Task>, Task)) -> Vec<Usage> {
    let active = all.into_iter().enumerate().filter(|(_, tally)| *tally != Tally::default());
    let usages = active.map(|(id, Tally { times, switches, watched_running_ns })| {
        let (thread, process) = name(id);
        Usage { thread, process, times, switches, watched_running_ns }
    });
    let mut usages: Vec<Usage> = usages.collect();
    usages.sort_by_key(|usage| Reverse(usage.times.running_ns));
    usages
}
