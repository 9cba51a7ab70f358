//! Which samples count, and what each weighs.

use anyhow::{Context, Result, ensure};
use hiprofiler_model::TimeRange;
use hiprofiler_profile::{Filter, Frame, Profile, Sample, Unit};
use hiprofiler_text::for_terminal;
use rustc_hash::FxHashMap;

use crate::{Event, Row, Samples};

/// Which time counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Weight {
    /// On the CPU.
    Cpu,
    /// Asleep, or waiting for a CPU.
    OffCpu,
    /// Both.
    Wall,
}

/// A choice among a trace's samples.
#[derive(Debug, Clone, Copy)]
pub struct Selection<'a> {
    /// All of them.
    pub samples: &'a Samples<'a>,
    /// The chosen part of the trace.
    pub range: TimeRange,
    /// Whether inlined functions are frames.
    pub has_inlined: bool,
    /// The event whose samples count. With `Wall`, those off the CPU do too.
    pub(crate) event: usize,
    pub(crate) weight: Weight,
}

impl<'a> Selection<'a> {
    /// With no weight, an event's own counts are used. With no event, the first that suits the weight is.
    pub fn new(
        samples: &'a Samples<'a>,
        range: TimeRange,
        weight: Option<Weight>,
        event: Option<&str>,
    ) -> Result<Self> {
        let events = &samples.events;
        let off_cpu = events.iter().position(|event| event.is_off_cpu);
        let needs_off_cpu = matches!(weight, Some(Weight::OffCpu | Weight::Wall));
        ensure!(!needs_off_cpu || off_cpu.is_some(), "the trace has no time off the CPU: record with --trace-offcpu");
        let timed =
            || samples.within(samples.trace.span()).find(|row| row.dur.is_some() && !events[row.event].is_off_cpu);
        let on_cpu = events.iter().position(|event| !event.is_off_cpu);
        let event = match (weight, event) {
            (Some(Weight::OffCpu), _) => off_cpu,
            (_, Some(wanted)) => Some(find_event(events, wanted)?),
            (Some(Weight::Wall), None) => timed().map(|row| row.event).or(off_cpu),
            (Some(Weight::Cpu), None) => timed().map(|row| row.event).or(on_cpu),
            (None, None) => on_cpu.or(off_cpu),
        };
        let event = event.context("the trace has only time off the CPU")?;
        let own = if events[event].is_off_cpu { Weight::OffCpu } else { Weight::Cpu };
        let selection = Self { samples, range, has_inlined: true, event, weight: weight.unwrap_or(own) };
        let is_untimed = |row: Row| row.event == event && row.dur.is_none() && own == Weight::Cpu;
        ensure!(
            selection.weight != Weight::Wall || !samples.within(range).any(is_untimed),
            "samples of {} do not stand for time: record with -e cpu-clock",
            for_terminal(events[event].name)
        );
        Ok(selection)
    }

    /// One for each event, with its own counts.
    pub fn of_each_event(samples: &'a Samples<'a>, range: TimeRange) -> impl Iterator<Item = Self> {
        samples.events.iter().enumerate().map(move |(event, it)| {
            let weight = if it.is_off_cpu { Weight::OffCpu } else { Weight::Cpu };
            Self { samples, range, has_inlined: true, event, weight }
        })
    }

    /// The event that is counted.
    pub fn event(&self) -> Event<'a> {
        self.samples.events[self.event]
    }

    /// What the weights are called, and their unit.
    pub fn measure(&self) -> (&'a str, Unit) {
        const SOFTWARE: u32 = 1;
        match (self.weight, self.event()) {
            (Weight::Wall, _) => ("wall", Unit::Nanoseconds),
            (Weight::OffCpu, _) => ("off-cpu", Unit::Nanoseconds),
            (Weight::Cpu, Event { kind: SOFTWARE, config: 0 | 1, .. }) => ("cpu", Unit::Nanoseconds),
            (Weight::Cpu, event) => (event.name, Unit::Count),
        }
    }

    /// Each sample that counts, with its weight.
    pub fn rows(&self) -> impl Iterator<Item = (Row<'a>, u64)> {
        self.samples.within(self.range).filter_map(|row| {
            let counts =
                row.event == self.event || self.weight == Weight::Wall && self.samples.events[row.event].is_off_cpu;
            let weight = if self.weight == Weight::Cpu { row.event_count } else { row.dur?.cast_unsigned() };
            counts.then_some((row, weight))
        })
    }

    /// The samples that pass a filter, as a profile.
    pub fn profile(&self, filter: &Filter) -> Profile {
        self.filtered(filter).0
    }

    /// The same, with the row of each of its samples.
    pub(crate) fn filtered(&self, filter: &Filter) -> (Profile, Vec<Row<'a>>) {
        let (measure, unit) = self.measure();
        let (mut profile, mut rows, chains) = (Profile::new(measure, unit), Vec::new(), self.samples.chains());
        let (mut stacks, mut threads, mut verdicts) =
            (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
        for (row, weight) in self.rows() {
            let stack = *stacks.entry(row.callchain_id).or_insert_with(|| {
                let calls = chains(row.callchain_id).into_iter().filter(|call| self.has_inlined || !call.is_inlined);
                let frames = calls.map(|call| {
                    let named = Frame::named(call.function, self.samples.binaries[call.binary].path);
                    profile.frame(Frame {
                        address: call.address,
                        file: call.source_file.into(),
                        line: call.line,
                        ..named
                    })
                });
                // A truncated chain has its mark already.
                let frames: Vec<_> = frames.collect();
                profile.stack(frames, true)
            });
            let key = (row.pid, row.tid, row.thread_name);
            let thread = *threads.entry(key).or_insert_with(|| profile.thread(row.pid, row.tid, row.thread_name));
            let sample = Sample { stack, thread, weight, count: 1, time_ns: row.ts };
            if *verdicts.entry((stack, thread)).or_insert_with(|| filter.passes(&profile, &sample)) {
                profile.samples.push(sample);
                rows.push(row);
            }
        }
        profile.period = self.period();
        (profile, rows)
    }

    /// Time off the CPU is measured, not sampled.
    fn period(&self) -> u64 {
        let sampled = self.rows().filter(|(row, _)| !self.samples.events[row.event].is_off_cpu);
        let (sum, count) = sampled.fold((0, 0), |(sum, count), (_, weight)| (sum + u128::from(weight), count + 1));
        sum.checked_div(count).map_or(1, |mean| mean as u64)
    }
}

/// By its whole name, or else without the modifiers and the prefix that recorders add.
fn find_event(events: &[Event], wanted: &str) -> Result<usize> {
    let is_loosely = |event: &Event| {
        let name = event.name.trim_start_matches("sw-").trim_start_matches("hw-");
        name.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
    };
    let found = events.iter().position(|event| event.name == wanted).or_else(|| events.iter().position(is_loosely));
    found.with_context(|| {
        let names: Vec<_> = events.iter().map(|event| for_terminal(event.name)).collect();
        format!("the trace has no event {}: it has {}", for_terminal(wanted), names.join(", "))
    })
}
