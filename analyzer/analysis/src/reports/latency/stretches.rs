//! The stretches between a thread's waits for work, from its samples.

use std::collections::BTreeMap;

use hiprofiler_import::state::State;
use hiprofiler_import::{TimeRange, tables};
use rustc_hash::FxHashMap;

use crate::reports::sched;
use crate::{Meaning, Sample, Stacks};

/// The system calls in which a server waits for work.
const POLLS: [&str; 12] = [
    "accept",
    "accept4",
    "epoll_pwait",
    "epoll_pwait2",
    "epoll_wait",
    "io_getevents",
    "io_pgetevents",
    "io_uring_enter",
    "poll",
    "ppoll",
    "pselect6",
    "select",
];
const SLEEPS: [&str; 8] =
    ["clock_nanosleep", "nanosleep", "pause", "restart_syscall", "rt_sigsuspend", "rt_sigtimedwait", "wait4", "waitid"];
/// With no record of its sleeps, a thread slept when it has missed this many samples.
const MISSED_SAMPLES: i64 = 8;

pub fn is_idle(name: &str) -> bool {
    let name = name.split(',').next().unwrap_or(name);
    POLLS.contains(&name) || SLEEPS.contains(&name)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doing {
    Polling,
    Sleeping,
    Working,
}

/// Whether the trace says when a thread slept, by stacks off the CPU or by the scheduler's events.
pub fn knows_waits(stacks: &Stacks<'_>) -> bool {
    stacks.measures.iter().any(|it| it.is_off_cpu()) || stacks.trace.rows::<tables::SchedSlice>() > 0
}

/// Those of each thread, with its last sample. One that polls waits for work only there, and any other whenever it sleeps.
pub fn between_waits<'a>(
    stacks: &Stacks<'a>,
    mut range: TimeRange,
) -> impl Iterator<Item = (Sample<'a>, Vec<TimeRange>)> {
    let (trace, clock) = (stacks.trace, stacks.measures.iter().position(|it| it.meaning == Meaning::Running));
    let (has_waits, knows_waits) = (stacks.measures.iter().any(|it| it.is_off_cpu()), knows_waits(stacks));
    if knows_waits && !has_waits {
        range.from = range.from.max(trace.sched_slice()(0).ts);
    }
    let (mut by_thread, mut polls) = (BTreeMap::<_, (Sample, Vec<(i64, i64, Doing)>)>::new(), FxHashMap::default());
    for sample in stacks.samples_within(range).take_while(|_| clock.is_some()) {
        let is_off_cpu = stacks.measures[sample.measure].is_off_cpu();
        let Some(dur) = sample.dur.filter(|_| (is_off_cpu || Some(sample.measure) == clock) && sample.pid != 0) else {
            continue;
        };
        let is_poll = *polls.entry(sample.stack).or_insert_with(|| {
            let inner = stacks.frames_of(sample.stack).take(stacks.system_depth(sample.stack) + 1);
            inner.into_iter().any(|it| {
                POLLS.contains(&it.function.rsplit_once("sys_").map_or(it.function, |it| it.1).trim_start_matches('_'))
            })
        });
        let doing = match is_off_cpu && !sample.is_preempted {
            _ if is_poll => Doing::Polling,
            true => Doing::Sleeping,
            false => Doing::Working,
        };
        let from = if is_off_cpu { sample.ts } else { sample.ts.saturating_sub(dur) };
        let (last, parts) = by_thread.entry((sample.pid, sample.tid)).or_insert((sample, Vec::new()));
        *last = sample;
        parts.push((from, from.saturating_add(dur), doing));
    }
    let threads = trace.threads();
    for (_, state, part) in
        sched::states_in(trace, range).filter(|(_, it, _)| !has_waits && it.state == State::Sleeping)
    {
        let ids = (threads[state.itid].pid, threads[state.itid].tid);
        by_thread.entry(ids).and_modify(|(_, parts)| parts.push((part.from, part.to, Doing::Polling)));
    }
    by_thread.into_values().map(move |(last, mut parts)| {
        parts.sort_unstable();
        let idle = if parts.iter().any(|part| part.2 == Doing::Polling) { Doing::Polling } else { Doing::Sleeping };
        let is_seamless = |one: &(i64, i64, _), next: &(i64, i64, _)| {
            knows_waits || next.0 - one.1 < (one.1 - one.0).saturating_mul(MISSED_SAMPLES)
        };
        let runs = parts.split(|part| part.2 <= idle).flat_map(|run| run.chunk_by(is_seamless));
        (last, runs.map(|run| TimeRange { from: run[0].0.max(range.from), to: run[run.len() - 1].1 }).collect())
    })
}
