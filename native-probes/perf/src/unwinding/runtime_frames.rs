//! Takes turns with an unwinder: it crosses its runtime's frames, and the helper the native ones between them.

use std::collections::BTreeMap;

use hiprofiler_contract::unwinding::{self, Caller, Code, Ending, NativeFrame, Sample, Step};
use hiprofiler_stacks::{Arch, Cut, FileId, FileKind, Frame, RawSample, Registers, Stack, Stacks};

use super::processes::Runtime;
use super::{Frames, Halt, Taken, Unwinding, told};
use crate::Loss;

/// How often one stack may go from a runtime to native code and back.
const MOST_TURNS: usize = 64;
const MOST_FRAMES: usize = 8192;
const RACED: &str = "the program changed its runtime's frames before they were read";
const MISSED: &str = "the process had ended before its runtime could be read";
const UNWATCHED: &str = "its runtime's frames are missing, since its thread was not yet watched";

/// A sample on its way.
struct Walk {
    index: usize,
    /// The part that is to be offered next.
    native: Stack,
    frames: Frames,
}

impl Unwinding {
    /// `all` has each sample's native frames, and keeps them wherever the unwinder cannot finish.
    pub(super) fn add_runtime_frames(
        &mut self,
        stacks: &mut Stacks,
        taken: &[Taken],
        native: Vec<Stack>,
        all: &mut [Frames],
    ) {
        let mut by_process = BTreeMap::<u32, Vec<Walk>>::new();
        for (index, native) in native.into_iter().enumerate().filter(|_| !self.processes.unwinders.is_empty()) {
            by_process.entry(taken[index].raw.pid).or_default().push(Walk { index, native, frames: Frames::default() });
        }
        for (pid, mut walks) in by_process {
            self.attach(stacks, pid);
            let Some(&Runtime { unwinder: Some(unwinder), file, is_missed }) = self.processes.attached.get(&pid) else {
                continue;
            };
            for turn in 0..=MOST_TURNS {
                // A whole stack with none of the runtime's code has none of its frames.
                let is_plain = |it: &mut Walk| {
                    turn == MOST_TURNS
                        || (it.native.cut.is_none() || turn > 0)
                            && it.native.frames.iter().all(|frame| match code_of(stacks, frame, file) {
                                Code::Runtime => false,
                                code => code == Code::Other,
                            })
                };
                for Walk { index, native, mut frames } in Vec::from_iter(walks.extract_if(.., is_plain)) {
                    frames.frames.extend(native.frames.iter().map(told));
                    all[index] = Frames { cut: self.reason(stacks, &native), ..frames };
                }
                if is_missed {
                    walks.drain(..).for_each(|walk| self.mark(unwinder, MISSED, MISSED, &mut all[walk.index]));
                }
                if walks.is_empty() {
                    break;
                }
                walks = self.take_turn(stacks, (pid, unwinder, file), taken, walks, all);
            }
        }
    }

