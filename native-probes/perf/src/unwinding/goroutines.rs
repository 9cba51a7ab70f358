//! Go runs C, and parts of its runtime, on the thread's own stack. The callers are then on a goroutine's stack, and the
//! copier takes their frame records by way of the thread's `m`.

use std::collections::BTreeMap;

use hiprofiler_contract::unwinding::{Link, Watch};
use hiprofiler_stacks::{Cut, RawSample, Stack, Stacks};

use super::Taken;
use crate::copier::Watches;
use crate::memory;

const G_M: u64 = 48;
/// Since Go 1.25, and before: where an `m` has its thread's id and its goroutine, and where that has its frame pointer.
const LAYOUTS: [(u64, u32, u32); 2] = [(64, 184, 96), (72, 192, 104)];
const MOST_SEARCHES: usize = 32;
const MOST_WORDS: usize = 128;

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
    let by_thread = BTreeMap::from_iter(unwatched.into_iter().map(|index| (taken[index].tid, index)));
    for index in by_thread.into_values().take(MOST_SEARCHES) {
        watch_of(&taken[index], &native[index]).map(|watch| watches.set_chain(taken[index].raw.pid, watch));
    }
}

fn watch_of(Taken { raw, tid, .. }: &Taken, native: &Stack) -> Option<Watch> {
    let word = |address: u64| Some(u64::from_ne_bytes(*memory::read(*tid, address, 8).first_chunk()?));
    // A goroutine may have left by now. But the frames that started the thread hold its own `g`, which never does.
    let outer = raw.stack.get(native.frames.last()?.sp.wrapping_sub(raw.registers.sp()) as usize..)?;
    let words = outer.as_chunks().0.iter().take(MOST_WORDS).copied().map(u64::from_ne_bytes);
    let own_tid =
        hiprofiler_access::task::Status::read(tid)?.numbers("NSpid").and_then(|mut ids| ids.pop()).unwrap_or(*tid);
    raw.registers.values().iter().copied().chain(words).filter(|&it| it > 1 << 16 && it % 8 == 0).find_map(|g| {
        let m = word(g.checked_add(G_M)?)?;
        let &(_, goroutine, frame) = LAYOUTS.iter().find(|it| word(m.wrapping_add(it.0)) == Some(own_tid.into()))?;
        let links = [(goroutine, 8), (frame, 8), (0, 16)].map(|(offset, bytes)| Link { offset, bytes, next: 0 });
        Some(Watch { tid: *tid, start: m, links: links.into(), mark: None })
    })
}
