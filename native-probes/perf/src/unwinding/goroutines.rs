//! Go runs C, and parts of its runtime, on the thread's own stack. The callers are then on a goroutine's stack, and the
//! copier takes their frame records by way of the thread's `m`.

use hiprofiler_contract::unwinding::{Link, Watch};
use hiprofiler_stacks::{Arch, Cut, RawSample, Stack, Stacks};

use super::Taken;
use crate::copier::Watches;
use crate::memory;

const G_M: u64 = 48;
/// Since Go 1.25, and before: where an `m` has its thread's id and its goroutine, and where that has its frame pointer.
const LAYOUTS: [(u64, u32, u32); 2] = [(64, 184, 96), (72, 192, 104)];
const MOST_SEARCHES: usize = 32;

pub fn add(stacks: &mut Stacks, watches: &mut Watches, taken: &[Taken], native: &mut [Stack]) {
    let cut = (0..taken.len()).filter(|&index| native[index].cut == Some(Cut::OnGoroutine));
    let (unwatched, watched): (Vec<usize>, Vec<usize>) = cut.partition(|&index| taken[index].chain.is_empty());
    let pieces = |&index: &usize| {
        let records = taken[index].chain.iter().map(|piece| (piece.address, piece.bytes.clone()));
        Vec::from_iter(records.chain(taken[index].raw.more.iter().cloned()))
    };
    let pieces = Vec::from_iter(watched.iter().map(pieces));
    let samples =
        Vec::from_iter(watched.iter().zip(&pieces).map(|(&index, more)| RawSample { more, ..taken[index].raw }));
    watched.iter().zip(stacks.unwind(&samples)).for_each(|(&index, stack)| native[index] = stack);
    for &index in unwatched.iter().rev().take(MOST_SEARCHES) {
        watch_of(&taken[index], &native[index]).map(|watch| watches.set_chain(taken[index].raw.pid, watch));
    }
}

fn watch_of(Taken { raw, tid, .. }: &Taken, native: &Stack) -> Option<Watch> {
    let word = |address: u64| Some(u64::from_ne_bytes(*memory::read(*tid, address, 8).first_chunk()?));
    // Go code has its `g` in a register, and the call of C leaves it on the stack.
    let (register, slot) = if Arch::HOST == Arch::X86_64 { (14, 8) } else { (28, 0) };
    let saved =
        raw.stack.get((native.frames.last()?.sp.wrapping_add(slot).wrapping_sub(raw.registers.sp())) as usize..);
    let saved = saved.and_then(|bytes| bytes.first_chunk().copied().map(u64::from_ne_bytes));
    let own_tid =
        hiprofiler_access::task::Status::read(tid)?.numbers("NSpid").and_then(|mut ids| ids.pop()).unwrap_or(*tid);
    saved.into_iter().chain([raw.registers.values()[register]]).find_map(|g| {
        let m = word(g.checked_add(G_M)?)?;
        let &(_, goroutine, frame) = LAYOUTS.iter().find(|it| word(m.wrapping_add(it.0)) == Some(own_tid.into()))?;
        let links = [(goroutine, 8), (frame, 8), (0, 16)].map(|(offset, bytes)| Link { offset, bytes, next: 0 });
        Some(Watch { tid: *tid, start: m, links: links.into() })
    })
}
