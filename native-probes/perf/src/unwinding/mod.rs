//! From a sample's copies to the frames that a plugin sees: the native ones, as far as any copy reaches, with those of
//! its language's runtime among them.

mod far_frames;
mod goroutines;
mod names;
mod processes;
mod runtime_frames;

use hiprofiler_contract::perf;
use hiprofiler_contract::unwinding::{Attached, Piece, Process, Sample, Unwound};
use hiprofiler_stacks::{Address, Cut, FileId, FileKind, Frame, Location, RawSample, Stack, Stacks};

use crate::Loss;
use crate::copier::Watches;
pub use names::Names;
use processes::Processes;

/// An unwinder plugin, as the daemon runs it.
pub trait Unwinder {
    /// From its manifest.
    fn name(&self) -> &str;
    /// From its manifest.
    fn symbols(&self) -> &[String];
    /// As in the WIT.
    fn attach(&mut self, process: Process) -> Result<Attached, Halt>;
    /// As in the WIT.
    fn unwind(&mut self, pid: u32, samples: Vec<Sample>) -> Result<Unwound, Halt>;
    /// As in the WIT.
    fn detach(&mut self, pid: u32);
    /// Stops it for good. The phrase begins with "it".
    fn stop(&mut self, broken_rule: &str);
    /// For the user, and for whoever reads the trace.
    fn warn(&self, warning: String);
    /// For its receipt.
    fn count(&self, loss: Loss);
}

/// Why an unwinder gave no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    /// Its grant does not cover the process.
    Denied,
    /// It has used up its share of the CPU, for now.
    Slow,
    /// It has failed.
    Stopped,
}

/// All that was copied for one sample.
#[derive(Clone)]
pub struct Taken<'a> {
    pub raw: RawSample<'a>,
    pub tid: u32,
    pub chain: &'a [Piece],
}

/// A sample's user frames.
#[derive(Default)]
pub struct Frames {
    /// Innermost first.
    pub frames: Vec<perf::Frame>,
    /// The name of the reason why the outer ones are missing.
    pub cut: Option<u64>,
}

#[derive(Default)]
pub struct Unwinding {
    pub watches: Watches,
    pub names: Names,
    pub processes: Processes,
    /// Why the kernel copies nothing but stacks, if it does not.
    pub copier_fault: Option<String>,
    /// Whether to look for the frames beyond a stack's copy.
    pub reaches_far: bool,
}

impl Unwinding {
    pub fn unwind(&mut self, stacks: &mut Stacks, taken: &[Taken]) -> Vec<Frames> {
        let mut native = stacks.unwind(&Vec::from_iter(taken.iter().map(|it| it.raw.clone())));
        if self.copier_fault.is_none() {
            goroutines::add(stacks, &mut self.watches, taken, &mut native);
        }
        if self.reaches_far && self.copier_fault.is_none() {
            far_frames::add(stacks, &mut self.watches, taken, &mut native);
        }
        let mut all = Vec::from_iter(native.iter().map(|stack| self.as_native(stacks, stack)));
        self.add_runtime_frames(stacks, taken, native, &mut all);
        all
    }

    fn as_native(&mut self, stacks: &Stacks, stack: &Stack) -> Frames {
        Frames { frames: stack.frames.iter().map(told).collect(), cut: self.reason(stacks, stack) }
    }

    fn reason(&mut self, stacks: &Stacks, stack: &Stack) -> Option<u64> {
        let (cut, file) = (stack.cut?, stack.frames.last()?.location.file);
        let words = match (cut, stacks.file(file)) {
            (Cut::NotCopied(_), _) if !self.reaches_far => {
                "it is longer than the stack size that was asked for: raise that".into()
            }
            (Cut::NotCopied(_) | Cut::OnGoroutine, _) if self.copier_fault.is_none() => {
                "its outer frames were beyond the kernel's copy, in memory that was not yet watched: record for longer"
                    .into()
            }
            (Cut::NoRules, _) if file == FileId::UNKNOWN => "it was in code whose mapping was never seen".into(),
            (Cut::NoRules, it) if it.kind == FileKind::Jit => {
                "generated code has no frame pointers: have its JIT keep them, or install an unwinder for it".into()
            }
            (Cut::NoRules, it) if it.kind == FileKind::Unreadable => {
                format!("{} could not be read: see the receipt", it.path)
            }
            (Cut::NoRules | Cut::BadRules, it) => cut.in_words().replacen("some code", &it.path, 1),
            _ => cut.in_words().to_owned(),
        };
        Some(self.names.of_reason(words))
    }
}

pub fn frame(address: Address, Location { file, offset }: Location) -> perf::Frame {
    perf::Frame { address: address.for_lookup(), location: perf::Location { file: file.0, offset } }
}

fn told(native: &Frame) -> perf::Frame {
    frame(native.address, native.location)
}
