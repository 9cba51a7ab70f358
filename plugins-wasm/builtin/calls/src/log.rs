//! Counts every call, decides which are kept, and writes them with their stacks.

use std::collections::BTreeMap;

use hiprofiler_sdk::perf::{Moment, NAMES_PER_CALL, Sampler};
use hiprofiler_sdk::sampling::{Frames, Threads};
use hiprofiler_sdk::stacks::{Measure, StackWriter, Unit};
use hiprofiler_sdk::{Output, ProbeError, host};

use crate::messages::calls as out;
use crate::tally::Tally;

const SLOW_NS: u64 = 1_000_000;
const TALLY_PERIOD_NS: u64 = 1_000_000_000;
const MOST_REMEMBERED: usize = 100_000;
const PER_RECORD: usize = 2048;
/// Threads may take ever new names.
const MOST_NAMES: usize = 16_384;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Probe,
    /// A USDT probe or a tracepoint, which takes no time.
    Point,
    Syscall,
    Disk,
    Busy,
}

impl Kind {
    fn word(self) -> &'static str {
        ["probe", "probe", "syscall", "disk", "busy"][self as usize]
    }
}

/// What [`Log::name`] gave.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(usize);

#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub name: Name,
    pub pid: u32,
    pub tid: u32,
    pub start_ns: u64,
    pub end_ns: u64,
}

/// One that is kept.
#[derive(Debug)]
pub struct Call {
    pub span: Span,
    pub arguments: String,
    /// The samples that may give its stack, the best first.
    pub samples: Vec<Moment>,
}

pub struct Log {
    pub threads: Threads,
    slower_than_ns: Option<u64>,
    /// Each with its longest call so far.
    names: Vec<(Kind, String, u64)>,
    by_text: BTreeMap<(Kind, String), Name>,
    /// By pid and tid too.
    tallies: BTreeMap<(Name, u32, u32), Tally>,
    tallied_ns: u64,
    kept: Vec<Call>,
    output: Output,
    writer: StackWriter,
    frames: Frames,
}

impl Log {
    pub fn new(slower_than_ns: Option<u64>) -> Self {
        let (threads, names, by_text, tallies, kept, frames) = Default::default();
        let (output, writer, tallied_ns) =
            (Output::main(), StackWriter::new(Output::named("stacks")), host::now().boot);
        Self { threads, slower_than_ns, names, by_text, tallies, tallied_ns, kept, output, writer, frames }
    }

    pub fn name(&mut self, kind: Kind, text: &str) -> Name {
        let key = (kind, text.to_owned());
        let key = if self.names.len() < MOST_NAMES || self.by_text.contains_key(&key) {
            key
        } else {
            (kind, "(others)".into())
        };
        *self.by_text.entry(key).or_insert_with_key(|(kind, text)| {
            self.names.push((*kind, text.clone(), 0));
            Name(self.names.len() - 1)
        })
    }

    /// From this on, a system call is kept.
    pub fn slow_ns(&self) -> u64 {
        self.slower_than_ns.unwrap_or(SLOW_NS)
    }

    /// Returns whether the call is to be kept, and where its failure and its bytes are counted.
    pub fn count(&mut self, Span { name, pid, tid, start_ns, end_ns }: Span) -> (bool, &mut Tally) {
        let (duration_ns, (kind, _, longest_ns)) = (end_ns.saturating_sub(start_ns), &mut self.names[name.0]);
        let is_kept = match self.slower_than_ns {
            Some(limit_ns) => duration_ns >= limit_ns,
            None => *kind == Kind::Probe || duration_ns >= SLOW_NS || duration_ns > *longest_ns,
        };
        *longest_ns = duration_ns.max(*longest_ns);
        let tally = self.tallies.entry((name, pid, tid)).or_default();
        tally.add(end_ns, duration_ns);
        (is_kept, tally)
    }

    /// Whether no call of its name has been longer.
    pub fn is_longest(&self, span: Span) -> bool {
        self.names[span.name.0].2 == span.end_ns - span.start_ns
    }

