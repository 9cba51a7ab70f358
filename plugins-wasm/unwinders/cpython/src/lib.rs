//! CPython keeps its frames on the heap, so the kernel copies them with each sample. They are those of the thread that
//! has the GIL, until a thread has shown which state is its own. They take the place of the interpreter's loop.

mod chain;
mod code;
mod layout;

use std::collections::BTreeMap;
use std::ops::Range;

use hiprofiler_sdk::unwinder::{self, Cache, Ending, Memory, Piece, Process, Sample, Stack, Unwinder, number};

use chain::Chain;
use code::Code;
use layout::Layout;

/// How far from a stack pointer the same thread's frames may be.
const STACK_BYTES: u64 = 1 << 20;
const MOST_THREADS: usize = 4096;

struct CPython {
    layout: Layout,
    runtime: u64,
    interpreter_loop: Range<u64>,
    codes: Cache<Code>,
    threads: BTreeMap<u32, Thread>,
    /// Each thread's state by where its stack was, when they were last listed.
    listed: BTreeMap<u64, u64>,
}

#[derive(Default)]
struct Thread {
    /// The state that is watched for it, and whether that has been seen to point into its stack.
    state: u64,
    is_proven: bool,
    failures: u32,
}

impl Unwinder for CPython {
    fn attach(process: &Process, memory: &Memory) -> Result<Option<Self>, String> {
        let [runtime, code] = ["_PyRuntime", "_PyEval_EvalFrameDefault"].map(|name| process.symbol(name));
        let (runtime, code) = runtime.zip(code).ok_or("it does not export the interpreter's loop")?;
        let Some(layout) = Layout::of(process, memory, runtime.address)? else { return Ok(None) };
        memory.watch(
            0,
            runtime.address,
            &[&layout.to_running_thread[..], &layout.to_frames].concat(),
            Some(layout.mark()),
        );
        let (interpreter_loop, (codes, threads, listed)) =
            (code.address..code.address.saturating_add(code.size), Default::default());
        Ok(Some(Self { layout, runtime: runtime.address, interpreter_loop, codes, threads, listed }))
    }

    fn unwind(&mut self, sample: &Sample, memory: &Memory, stack: &mut Stack) -> Option<Ending> {
        let mut chain = Chain::of(sample, &self.layout, self.runtime);
        // Its copy ended before the first mark of a native frame.
        if let Some(long) = chain.as_mut().filter(|it| it.anchors.is_empty() && !it.is_whole) {
            long.anchors.extend(chain::live_anchor(memory, &self.layout, long.thread));
        }
        let Some(chain) = chain.filter(|chain| self.is_own(chain, sample, memory)) else {
            return Some(self.without_frames(sample, memory, stack));
        };
        let Chain { mut groups, mut anchors, is_whole, .. } = chain;
        // Before 3.12, the loop links its native frame and its function's a few instructions apart.
        if is_whole && sample.is_whole && anchors.last().is_some_and(|&last| sample.word(last).is_some()) {
            match groups.len() as isize - anchors.len() as isize {
                0 => {}
                1 if self.layout.minor == 10 => _ = groups.remove(0),
                -1 if self.layout.minor == 10 => _ = anchors.remove(0),
                _ => return None,
            }
        }
        let (frames, mut next) = (&sample.frames, 0);
        for (index, group) in groups.iter().enumerate() {
            let above =
                anchors.get(index).map_or(frames.len(), |&anchor| frames.partition_point(|frame| frame.sp <= anchor));
            // The last frame of a stack that was cut has no known end.
            let holder = if above < frames.len() { above.checked_sub(1)? } else { frames.len() };
            stack.add_native(next..holder);
            next = next.max(above);
            group.iter().try_for_each(|frame| self.add(frame, memory, stack))?;
            if group.is_empty() {
                stack.add_native(holder..above);
            }
        }
        if !is_whole {
            return Some(Ending::Cut("it has more than 250 Python frames, or one was not in memory".into()));
        }
        stack.add_native(next..frames.len());
        Some(Ending::AsNative)
    }
}

