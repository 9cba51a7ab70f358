//! Explains one slow stretch.

use std::collections::BTreeMap;

use hiprofiler_import::{Thread, TimeRange, tables};
use serde::Serialize;

use super::Span;
use crate::reports::Task;
use crate::reports::frames::{Explanation, explain};
use crate::{Meaning, Stacks};

const PATH_LENGTH: usize = 12;

/// One of the slowest.
#[derive(Debug, Clone, Serialize)]
pub struct Slowest {
    /// Its row's.
    pub name: String,
    /// `None` where it belongs to no thread.
    pub thread: Option<Task>,
    /// When it began.
    pub ts: i64,
    /// How long it took.
    pub dur_ns: i64,
    /// As its source wrote them.
    pub arguments: Option<String>,
    /// The stack that was recorded with it, innermost first.
    pub stack: Vec<String>,
    /// The deepest stack that most of its samples share, innermost first.
    pub sampled_stack: Vec<String>,
    /// The time in that.
    pub sampled_ns: i64,
    /// With scheduling in the trace.
    pub explanation: Option<Explanation>,
}

pub(super) struct Explainer<'a> {
    stacks: &'a Stacks<'a>,
    threads: Vec<Thread<'a>>,
}

impl<'a> Explainer<'a> {
    pub fn new(stacks: &'a Stacks<'a>) -> Self {
        Self { stacks, threads: stacks.trace.threads() }
    }

    pub fn explain(&self, name: &str, &Span { dur, ts, owner, arguments }: &Span<'_>) -> Slowest {
        let (stacks, span) = (self.stacks, TimeRange { from: ts, to: ts.saturating_add(dur) });
        let (mut own, mut times) = (None, BTreeMap::<i64, i64>::new());
        let clock = stacks.measures.iter().position(|it| it.meaning == Meaning::Running);
        for sample in stacks.samples_within(span).filter(|it| owner.is_some_and(|owner| owner.tid == it.tid)) {
            let measure = &stacks.measures[sample.measure];
            if measure.is_off_cpu() || Some(sample.measure) == clock {
                let ns = times.entry(sample.stack).or_default();
                *ns = ns.saturating_add(sample.dur.unwrap_or(0));
            } else if sample.ts == ts && measure.perf_event.is_none() {
                own = Some(sample.stack);
            }
        }
        let (sampled_stack, sampled_ns) = self.heaviest_path(&times);
        let itid = owner.and_then(|it| it.itid).filter(|_| dur > 0 && stacks.trace.rows::<tables::SchedSlice>() > 0);
        Slowest {
            name: name.into(),
            thread: owner.map(|it| Task { id: it.tid, name: it.name.into() }),
            ts,
            dur_ns: dur,
            arguments: arguments.map(String::from),
            stack: own.iter().flat_map(|&stack| self.path_of(stack)).take(PATH_LENGTH).map(String::from).collect(),
            sampled_stack,
            sampled_ns: sampled_ns.min(dur),
            explanation: itid.map(|itid| explain(stacks.trace, &self.threads, itid, span, i64::MAX)),
        }
    }

    /// Innermost first, from the last function of the system's, such as `fdatasync`.
    fn path_of(&self, stack: i64) -> Vec<&'a str> {
        let depth = self.stacks.system_depth(stack);
        let is_call = depth > 0 && self.stacks.frames_of(stack).nth(depth - 1).is_some_and(|it| !it.is_in_kernel());
        self.stacks.frames_of(stack).skip(depth - usize::from(is_call)).map(|frame| frame.function).collect()
    }

    /// Goes down from the root for as long as one callee has over half of all the time.
    fn heaviest_path(&self, times: &BTreeMap<i64, i64>) -> (Vec<String>, i64) {
        let mut paths = Vec::from_iter(times.iter().map(|(&stack, &ns)| (self.path_of(stack), ns)));
        let (whole_ns, mut path, mut path_ns) =
            (times.values().fold(0, |sum, &ns| ns.saturating_add(sum)), Vec::new(), 0);
        loop {
            let mut callees = BTreeMap::<&str, i64>::new();
            for (callee, ns) in paths.iter().filter_map(|(path, ns)| Some((path.last()?, ns))) {
                callees.entry(callee).and_modify(|sum| *sum = sum.saturating_add(*ns)).or_insert(*ns);
            }
            let Some((callee, ns)) = callees.into_iter().find(|&(_, ns)| ns > whole_ns / 2) else { break };
            paths.retain_mut(|(path, _)| path.pop() == Some(callee));
            path.push(callee);
            path_ns = ns;
        }
        (path.into_iter().rev().take(PATH_LENGTH).map(String::from).collect(), path_ns)
    }
}
