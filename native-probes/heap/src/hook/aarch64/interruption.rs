//! Keeps a stop from changing the system call that a thread is in.
//!
//! By the time that we see a stopped thread, this kernel has forgotten the call. It has either moved the thread back
//! to the `svc`, keeping to itself how the call is to be restarted, or put EINTR over the first argument. So the call is
//! made once more, and interrupted at once. At its exit all is known, and the kernel has yet to decide.

use std::time::Instant;
use std::{fs, io};

use super::SVC;
use super::registers::{self, NO_CALL, Registers};
use crate::hook::calls::{RESTART_BLOCK, RESTART_UNLESS_HANDLED, is_idle, is_repeatable};
use crate::hook::confinement::forbids_restart;
use crate::hook::threads::sleeping_call;
use crate::hook::tracee::{PATIENCE, Stop, Tracee};
use crate::target::{Memory, Target, numbered_entries};

const INTERRUPTED: u64 = -libc::EINTR as u64;
const OTHER_WAITS: [i64; 5] =
    [libc::SYS_futex, libc::SYS_waitid, libc::SYS_recvfrom, libc::SYS_recvmsg, libc::SYS_rt_sigtimedwait];
/// The kernel resumes these with `restart_syscall`.
const SLEEPS: [i64; 3] = [libc::SYS_nanosleep, libc::SYS_clock_nanosleep, libc::SYS_futex];

pub struct Interruption<'a> {
    target: &'a Target,
    /// The call that the thread slept in just before the stop, with its arguments, sp and pc.
    slept_in: Option<(i64, Vec<u64>)>,
}

impl<'a> Interruption<'a> {
    pub fn prepare(target: &'a Target, tid: u32) -> Self {
        Self { target, slept_in: sleeping_call(target, tid) }
    }

    /// Makes the kernel repeat a call that our stop has ended. A signal of the program's own still ends it.
    pub fn hide(self, thread: Tracee) -> io::Result<()> {
        let mut found = registers::read(thread)?;
        if SLEEPS.contains(&(found.regs[8] as i64)) && forbids_restart(self.target, thread) {
            let is_resumed = registers::call(thread)? == NO_CALL && is_at_call(&found, &self.target.memory()?);
            return if is_resumed { call_again(thread, Some(found.regs[8])) } else { Ok(()) };
        } else if found.regs[0] != INTERRUPTED || !is_repeatable(found.regs[8] as i64) {
            return Ok(());
        }
        let argument = self.first_argument(thread, &found);
        found.pc = found.pc.wrapping_sub(4);
        if let Some(argument) = argument
            && is_at_call(&found, &self.target.memory()?)
        {
            found.regs[0] = argument;
            registers::write(thread, found)?;
            call_again(thread, None)?;
        }
        Ok(())
    }

    /// The kernel's copy is out of reach: naming the call again, to have /proc show it, now overwrites it. So a call
    /// that began in the instant before the stop keeps its EINTR, unless it can only be about one thing.
    fn first_argument(&self, thread: Tracee, found: &Registers) -> Option<u64> {
        let (call, rest) = (found.regs[8] as i64, [&found.regs[1..6], &[found.sp, found.pc]].concat());
        if let Some((seen, words)) = &self.slept_in
            && let Some((&first, seen_rest)) = words.split_first()
            && (*seen, seen_rest) == (call, &rest[..])
        {
            return Some(first);
        }
        // With a mask of signals, the EINTR may be from a handler that has just returned, and the program needs that.
        if ![libc::SYS_epoll_pwait, libc::SYS_epoll_pwait2].contains(&call) || found.regs[4] != 0 {
            return None;
        }
        let folder = format!("/proc/{}/fd", thread.0);
        let is_poller = |number: &u32| {
            fs::read_link(format!("{folder}/{number}")).is_ok_and(|file| file.as_os_str() == "anon_inode:[eventpoll]")
        };
        let mut pollers = numbered_entries(&folder).into_iter().filter(is_poller);
        pollers.next().filter(|_| pollers.next().is_none()).map(u64::from)
    }
}

fn is_at_call(registers: &Registers, memory: &Memory) -> bool {
    memory.value(registers.pc).is_ok_and(|instruction: u32| instruction == SVC)
}

/// Brings a thread that was waiting to the exit of its call. Any other call can simply be made afresh.
pub fn reveal_call(thread: Tracee, memory: &Memory) -> io::Result<()> {
    let found = registers::read(thread)?;
    let is_wait = is_idle(found.regs[8] as i64) || OTHER_WAITS.contains(&(found.regs[8] as i64));
    if is_wait && registers::call(thread)? == NO_CALL && is_at_call(&found, memory) {
        call_again(thread, None)?;
    }
    Ok(())
}

/// The thread is at an `svc`. If a signal comes first, it ends up at the start of the handler instead. With `afresh`,
/// that call takes the place of `restart_syscall` before a filter sees it, so a sleep begins again in full.
fn call_again(thread: Tracee, afresh: Option<u64>) -> io::Result<()> {
    let (began, mut has_entered, mut was_signalled) = (Instant::now(), false, false);
    thread.command(libc::PTRACE_SYSCALL, 0)?;
    loop {
        match thread.wait(|| began.elapsed() < PATIENCE)? {
            Stop::Signal(signal) => {
                was_signalled = true;
                thread.command(libc::PTRACE_INTERRUPT, 0)?;
                thread.command(libc::PTRACE_CONT, signal)?;
                continue;
            }
            _ if was_signalled => return Ok(()),
            Stop::SystemCall if has_entered => break,
            Stop::SystemCall => {
                has_entered = true;
                if let Some(call) = afresh {
                    let mut entry = registers::read(thread)?;
                    entry.regs[8] = call;
                    registers::write(thread, entry).and_then(|()| registers::set_call(thread, call as i64))?;
                }
                thread.command(libc::PTRACE_INTERRUPT, 0)?;
            }
            _ => {}
        }
        thread.command(libc::PTRACE_SYSCALL, 0)?;
    }
    let mut exit = registers::read(thread)?;
    let is_repeated = match exit.regs[0] {
        INTERRUPTED => is_repeatable(registers::call(thread)?),
        code => code as i64 == RESTART_BLOCK && afresh.is_some(),
    };
    if is_repeated {
        exit.regs[0] = RESTART_UNLESS_HANDLED as u64;
        registers::write(thread, exit)?;
    }
    Ok(())
}
