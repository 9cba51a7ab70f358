//! Sums the stacks of a selection into profiles.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::heap::Heap;
use crate::profile::{self, Profile};
use crate::{Sample, Selection, Weight};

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
            let (mut profile, mut frames) = (Profile::new(name, unit), vec![None; self.stacks.frames.len()]);
            let mut stacks = FxHashMap::default();
            let mut add = |thread: profile::Thread<'a>, stack: Option<i64>, weight, count| {
                let stack = *stacks.entry(stack).or_insert_with(|| {
                    let numbers = stack.into_iter().flat_map(|stack| self.stacks.frame_numbers(stack));
                    let numbers = numbers.filter(|&number| self.has_inlined || !self.stacks.frames[number].is_inlined);
                    let id = |number: usize| {
                        *frames[number].get_or_insert_with(|| profile.frame((&self.stacks.frames[number]).into()))
                    };
                    let ids = numbers.map(id).collect();
                    profile.stack(ids)
                });
                profile.add(thread, stack, weight, count);
            };
            let period = match heap.as_ref().filter(|_| weight.measure().is_none()) {
                Some(heap) => heap.weigh(weight, add),
                None => {
                    // Time off the CPU is measured, not sampled.
                    let (mut sum, mut count) = (0, 0);
                    for Sample { pid, tid, thread: name, stack, weight, measure, .. } in self.samples(weight) {
                        add(profile::Thread { pid, tid, name }, Some(stack), weight, 1);
                        if !self.stacks.measures[measure].is_off_cpu() {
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
