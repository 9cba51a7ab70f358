//! V8 keeps JavaScript's frames on the native stack, with frame pointers, so they only need names. The collector moves
//! functions often, so a frame is known by its code or its bytecode, which seldom move.

mod code;
mod functions;
mod heap;
mod maglev;

use std::rc::Rc;

use hiprofiler_sdk::unwinder::{Cache, Code, Ending, Function, Memory, NativeFrame, Process, Sample, Stack, Unwinder};

use code::Compiled;
use functions::Functions;
use heap::{Heap, Layout, Type, small};

/// Under a frame's pointer. The last two are in the interpreter's frames, and the first of them in baseline code's.
const CONTEXT: u64 = 8;
const FUNCTION: u64 = 16;
const BYTECODE: u64 = 32;
const OFFSET: u64 = 40;
/// In V8 11, baseline code has it in place of the offset.
const FEEDBACK: u64 = 48;
/// In a `FeedbackVector`.
const FEEDBACK_SHARED: u64 = 24;
/// Where the interpreter has the offset while it runs, by DWARF's numbers.
const R9: usize = 9;

struct V8 {
    layout: Layout,
    known: Known,
    gone: Rc<Function>,
}

#[derive(Default)]
struct Known {
    functions: Functions,
    compiled: Cache<Option<Compiled>>,
    /// The function of each bytecode.
    owners: Cache<Rc<functions::Function>>,
    /// By the bytecode and the offset in it.
    positions: Cache<Option<u64>>,
}

impl Unwinder for V8 {
    fn attach(process: &Process, memory: &Memory) -> Result<Option<Self>, String> {
        if process.architecture != "x86_64" {
            return Err("the unwinder knows V8 only on x86_64".into());
        }
        let gone = code::unnamed("(gone before it was named)").0;
        Ok(Layout::read(process, memory)?.map(|layout| Self { layout, known: Known::default(), gone }))
    }

    fn unwind(&mut self, sample: &Sample, memory: &Memory, stack: &mut Stack) -> Option<Ending> {
        let (heap, known) = (Heap { memory, layout: &self.layout }, &mut self.known);
        let mut ending = Ending::AsNative;
        for (index, frame) in sample.frames.iter().enumerate() {
            let is_running = index == 0 && !sample.registers.is_empty();
            // Code with no frame of its own has its caller's frame pointer.
            let has_frame = sample.frames.get(index + 1).is_none_or(|caller| caller.fp != frame.fp);
            let is_own = has_frame && frame.code != Code::Other;
            let compiled =
                (frame.code == Code::Generated).then(|| known.compiled(heap, frame.pc - u64::from(!is_running)));
            let added = match compiled.as_ref().map(|found| found.as_deref().map(Option::as_ref)) {
                Some(None) => None,
                Some(Some(Some(code))) if let Some(slot) = code.return_slot.filter(|_| is_running) => {
                    code.add_to(stack);
                    known.add_skipped_caller(heap, sample, frame, slot, stack)
                }
                Some(Some(Some(code))) if code.frames.is_empty() => {
                    known.add_interpreted(heap, sample, frame, None, stack)
                }
                Some(Some(Some(code))) => {
                    code.add_to(stack);
                    continue;
                }
                _ if is_own && is_running => {
                    stack.add_native(0..1);
                    known.add_skipped_caller(heap, sample, frame, 0, stack)
                }
                _ if is_own && is_interpreted(sample, frame) => {
                    let is_innermost = sample.frames[0].fp == frame.fp;
                    known.add_interpreted(heap, sample, frame, sample.registers.get(R9).filter(|_| is_innermost), stack)
                }
                _ => {
                    stack.add_native(index..index + 1);
                    continue;
                }
            };
            // The frames are of the sample's moment and each is named alone, so the others are still right.
            if added.is_none() {
                stack.add(&self.gone, 0);
                ending = Ending::Raced;
            }
        }
        Some(ending)
    }
}

impl Known {
    fn compiled(&mut self, heap: Heap, pc: u64) -> Option<Rc<Option<Compiled>>> {
        self.compiled.get(heap.memory, pc, || Compiled::read(heap, &mut self.functions, pc))
    }

