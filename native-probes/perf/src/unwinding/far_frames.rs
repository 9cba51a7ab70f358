//! The frames beyond the kernel's copy, which stops at 64 KiB and at the first page that was never touched.
//!
//! The thread's live stack shows which pages they are in, and the copier takes those with its later samples. Where they
//! are too many, it takes the outermost. The live stack then fills the gap, if it agrees with the sample at both ends.
//! The live stack alone would prove nothing: two callers can lead to the same deep recursion.

use std::collections::BTreeMap;

use hiprofiler_stacks::{Cut, Frame, RawSample, Registers, Stack, Stacks};

use super::Taken;
use crate::copier::{MOST_PAGES, PAGE_BYTES, Watches};
use crate::memory;

/// The frames that must agree at the inner end, and at the outer.
const OVERLAPS: [usize; 2] = [16, 2];
const LIVE_BYTES: usize = 512 << 10;
const MOST_LIVE_READS: usize = 4;
const MOST_THREADS: usize = 32;
const OUTER_PAGES: usize = 3;

pub fn add(stacks: &mut Stacks, watches: &mut Watches, taken: &[Taken], native: &mut [Stack]) {
    let mut by_thread = BTreeMap::<(u32, u32), Vec<(usize, u64)>>::new();
    for (index, stack) in native.iter().enumerate() {
        if let Some(Cut::NotCopied(missed)) = stack.cut.filter(|_| !taken[index].raw.stack.is_empty()) {
            by_thread.entry((taken[index].raw.pid, taken[index].tid)).or_default().push((index, missed));
        }
    }
    for (thread, cut) in by_thread.into_iter().take(MOST_THREADS) {
        let Some(&(deepest, missed)) = cut.iter().min_by_key(|(_, missed)| missed) else { continue };
        let live = live_frames(stacks, &taken[deepest], &native[deepest]);
        let far = live.iter().skip_while(|frame| frame.sp <= missed);
        let mut pages = Vec::from_iter(far.flat_map(|frame| [frame.sp.saturating_sub(16), frame.sp]).map(page_of));
        pages.dedup();
        if pages.len() >= MOST_PAGES {
            pages.drain(..pages.len() - OUTER_PAGES);
        } else if !pages.contains(&page_of(missed)) {
            pages.extend([missed, missed.saturating_add(PAGE_BYTES as u64)].map(page_of));
        }
        watches.add_pages(thread, &pages);

        let gaps = Vec::from_iter(
            cut.iter().filter_map(|&(index, _)| Some((index, gap(&live, &native[index], &taken[index].raw)?))),
        );
        let outer_part = |(index, gap): &(usize, std::ops::Range<usize>)| {
            from_frame(&taken[*index].raw, &live[gap.end], taken[*index].raw.more)
        };
        for ((index, gap), outer) in gaps.iter().zip(stacks.unwind(&Vec::from_iter(gaps.iter().map(outer_part)))) {
            if outer.cut.is_none() && agree(&outer.frames, &live[gap.end..], OVERLAPS[1]) {
                native[*index].frames.extend(live[gap.clone()].iter().chain(&outer.frames));
                native[*index].cut = None;
            }
        }
    }
}

/// From a little inside the sample's end, outwards. Empty unless they are whole.
fn live_frames(stacks: &mut Stacks, taken: &Taken, native: &Stack) -> Vec<Frame> {
    let callers = native.frames.get(1..).unwrap_or_default();
    let first = callers.get(callers.len().saturating_sub(OVERLAPS[0]));
    let (mut pieces, mut wanted) = (Vec::new(), first.map_or(taken.raw.registers.sp(), |it| it.sp));
    for _ in 0..MOST_LIVE_READS {
        pieces.push((wanted, memory::read(taken.tid, wanted, LIVE_BYTES)));
        let sample = first.map_or(RawSample { more: &pieces, ..taken.raw }, |it| from_frame(&taken.raw, it, &pieces));
        match stacks.unwind(&[sample]).pop() {
            Some(Stack { frames, cut: None }) => return frames,
            Some(Stack { cut: Some(Cut::NotCopied(missed)), .. }) => wanted = missed.saturating_sub(128),
            _ => break,
        }
    }
    Vec::new()
}

/// The live frames after the sample's last, and before the first that its pages have.
fn gap(live: &[Frame], native: &Stack, raw: &RawSample) -> Option<std::ops::Range<usize>> {
    let inner = native.frames.get(native.frames.len().checked_sub(OVERLAPS[0])?..)?;
    let start = live.binary_search_by_key(&inner[0].sp, |frame| frame.sp).ok()?;
    let is_copied = |frame: &&Frame| raw.more.iter().any(|(page, _)| *page == page_of(frame.sp));
    let gap = start + inner.len()..live.len() - live.iter().rev().take_while(is_copied).count();
    (agree(inner, &live[start..], inner.len()) && gap.start <= gap.end && gap.end < live.len()).then_some(gap)
}

fn agree(one: &[Frame], other: &[Frame], count: usize) -> bool {
    let is_same = |(one, other): &(&Frame, &Frame)| (one.address, one.sp) == (other.address, other.sp);
    one.iter().zip(other).take_while(is_same).count() >= count
}

fn from_frame<'a>(raw: &RawSample, frame: &Frame, more: &'a [(u64, Vec<u8>)]) -> RawSample<'a> {
    let registers = Registers::of_caller(raw.registers.arch(), frame.address.raw(), frame.sp, frame.fp);
    RawSample { pid: raw.pid, time_ns: raw.time_ns, registers, stack: &[], more }
}

fn page_of(address: u64) -> u64 {
    address & !(PAGE_BYTES as u64 - 1)
}
