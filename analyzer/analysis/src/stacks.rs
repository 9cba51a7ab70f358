//! The stack model's tables as Rust values. docs/sql.md says what each column means.

#![expect(missing_docs, reason = "fields are the columns of the same names")]

use hiprofiler_columns::Column;
use hiprofiler_import::{TimeRange, Trace, tables};
use hiprofiler_stack_format::{FrameKind, Meaning, TRUNCATED};

use crate::profile::Unit;

/// A row of `stack_measure`.
#[derive(Debug, Clone, Copy)]
pub struct Measure<'a> {
    pub name: &'a str,
    pub unit: Unit,
    pub meaning: Meaning,
    pub plugin: &'a str,
    /// `type` and `config`, if the kernel sampled it.
    pub perf_event: Option<(u32, u64)>,
}

/// A row of `stack_binary`.
#[derive(Debug, Clone)]
pub struct Binary<'a> {
    pub path: &'a str,
    pub build_id: Vec<u8>,
}

/// A row of `stack_frame`.
#[derive(Debug, Clone, Copy)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub function: &'a str,
    /// Empty if it is not known.
    pub source_file: &'a str,
    /// 0 if it is not known.
    pub line: u32,
    pub binary: usize,
    /// That binary's.
    pub path: &'a str,
    pub file_offset: u64,
    pub address: u64,
    pub process_address: u64,
    pub function_offset: Option<u64>,
    pub is_call: bool,
    pub is_inlined: bool,
}

/// A row of `stack_sample`.
#[derive(Debug, Clone, Copy)]
pub struct Sample<'a> {
    pub ts: i64,
    pub dur: Option<i64>,
    pub measure: usize,
    pub weight: u64,
    pub stack: i64,
    pub cpu: Option<i64>,
    pub pid: i64,
    pub tid: i64,
    pub thread: &'a str,
    pub is_preempted: bool,
}

/// A trace's call stacks, with the samples that were taken of them.
#[derive(Debug)]
pub struct Stacks<'a> {
    pub trace: &'a Trace,
    pub measures: Vec<Measure<'a>>,
    pub binaries: Vec<Binary<'a>>,
    pub frames: Vec<Frame<'a>>,
    /// `stack_id` and `frame_id` of `stack_link`.
    links: [Column<'a>; 2],
}

impl<'a> Stacks<'a> {
    /// Reads all but the samples and the stacks themselves.
    pub fn of(trace: &'a Trace) -> Self {
        let tables::StackBinary { path, build_id, .. } = trace.table();
        let binaries = (0..trace.rows::<tables::StackBinary>()).map(|row| Binary {
            path: path.text(row).unwrap_or_default(),
            build_id: build_id.text(row).and_then(|id| hex::decode(id).ok()).unwrap_or_default(),
        });
        let binaries: Vec<_> = binaries.collect();
        let tables::StackFrame { kind, function, source_file, line, binary_id: binary, is_call, is_inlined, .. } =
            trace.table();
        let tables::StackFrame { file_offset, address, process_address, function_offset, .. } = trace.table();
        let frames = (0..trace.rows::<tables::StackFrame>()).map(|row| Frame {
            kind: match kind.text(row) {
                Some("native") => FrameKind::Native,
                Some("kernel") => FrameKind::Kernel,
                _ => FrameKind::Runtime,
            },
            function: function.text(row).unwrap_or_default(),
            source_file: source_file.text(row).unwrap_or_default(),
            line: line.int(row).unwrap_or(0) as u32,
            binary: binary.word(row) as usize,
            path: binaries[binary.word(row) as usize].path,
            file_offset: file_offset.word(row).cast_unsigned(),
            address: address.word(row).cast_unsigned(),
            process_address: process_address.word(row).cast_unsigned(),
            function_offset: function_offset.int(row).map(i64::cast_unsigned),
            is_call: is_call.word(row) != 0,
            is_inlined: is_inlined.word(row) != 0,
        });
        let tables::StackLink { stack_id, frame_id, .. } = trace.table();
        let (frames, links) = (frames.collect(), [stack_id, frame_id]);
        Self { trace, measures: Measure::all(trace), binaries, frames, links }
    }

