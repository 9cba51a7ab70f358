//! What is particular to x86_64 in stopping a thread, borrowing it and letting it go on.

use std::io;

use hiprofiler_stacks::Arch;
use libc::user_regs_struct as Registers;

use super::calls::{Call, RESTART, RESTART_BLOCK, RESTART_UNLESS_HANDLED};
use super::modules::Module;
use super::tracee::Tracee;
use crate::abi::Abi;
use crate::target::{Memory, Target};

const RED_ZONE: u64 = 128;

fn registers(thread: Tracee) -> io::Result<Registers> {
    // SAFETY: the struct is all integers, and is what this request writes.
    unsafe {
        let mut registers: Registers = std::mem::zeroed();
        thread.exchange(libc::PTRACE_GETREGS, 0, &mut registers).map(|_| registers)
    }
}

pub fn general_registers(thread: Tracee) -> io::Result<hiprofiler_stacks::Registers> {
    let Registers { rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, rip, r8, r9, r10, r11, r12, r13, r14, r15, .. } =
        registers(thread)?;
    let words = [rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, rip, r8, r9, r10, r11, r12, r13, r14, r15];
    Ok(hiprofiler_stacks::Registers::from_perf(Arch::X86_64, Arch::X86_64.perf_register_mask(), words))
}

pub fn thread_pointer(thread: Tracee) -> io::Result<u64> {
    Ok(registers(thread)?.fs_base)
}

pub fn jump(thread: Tracee, rip: u64) -> io::Result<()> {
    set_registers(thread, Registers { rip, ..registers(thread)? })
}

fn call_of(registers: &Registers) -> Call {
    Call::of(Abi::X86_64, registers.orig_rax as i64)
}

fn set_registers(thread: Tracee, mut registers: Registers) -> io::Result<()> {
    // SAFETY: this request reads that struct.
    unsafe { thread.exchange(libc::PTRACE_SETREGS, 0, &mut registers) }.map(drop)
}

/// What our stop does to the call that a thread is in.
pub struct Interruption<'a>(&'a Target);

impl<'a> Interruption<'a> {
    pub fn prepare(target: &'a Target, _: u32) -> Self {
        Self(target)
    }

    /// Makes the kernel repeat a call that our stop has ended. A signal of the program's own still ends it.
    pub fn hide(self, thread: Tracee) -> io::Result<()> {
        let found = registers(thread)?;
        let is_repeated = match found.rax as i64 {
            _ if (found.orig_rax as i64) < 0 => false,
            // A sleep begins again in full, which is better than the death of the process.
            RESTART_BLOCK => super::confinement::forbids_restart(self.0, thread),
            code => code == -i64::from(libc::EINTR) && call_of(&found).is_repeatable(),
        };
        if is_repeated {
            set_registers(thread, Registers { rax: RESTART_UNLESS_HANDLED as u64, ..found })?;
        }
        Ok(())
    }
}

/// A traced thread is woken even by a signal that it ignores.
pub fn hide_signal(target: &Target, thread: Tracee) -> io::Result<()> {
    Interruption(target).hide(thread)
}

/// The registers with which the kernel would let the thread go on.
fn resumed(stopped: Registers) -> Registers {
    let again = |rax| Registers { rax, rip: stopped.rip.wrapping_sub(2), orig_rax: u64::MAX, ..stopped };
    match stopped.rax as i64 {
        _ if (stopped.orig_rax as i64) < 0 => stopped,
        RESTART_BLOCK => again(libc::SYS_restart_syscall as u64),
        code if RESTART.contains(&code) => again(stopped.orig_rax),
        _ => Registers { orig_rax: u64::MAX, ..stopped },
    }
}

/// Sends a thread through `statistics_detour`, if it is in one of the idle calls, made by `libc`.
pub fn detour(thread: Tracee, memory: &Memory, libc: &Module, to: u64) -> io::Result<bool> {
    let stopped = registers(thread)?;
    if !call_of(&stopped).is_idle() || !libc.span.contains(&stopped.rip) {
        return Ok(false);
    }
    let resumed = resumed(stopped);
    let rsp = resumed.rsp.wrapping_sub(RED_ZONE + 8);
    memory.set(rsp, resumed.rip)?;
    set_registers(thread, Registers { rip: to, rsp, ..resumed }).map(|()| true)
}

/// A borrowed thread as it was found.
pub struct Context(Registers);

impl Context {
    pub fn save(thread: Tracee, _: &Memory) -> io::Result<Self> {
        registers(thread).map(Self)
    }

    pub fn can_recover_from(&self, _: u64) -> bool {
        true
    }

    pub fn aim(&self, thread: Tracee, rip: u64, call: Call, arguments: [u64; 6]) -> io::Result<()> {
        let (rax, [rdi, rsi, rdx, r10, r8, r9]) = (call.number(Abi::X86_64), arguments);
        set_registers(thread, Registers { rip, rax, orig_rax: u64::MAX, rdi, rsi, rdx, r10, r8, r9, ..self.0 })
    }

    pub fn result(thread: Tracee) -> io::Result<i64> {
        Ok(registers(thread)?.rax as i64)
    }

    pub fn last_call_argument(&self) -> Option<u64> {
        None
    }

    /// Detaching sends the thread through the kernel's signal code, which restarts the call that it was in.
    pub fn restore(&self, thread: Tracee, _: bool) -> io::Result<()> {
        set_registers(thread, self.0)
    }

    /// `syscall`. A result of zero leads to `exit_group`, and any other past the first instruction of what is at `next`.
    pub fn forking_code(&self, next: u8) -> Vec<u8> {
        // xchg %rax,%rcx; jrcxz; jmp; mov $231,%eax
        vec![0x0f, 0x05, 0x48, 0x91, 0xe3, 2, 0xeb, next + 2 - 8, 0xb8, 231, 0, 0, 0, 0x0f, 0x05, 0x0f, 0x0b]
    }

    /// `syscall`, then `rt_sigprocmask`, then each register that those change, and a jump. None of it changes the flags.
    pub fn recovery_code(&self, at: u64, mask_offset: u64) -> Vec<u8> {
        const SYSCALL: [u8; 2] = [0x0f, 0x05];
        let to = resumed(self.0);
        let [rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11] = [0u8, 1, 2, 6, 7, 8, 9, 10, 11];
        let load = |(register, value): (u8, u64)| {
            [[0x48 | register >> 3, 0xb8 | register & 7].as_slice(), &value.to_le_bytes()].concat()
        };
        let unmask = [
            (rax, libc::SYS_rt_sigprocmask as u64),
            (rdi, libc::SIG_SETMASK as u64),
            (rsi, at + mask_offset),
            (rdx, 0),
            (r10, 8),
        ];
        let saved = [
            (rax, to.rax),
            (rcx, to.rcx),
            (rdx, to.rdx),
            (rsi, to.rsi),
            (rdi, to.rdi),
            (r8, to.r8),
            (r9, to.r9),
            (r10, to.r10),
            (r11, to.r11),
        ];
        let mut code = SYSCALL.to_vec();
        code.extend(unmask.into_iter().flat_map(load).chain(SYSCALL).chain(saved.into_iter().flat_map(load)));
        code.extend([0xff, 0x25, 0, 0, 0, 0].into_iter().chain(to.rip.to_le_bytes()));
        code
    }
}
