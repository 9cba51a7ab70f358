//! Makes a stopped thread run system calls for us.
//!
//! The usual way ends each call in a trap, which kills the target if its tracer has died. Here the instruction that
//! makes the call is followed by code that restores the thread and goes on where it was. We never let it get that far,
//! but if we die at any moment, it does.

use std::io;

use super::arch::Context;
use super::confinement::Confined;
use super::modules::Module;
use super::stopped::Stopped;
use super::tracee::{Stop, Tracee};
use crate::target::Memory;

const SCRATCH_BYTES: u64 = 256;
/// The scratch space has the code, then the thread's signal mask here, and then a name.
const MASK: u64 = 176;
const NAME: u64 = 184;
const GET_SIGNAL_MASK: u32 = 0x420a;
const SET_SIGNAL_MASK: u32 = 0x420b;
const GET_RSEQ: u32 = 0x420f;

fn exchange_mask(thread: Tracee, request: u32, mut mask: u64) -> io::Result<u64> {
    // SAFETY: the mask has the size that `address` gives.
    unsafe { thread.exchange(request, 8, &mut mask) }.map(|_| mask)
}

pub struct Remote<'a> {
    stopped: &'a Stopped<'a>,
    thread: Tracee,
    memory: &'a Memory,
    context: Context,
    mask: u64,
    /// The unused end of a page of code, and what it held.
    scratch: u64,
    displaced: Vec<u8>,
    /// The word that names the restartable sequence that the thread is in, which the kernel clears, and its value.
    sequence: Option<(u64, u64)>,
    was_told_to_stop: bool,
}

impl<'a> Remote<'a> {
    pub fn new(stopped: &'a Stopped<'a>, memory: &'a Memory, modules: &[Module]) -> io::Result<Self> {
        let thread = stopped.first()?;
        let (context, mask) = (Context::save(thread, memory)?, exchange_mask(thread, GET_SIGNAL_MASK, 0)?);
        // Larger pages are made of whole ones of this size.
        let ends = modules.iter().flat_map(|module| &module.code_ends);
        let roomy = ends.filter(|&&end| (1..=4096 - SCRATCH_BYTES).contains(&(end % 4096)));
        let scratch = roomy.map(|end| (end | 4095) - (SCRATCH_BYTES - 1)).rfind(|&at| context.can_recover_from(at));
        let no_room = "there are no spare bytes near the code that it is running: try again";
        let scratch = scratch.ok_or_else(|| io::Error::new(io::ErrorKind::ResourceBusy, no_room))?;
        let mut rseq = [0u64; 3];
        // SAFETY: the kernel writes at most as many bytes as `address` says.
        let _ = unsafe { thread.exchange(GET_RSEQ, size_of_val(&rseq), &mut rseq) };
        let place = rseq[0].wrapping_add(8);
        let sequence = memory.value(place).ok().map(|value| (place, value));
        let displaced = memory.bytes(scratch, SCRATCH_BYTES as usize)?;
        // The kernel makes the instruction cache see what is written this way.
        memory.write(scratch, &context.recovery_code(scratch, MASK))?;
        memory.set(scratch + MASK, mask)?;
        Ok(Self { stopped, thread, memory, context, mask, scratch, displaced, sequence, was_told_to_stop: false })
    }

    /// Puts a short string in the target, in place of the last.
    pub fn string(&self, text: &str) -> io::Result<u64> {
        assert!(NAME + (text.len() as u64) < SCRATCH_BYTES);
        self.memory.write(self.scratch + NAME, format!("{text}\0").as_bytes()).map(|()| self.scratch + NAME)
    }

    pub fn call(&mut self, number: i64, arguments: [u64; 6]) -> io::Result<u64> {
        self.make_call(number, arguments)?;
        match Context::result(self.thread)? as i64 {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            result => Ok(result as u64),
        }
    }

    fn make_call(&mut self, number: i64, arguments: [u64; 6]) -> io::Result<()> {
        self.context.aim(self.thread, self.scratch, number, arguments)?;
        // Signals wait until the thread is itself again. Raising a SIGSYS that is blocked would remove its handler.
        exchange_mask(self.thread, SET_SIGNAL_MASK, self.mask | !(1 << (libc::SIGSYS - 1)))?;
        // Into the call, and out of it.
        self.run_to_system_call().and_then(|()| self.run_to_system_call())
    }

    fn run_to_system_call(&mut self) -> io::Result<()> {
        loop {
            self.thread.command(libc::PTRACE_SYSCALL, 0)?;
            match self.stopped.wait_for_first()? {
                Stop::SystemCall => return Ok(()),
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
        let argument = self.context.last_call_argument();
        let made_last_call = argument.is_some_and(|first| self.make_call(libc::SYS_getpid, [first; 6]).is_ok());
        exchange_mask(self.thread, SET_SIGNAL_MASK, self.mask)?;
        if let Some((place, value)) = self.sequence {
            self.memory.set(place, value)?;
        }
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

#[test]
fn a_thread_that_is_abandoned_in_the_middle_of_our_calls_goes_on_where_it_was() {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};

    use super::threads::{Purpose, sleeping_call};
    use super::tracee::on_tracer_thread;
    use crate::target::Target;

    let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let target = Target::open(cat.id()).unwrap();
    while sleeping_call(&target, cat.id()).is_none_or(|(call, arguments)| call != libc::SYS_read || arguments[0] != 0) {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let mask = || target.status("status", "SigBlk");
    let (memory, original_mask) = (target.memory().unwrap(), mask());
    on_tracer_thread(|| {
        let stopped = Stopped::all(&target, Purpose::Hook).unwrap();
        let mut remote = Remote::new(&stopped, &memory, &Module::all(&memory, &target.areas())).unwrap();
        assert_eq!(remote.call(libc::SYS_getpid, [1, 2, 3, 4, 5, 6]).unwrap(), u64::from(cat.id()));
        assert_ne!(mask(), original_mask);
        // To the kernel, the end of this thread is the same as the daemon's death.
        std::mem::forget(remote);
        std::mem::forget(stopped);
    });
    let mut echo = [0; 5];
    cat.stdin.as_ref().unwrap().write_all(b"alive").unwrap();
    cat.stdout.take().unwrap().read_exact(&mut echo).unwrap();
    assert_eq!((&echo, mask()), (b"alive", original_mask));
    assert!(cat.wait().unwrap().success());
}