    /// A value of `stack_detail`.
    pub fn detail(&self, wanted: &str) -> Option<&'a str> {
        let tables::StackDetail { name, value, .. } = self.trace.table();
        value.text((0..self.trace.rows::<tables::StackDetail>()).find(|&row| name.text(row) == Some(wanted))?)
    }

    /// Whether the recorder started the program, so that the trace holds all of one run's work.
    pub fn is_of_whole_run(&self) -> bool {
        self.detail("launched").or(self.detail("workload_cmd")).or(self.trace.meta("command")).is_some()
    }

    /// Reads `stack_sample` by row number.
    pub fn sample(&self) -> impl Fn(usize) -> Sample<'a> + use<'a> {
        let tables::StackSample {
            ts,
            dur,
            measure_id: measure,
            weight,
            stack_id: stack,
            cpu,
            pid,
            tid,
            thread,
            is_preempted,
            ..
        } = self.trace.table();
        move |row| Sample {
            ts: ts.word(row),
            dur: dur.int(row),
            measure: measure.word(row) as usize,
            weight: weight.word(row).cast_unsigned(),
            stack: stack.word(row),
            cpu: cpu.int(row),
            pid: pid.word(row),
            tid: tid.word(row),
            thread: thread.text(row).unwrap_or_default(),
            is_preempted: is_preempted.word(row) == 1,
        }
    }

    /// In time order. Time off the CPU is cut to the range.
    pub fn samples_within(&self, range: TimeRange) -> impl Iterator<Item = Sample<'a>> {
        self.trace.rows_in::<tables::StackSample>(range).map(self.sample()).filter_map(move |sample| {
            if !self.measures[sample.measure].is_off_cpu() || sample.dur.is_none() {
                return range.contains(sample.ts).then_some(sample);
            }
            range.clip(sample.ts, sample.dur).map(|part| Sample { ts: part.from, dur: Some(part.duration()), ..sample })
        })
    }

    /// Whether any frame is of an interpreter or the like, and so has a name but no address.
    pub fn has_runtime_frames(&self) -> bool {
        self.frames.iter().any(|frame| frame.kind == FrameKind::Runtime && frame.path != TRUNCATED)
    }

    /// The indices in `frames` of a stack's, innermost first.
    pub fn frame_numbers(&self, stack: i64) -> impl DoubleEndedIterator<Item = usize> + use<'a> {
        let [stacks, frames] = self.links;
        stacks.rows_within(stack..=stack).rev().map(move |row| frames.word(row) as usize)
    }

    /// Innermost first. A stack that is not whole ends in a frame called `[truncated]`.
    pub fn frames_of(&self, stack: i64) -> impl DoubleEndedIterator<Item = &Frame<'a>> {
        self.frame_numbers(stack).map(|number| &self.frames[number])
    }

    /// How many inner frames are the kernel's or the C library's. What the program itself called says more than how
    /// they went about it. Zero if there is nothing else.
    pub fn system_depth(&self, stack: i64) -> usize {
        const LIBRARIES: [&str; 6] = ["/libc.so", "/libc-", "/ld-musl", "/libpthread", "/libstdc++", "[vdso]"];
        let is_own = |it: &Frame| {
            !it.is_in_kernel() && it.function != "_start" && !LIBRARIES.iter().any(|name| it.path.contains(name))
        };
        let first =
            |test: &dyn Fn(&Frame) -> bool| self.frames_of(stack).position(|it| test(it) && !it.is_truncation());
        first(&is_own).or_else(|| first(&|it| !it.is_in_kernel())).unwrap_or(0)
    }
}

impl<'a> Measure<'a> {
    /// By id. Empty if nothing was being sampled.
    pub fn all(trace: &'a Trace) -> Vec<Self> {
        let tables::StackMeasure { name, unit, meaning, plugin, r#type: kind, config, .. } = trace.table();
        let measures = (0..trace.rows::<tables::StackMeasure>()).map(|row| Self {
            name: name.text(row).unwrap_or_default(),
            unit: match unit.text(row) {
                Some("nanoseconds") => Unit::Nanoseconds,
                Some("bytes") => Unit::Bytes,
                _ => Unit::Count,
            },
            meaning: match meaning.text(row) {
                Some("running") => Meaning::Running,
                Some("waiting") => Meaning::Waiting,
                Some("leaving") => Meaning::Leaving,
                _ => Meaning::Other,
            },
            plugin: plugin.text(row).unwrap_or_default(),
            perf_event: kind.int(row).map(|kind| (kind as u32, config.word(row).cast_unsigned())),
        });
        measures.collect()
    }

    /// Whether its samples are waits, which weigh their duration.
    pub fn is_off_cpu(&self) -> bool {
        matches!(self.meaning, Meaning::Waiting | Meaning::Leaving)
    }
}

impl Frame<'_> {
    /// The address as a stack holds it, which for a call is where it returns to.
    pub fn stacked_address(&self) -> u64 {
        self.process_address.wrapping_add(self.is_call.into())
    }

    /// Whether it is the kernel's.
    pub fn is_in_kernel(&self) -> bool {
        self.kind == FrameKind::Kernel
    }

    /// Whether it stands for the frames that are missing.
    pub fn is_truncation(&self) -> bool {
        self.function == TRUNCATED
    }
}

pub fn has_allocations(trace: &Trace) -> bool {
    trace.rows::<tables::Allocation>() > 0 || trace.rows::<tables::NativeHookStatistic>() > 0
}
