//! A thread's frames, as a watch copied them, grouped by the call of the interpreter's loop that runs them.

use hiprofiler_sdk::unwinder::{Memory, Piece, Sample, number};

use crate::layout::Layout;

/// `FRAME_OWNED_BY_CSTACK`, and in 3.14 `FRAME_OWNED_BY_INTERPRETER`: no function's frame, but the mark of such a call.
const OWNED_BY_C: u64 = 3;
const MOST_LIVE_FRAMES: usize = 2048;

pub struct Chain<'a> {
    /// The address of the `PyThreadState`.
    pub thread: u64,
    /// Innermost first.
    pub groups: Vec<Vec<&'a Piece>>,
    /// For each call of the loop, the address of something on its native frame.
    pub anchors: Vec<u64>,
    pub is_whole: bool,
}

impl<'a> Chain<'a> {
    pub fn of(sample: &'a Sample, layout: &Layout, runtime: u64) -> Option<Self> {
        let to_thread = &layout.to_running_thread;
        let is_of_process = sample.copied.first()?.address == runtime.wrapping_add(to_thread.first()?.offset.into());
        let pieces = sample.copied.get(if is_of_process { to_thread.len() } else { 0 }..)?;
        let (last_link, leading) = layout.to_frames.split_last()?;
        let (to_frames, frames) = pieces.split_at_checked(leading.len())?;
        let is_whole = match frames.last() {
            Some(last) => number(&last.bytes, last_link.next.into(), 8)? == 0,
            None => number(&to_frames.last()?.bytes, 0, 8)? == 0,
        };
        let thread = to_frames[0].address.wrapping_sub(leading[0].offset.into());
        let kind = |frame: &Piece| number(&frame.bytes, layout.frame_kind, 1).unwrap_or(0);
        let groups = frames.split_inclusive(|frame| match layout.minor {
            10 => true,
            11 => kind(frame) == 1,
            _ => kind(frame) >= OWNED_BY_C,
        });
        let is_function = |frame: &&Piece| layout.minor < 12 || kind(frame) < OWNED_BY_C;
        let groups = Vec::from_iter(groups.map(|group| group.iter().filter(is_function).collect()));
        let anchors = match layout.minor {
            10 => c_frames(sample, number(&to_frames[0].bytes, 24, 8)?, 8, thread),
            11 => c_frames(sample, to_frames[1].address.wrapping_sub(8), 16, thread),
            _ => frames.iter().filter(|frame| !is_function(frame)).map(|frame| frame.address).collect(),
        };
        Some(Self { thread, groups, anchors, is_whole })
    }
}

/// Each `CFrame` points to the one before it, and the first is inside the thread's state.
fn c_frames(sample: &Sample, first: u64, previous: u64, thread: u64) -> Vec<u64> {
    const THREAD_BYTES: u64 = 512;
    let caller = |&at: &u64| sample.word(at.wrapping_add(previous)).filter(|&caller| caller > at);
    std::iter::successors(Some(first), caller).take_while(|at| at.wrapping_sub(thread) > THREAD_BYTES).collect()
}

/// Where a thread's native stack is now, if it is running any Python.
pub fn live_anchor(memory: &Memory, layout: &Layout, thread: u64) -> Option<u64> {
    let first = layout.to_frames.first()?;
    match layout.minor {
        10 => memory.word(thread, 48),
        11 | 12 => memory.word(thread, first.offset.into()),
        _ => {
            let caller = |&frame: &u64| memory.word(frame, layout.to_frames.last()?.next.into());
            let mut frames =
                std::iter::successors(memory.word(thread, first.offset.into()), caller).take(MOST_LIVE_FRAMES);
            frames.find(|&frame| memory.number(frame, layout.frame_kind, 1).is_some_and(|owner| owner >= OWNED_BY_C))
        }
    }
}
