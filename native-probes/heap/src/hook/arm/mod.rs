//! What is particular to aarch64, and to its 32-bit programs, in stopping a thread, borrowing it and letting it go on.

mod code;
mod interruption;
mod registers;

use std::io;

use hiprofiler_stacks::Arch;
pub use interruption::Interruption;
use registers::{Registers, THUMB, Vectors, set};

use super::calls::{Call, NO_CALL, RESTART, RESTART_BLOCK};
use super::modules::Module;
use super::tracee::Tracee;
use crate::abi::Abi;
use crate::target::Memory;

/// Set in PSTATE just after an indirect branch. Under BTI the next instruction must then be a landing pad.
const BRANCH_TYPE: u64 = 3 << 10;
/// A little less than how far a direct branch goes.
const BRANCH_REACH: u64 = (128 << 20) - 4096;
/// In a 32-bit thread's status: the conditions that are left of an IT block, and big-endian data.
const PASSING_STATE: u64 = 0x0600_fe00;

pub fn general_registers(thread: Tracee) -> io::Result<hiprofiler_stacks::Registers> {
    let Registers { abi, regs, sp, pc, .. } = registers::read(thread)?;
    let (arch, words) =
        if abi == Abi::Arm { (Arch::Arm, [&regs[..15], &[pc]]) } else { (Arch::Aarch64, [&regs[..], &[sp, pc]]) };
    Ok(hiprofiler_stacks::Registers::from_perf(arch, arch.perf_register_mask(), words.concat()))
}

pub fn thread_pointer(thread: Tracee) -> io::Result<u64> {
    let mut bytes = [0; 8];
    registers::read_set(thread, set::THREAD_POINTER, &mut bytes).map(|_| u64::from_le_bytes(bytes))
}

pub fn jump(thread: Tracee, pc: u64) -> io::Result<()> {
    registers::write(thread, entering(registers::read(thread)?, pc, 0))
}

/// At other code, without these bits of the status, and without what is left of the last instructions.
fn entering(from: Registers, pc: u64, cleared: u64) -> Registers {
    let passing = if from.abi == Abi::Arm { PASSING_STATE } else { BRANCH_TYPE };
    Registers { pc, pstate: from.pstate & !(passing | cleared), ..from }
}

/// Sends a thread through `statistics_detour`, if it is in one of the idle calls, made by `libc`.
pub fn detour(thread: Tracee, memory: &Memory, libc: &Module, to: u64) -> io::Result<bool> {
    let context = Context::save(thread, memory)?;
    // The detour ends in a return that no call led to.
    let mut guard = [0; 24];
    let has_guarded_stack = registers::read_set(thread, set::GUARDED_STACK, &mut guard).is_ok() && guard[0] & 1 == 1;
    let (found, is_idle) = (context.found, Call::of(memory.abi, context.call).is_idle());
    if !is_idle || !libc.span.contains(&found.pc) || has_guarded_stack || !context.can_recover_from(found.pc) {
        return Ok(false);
    }
    let resumed = context.resumed();
    let sp = resumed.sp.wrapping_sub(16);
    memory.set(sp, resumed.pc | u64::from(resumed.is_thumb()))?;
    registers::write(thread, Registers { sp, ..entering(resumed, to, THUMB) })?;
    registers::set_call(thread, NO_CALL).map(|()| true)
}

/// A borrowed thread as it was found.
pub struct Context {
    found: Registers,
    /// The call at whose exit it is, and that call's first argument if it is to be restarted.
    call: i64,
    restart_with: Option<u64>,
    vectors: Option<Vectors>,
}

impl Context {
    pub fn save(thread: Tracee, memory: &Memory) -> io::Result<Self> {
        interruption::reveal_call(thread, memory)?;
        let (found, call) = (registers::read(thread)?, registers::call(thread)?);
        let result = found.result();
        let restarts = call != NO_CALL && (RESTART.contains(&result) || result == RESTART_BLOCK);
        let restart_with = restarts.then(|| registers::first_argument(thread)).transpose()?;
        let vectors = if call == NO_CALL { Vectors::save(thread)? } else { None };
        Ok(Self { found, call, restart_with, vectors })
    }

    /// The registers with which the kernel would let the thread go on.
    fn resumed(&self) -> Registers {
        let mut resumed = self.restart_with.map_or(self.found, |argument| self.found.before_call(argument));
        if self.restart_with.is_some() && self.found.result() == RESTART_BLOCK {
            resumed.regs[resumed.call_index()] = Call::restart_syscall.number(resumed.abi);
        }
        resumed
    }

    /// On aarch64 only a direct branch needs no register, and no landing pad. In Thumb code none leads into an IT block.
    pub fn can_recover_from(&self, at: u64) -> bool {
        let Registers { abi, pc, pstate, .. } = self.found;
        if abi == Abi::Arm { pstate & PASSING_STATE == 0 } else { pc.abs_diff(at) < BRANCH_REACH }
    }

    pub fn aim(&self, thread: Tracee, pc: u64, call: Call, arguments: [u64; 6]) -> io::Result<()> {
        let mut aimed = entering(self.found, pc, THUMB);
        aimed.regs[..6].copy_from_slice(&arguments);
        aimed.regs[aimed.call_index()] = call.number(aimed.abi);
        registers::write(thread, aimed).and_then(|()| registers::set_call(thread, NO_CALL))
    }

    pub fn result(thread: Tracee) -> io::Result<i64> {
        Ok(registers::read(thread)?.result())
    }

    /// The kernel restarts a call with the first argument of the last one that was made. Nothing else sets it.
    pub fn last_call_argument(&self) -> Option<u64> {
        self.restart_with
    }

    /// After that last call, detaching sends the thread through the kernel's signal code, which restarts its own.
    pub fn restore(&self, thread: Tracee, made_last_call: bool) -> io::Result<()> {
        let (call, restored) = if made_last_call { (self.call, self.found) } else { (NO_CALL, self.resumed()) };
        registers::set_call(thread, call)?;
        let vectors = self.vectors.as_ref().map_or(Ok(()), |vectors| vectors.restore(thread));
        registers::write(thread, restored).and(vectors)
    }

    pub fn forking_code(&self, next: u8) -> Vec<u8> {
        bytemuck::cast_slice(&code::forking(self.found.abi, next.into())).into()
    }

    pub fn recovery_code(&self, at: u64, mask_offset: u64) -> Vec<u8> {
        bytemuck::cast_slice(&code::recovery(self.resumed(), at, mask_offset as u32)).into()
    }
}

/// A call that a signal has ended cannot be made again here without losing the signal.
pub fn hide_signal(_: &crate::target::Target, _: Tracee) -> io::Result<()> {
    Ok(())
}
