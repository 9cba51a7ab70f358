//! The profile itself.

use std::collections::BTreeMap;

use super::unit::Unit;
use super::{Interner, TRUNCATED};

/// The pid and the tid of merged threads.
pub(super) const SEVERAL: i64 = i64::MIN;

/// What a [frame](crate::Frame) is in every process. An inlined call is a frame of its own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Frame<'a> {
    /// Its name, or something such as `libc.so.6+0x1234`.
    pub function: &'a str,
    /// The path of its binary.
    pub library: &'a str,
    /// In the binary's own terms. 0 if unknown.
    pub address: u64,
    /// Its source file, or nothing.
    pub file: &'a str,
    /// 0 if unknown.
    pub line: u32,
    /// For native code, an index into [`Stacks::binaries`](crate::Stacks::binaries) and the offset in that file.
    pub place: Option<(usize, u64)>,
    /// What its thread was doing, where that was asked for.
    pub state: &'a str,
}

impl<'a> Frame<'a> {
    /// A frame of which nothing else is known.
    pub fn named(function: &'a str, library: &'a str) -> Self {
        Self { function, library, ..Self::default() }
    }
}

impl<'a> From<&crate::Frame<'a>> for Frame<'a> {
    fn from(frame: &crate::Frame<'a>) -> Self {
        let &crate::Frame { function, path: library, address, source_file: file, line, .. } = frame;
        let is_native = frame.kind == hiprofiler_stack_format::FrameKind::Native;
        let place = is_native.then_some((frame.binary, frame.file_offset));
        Self { function, library, address, file, line, place, state: "" }
    }
}

/// A thread, under one of its names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Thread<'a> {
    pub pid: i64,
    pub tid: i64,
    pub name: &'a str,
}

/// A number that [`Profile::frame`] gave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FrameId(pub(super) u32);

/// A number that [`Profile::stack`] gave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(u32);

/// The number of a thread in a profile.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ThreadId(pub(super) u32);

/// The weight of one stack on one thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sum {
    /// Where.
    pub stack: StackId,
    /// Who.
    pub thread: ThreadId,
    /// In the profile's unit, and never zero. No sum of these overflows.
    pub weight: u64,
    /// How many samples or allocations it is of.
    pub count: u64,
}

/// Call stacks with weights. It takes memory for each distinct stack, and none for each sample.
#[derive(Debug, Clone)]
pub struct Profile<'a> {
    /// What the weight is: `cpu`, `wall`, `leaked`, or the name of a measure.
    pub measure: &'a str,
    /// The measure that was sampled. `None` for a heap.
    pub event: Option<&'a str>,
    /// What it counts.
    pub unit: Unit,
    /// The mean weight from one sample to the next, or 1 if everything was recorded.
    pub period: u64,
    /// Weights and counts.
    sums: BTreeMap<(ThreadId, StackId), (u64, u64)>,
    totals: (u64, u64),
    frames: Interner<Frame<'a>>,
    stacks: Interner<Box<[FrameId]>>,
    threads: Interner<Thread<'a>>,
}

impl<'a> Profile<'a> {
    /// With no weight yet.
    pub fn new(measure: &'a str, unit: Unit) -> Self {
        let (sums, totals, frames, stacks, threads) = Default::default();
        Self { measure, event: None, unit, period: 1, sums, totals, frames, stacks, threads }
    }

    /// The number of a frame.
    pub fn frame(&mut self, frame: Frame<'a>) -> FrameId {
        FrameId(self.frames.number(frame))
    }

    /// The number of a stack, given innermost first.
    pub fn stack(&mut self, mut frames: Vec<FrameId>) -> StackId {
        if frames.is_empty() {
            frames.push(self.frame(Frame::named("[unknown]", "[unknown]")));
        }
        StackId(self.stacks.number(frames.into()))
    }

    /// Adds the weight of `count` samples or allocations.
    pub fn add(&mut self, thread: Thread<'a>, stack: StackId, weight: u64, count: u64) {
        let weight = weight.min(i64::MAX as u64 - self.totals.0);
        self.totals = (self.totals.0 + weight, self.totals.1.saturating_add(count));
        if weight > 0 {
            let sum = self.sums.entry((ThreadId(self.threads.number(thread)), stack)).or_default();
            *sum = (sum.0 + weight, sum.1.saturating_add(count));
        }
    }

    /// Drops the threads that fail a test.
    pub fn retain(&mut self, keeps: impl Fn(&Thread<'a>) -> bool) {
        self.sums.retain(|(thread, _), _| keeps(&self.threads.values()[thread.0 as usize]));
        self.totals = self.sums.values().fold((0, 0), |all, sum| (all.0 + sum.0, sum.1.saturating_add(all.1)));
    }

    /// Makes one thread of those that have one name in several processes, as a build's compilers do.
    pub fn merge_programs(&mut self) {
        let (threads, mut pids) = (std::mem::take(&mut self.threads), BTreeMap::new());
        for it in threads.values() {
            pids.entry(it.name)
                .and_modify(|pid| *pid = if *pid == it.pid { it.pid } else { SEVERAL })
                .or_insert(it.pid);
        }
        self.totals.0 = 0;
        let count = self.totals.1;
        for ((thread, stack), (weight, count)) in std::mem::take(&mut self.sums) {
            let it = threads.values()[thread.0 as usize];
            self.add(
                if pids[it.name] == SEVERAL { Thread { pid: SEVERAL, tid: SEVERAL, ..it } } else { it },
                stack,
                weight,
                count,
            );
        }
        self.totals.1 = count;
    }

    /// One for each thread and stack that has any weight.
    pub fn sums(&self) -> impl Iterator<Item = Sum> + Clone {
        self.sums.iter().map(|(&(thread, stack), &(weight, count))| Sum { stack, thread, weight, count })
    }

    /// The sum of all weights.
    pub fn total(&self) -> u64 {
        self.totals.0
    }

    /// How many samples or allocations it is of.
    pub fn count(&self) -> u64 {
        self.totals.1
    }

    /// A stack's frames, innermost first. There is at least one.
    pub fn frames_of(&self, stack: StackId) -> impl DoubleEndedIterator<Item = &Frame<'a>> {
        self.frame_ids(stack).iter().map(|&frame| self.frame_of(frame))
    }

    /// The frame of a number.
    pub fn frame_of(&self, frame: FrameId) -> &Frame<'a> {
        &self.frames.values()[frame.0 as usize]
    }

    /// The numbers of a stack's frames, innermost first.
    pub fn frame_ids(&self, stack: StackId) -> &[FrameId] {
        &self.stacks.values()[stack.0 as usize]
    }

    /// By number.
    pub fn frames(&self) -> impl Iterator<Item = &Frame<'a>> {
        self.frames.values().iter()
    }

    pub(super) fn threads(&self) -> impl Iterator<Item = &Thread<'a>> {
        self.threads.values().iter()
    }

    /// Whether a stack's outer frames are missing.
    pub fn is_truncated(&self, stack: StackId) -> bool {
        self.frames_of(stack).next_back().is_some_and(|root| root.function == TRUNCATED)
    }

    /// The thread of a number.
    pub fn thread_of(&self, thread: ThreadId) -> &Thread<'a> {
        &self.threads.values()[thread.0 as usize]
    }
}

/// Zero of nothing is 0%.
pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// The last part of a path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
