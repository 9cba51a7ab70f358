//! Keeps a stop from changing the system call that a thread is in.
//!
//! By the time that we see a stopped thread, this kernel has forgotten the call. It has either moved the thread back
//! to the `svc`, keeping to itself how the call is to be restarted, or put EINTR over the first argument. So the call is
//! made once more, and interrupted at once. At its exit all is known, and the kernel has yet to decide.

use std::time::Instant;
use std::{fs, io};

use super::registers::{self, Registers};
use crate::hook::calls::{Call, NO_CALL, RESTART_BLOCK, RESTART_UNLESS_HANDLED};
use crate::hook::confinement::forbids_restart;
use crate::hook::threads::sleeping_call;
use crate::hook::tracee::{PATIENCE, Stop, Tracee};
use crate::target::{Memory, Target, numbered_entries};

const INTERRUPTED: i64 = -libc::EINTR as i64;
const OTHER_WAITS: [Call; 5] = [Call::futex, Call::waitid, Call::recvfrom, Call::recvmsg, Call::rt_sigtimedwait];

pub struct Interruption<'a> {
    target: &'a Target,
    /// The call that the thread slept in just before the stop, with its arguments, sp and pc.
    slept_in: Option<(Call, Vec<u64>)>,
}

impl<'a> Interruption<'a> {
    pub fn prepare(target: &'a Target, tid: u32) -> Self {
        Self { target, slept_in: sleeping_call(target, tid) }
    }

    /// Makes the kernel repeat a call that our stop has ended. A signal of the program's own still ends it.
    pub fn hide(self, thread: Tracee) -> io::Result<()> {
        let found = registers::read(thread)?;
        if found.named_call().is_resumed_by_another() && forbids_restart(self.target, thread) {
            let is_resumed = registers::call(thread)? == NO_CALL && found.is_at_call(&self.target.memory()?);
            return if is_resumed { call_again(thread, Some(found.regs[found.call_index()])) } else { Ok(()) };
        } else if found.result() != INTERRUPTED || !found.named_call().is_repeatable() {
            return Ok(());
        }
        if let Some(again) = self.first_argument(thread, &found).map(|argument| found.before_call(argument))
            && again.is_at_call(&self.target.memory()?)
        {
            registers::write(thread, again)?;
            call_again(thread, None)?;
        }
        Ok(())
    }

    /// The kernel's copy is out of reach: naming the call again, to have /proc show it, now overwrites it. So a call
    /// that began in the instant before the stop keeps its EINTR, unless it can only be about one thing.
    fn first_argument(&self, thread: Tracee, found: &Registers) -> Option<u64> {
        let (call, rest) = (found.named_call(), [&found.regs[1..6], &[found.sp, found.pc]].concat());
        if let Some((seen, words)) = &self.slept_in
            && let Some((&first, seen_rest)) = words.split_first()
            && (*seen, seen_rest) == (call, &rest[..])
        {
            return Some(first);
        }
        // With a mask of signals, the EINTR may be from a handler that has just returned, and the program needs that.
        if call != Call::epoll_wait && (![Call::epoll_pwait, Call::epoll_pwait2].contains(&call) || found.regs[4] != 0)
        {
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

/// Brings a thread that was waiting to the exit of its call. Any other call can simply be made afresh.
pub fn reveal_call(thread: Tracee, memory: &Memory) -> io::Result<()> {
    let found = registers::read(thread)?;
    let is_wait = found.named_call().is_idle() || OTHER_WAITS.contains(&found.named_call());
    if is_wait && registers::call(thread)? == NO_CALL && found.is_at_call(memory) {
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
                    entry.regs[entry.call_index()] = call;
                    registers::write(thread, entry).and_then(|()| registers::set_call(thread, call as i64))?;
                }
                thread.command(libc::PTRACE_INTERRUPT, 0)?;
            }
            _ => {}
        }
        thread.command(libc::PTRACE_SYSCALL, 0)?;
    }
    let mut exit = registers::read(thread)?;
    let is_repeated = match exit.result() {
        INTERRUPTED => Call::of(exit.abi, registers::call(thread)?).is_repeatable(),
        code => code == RESTART_BLOCK && afresh.is_some(),
    };
    if is_repeated {
        exit.regs[0] = RESTART_UNLESS_HANDLED as u64;
        registers::write(thread, exit)?;
    }
    Ok(())
}
