//! The profile itself.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Interner;

/// The root under which stacks hang when their outer frames are missing.
pub const TRUNCATED: &str = "[truncated]";

/// What a weight counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// Time.
    Nanoseconds,
    /// Memory.
    Bytes,
    /// Anything else.
    Count,
}

impl Unit {
    /// A weight as people read it.
    pub fn show(self, weight: u64) -> String {
        match (self, weight) {
            (Self::Count, _) | (Self::Nanoseconds, 0) => weight.to_string(),
            (Self::Bytes, _) => hiprofiler_text::size(weight),
            (Self::Nanoseconds, ..1_000_000_000) => format!("{:.2} ms", weight as f64 / 1e6),
            (Self::Nanoseconds, _) => format!("{:.3} s", weight as f64 / 1e9),
        }
    }
}

/// One call in a stack. An inlined call is a frame of its own.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Its name, or something such as `libc.so.6+0x1234`.
    pub function: String,
    /// The path of its binary.
    pub library: String,
    /// In the binary's own terms. 0 if unknown.
    pub address: u64,
    /// Its source file, or nothing.
    pub file: String,
    /// 0 if unknown.
    pub line: u32,
}

impl Frame {
    /// A frame of which nothing else is known.
    pub fn named(function: &str, library: &str) -> Self {
        Self { function: function.into(), library: library.into(), ..Self::default() }
    }
}

/// A thread, under one of its names.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Thread {
    pub pid: i64,
    pub tid: i64,
    pub name: String,
}

/// A number that [`Profile::frame`] gave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FrameId(pub(crate) u32);

/// A number that [`Profile::stack`] gave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(u32);

/// A number that [`Profile::thread`] gave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ThreadId(u32);

/// Some weight on one stack.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sample {
    /// Where.
    pub stack: StackId,
    /// Who.
    pub thread: ThreadId,
    /// In the profile's unit.
    pub weight: u64,
    /// How many samples or allocations it stands for.
    pub count: u64,
    /// When, or 0.
    pub time_ns: i64,
}

/// Call stacks with weights.
#[derive(Debug, Clone)]
pub struct Profile {
    /// What the weight is: `cpu`, `wall`, `leaked`, or the name of an event.
    pub measure: String,
    /// What it counts.
    pub unit: Unit,
    /// The mean weight from one sample to the next, or 1 if everything was recorded.
    pub period: u64,
    /// In any order.
    pub samples: Vec<Sample>,
    frames: Interner<Frame>,
    stacks: Interner<Box<[FrameId]>>,
    threads: Interner<Thread>,
}

impl Profile {
    /// With no samples.
    pub fn new(measure: &str, unit: Unit) -> Self {
        let (samples, frames, stacks, threads) = Default::default();
        Self { measure: measure.into(), unit, period: 1, samples, frames, stacks, threads }
    }

    /// The number of a frame.
    pub fn frame(&mut self, frame: Frame) -> FrameId {
        FrameId(self.frames.number(frame))
    }

    /// The number of a stack, given innermost first. One that is not whole gets [`TRUNCATED`] as its root.
    pub fn stack(&mut self, frames: impl IntoIterator<Item = FrameId>, is_whole: bool) -> StackId {
        let mut frames: Vec<FrameId> = frames.into_iter().collect();
        if frames.is_empty() {
            frames.push(self.frame(Frame::named("[unknown]", "[unknown]")));
        }
        frames.extend((!is_whole).then(|| self.frame(Frame::named(TRUNCATED, TRUNCATED))));
        StackId(self.stacks.number(frames.into()))
    }

    /// The number of a thread.
    pub fn thread(&mut self, pid: i64, tid: i64, name: &str) -> ThreadId {
        ThreadId(self.threads.number(Thread { pid, tid, name: name.into() }))
    }

    /// A stack's frames, innermost first. There is at least one.
    pub fn frames_of(&self, stack: StackId) -> impl DoubleEndedIterator<Item = &Frame> {
        self.frame_ids(stack).iter().map(|&frame| self.frame_of(frame))
    }

    /// The frame of a number.
    pub fn frame_of(&self, frame: FrameId) -> &Frame {
        &self.frames.values()[frame.0 as usize]
    }

    /// The numbers of a stack's frames, innermost first.
    pub fn frame_ids(&self, stack: StackId) -> &[FrameId] {
        &self.stacks.values()[stack.0 as usize]
    }

    pub(crate) fn all_frames(&self) -> &[Frame] {
        self.frames.values()
    }

    /// Whether a stack's outer frames are missing.
    pub fn is_truncated(&self, stack: StackId) -> bool {
        self.frames_of(stack).next_back().is_some_and(|root| root.function == TRUNCATED)
    }

    /// The thread of a number.
    pub fn thread_of(&self, thread: ThreadId) -> &Thread {
        &self.threads.values()[thread.0 as usize]
    }

    /// The sum of all weights.
    pub fn total(&self) -> u64 {
        self.samples.iter().fold(0, |total, sample| total.saturating_add(sample.weight))
    }

    /// One sample for each thread and stack that has any weight. No sum of their weights overflows.
    pub fn merged(&self) -> Vec<Sample> {
        let mut merged = BTreeMap::new();
        let mut room = i64::MAX as u64;
        for sample in self.samples.iter().filter(|sample| sample.weight > 0) {
            let sum = merged.entry((sample.thread, sample.stack)).or_insert(Sample { weight: 0, count: 0, ..*sample });
            let weight = sample.weight.min(room);
            room -= weight;
            sum.weight += weight;
            sum.count = sum.count.saturating_add(sample.count);
        }
        merged.into_values().collect()
    }
}

pub(crate) fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
