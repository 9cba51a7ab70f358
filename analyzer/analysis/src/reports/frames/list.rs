//! Finds the frames of a trace, and the budget of each.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter;

use anyhow::{Result, ensure};
use hiprofiler_import::{Slice, TimeRange, Trace, tables};
use hiprofiler_marker_format::{Vsync, plain_name};
use hiprofiler_text::{for_terminal, suggestion};
use rustc_hash::FxHashMap;

use super::cadence;
use crate::reports::gaps::Gaps;
use crate::reports::slice_names::group;
use crate::reports::{Chosen, layout, slices};

/// The slices that hold a whole frame. Where they nest, the outer one is the frame.
const FRAME_SLICES: [&str; 4] = ["OnVsyncEvent", "FlushVsync", "RSMainThread::DoComposition", "Choreographer#doFrame"];

/// What counts as a frame, and as late.
#[derive(Debug, Clone, Default)]
pub struct Rule {
    /// The start of the name of the slice that is a frame. Without it, the vsync and composition slices are.
    pub slice: Option<String>,
    /// A longer frame is late. Without it, each frame has the display's period at its time.
    pub budget_ns: Option<i64>,
}

/// One frame.
#[derive(Debug, Clone, Copy)]
pub struct Listed {
    /// The same for the frames of one name on one thread.
    pub series: usize,
    /// Its place in its series, from 0 at the start of the trace.
    pub number: usize,
    /// The thread that drew it.
    pub itid: usize,
    /// Its row in `callstack`.
    pub slice_id: usize,
    /// Up to the end of the markers or of the thread, if it never ended.
    pub span: TimeRange,
    /// How long it may take.
    pub budget_ns: i64,
    /// Events were lost during it, so its length is not known, and it does not count as late.
    pub is_in_gap: bool,
    /// It took longer than its budget.
    pub is_late: bool,
}

/// The frames of the whole trace: series by series, each in time order. Fails when the rule names a slice that is none.
pub fn list(trace: &Trace, rule: &Rule) -> Result<Vec<Listed>> {
    let (gaps, read, mut listed) = (Gaps::of(trace), trace.slice(), Vec::new());
    let traced_end = trace.traced_part(trace.span()).map_or(0, |traced| traced.to);
    let tables::Thread { end_ts: thread_end, .. } = trace.table();
    for (series, slices) in find(trace, rule).into_values().enumerate() {
        let span_of = |slice: &Slice<'_>| {
            let end = slice.dur.map_or_else(|| thread_end.int(slice.itid).unwrap_or(traced_end), |dur| slice.ts + dur);
            TimeRange { from: slice.ts, to: end.max(slice.ts) }
        };
        let spans: Vec<_> = slices.iter().map(span_of).collect();
        let budgets = rule.budget_ns.map_or_else(|| cadence::budgets(&spans), |budget_ns| vec![budget_ns; spans.len()]);
        for (number, slice) in slices.iter().enumerate() {
            let stated =
                || iter::successors(Some(*slice), |slice| slice.parent_id.map(read)).take(4).find_map(period_of);
            let (span, budget_ns) = (spans[number], rule.budget_ns.or_else(stated).unwrap_or(budgets[number]));
            let (is_in_gap, is_over) = (gaps.overlap(span.from, span.to), span.duration() > budget_ns);
            // A frame with no end counts only as the one that the thread was stuck in.
            if slice.dur.is_some() || (is_over && number + 1 == slices.len()) {
                let (itid, slice_id, is_late) = (slice.itid, slice.id, is_over && !is_in_gap);
                listed.push(Listed { series, number, itid, slice_id, span, budget_ns, is_in_gap, is_late });
            }
        }
    }
    ensure!(rule.slice.is_none() || !listed.is_empty(), why_none(trace, rule));
    Ok(listed)
}

/// The budget that a vsync's own slice states.
fn period_of(slice: Slice<'_>) -> Option<i64> {
    let period_ns = Vsync::of(slice.name).map(|vsync| vsync.due_ns - vsync.now_ns)?;
    cadence::PERIODS_NS.contains(&period_ns).then(|| cadence::budget(period_ns))
}

/// The slices that are frames, by thread and name.
fn find<'a>(trace: &'a Trace, rule: &Rule) -> BTreeMap<(usize, String), Vec<Slice<'a>>> {
    let is_frame = |name: &str| match &rule.slice {
        Some(wanted) => name.starts_with(plain_name(wanted)),
        None => FRAME_SLICES.iter().any(|known| name.starts_with(known) && group(name) == *known),
    };
    let mut found = BTreeMap::<_, Vec<Slice<'a>>>::new();
    let mut latest = FxHashMap::<usize, Slice<'a>>::default();
    let slices = (0..trace.rows::<tables::Callstack>()).map(trace.slice());
    for slice in slices.filter(|slice| slice.cookie.is_none() && is_frame(slice.name)) {
        // When the end of a frame was lost, the next one seems to be inside it.
        let is_inside = |outer: &Slice<'_>| match outer.dur {
            Some(dur) => slice.depth > outer.depth && slice.ts <= outer.ts + dur,
            None => group(slice.name) != group(outer.name),
        };
        if !latest.get(&slice.itid).is_some_and(is_inside) {
            latest.insert(slice.itid, slice);
            found.entry((slice.itid, group(slice.name).into())).or_default().push(slice);
        }
    }
    found
}

/// What to do about a trace that has no frames.
pub(super) fn why_none(trace: &Trace, rule: &Rule) -> String {
    let mut totals = slices::totals(trace, trace.span(), &Chosen::default());
    totals.sort_by_key(|total| Reverse(total.total_ns));
    let names = totals.iter().map(|total| &total.name);
    let is_async = |wanted: &str| {
        let slices = (0..trace.rows::<tables::Callstack>()).map(trace.slice());
        let mut named = slices.filter(|slice| slice.name.starts_with(plain_name(wanted))).peekable();
        named.peek().is_some() && named.all(|slice| slice.cookie.is_some())
    };
    match rule.slice.as_deref() {
        Some(wanted) if is_async(wanted) => format!(
            "only async slices begin with \"{}\", and those are excluded: name a slice that begins and ends on one thread",
            for_terminal(wanted)
        ),
        _ if totals.is_empty() => {
            "no frames, since there are no slices: record with `--sched --markers`, or without root with `--markers` \
             alone. `hiprofiler info` says whether a plugin failed"
                .into()
        }
        Some(wanted) => {
            // A name is typed up to its first number.
            let starts = names.map(|name| name.split_once(" #").map_or(&**name, |(start, _)| start));
            format!(
                "no slice's name begins with \"{}\"; {}",
                for_terminal(wanted),
                suggestion(plain_name(wanted), starts)
            )
        }
        None => format!(
            "no vsync or composition slices: name a frame's slice with `--frame-slice`, such as one of {}",
            names.take(5).map(|name| layout::name(name)).collect::<Vec<_>>().join(", ")
        ),
    }
}
