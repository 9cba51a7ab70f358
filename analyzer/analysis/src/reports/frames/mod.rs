//! `report --frames`: which frames were late, and why.

mod cadence;
mod cause;
mod list;
mod text;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::Stacks;
use crate::blame::{Baseline, Culprit};
use anyhow::{Result, bail, ensure};
use hiprofiler_import::{TimeRange, Trace};
use rustc_hash::FxHashMap;
use serde::Serialize;

pub use self::cause::{Cause, Explanation, Rival, Wait, explain};
pub use self::list::{Listed, Rule, list};
use crate::reports::layout::moment;
use crate::reports::slice_names::group;
use crate::reports::slices::{self, Total};
use crate::reports::{Chosen, Task};

/// The frames of one name on one thread.
#[derive(Debug, Clone, Serialize)]
#[expect(missing_docs, reason = "percentiles of the frames' durations, by nearest rank")]
pub struct Series {
    pub name: String,
    pub thread: Task,
    pub process: Task,
    pub frames: usize,
    pub late: usize,
    pub p50_ns: i64,
    pub p90_ns: i64,
    pub p99_ns: i64,
    pub max_ns: i64,
}

/// A frame that overran its budget.
#[derive(Debug, Clone, Serialize)]
pub struct LateFrame {
    /// Its place in its series, from 0 at the start of the trace.
    pub number: usize,
    /// Its row in `callstack`.
    pub slice_id: usize,
    /// The name of its series.
    pub name: String,
    /// The thread that drew it.
    pub thread: Task,
    /// When it began.
    pub ts: i64,
    /// How long it took, or had taken when the trace or the thread ended.
    pub dur_ns: i64,
    /// How long it could have taken.
    pub budget_ns: i64,
    /// Whether its end is in the trace.
    pub is_finished: bool,
    /// Where that time went.
    #[serde(flatten)]
    pub explanation: Explanation,
    /// The call stacks that took longer than in the frames that were on time. Empty without samples.
    pub stacks: Vec<Culprit>,
}

/// The frames that begin in a range of a trace.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    /// The trace's first `ts`.
    pub trace_start_ts: i64,
    /// The budget that most frames have.
    pub budget_ns: i64,
    /// How many frames have each budget.
    pub frames_by_budget_ns: BTreeMap<i64, usize>,
    /// With the most late frames first.
    pub series: Vec<Series>,
    /// In time order.
    pub late_frames: Vec<LateFrame>,
    /// How many frames are in no series, since events were lost during them.
    pub frames_in_gaps: usize,
    /// Of all the slices in the range.
    pub slices: Vec<Total>,
}

impl Report {
    /// Explains the `top` longest of the late frames. Fails, with what to do about it, when there are no frames.
    pub fn new(trace: &Trace, range: TimeRange, chosen: &Chosen, rule: &Rule, top: usize) -> Result<Self> {
        let (threads, processes, read) = (trace.threads(), trace.processes(), trace.slice());
        let mut listed = list(trace, rule)?;
        let Some(&first) = listed.first() else { bail!(list::why_none(trace, rule)) };
        listed.retain(|frame| chosen.has(frame.itid));
        let Some(drawn) = listed.iter().map(|frame| frame.span).reduce(TimeRange::joined) else {
            bail!("none of those threads has frames; {} has", threads[first.itid]);
        };
        listed.retain(|frame| range.contains(frame.span.from));
        let [from, to] = [drawn.from, drawn.to].map(|ts| moment(ts, trace.span().from));
        ensure!(!listed.is_empty(), "no frame begins in that range; they were drawn between {from} s and {to} s");

        let mut frames_by_budget_ns = BTreeMap::new();
        listed.iter().for_each(|frame| *frames_by_budget_ns.entry(frame.budget_ns).or_default() += 1);
        let frames_in_gaps = listed.extract_if(.., |frame| frame.is_in_gap).count();
        let name_of = |frame: &Listed| group(read(frame.slice_id).name).into_owned();
        let (samples, mut baselines, mut series) = (Stacks::of(trace), FxHashMap::default(), Vec::new());
        for frames in listed.chunk_by_mut(|a, b| a.series == b.series) {
            frames.sort_by_key(|frame| frame.span.duration());
            let percentile = |percent: usize| frames[(frames.len() * percent).div_ceil(100) - 1].span.duration();
            let (thread, late) = (threads[frames[0].itid], frames.iter().filter(|frame| frame.is_late).count());
            if late > 0 && !samples.measures.is_empty() {
                let usual = frames.iter().filter(|frame| !frame.is_late).map(|frame| frame.span).collect();
                baselines.insert(frames[0].series, Baseline::new(&samples, thread.tid, usual));
            }
            series.push(Series {
                name: name_of(&frames[0]),
                thread: thread.into(),
                process: processes[thread.ipid].into(),
                frames: frames.len(),
                late,
                p50_ns: percentile(50),
                p90_ns: percentile(90),
                p99_ns: percentile(99),
                max_ns: percentile(100),
            });
        }
        series.sort_by_key(|series| Reverse((series.late, series.frames)));
        listed.retain(|frame| frame.is_late);
        listed.sort_by_key(|frame| Reverse(frame.span.duration()));
        listed.truncate(top);
        listed.sort_by_key(|frame| frame.slice_id);
        let late_frames = listed.iter().map(|frame| LateFrame {
            number: frame.number,
            slice_id: frame.slice_id,
            name: name_of(frame),
            thread: threads[frame.itid].into(),
            ts: frame.span.from,
            dur_ns: frame.span.duration(),
            budget_ns: frame.budget_ns,
            is_finished: read(frame.slice_id).dur.is_some(),
            explanation: explain(trace, &threads, frame.itid, frame.span, frame.budget_ns),
            stacks: baselines.get(&frame.series).map_or(Vec::new(), |it| it.culprits(frame.span)),
        });
        Ok(Self {
            trace_start_ts: trace.span().from,
            budget_ns: frames_by_budget_ns.iter().max_by_key(|(_, count)| **count).map_or(0, |(ns, _)| *ns),
            frames_by_budget_ns,
            series,
            late_frames: late_frames.collect(),
            frames_in_gaps,
            slices: slices::totals(trace, range, chosen),
        })
    }
}
