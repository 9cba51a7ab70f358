//! `report --frames`: which frames were late, and why.

mod cause;
mod list;
mod text;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, bail};
use hiprofiler_analysis::Stacks;
use hiprofiler_analysis::blame::{Baseline, Culprit};
use hiprofiler_marker_format::plain_name;
use hiprofiler_model::{Slice, TimeRange, Trace};
use hiprofiler_text::for_terminal;
use rustc_hash::FxHashMap;
use serde::Serialize;

pub use self::cause::{Cause, Explanation, Rival, Wait, explain};
pub use self::list::{Listed, list};
use crate::Task;
use crate::gaps::Gaps;
use crate::slice_names::group;
use crate::slices::{self, Total};

/// One period at 60 Hz, as SmartPerf rounds it.
pub const DEFAULT_BUDGET_NS: i64 = 16_600_000;

/// The slices that hold a whole frame. Where they nest, the outer one is the frame.
const FRAME_SLICES: [&str; 4] = ["OnVsyncEvent", "FlushVsync", "RSMainThread::DoComposition", "Choreographer#doFrame"];

/// What counts as a frame, and as late.
#[derive(Debug, Clone, Copy)]
pub struct Options<'a> {
    /// The start of the name of the slice that is a frame. Without it, the vsync and composition slices are.
    pub slice: Option<&'a str>,
    /// A longer frame is late.
    pub budget_ns: i64,
    /// How many late frames are explained: the longest ones.
    pub top: usize,
}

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
    /// As asked for.
    pub budget_ns: i64,
    /// With the most late frames first.
    pub series: Vec<Series>,
    /// In time order.
    pub late_frames: Vec<LateFrame>,
    /// How many frames are in no series, since events were lost during them.
    pub frames_in_gaps: usize,
    /// Of all the slices in the range.
    pub slices: Vec<Total>,
}

#[derive(Debug, Clone, Copy)]
struct Frame<'a> {
    number: usize,
    slice: Slice<'a>,
    span: TimeRange,
}

impl Report {
    /// Fails, with what to do about it, when there are no frames.
    pub fn new(trace: &Trace, range: TimeRange, options: Options<'_>) -> Result<Self> {
        let (gaps, mut frames_in_gaps) = (Gaps::of(trace), 0);
        let (threads, processes) = (trace.threads(), trace.processes());
        let (mut series, mut late) = (Vec::new(), Vec::new());
        let (samples, mut baselines) =
            (Some(Stacks::of(trace)).filter(|it| !it.measures.is_empty()), FxHashMap::default());
        for ((itid, name), mut frames) in find(trace, options) {
            frames.retain(|frame| range.contains(frame.span.from));
            frames_in_gaps += frames.extract_if(.., |frame| gaps.overlap(frame.span.from, frame.span.to)).count();
            frames.sort_by_key(|frame| frame.span.duration());
            let Some(longest) = frames.last() else { continue };
            let percentile = |percent: usize| frames[(frames.len() * percent).div_ceil(100) - 1].span.duration();
            let on_time = frames.partition_point(|frame| frame.span.duration() <= options.budget_ns);
            late.extend_from_slice(&frames[on_time..]);
            if let Some(samples) = samples.as_ref().filter(|_| on_time < frames.len()) {
                let usual = frames[..on_time].iter().map(|frame| frame.span).collect();
                baselines.insert((itid, name.clone()), Baseline::new(samples, threads[itid].tid, usual));
            }
            series.push(Series {
                name,
                thread: threads[itid].into(),
                process: processes[threads[itid].ipid].into(),
                frames: frames.len(),
                late: frames.len() - on_time,
                p50_ns: percentile(50),
                p90_ns: percentile(90),
                p99_ns: percentile(99),
                max_ns: longest.span.duration(),
            });
        }
        let totals = slices::totals(trace, range);
        if series.is_empty() && frames_in_gaps == 0 {
            bail!(why_none(trace, &totals, options.slice));
        }
        series.sort_by_key(|series| Reverse((series.late, series.frames)));
        late.sort_by_key(|frame| Reverse(frame.span.duration()));
        late.truncate(options.top);
        late.sort_by_key(|frame| frame.slice.id);
        let late_frames = late.iter().map(|&Frame { number, slice, span }| LateFrame {
            number,
            slice_id: slice.id,
            name: group(slice.name).into(),
            thread: threads[slice.itid].into(),
            ts: span.from,
            dur_ns: span.duration(),
            is_finished: slice.dur.is_some(),
            explanation: cause::explain(trace, &threads, slice.itid, span, options.budget_ns),
            stacks: baselines.get(&(slice.itid, group(slice.name).into())).map_or(Vec::new(), |it| it.culprits(span)),
        });
        let (trace_start_ts, budget_ns) = (trace.span().from, options.budget_ns);
        Ok(Self {
            trace_start_ts,
            budget_ns,
            series,
            late_frames: late_frames.collect(),
            frames_in_gaps,
            slices: totals,
        })
    }
}

