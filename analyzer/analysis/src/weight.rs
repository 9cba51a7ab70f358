//! The ways in which a trace's stacks can be weighed.

use anyhow::{Context, Result, bail, ensure};
use hiprofiler_stack_format::Meaning;
use hiprofiler_text::{for_terminal, none_called};

use crate::profile::Unit;
use crate::selection::is_named;
use crate::stacks::has_allocations;
use crate::{Measure, Stacks};

/// What a stack weighs. Its numbers are indices into [`Stacks::measures`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    /// The samples of one measure.
    Of(usize),
    /// The time that the samples of two stand for.
    Wall {
        /// On the CPU. The other one again, if nothing timed that.
        running: usize,
        /// Off it.
        waiting: usize,
    },
    /// The bytes that were not released, of the stacks that keep growing.
    Growing,
    /// The bytes that were not released by the end.
    Leaked,
    /// The bytes that were held when the sum of all was largest.
    Peak,
    /// All bytes.
    Allocated,
    /// The number of allocations.
    Allocations,
}

impl Weight {
    /// Those of a heap.
    pub const OF_HEAP: [Self; 5] = [Self::Growing, Self::Leaked, Self::Peak, Self::Allocated, Self::Allocations];

    /// The index of the measure that is sampled. `None` for a heap.
    pub fn measure(self) -> Option<usize> {
        match self {
            Self::Of(measure) | Self::Wall { running: measure, .. } => Some(measure),
            _ => None,
        }
    }
}

impl<'a> Stacks<'a> {
    /// What a weight is called, and its unit.
    pub fn describe(&self, weight: Weight) -> (&'a str, Unit) {
        match weight {
            Weight::Of(measure) => match self.measures[measure] {
                Measure { meaning: Meaning::Leaving, .. } => ("off-cpu", Unit::Nanoseconds),
                Measure { meaning: Meaning::Waiting, name, .. } => (name, Unit::Nanoseconds),
                Measure { meaning: Meaning::Running, unit: unit @ Unit::Nanoseconds, perf_event: Some(_), .. } => {
                    ("cpu", unit)
                }
                Measure { name, unit, .. } => (name, unit),
            },
            Weight::Wall { .. } => ("wall", Unit::Nanoseconds),
            Weight::Growing => ("growing", Unit::Bytes),
            Weight::Leaked => ("leaked", Unit::Bytes),
            Weight::Peak => ("peak", Unit::Bytes),
            Weight::Allocated => ("allocated", Unit::Bytes),
            Weight::Allocations => ("allocations", Unit::Count),
        }
    }

    /// All that the trace has: each measure, wall time, and those of the heap.
    pub fn weights(&self) -> Vec<Weight> {
        let wall = self.weight(Some("wall"), None).ok();
        let wall = wall.filter(|wall| matches!(wall, Weight::Wall { running, waiting } if running != waiting));
        let of_heap = Weight::OF_HEAP.into_iter().filter(|_| has_allocations(self.trace));
        (0..self.measures.len()).map(Weight::Of).chain(wall).chain(of_heap).collect()
    }

    /// The one that `--weight` and `--event` name. With neither, the first that is no wait.
    pub fn weight(&self, name: Option<&str>, event: Option<&str>) -> Result<Weight> {
        let first = |test: fn(&Measure) -> bool| self.measures.iter().position(test);
        let (event, has_heap) = (event.map(|event| self.find_event(event)).transpose()?, has_allocations(self.trace));
        let waiting = || {
            let first = event.filter(|&event| self.measures[event].is_off_cpu()).or(first(|it| it.is_off_cpu()));
            first.context("the trace has no time off the CPU: record with --trace-offcpu")
        };
        let running = event.or(first(|it| it.meaning == Meaning::Running));
        let of_heap = Weight::OF_HEAP.into_iter().find(|&weight| Some(self.describe(weight).0) == name);
        let own = self.measures.iter().position(|measure| Some(measure.name) == name);
        let sampled = first(|it| it.perf_event.is_some() && !it.is_off_cpu());
        let weight = match name {
            None => {
                match [event, sampled, first(|it| !it.is_off_cpu()), first(|_| true)].into_iter().flatten().next() {
                    None if has_heap => Weight::Leaked,
                    measure => Weight::Of(measure.context(NO_SAMPLES)?),
                }
            }
            Some("cpu" | "off-cpu" | "wall") if self.measures.is_empty() => bail!(NO_SAMPLES),
            Some("cpu") if own.is_none() => {
                let sampled = running.or(first(|it| it.perf_event.is_some()));
                let on_cpu = sampled.filter(|&measure| !self.measures[measure].is_off_cpu());
                let remedy = if event.is_some() { "leave out --event" } else { "leave out --weight" };
                Weight::Of(on_cpu.with_context(|| format!("that is no time on the CPU: record with -g, or {remedy}"))?)
            }
            Some("off-cpu") => Weight::Of(waiting()?),
            Some("wall") => {
                let (waiting, running) = (waiting()?, running.unwrap_or(waiting()?));
                let is_timed = |it: crate::Sample| it.dur.is_some() || running == waiting;
                let first = self.samples_within(self.trace.span()).find(|sample| sample.measure == running);
                let name = for_terminal(self.measures[running].name);
                ensure!(
                    first.is_none_or(is_timed),
                    "samples of {name} do not stand for time: record with -e cpu-clock"
                );
                Weight::Wall { running, waiting }
            }
            Some(name) => match (of_heap.filter(|_| has_heap), own) {
                (Some(weight), _) => weight,
                (None, Some(measure)) => Weight::Of(measure),
                _ if of_heap.is_some() => bail!("the trace has no allocations: record with --heap"),
                _ => bail!(none_called("weight", name, self.weights().into_iter().map(|it| self.describe(it).0))),
            },
        };
        ensure!(event.is_none() || weight.measure() == event, "that --weight is not of that --event: give one of them");
        Ok(weight)
    }

    /// By its whole name, or else without the modifiers and the prefix that recorders add.
    fn find_event(&self, wanted: &str) -> Result<usize> {
        let is_loosely = |name: &str| {
            let name = name.trim_start_matches("sw-").trim_start_matches("hw-");
            name.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
                || is_named(name, wanted)
        };
        let names = || self.measures.iter().map(|measure| measure.name);
        ensure!(!self.measures.is_empty(), NO_SAMPLES);
        names().position(|name| name == wanted).or_else(|| names().position(is_loosely)).with_context(|| {
            let names: Vec<_> = names().map(for_terminal).collect();
            format!("the trace has no event {}: it has {}", for_terminal(wanted), names.join(", "))
        })
    }
}

const NO_SAMPLES: &str = "the trace has no samples: record some with `hiprofiler record -g`";
