//! Restartable sequences. The kernel aborts one whose thread was stopped, but only if the thread goes on inside it.
//! One that we borrow would come back into the middle of it unprotected, so we abort it ourselves.

use std::io;

use super::arch;
use super::tracee::Tracee;
use crate::target::{Memory, Target};

const GET_RSEQ: u32 = 0x420f;
/// How far from the thread pointer its thread-local storage is searched.
const STORAGE_BYTES: u64 = 256 << 10;
/// Of both `struct rseq` and `struct rseq_cs`.
const ALIGNMENT: u64 = 32;

pub fn abort(target: &Target, thread: Tracee, memory: &Memory) -> io::Result<()> {
    let mut registered = [0u64; 3];
    // SAFETY: the kernel writes at most as many bytes as `address` says.
    let sequences = match unsafe { thread.exchange(GET_RSEQ, size_of_val(&registered), &mut registered) } {
        Ok(_) => Vec::from_iter(memory.value(registered[0].wrapping_add(8)).ok()),
        Err(_) => search(target, arch::thread_pointer(thread)?, memory),
    };
    let pc = thread.system_call()?.0;
    let way_out = sequences.into_iter().find_map(|sequence| {
        let [version_and_flags, start, size, abort]: [u64; 4] = memory.value(sequence).ok()?;
        let is_inside = |address: u64| address.wrapping_sub(start) < size;
        // The first flag says that a stop does not abort it.
        (version_and_flags << 31 == 0 && size < 1 << 16 && is_inside(pc) && !is_inside(abort)).then_some(abort)
    });
    way_out.map_or(Ok(()), |abort| arch::jump(thread, abort))
}

/// Before Linux 5.13 the kernel does not say where a thread's `struct rseq` is. It begins with the same CPU twice.
fn search(target: &Target, thread_pointer: u64, memory: &Memory) -> Vec<u64> {
    let areas = target.areas();
    let Some(area) = areas.iter().find(|area| (area.start..area.end).contains(&thread_pointer)) else { return vec![] };
    let start = thread_pointer.saturating_sub(STORAGE_BYTES).max(area.start).next_multiple_of(ALIGNMENT);
    let size = thread_pointer.saturating_add(STORAGE_BYTES).min(area.end) - start;
    let bytes = memory.bytes(start, size as usize).unwrap_or_default();
    let alike =
        bytes.as_chunks::<{ ALIGNMENT as usize }>().0.iter().filter(|it| it[..4] == it[4..8] && it[2..4] == [0; 2]);
    let sequences = alike.map(|it| bytemuck::pod_read_unaligned::<u64>(&it[8..16]));
    sequences.filter(|&sequence| sequence != 0 && sequence % ALIGNMENT == 0).collect()
}