/// The frames of the whole trace, by thread and name.
fn find<'a>(trace: &'a Trace, options: Options<'_>) -> BTreeMap<(usize, String), Vec<Frame<'a>>> {
    let is_frame = |name: &str| match options.slice {
        Some(wanted) => name.starts_with(plain_name(wanted)),
        None => FRAME_SLICES.iter().any(|known| name.starts_with(known) && group(name) == *known),
    };
    let mut found = BTreeMap::<_, Vec<Frame<'a>>>::new();
    let mut latest = FxHashMap::<usize, Slice<'a>>::default();
    let ([thread_end], trace_end) = (trace.columns("thread", ["end_ts"]), trace.span().to);
    let slices = (0..trace.table("callstack").rows()).map(trace.slice());
    for slice in slices.filter(|slice| slice.cookie.is_none() && is_frame(slice.name)) {
        // When the end of a frame was lost, the next one seems to be inside it.
        let is_inside = |outer: &Slice<'_>| match outer.dur {
            Some(dur) => slice.depth > outer.depth && slice.ts <= outer.ts + dur,
            None => group(slice.name) != group(outer.name),
        };
        if latest.get(&slice.itid).is_some_and(is_inside) {
            continue;
        }
        latest.insert(slice.itid, slice);
        let end = slice.dur.map_or(thread_end.int(slice.itid).unwrap_or(trace_end), |dur| slice.ts + dur);
        let frames = found.entry((slice.itid, group(slice.name).into())).or_default();
        frames.push(Frame { number: frames.len(), slice, span: TimeRange { from: slice.ts, to: end.max(slice.ts) } });
    }
    // A frame with no end counts only as the one that the thread was stuck in.
    let is_stuck =
        |frame: &Frame<'_>| latest[&frame.slice.itid].id == frame.slice.id && frame.span.duration() > options.budget_ns;
    found.values_mut().for_each(|frames| frames.retain(|frame| frame.slice.dur.is_some() || is_stuck(frame)));
    found
}

fn why_none(trace: &Trace, totals: &[Total], wanted: Option<&str>) -> String {
    let mut by_time: Vec<&Total> = totals.iter().collect();
    by_time.sort_by_key(|total| Reverse(total.total_ns));
    let names: Vec<_> = by_time.iter().take(5).map(|total| crate::layout::name(&total.name)).collect();
    let is_async = |wanted: &str| {
        let slices = (0..trace.table("callstack").rows()).map(trace.slice());
        let mut named = slices.filter(|slice| slice.name.starts_with(plain_name(wanted))).peekable();
        named.peek().is_some() && named.all(|slice| slice.cookie.is_some())
    };
    match wanted {
        Some(wanted) if is_async(wanted) => format!(
            "only async slices begin with \"{}\", and those are excluded: name a slice that begins and ends on one thread",
            for_terminal(wanted)
        ),
        _ if names.is_empty() => {
            "no frames, since there are no slices: record with `--sched --markers`, or without root with `--markers` \
             alone. `hiprofiler info` says whether a plugin failed"
                .into()
        }
        Some(wanted) => {
            format!("no slice's name begins with \"{}\"; the largest are {}", for_terminal(wanted), names.join(", "))
        }
        None => format!(
            "no vsync or composition slices: name a frame's slice with `--frame-slice`, such as one of {}",
            names.join(", ")
        ),
    }
}
