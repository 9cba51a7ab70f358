//! Makes a stopped thread run system calls for us.
//!
//! The usual way ends each call in a trap, which kills the target if its tracer has died. Here the instruction that
//! makes the call is followed by code that restores the thread and goes on where it was. We never let it get that far,
//! but if we die at any moment, it does.

use std::io;

use super::arch::Context;
use super::calls::Call;
use super::confinement::Confined;
use super::modules::Module;
use super::stopped::Stopped;
use super::tracee::{Stop, Tracee};
use crate::target::Memory;

const SCRATCH_BYTES: u64 = 256;
/// The scratch space has the code for a fork, that for any other call, the thread's signal mask, and a name.
const CALL: u8 = 32;
const MASK: u64 = 192;
const NAME: u64 = 200;
const GET_SIGNAL_MASK: u32 = 0x420a;
const SET_SIGNAL_MASK: u32 = 0x420b;

fn exchange_mask(thread: Tracee, request: u32, mut mask: u64) -> io::Result<u64> {
    // SAFETY: the mask has the size that `address` gives.
    unsafe { thread.exchange(request, 8, &mut mask) }.map(|_| mask)
}

pub struct Remote<'a> {
    stopped: &'a Stopped<'a>,
    thread: Tracee,
    pub memory: &'a Memory,
    context: Context,
    mask: u64,
    /// The unused end of a page of code, and what it held.
    scratch: u64,
    displaced: Vec<u8>,
    was_told_to_stop: bool,
    /// Whether a seccomp filter that we cannot read may forbid any call. None is then made that was not asked for.
    pub is_on_trial: bool,
    child: Option<Tracee>,
}

impl<'a> Remote<'a> {
    pub fn new(stopped: &'a Stopped<'a>, memory: &'a Memory, modules: &[Module]) -> io::Result<Self> {
        let thread = stopped.first()?;
        super::sequences::abort(stopped.target, thread, memory)?;
        let (context, mask) = (Context::save(thread, memory)?, exchange_mask(thread, GET_SIGNAL_MASK, 0)?);
        // Larger pages are made of whole ones of this size.
        let ends = modules.iter().flat_map(|module| &module.code_ends);
        let roomy = ends.filter(|&&end| (1..=4096 - SCRATCH_BYTES).contains(&(end % 4096)));
        let scratch = roomy.map(|end| (end | 4095) - (SCRATCH_BYTES - 1)).rfind(|&at| context.can_recover_from(at));
        let no_room = "it was stopped where it could not find back by itself, should we die: try again";
        let scratch = scratch.ok_or_else(|| io::Error::new(io::ErrorKind::ResourceBusy, no_room))?;
        let displaced = memory.bytes(scratch, SCRATCH_BYTES as usize)?;
        // The kernel makes the instruction cache see what is written this way.
        memory.write(scratch, &context.forking_code(CALL))?;
        memory.write(
            scratch + u64::from(CALL),
            &context.recovery_code(scratch + u64::from(CALL), MASK - u64::from(CALL)),
        )?;
        memory.set(scratch + MASK, mask)?;
        let (was_told_to_stop, is_on_trial, child) = Default::default();
        Ok(Self { stopped, thread, memory, context, mask, scratch, displaced, was_told_to_stop, is_on_trial, child })
    }

    /// Puts a short string in the target, in place of the last.
    pub fn string(&self, text: &str) -> io::Result<u64> {
        assert!(NAME + (text.len() as u64) < SCRATCH_BYTES);
        self.memory.write(self.scratch + NAME, format!("{text}\0").as_bytes()).map(|()| self.scratch + NAME)
    }

    pub fn call(&mut self, call: Call, arguments: [u64; 6]) -> io::Result<u64> {
        self.call_at(CALL, call, arguments)
    }

    /// Makes a copy of the process, which is traced and has yet to stop. Also returns the pid by which the target knows
    /// it. The copy can do nothing but exit, even if we die, and its parent is sent no signal then.
    pub fn fork(&mut self) -> io::Result<(Tracee, u64)> {
        self.thread.set_options(libc::PTRACE_O_TRACECLONE)?;
        let pid = self.call_at(0, Call::clone, [0; 6])?;
        Ok((self.child.take().ok_or_else(|| io::Error::other(Confined::Filter(Call::clone)))?, pid))
    }

    fn call_at(&mut self, offset: u8, call: Call, arguments: [u64; 6]) -> io::Result<u64> {
        let made = self.make_call(offset, call, arguments);
        let is_trapped = || self.stopped.target.thread_has_bit(self.thread.0, "SigPnd", libc::SIGSYS - 1);
        let is_killed = made.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH));
        if self.is_on_trial && (is_killed || is_trapped()) {
            // The thread stops at the signal before it runs anything, and is let go without it.
            let _ = self.run_to_system_call();
            return Err(io::Error::other(Confined::Filter(call)));
        }
        match made.and_then(|()| Context::result(self.thread))? {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            result => Ok(result as u64),
        }
    }

    fn make_call(&mut self, offset: u8, call: Call, arguments: [u64; 6]) -> io::Result<()> {
        self.context.aim(self.thread, self.scratch + u64::from(offset), call, arguments)?;
        // Signals wait until the thread is itself again. Raising a SIGSYS that is blocked would remove its handler.
        let kept = if self.is_on_trial { 0 } else { self.mask };
        exchange_mask(self.thread, SET_SIGNAL_MASK, kept | !(1 << (libc::SIGSYS - 1)))?;
        // Into the call, and out of it.
        self.run_to_system_call().and_then(|()| self.run_to_system_call())
    }

    fn run_to_system_call(&mut self) -> io::Result<()> {
        loop {
            self.thread.command(libc::PTRACE_SYSCALL, 0)?;
            match self.stopped.wait_for_first()? {
                Stop::SystemCall => return Ok(()),
                Stop::Spawned => self.child = Some(self.thread.child()?),
                Stop::Signal(libc::SIGSTOP) => self.was_told_to_stop = true,
                Stop::Signal(libc::SIGSYS) => return Err(io::Error::other(Confined::Dispatch)),
                Stop::Signal(signal) => {
                    return Err(io::Error::other(format!("a call made for us raised signal {signal}")));
                }
                _ => {}
            }
        }
    }

    /// In this order, the thread is right whichever step is the last.
    fn restore(&mut self) -> io::Result<()> {
        let argument = self.context.last_call_argument().filter(|_| !self.is_on_trial);
        let made_last_call = argument.is_some_and(|first| self.make_call(CALL, Call::getpid, [first; 6]).is_ok());
        exchange_mask(self.thread, SET_SIGNAL_MASK, self.mask)?;
        self.context.restore(self.thread, made_last_call)?;
        self.memory.write(self.scratch, &self.displaced)
    }
}

impl Drop for Remote<'_> {
    fn drop(&mut self) {
        // This fails only if the thread is dead or running, and then the code in the scratch space stays for it.
        let _ = self.restore();
        if self.was_told_to_stop {
            // SAFETY: a system call with no pointers, to a thread that we hold.
            unsafe { libc::syscall(libc::SYS_tkill, self.thread.0, libc::SIGSTOP) };
        }
    }
}
