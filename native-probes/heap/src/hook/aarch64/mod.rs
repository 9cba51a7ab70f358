//! What is particular to aarch64 in stopping a thread, borrowing it and letting it go on.

mod interruption;
mod registers;

use std::io;

pub use interruption::Interruption;
use registers::{NO_CALL, Registers, Vectors, set};

use super::calls::{RESTART, RESTART_BLOCK, is_idle};
use super::modules::Module;
use super::tracee::Tracee;
use crate::target::Memory;

pub const AUDIT_ARCH: u32 = 0xc000_00b7;
pub const VDSO_CLOCK: &str = "__kernel_clock_gettime";

const SVC: u32 = 0xd400_0001;
/// Set in PSTATE just after an indirect branch. Under BTI the next instruction must then be a landing pad.
const BRANCH_TYPE: u64 = 3 << 10;
/// A little less than how far a direct branch goes.
const BRANCH_REACH: u64 = (128 << 20) - 4096;

/// In the order of perf's samples.
pub fn general_registers(thread: Tracee) -> io::Result<Vec<u64>> {
    registers::read(thread).map(|it| [&it.regs[..], &[it.sp, it.pc]].concat())
}

/// Sends a thread through `statistics_detour`, if it is in one of the idle calls, made by `libc`.
pub fn detour(thread: Tracee, memory: &Memory, libc: &Module, to: u64) -> io::Result<bool> {
    let context = Context::save(thread, memory)?;
    // The detour ends in a return that no call led to.
    let mut guard = [0; 24];
    let has_guarded_stack = registers::read_set(thread, set::GUARDED_STACK, &mut guard).is_ok() && guard[0] & 1 == 1;
    if !is_idle(context.call) || !libc.span.contains(&context.found.pc) || has_guarded_stack {
        return Ok(false);
    }
    let resumed = context.resumed();
    let sp = resumed.sp.wrapping_sub(16);
    memory.set(sp, resumed.pc)?;
    registers::write(thread, Registers { pc: to, sp, ..resumed })?;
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
        let result = found.regs[0] as i64;
        let restarts = call != NO_CALL && (RESTART.contains(&result) || result == RESTART_BLOCK);
        let restart_with = restarts.then(|| registers::first_argument(thread)).transpose()?;
        let vectors = if call == NO_CALL { Vectors::save(thread)? } else { None };
        Ok(Self { found, call, restart_with, vectors })
    }

    /// The registers with which the kernel would let the thread go on.
    fn resumed(&self) -> Registers {
        let mut resumed = self.found;
        if let Some(argument) = self.restart_with {
            if resumed.regs[0] as i64 == RESTART_BLOCK {
                resumed.regs[8] = libc::SYS_restart_syscall as u64;
            }
            (resumed.regs[0], resumed.pc) = (argument, resumed.pc.wrapping_sub(4));
        }
        resumed
    }

    /// Only a direct branch needs no register, and no landing pad.
    pub fn can_recover_from(&self, at: u64) -> bool {
        self.found.pc.abs_diff(at) < BRANCH_REACH
    }

    pub fn aim(&self, thread: Tracee, pc: u64, number: i64, arguments: [u64; 6]) -> io::Result<()> {
        let mut aimed = Registers { pc, pstate: self.found.pstate & !BRANCH_TYPE, ..self.found };
        aimed.regs[..6].copy_from_slice(&arguments);
        aimed.regs[8] = number as u64;
        registers::write(thread, aimed).and_then(|()| registers::set_call(thread, NO_CALL))
    }

    pub fn result(thread: Tracee) -> io::Result<u64> {
        Ok(registers::read(thread)?.regs[0])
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

    /// `svc`, then `rt_sigprocmask`, then each register that those change, and a branch. None of it changes the flags.
    pub fn recovery_code(&self, at: u64, mask_offset: u64) -> Vec<u8> {
        const VALUES: u32 = 64;
        const CHANGED: [usize; 7] = [0, 1, 2, 3, 4, 5, 8];
        let mov = |register: u32, value: u32| 0xd280_0000 | value << 5 | register;
        let adr = |register: u32, words_ahead: u32| 0x1000_0000 | words_ahead << 5 | register;
        let ldr = |register: u32, words_ahead: u32| 0x5800_0000 | words_ahead << 5 | register;
        let to = self.resumed();

        let mut code =
            vec![SVC, adr(1, mask_offset as u32 / 4 - 1), mov(0, libc::SIG_SETMASK as u32), mov(2, 0), mov(3, 8)];
        code.extend([mov(8, libc::SYS_rt_sigprocmask as u32), SVC]);
        for (index, register) in (0..).zip(CHANGED) {
            code.push(ldr(register as u32, VALUES / 4 + 2 * index - code.len() as u32));
        }
        let distance = to.pc.wrapping_sub(at + 4 * code.len() as u64);
        code.push(0x1400_0000 | (distance >> 2) as u32 & 0x3ff_ffff);
        code.resize(VALUES as usize / 4, 0);
        let values = CHANGED.into_iter().flat_map(|register| to.regs[register].to_le_bytes());
        code.into_iter().flat_map(u32::to_le_bytes).chain(values).collect()
    }
}

/// A call that a signal has ended cannot be made again here without losing the signal.
pub fn hide_signal(_: &crate::target::Target, _: Tracee) -> io::Result<()> {
    Ok(())
}