impl CPython {
    fn add(&mut self, frame: &Piece, memory: &Memory, stack: &mut Stack) -> Option<()> {
        const TAG_BITS: u64 = 3;
        let layout = &self.layout;
        let address = number(&frame.bytes, layout.frame_code, 8)? & !TAG_BITS;
        let code = self.codes.get(memory, address ^ frame.mark, || Code::read(memory, layout, address, frame.mark))?;
        let offset = match layout.minor {
            10 => 2 * number(&frame.bytes, layout.frame_instruction, 4)?,
            _ => number(&frame.bytes, layout.frame_instruction, 8)?
                .wrapping_sub(address.wrapping_add(layout.code_instructions)),
        };
        stack.add(&code.function, code.line_at(offset));
        Some(())
    }

    /// A chain is a thread's own if it points into that thread's stack.
    fn is_own(&mut self, chain: &Chain, sample: &Sample, memory: &Memory) -> bool {
        let (Some(&anchor), Some(first)) = (chain.anchors.first(), sample.frames.first()) else { return false };
        if self.threads.len() > MOST_THREADS {
            self.threads.clear();
        }
        let thread = self.threads.entry(sample.tid).or_default();
        if sample.word(anchor).is_none() {
            return thread.is_proven
                && thread.state == chain.thread
                && anchor.wrapping_sub(first.sp) < STACK_BYTES
                && !sample.is_whole;
        }
        if thread.state != chain.thread {
            memory.watch(sample.tid, chain.thread, &self.layout.to_frames, Some(self.layout.mark()));
        }
        *thread = Thread { state: chain.thread, is_proven: true, failures: 0 };
        true
    }

    /// For a sample with no chain of its own, which is right for a thread that runs no Python.
    fn without_frames(&mut self, sample: &Sample, memory: &Memory, stack: &mut Stack) -> Ending {
        // The innermost frame may be on its way in or out.
        let is_in_loop = |it: &unwinder::NativeFrame| self.interpreter_loop.contains(&it.pc);
        let lacks_frames = sample.frames.iter().skip(usize::from(!sample.copied.is_empty())).any(is_in_loop);
        let (sp, thread) = (sample.frames.first().map_or(0, |it| it.sp), self.threads.entry(sample.tid).or_default());
        thread.failures = thread.failures.saturating_add(1);
        if (lacks_frames || !sample.is_whole) && thread.failures.is_power_of_two() {
            let failed = thread.state;
            let nearest = |listed: &BTreeMap<u64, u64>| {
                let near = listed.range(sp.saturating_sub(STACK_BYTES)..sp.saturating_add(STACK_BYTES));
                near.min_by_key(|(anchor, _)| anchor.abs_diff(sp)).map(|(_, &state)| state)
            };
            if thread.failures > 1 || nearest(&self.listed).is_none_or(|state| state == failed) {
                self.listed = list_threads(memory, &self.layout, self.runtime);
            }
            let found = nearest(&self.listed);
            (thread.state, thread.is_proven) = (found.unwrap_or(0), thread.is_proven && found == Some(failed));
            let links: &[_] = if found.is_some() { &self.layout.to_frames } else { &[] };
            memory.watch(sample.tid, thread.state, links, Some(self.layout.mark()));
        }
        stack.add_native(0..sample.frames.len());
        if lacks_frames { Ending::Unwatched } else { Ending::AsNative }
    }
}

fn list_threads(memory: &Memory, layout: &Layout, runtime: u64) -> BTreeMap<u64, u64> {
    let list = |first, next| std::iter::successors(first, move |&at: &u64| memory.word(at, next)).take(MOST_THREADS);
    let interpreters = list(memory.word(runtime, layout.first_interpreter), layout.next_interpreter);
    let threads =
        interpreters.flat_map(|it| list(memory.word(it, layout.first_thread), layout.next_thread)).take(MOST_THREADS);
    threads.filter_map(|thread| Some((chain::live_anchor(memory, layout, thread)?, thread))).collect()
}

hiprofiler_sdk::export_unwinder!(CPython);