    /// The step by frame pointer from code with no frame passes over its caller, whose frame that is.
    fn add_skipped_caller(
        &mut self,
        heap: Heap,
        sample: &Sample,
        frame: &NativeFrame,
        slot: u64,
        stack: &mut Stack,
    ) -> Option<()> {
        if is_interpreted(sample, frame) {
            return self.add_interpreted(heap, sample, frame, sample.registers.get(R9), stack);
        } else if !has_pointers(sample, frame, &[CONTEXT, FUNCTION]) {
            return Some(());
        }
        let Some(shared) = heap.shared_of(sample.word(frame.fp - FUNCTION)?) else { return Some(()) };
        let own = self.functions.frame(heap, shared, None)?;
        // A builtin that is written like a function has a frame of its own, and no script.
        let caller = sample
            .word(frame.sp + slot)
            .filter(|_| !own.0.file.is_empty())
            .map(|pc| self.compiled(heap, pc.wrapping_sub(1)));
        match caller.as_ref().map(|found| found.as_deref().and_then(Option::as_ref)) {
            Some(Some(code)) if code.frames.last().is_some_and(|it| it.0 == own.0) => code.add_to(stack),
            Some(_) => stack.add(&own.0, own.1),
            None => {}
        }
        Some(())
    }

    fn add_interpreted(
        &mut self,
        heap: Heap,
        sample: &Sample,
        frame: &NativeFrame,
        running: Option<&u64>,
        stack: &mut Stack,
    ) -> Option<()> {
        let slot = |below: u64| sample.word(frame.fp.wrapping_sub(below));
        // Baseline code has a builtin make its frame.
        let Some(bytecode) = slot(BYTECODE).filter(|_| has_pointers(sample, frame, &[FUNCTION, BYTECODE])) else {
            return Some(());
        };
        let saved = slot(OFFSET).and_then(small);
        let offset = saved.map(|saved| {
            running.copied().filter(|&it| it < 1 << 16 && it >= heap.layout.bytecode_data - 1).unwrap_or(saved)
        });
        let offset = offset.and_then(|it| it.checked_sub(heap.layout.bytecode_data - 1)).filter(|&it| it < 0xffff);
        let owner = self.owners.afresh(bytecode).get(heap.memory, bytecode, || {
            // Feedback seldom moves, but only warm functions have any. What a moved function left behind may still be there.
            let feedback = [OFFSET, FEEDBACK].map(|below| (below, FEEDBACK_SHARED));
            let shared =
                [(FUNCTION, heap.layout.function_shared)].into_iter().chain(feedback).find_map(|(below, field)| {
                    heap.field(slot(below)?, field).filter(|&shared| heap.bytecode_of(shared) == Some(bytecode))
                })?;
            Some((self.functions.get(heap, shared)?, [(bytecode - 1, 16)]))
        });
        let found = owner.map(|owner| {
            let position = offset.and_then(|offset| {
                let learn = || Some((code::bytecode_position(heap, bytecode, offset), [(bytecode - 1, 16)]));
                *self.positions.get(heap.memory, bytecode << 16 | offset, learn)?
            });
            owner.at(position)
        });
        match found {
            Some(found) => stack.add(&found.0, found.1),
            // Other code's words can look like such a frame.
            None if frame.code != Code::Generated && heap.type_of(bytecode).is_some_and(|it| it != Type::Bytecode) => {}
            None => return None,
        }
        Some(())
    }
}

fn has_pointers(sample: &Sample, frame: &NativeFrame, slots: &[u64]) -> bool {
    let is_pointer = |word: u64| word & 7 == 1 && word >> 20 != 0 && word >> 48 == 0;
    slots.iter().all(|&below| {
        frame.fp.checked_sub(below).filter(|&at| at >= frame.sp).and_then(|at| sample.word(at)).is_some_and(is_pointer)
    })
}

fn is_interpreted(sample: &Sample, frame: &NativeFrame) -> bool {
    let count = sample.word(frame.fp.wrapping_sub(24));
    let offset = sample.word(frame.fp.wrapping_sub(OFFSET)).and_then(small);
    has_pointers(sample, frame, &[CONTEXT, FUNCTION, BYTECODE])
        && offset.is_some_and(|it| it > 32)
        && count.is_some_and(|it| it < 1 << 16)
}

hiprofiler_sdk::export_unwinder!(V8);