    /// Returns those that go on.
    fn take_turn(
        &mut self,
        stacks: &mut Stacks,
        (pid, unwinder, file): (u32, usize, FileId),
        taken: &[Taken],
        walks: Vec<Walk>,
        all: &mut [Frames],
    ) -> Vec<Walk> {
        let offers = walks.iter().map(|walk| offer(stacks, &taken[walk.index], &walk.native, file)).collect();
        let answer = self.processes.unwinders[unwinder].unwind(pid, offers).and_then(|unwound| {
            let fits = |(stack, walk): (&unwinding::Stack, &Walk)| {
                stack.steps.iter().all(|step| match *step {
                    Step::Native(index) => (index as usize) < walk.native.frames.len(),
                    Step::Runtime(index) => (index as usize) < unwound.frames.len(),
                })
            };
            if unwound.stacks.len() != walks.len() || !unwound.stacks.iter().zip(&walks).all(fits) {
                self.processes.unwinders[unwinder].stop("it returned stacks that do not fit the samples or its frames");
                return Err(Halt::Stopped);
            }
            Ok(unwound)
        });
        let unwound = match answer {
            Ok(unwound) => unwound,
            Err(halt) => {
                let name = self.processes.unwinders[unwinder].name();
                let (cause, words) = match halt {
                    Halt::Slow => {
                        ("it had used its share of the CPU", format!("{name} was too slow: sample less often"))
                    }
                    _ => ("it had been stopped", format!("{name} had been stopped: see the receipt")),
                };
                walks.iter().for_each(|walk| self.mark(unwinder, cause, &words, &mut all[walk.index]));
                return Vec::new();
            }
        };
        self.watch(unwinder, pid, unwound.watches);
        let mut named = vec![None; unwound.frames.len()];
        let (mut going_on, mut resumed) = (Vec::new(), Vec::new());
        for (mut walk, stack) in walks.into_iter().zip(unwound.stacks) {
            let room = MOST_FRAMES.saturating_sub(walk.frames.frames.len());
            walk.frames.frames.extend(stack.steps.iter().take(room).map(|step| match *step {
                Step::Native(index) => told(&walk.native.frames[index as usize]),
                Step::Runtime(index) => {
                    *named[index as usize].get_or_insert_with(|| self.names.of_frame(&unwound.frames[index as usize]))
                }
            }));
            let (raw, native) = (&taken[walk.index].raw, &mut all[walk.index]);
            match stack.ending {
                Ending::Raced => {
                    if !stack.steps.is_empty() {
                        *native = walk.frames;
                    }
                    self.mark(unwinder, RACED, RACED, native)
                }
                Ending::Unwatched => match &self.copier_fault {
                    Some(fault) => self
                        .processes
                        .say_once(unwinder, format!("running interpreters get only native stacks, since {fault}")),
                    None => self.mark(unwinder, "their thread was not yet watched", UNWATCHED, native),
                },
                _ if stack.steps.len() > room => {
                    *native = Frames { cut: Some(self.names.of_reason(Cut::TooDeep.in_words())), ..walk.frames }
                }
                Ending::AsNative => *native = Frames { cut: self.reason(stacks, &walk.native), ..walk.frames },
                Ending::Cut(words) => *native = Frames { cut: Some(self.names.of_reason(words)), ..walk.frames },
                Ending::Resume(Caller { pc, sp, fp }) => {
                    let registers = Registers::of_caller(Arch::HOST, pc, sp, fp);
                    resumed.push(RawSample { registers, stack: stack_from(raw, sp), ..*raw });
                    going_on.push(walk);
                }
            }
        }
        going_on.iter_mut().zip(stacks.unwind(&resumed)).for_each(|(walk, native)| walk.native = native);
        going_on
    }

    fn mark(&mut self, unwinder: usize, cause: &'static str, words: &str, native: &mut Frames) {
        self.processes.unwinders[unwinder].count(Loss { cause, unit: "samples' runtime frames", count: 1 });
        native.cut = Some(self.names.of_reason(words));
    }

    /// Lets the unwinder see where a thread is, so that it can set a watch. Nothing is counted.
    pub fn introduce(&mut self, stacks: &mut Stacks, taken: &Taken) {
        let pid = taken.raw.pid;
        if let Some(&Runtime { unwinder: Some(unwinder), file, is_missed: false }) = self.processes.attached.get(&pid) {
            let native = stacks.unwind(std::slice::from_ref(&taken.raw));
            let offers = native.iter().map(|native| offer(stacks, taken, native, file)).collect();
            let watches = self.processes.unwinders[unwinder].unwind(pid, offers).map(|it| it.watches);
            self.watch(unwinder, pid, watches.unwrap_or_default());
        }
    }
}

fn code_of(stacks: &Stacks, frame: &Frame, runtime: FileId) -> Code {
    match frame.location.file {
        file if file == runtime => Code::Runtime,
        file if stacks.file(file).kind == FileKind::Jit => Code::Generated,
        _ => Code::Other,
    }
}

fn stack_from<'a>(raw: &RawSample<'a>, sp: u64) -> &'a [u8] {
    raw.stack.get(sp.wrapping_sub(raw.registers.sp()) as usize..).unwrap_or_default()
}

fn offer(stacks: &Stacks, taken: &Taken, native: &Stack, runtime: FileId) -> Sample {
    /// For the outermost frame's own words.
    const MARGIN_BYTES: u64 = 256;
    let frame =
        |it: &Frame| NativeFrame { pc: it.address.raw(), sp: it.sp, fp: it.fp, code: code_of(stacks, it, runtime) };
    let (frames, raw) = (Vec::from_iter(native.frames.iter().map(frame)), &taken.raw);
    let [low, high] = [frames.first(), frames.last()].map(|frame| frame.map_or(0, |it| it.sp));
    let (is_first, is_whole, stack) = (low == raw.registers.sp(), native.cut.is_none(), stack_from(raw, low));
    // The copy often runs on far beyond the stack.
    let needed = stack.get(..high.wrapping_sub(low).saturating_add(MARGIN_BYTES) as usize).filter(|_| is_whole);
    Sample {
        tid: taken.tid,
        registers: if is_first { raw.registers.values().into() } else { Vec::new() },
        frames,
        is_whole,
        stack: needed.unwrap_or(stack).into(),
        copied: taken.chain.into(),
    }
}
