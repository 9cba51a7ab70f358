//! What both the timeline and the HTML files say of stacks and processes.

use std::collections::BTreeMap;

use anyhow::Result;
use hiprofiler_import::{Trace, tables};
use hiprofiler_text::{for_terminal, truncated};
use serde::Serialize;
use ts_rs::TS;

use crate::heap::Heap;
use crate::profile::diff::{Diff, Scale};
use crate::profile::flame::FlameTree;
use crate::profile::{Key, Profile};
use crate::{Selection, Stacks, Weight};

/// As Docker shows an id.
const CONTAINER_ID_BYTES: usize = 12;
/// Far more than one graph needs: a call that is left out of one side would pass for new in the other.
const COMPARED_NODES: usize = 60_000;
const MOST_CHANGES: usize = 5;

/// By pid: its container, or else its unit, or else its cgroup unless that is the root.
pub fn services(trace: &Trace) -> BTreeMap<i64, String> {
    let tables::ProcessDetail { pid, cgroup, unit, container, .. } = trace.table();
    let service = |row| {
        let [container, unit, cgroup] =
            [container, unit, cgroup].map(|column| column.text(row).filter(|text| !["", "/"].contains(text)));
        let container = container.map(|id| format!("container {}", truncated(id, CONTAINER_ID_BYTES)));
        Some((pid.word(row), for_terminal(container.as_deref().or(unit).or(cgroup)?).into()))
    };
    (0..trace.rows::<tables::ProcessDetail>()).filter_map(service).collect()
}

impl<'a> Stacks<'a> {
    /// Where a frame is in no binary, its source file stands for one. That tells two scripts' `main` apart.
    pub fn with_scripts_as_binaries(trace: &'a Trace) -> Self {
        let mut stacks = Self::of(trace);
        for frame in stacks.frames.iter_mut().filter(|frame| frame.path.is_empty()) {
            frame.path = if frame.source_file.is_empty() { "[no binary]" } else { frame.source_file };
        }
        stacks
    }

    /// Why a stack's outer frames are missing, if they are.
    pub fn cut_because(&self, stack: i64) -> Option<&'a str> {
        self.trace.table::<tables::Stack>().cut_because.text(stack as usize)
    }
}

impl<'a> Selection<'a> {
    /// The weight of the stacks that are not whole, by pid, tid and reason.
    pub fn cuts(&self, weight: Weight) -> Result<BTreeMap<(i64, i64, &'a str), u64>> {
        let (mut cuts, all) = (BTreeMap::<_, u64>::new(), self.stacks.trace.rows::<tables::Stack>());
        let mut add = |pid, tid, stack: Option<i64>, weight: u64| {
            if let Some(reason) = stack.and_then(|stack| self.stacks.cut_because(stack)) {
                let sum = cuts.entry((pid, tid, reason)).or_default();
                *sum = sum.saturating_add(weight);
            }
        };
        let tables::Stack { cut_because, is_sampled, is_allocating, .. } = self.stacks.trace.table();
        let is_used = if weight.measure().is_some() { is_sampled } else { is_allocating };
        match weight.measure() {
            _ if !(0..all).any(|row| is_used.word(row) == 1 && cut_because.text(row).is_some()) => {}
            Some(_) => self.samples(weight).for_each(|it| add(it.pid, it.tid, Some(it.stack), it.weight)),
            None => _ = Heap::by_thread(self)?.weigh(weight, |it, stack, weight, _| add(it.pid, it.tid, stack, weight)),
        }
        Ok(cuts)
    }
}

/// Two profiles, for a differential flame graph.
#[derive(Debug, Serialize, TS)]
pub struct Comparison {
    /// Before and after.
    trees: [FlameTree; 2],
    /// What the later weights are divided by, to be set against the earlier ones.
    divisor: f64,
    /// The functions whose own weight changed most, and by how much.
    changes: Vec<(String, f64)>,
}

impl Comparison {
    /// On the scale of a [`Diff`] of the same.
    pub fn new(profiles: [&Profile<'_>; 2], scale: Scale) -> Self {
        let diff = Diff::new(profiles, &[Key::Symbol], scale, usize::MAX);
        let [before, after] = diff.total_weight.map(|weight| weight.max(1) as f64);
        let divisor = if scale == Scale::Normalised { after / before } else { diff.work_ratio };
        let mut changes = Vec::from_iter(diff.changes.iter().filter_map(|it| {
            let change = (it.self_weight[1] as f64 / divisor - it.self_weight[0] as f64).round();
            Some((for_terminal(it.label.symbol?).into_owned(), change)).filter(|_| change != 0.0)
        }));
        changes.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
        changes.truncate(MOST_CHANGES);
        Self { trees: profiles.map(|profile| FlameTree::with_limit(profile, COMPARED_NODES)), divisor, changes }
    }
}