    pub fn keep(&mut self, call: Call) {
        self.kept.push(call);
    }

    /// Writes the stacks of some calls. The probe keeps them only for a while.
    pub fn write_stacks(&mut self, calls: &mut [&mut Call], sampler: &Sampler) -> Result<(), ProbeError> {
        while calls.iter().any(|call| !call.samples.is_empty()) {
            let mut wanting =
                Vec::from_iter(calls.iter_mut().filter(|call| !call.samples.is_empty()).take(NAMES_PER_CALL));
            let samples = sampler.unwind(&Vec::from_iter(wanting.iter_mut().map(|call| call.samples.remove(0))))?;
            self.frames.learn(sampler, samples.iter().flatten(), &self.writer)?;
            for (call, sample) in wanting.into_iter().zip(samples) {
                let Some(sample) = sample.filter(|sample| !sample.frames.is_empty()) else { continue };
                let (Span { name, pid, tid, start_ns, end_ns }, cut) =
                    (call.span, "it is longer than the copy, or some code lacks unwind tables");
                let (measure, weight) = match self.names[name.0].0 {
                    Kind::Point => (Measure::new("hits", Unit::Count), 1),
                    kind => (Measure::new(kind.word(), Unit::Nanoseconds), end_ns - start_ns),
                };
                let stack = self.frames.stack(&sample, if sample.truncated { cut } else { "" }, &self.writer);
                self.writer.sample(
                    start_ns,
                    self.threads.get(pid, tid).thread.clone(),
                    stack,
                    self.writer.measure(measure),
                    weight,
                );
                call.samples.clear();
            }
        }
        Ok(())
    }

    pub fn write(&mut self, sampler: &Sampler) -> Result<(), ProbeError> {
        let mut kept = std::mem::take(&mut self.kept);
        self.write_stacks(&mut Vec::from_iter(&mut kept), sampler)?;
        for part in kept.chunks_mut(PER_RECORD) {
            let message =
                |Call { span: Span { name, pid, tid, start_ns, end_ns }, arguments, .. }: &mut Call| out::Call {
                    kind: self.names[name.0].0.word().into(),
                    name: self.names[name.0].1.clone(),
                    start_ns: *start_ns,
                    duration_ns: *end_ns - *start_ns,
                    pid: *pid,
                    tid: *tid,
                    thread: self.threads.get(*pid, *tid).thread.name.clone(),
                    arguments: std::mem::take(arguments),
                };
            self.output.write(&out::Calls { calls: part.iter_mut().map(message).collect(), times: Vec::new() });
        }
        if !self.tallies.is_empty() && host::now().boot >= self.tallied_ns + TALLY_PERIOD_NS {
            self.write_tallies();
        }
        Ok(())
    }

    fn write_tallies(&mut self) {
        self.tallied_ns = host::now().boot;
        let mut all = std::mem::take(&mut self.tallies).into_iter().map(|((name, pid, tid), tally)| {
            let names = &self.threads.get(pid, tid).thread;
            let Tally { buckets, last_ns, total_ns, failures, bytes } = tally;
            let ((kind, name, _), (bounds_ns, counts)) = (&self.names[name.0], buckets.into_iter().unzip());
            out::Times {
                kind: kind.word().into(),
                name: name.clone(),
                last_ns,
                pid,
                tid,
                process: names.process_name.clone(),
                thread: names.name.clone(),
                bounds_ns,
                counts,
                total_ns,
                failures,
                bytes,
            }
        });
        while let times @ [_, ..] = &Vec::from_iter(all.by_ref().take(PER_RECORD))[..] {
            self.output.write(&out::Calls { calls: Vec::new(), times: times.into() });
        }
    }

    pub fn checkpoint(&mut self, sampler: &Sampler) -> Result<(), ProbeError> {
        self.write(sampler)?;
        self.write_tallies();
        self.frames.complete(sampler, &self.writer)?;
        if self.writer.encoder().remembered() > MOST_REMEMBERED {
            self.writer.forget();
            self.frames.forget();
        }
        Ok(())
    }
}
