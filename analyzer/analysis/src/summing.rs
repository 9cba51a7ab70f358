//! Sums the stacks of a selection into profiles.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::heap::Heap;
use crate::profile::{self, Profile};
use crate::{Sample, Selection, Weight};

const RUNNING: &str = "running";

impl<'a> Selection<'a> {
    /// The stacks under one weight, summed for each thread.
    pub fn profile(&self, weight: Weight) -> Result<Profile<'a>> {
        Ok(self.profiles(&[weight])?.remove(0))
    }

    /// The same for several, which reads a heap only once.
    pub fn profiles(&self, weights: &[Weight]) -> Result<Vec<Profile<'a>>> {
        let has_heap = weights.iter().any(|weight| weight.measure().is_none());
        let heap = has_heap.then(|| Heap::by_thread(self)).transpose()?;
        let profile = |&weight: &Weight| {
            let (name, unit) = self.stacks.describe(weight);
            let (mut profile, mut frames, mut stacks) =
                (Profile::new(name, unit), FxHashMap::default(), FxHashMap::default());
            let mut add = |thread: profile::Thread<'a>, stack: Option<i64>, state: &'static str, weight, count| {
                let stack = *stacks.entry((stack, state)).or_insert_with(|| {
                    let is_wait = ![RUNNING, ""].contains(&state);
                    let depth = stack.filter(|_| is_wait).map_or(0, |stack| self.stacks.system_depth(stack));
                    let numbers = stack.into_iter().flat_map(|stack| self.stacks.frame_numbers(stack)).skip(depth);
                    let numbers = numbers.filter(|&number| self.has_inlined || !self.stacks.frames[number].is_inlined);
                    let id = |number: usize| {
                        let frame = || profile::Frame { state, ..(&self.stacks.frames[number]).into() };
                        *frames.entry((number, state)).or_insert_with(|| profile.frame(frame()))
                    };
                    let ids = numbers.map(id).collect();
                    profile.stack(ids)
                });
                profile.add(thread, stack, weight, count);
            };
            let period = match heap.as_ref().filter(|_| weight.measure().is_none()) {
                Some(heap) => heap.weigh(weight, |thread, stack, weight, count| add(thread, stack, "", weight, count)),
                None => {
                    // Time off the CPU is measured, not sampled.
                    let (mut sum, mut count) = (0, 0);
                    let is_wall = matches!(weight, Weight::Wall { .. });
                    for Sample { pid, tid, thread: name, stack, weight, measure, is_preempted, .. } in
                        self.samples(weight)
                    {
                        let is_off_cpu = self.stacks.measures[measure].is_off_cpu();
                        let state = match (is_off_cpu, is_preempted) {
                            _ if !self.shows_waits => "",
                            (true, true) => "waiting for a CPU",
                            (true, false) => "sleeping",
                            (false, _) if is_wall => RUNNING,
                            (false, _) => "",
                        };
                        add(profile::Thread { pid, tid, name }, Some(stack), state, weight, 1);
                        if !is_off_cpu {
                            (sum, count) = (sum + u128::from(weight), count + 1);
                        }
                    }
                    sum.checked_div(count).map_or(1, |mean| mean as u64)
                }
            };
            profile.period = period;
            profile.event = weight.measure().map(|measure| self.stacks.measures[measure].name);
            profile
        };
        Ok(weights.iter().map(profile).collect())
    }
}
