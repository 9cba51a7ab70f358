//! The call stacks of a selected range: alone, beside those of another, and as what they held over time.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use axum::extract::Query;
use hiprofiler_analysis::heap::{Heap, HeldCurve};
use hiprofiler_analysis::pages::Comparison;
use hiprofiler_analysis::profile::Profile;
use hiprofiler_analysis::profile::diff::Scale;
use hiprofiler_analysis::profile::flame::FlameTree;
use hiprofiler_analysis::{Selection, Stacks, Weight};
use hiprofiler_import::tables;
use serde::Serialize;
use ts_rs::TS;

use super::range::Asked;
use crate::timeline::Timeline;

#[derive(Serialize, TS)]
pub struct Flame {
    #[serde(flatten)]
    tree: FlameTree,
    /// The weight of the stacks that are not whole, by the reason.
    cuts: Vec<(String, u64)>,
}

pub fn flame(timeline: &Timeline, mut asked: Asked) -> Result<Flame> {
    let stacks = Stacks::with_scripts_as_binaries(&timeline.trace);
    let weight = stacks.weight(asked.weight.as_deref(), asked.event.as_deref())?;
    let tree = FlameTree::new(&profile(timeline, &stacks, weight, &mut asked)?);
    let mut cuts = BTreeMap::<&str, u64>::new();
    for ((pid, tid, reason), weight) in Selection::new(&stacks, asked.range(timeline)?).cuts(weight)? {
        if asked.has(pid, tid) {
            cuts.entry(reason).and_modify(|sum| *sum = sum.saturating_add(weight)).or_insert(weight);
        }
    }
    Ok(Flame { tree, cuts: cuts.into_iter().map(|(reason, weight)| (reason.into(), weight)).collect() })
}

/// Scaled as `hiprofiler diff` scales two parts of traces.
pub fn comparison(timeline: &Timeline, mut after: Asked) -> Result<Comparison> {
    let query = after.before.as_ref().context("a comparison needs an earlier range")?;
    let Query(mut before) = Query::<Asked>::try_from_uri(&format!("/?{query}").parse()?)?;
    let stacks = Stacks::with_scripts_as_binaries(&timeline.trace);
    let weight = stacks.weight(after.weight.as_deref(), after.event.as_deref())?;
    let [before, after] = [&mut before, &mut after].map(|asked| profile(timeline, &stacks, weight, asked));
    Ok(Comparison::new([&before?, &after?], if weight.measure().is_some() { Scale::Matched } else { Scale::Absolute }))
}

pub fn held(timeline: &Timeline, mut asked: Asked) -> Result<Vec<HeldCurve>> {
    let stacks = Stacks::of(&timeline.trace);
    let mut curves = Heap::new(&Selection::new(&stacks, asked.range(timeline)?))?.curves();
    asked.widen_to_processes(timeline);
    curves.retain(|curve| asked.has_process(curve.pid));
    Ok(curves)
}

fn profile<'a>(timeline: &Timeline, stacks: &'a Stacks<'a>, weight: Weight, asked: &mut Asked) -> Result<Profile<'a>> {
    let mut profile = Selection::new(stacks, asked.range(timeline)?).profile(weight)?;
    // A heap's sums are of whole processes.
    if weight.measure().is_none() && timeline.trace.rows::<tables::Allocation>() == 0 {
        asked.widen_to_processes(timeline);
    }
    profile.retain(|thread| asked.has(thread.pid, thread.tid));
    Ok(profile)
}
