//! Makes a stopped thread run system calls for us.
//!
//! The usual way ends each call in a trap, which kills the target if its tracer has died. Here the `syscall`
//! instruction is followed by code that restores the thread and goes on where it was. We never let it get that far,
//! but if we die at any moment, it does.

use std::io;

use libc::user_regs_struct as Registers;

use super::modules::Module;
use super::tracee::{Stop, Tracee};
use crate::target::Memory;

pub const IS_SUPPORTED: bool = true;
pub const AUDIT_ARCH: u32 = 0xc000_003e;

/// The kernel's own codes for a call that is to be made again.
const RESTART: [i64; 3] = [-512, -513, RESTART_UNLESS_HANDLED];
const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_BLOCK: i64 = -516;
const RED_ZONE: u64 = 128;
const SCRATCH_BYTES: u64 = 256;
/// Where the code, the thread's signal mask and a name are in the scratch space.
const MASK: u64 = 176;
const NAME: u64 = 184;
const GET_SIGNAL_MASK: u32 = 0x420a;
const SET_SIGNAL_MASK: u32 = 0x420b;
const GET_RSEQ: u32 = 0x420f;

/// Calls that fail with EINTR after any stop, having done nothing.
const REPEATABLE: [i64; 21] = {
    use libc::*;
    [
        SYS_epoll_wait,
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_rt_sigtimedwait,
        SYS_semop,
        SYS_semtimedop,
        SYS_io_getevents,
        SYS_io_uring_enter,
        SYS_read,
        SYS_readv,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_recvmmsg,
        SYS_accept,
        SYS_accept4,
        SYS_connect,
        SYS_write,
        SYS_writev,
        SYS_sendto,
        SYS_sendmsg,
        SYS_sendmmsg,
    ]
};
/// Calls that no allocator makes while it holds a lock.
pub const IDLE_CALLS: [i64; 15] = {
    use libc::*;
    [
        SYS_nanosleep,
        SYS_clock_nanosleep,
        SYS_pause,
        SYS_poll,
        SYS_ppoll,
        SYS_select,
        SYS_pselect6,
        SYS_epoll_wait,
        SYS_epoll_pwait,
        SYS_read,
        SYS_accept,
        SYS_accept4,
        SYS_wait4,
        SYS_rt_sigsuspend,
        SYS_restart_syscall,
    ]
};

fn registers(thread: Tracee) -> io::Result<Registers> {
    // SAFETY: the struct is all integers, and is what this request writes.
    unsafe {
        let mut registers: Registers = std::mem::zeroed();
        thread.exchange(libc::PTRACE_GETREGS, 0, &mut registers).map(|_| registers)
    }
}

fn set_registers(thread: Tracee, mut registers: Registers) -> io::Result<()> {
    // SAFETY: this request reads that struct.
    unsafe { thread.exchange(libc::PTRACE_SETREGS, 0, &mut registers) }.map(drop)
}

fn exchange_mask(thread: Tracee, request: u32, mut mask: u64) -> io::Result<u64> {
    // SAFETY: the mask has the size that `address` gives.
    unsafe { thread.exchange(request, 8, &mut mask) }.map(|_| mask)
}

/// Makes the kernel repeat a call that our stop has ended. A signal of the program's own still ends it.
pub fn hide_interruption(thread: Tracee) -> io::Result<()> {
    let found = registers(thread)?;
    if found.rax as i64 == -i64::from(libc::EINTR) && REPEATABLE.contains(&(found.orig_rax as i64)) {
        set_registers(thread, Registers { rax: RESTART_UNLESS_HANDLED as u64, ..found })?;
    }
    Ok(())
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
    if !IDLE_CALLS.contains(&(stopped.orig_rax as i64)) || !libc.span.contains(&stopped.rip) {
        return Ok(false);
    }
    let resumed = resumed(stopped);
    let rsp = resumed.rsp.wrapping_sub(RED_ZONE + 8);
    memory.set(rsp, resumed.rip)?;
    set_registers(thread, Registers { rip: to, rsp, ..resumed }).map(|()| true)
}

pub struct Remote<'a> {
    thread: Tracee,
    memory: &'a Memory,
    stopped: Registers,
    mask: u64,
    /// The unused end of a page of code, and what it held.
    scratch: u64,
    displaced: Vec<u8>,
    /// The word that names the restartable sequence that the thread is in, which the kernel clears, and its value.
    sequence: Option<(u64, u64)>,
    was_told_to_stop: bool,
}

impl<'a> Remote<'a> {
    pub fn new(thread: Tracee, memory: &'a Memory, modules: &[Module]) -> io::Result<Self> {
        let (stopped, mask) = (registers(thread)?, exchange_mask(thread, GET_SIGNAL_MASK, 0)?);
        let mut ends = modules.iter().flat_map(|module| &module.code_ends);
        let end = ends.rfind(|&&end| (1..=4096 - SCRATCH_BYTES).contains(&(end % 4096)));
        let scratch =
            (end.ok_or_else(|| io::Error::other("its code has no spare bytes"))? | 4095) - (SCRATCH_BYTES - 1);
        let mut rseq = [0u64; 3];
        // SAFETY: the kernel writes at most as many bytes as `address` says.
        let _ = unsafe { thread.exchange(GET_RSEQ, size_of_val(&rseq), &mut rseq) };
        let place = rseq[0].wrapping_add(8);
        let sequence = memory.value(place).ok().map(|value| (place, value));
        let displaced = memory.bytes(scratch, SCRATCH_BYTES as usize)?;
        memory.write(scratch, &recovery_code(resumed(stopped), scratch, mask))?;
        Ok(Self { thread, memory, stopped, mask, scratch, displaced, sequence, was_told_to_stop: false })
    }

    /// Puts a short string in the target, in place of the last.
    pub fn string(&self, text: &str) -> io::Result<u64> {
        assert!(NAME + (text.len() as u64) < SCRATCH_BYTES);
        self.memory.write(self.scratch + NAME, format!("{text}\0").as_bytes()).map(|()| self.scratch + NAME)
    }

    pub fn call(&mut self, number: i64, [rdi, rsi, rdx, r10, r8, r9]: [u64; 6]) -> io::Result<u64> {
        let (rip, rax) = (self.scratch, number as u64);
        set_registers(
            self.thread,
            Registers { rip, rax, orig_rax: u64::MAX, rdi, rsi, rdx, r10, r8, r9, ..self.stopped },
        )?;
        // Signals wait until the thread is itself again.
        exchange_mask(self.thread, SET_SIGNAL_MASK, u64::MAX)?;
        // Into the call, and out of it.
        self.run(libc::PTRACE_SYSCALL.into(), |stop| stop == Stop::SystemCall)?;
        self.run(libc::PTRACE_SYSCALL.into(), |stop| stop == Stop::SystemCall)?;
        match registers(self.thread)?.rax as i64 {
            error @ -4095..0 => Err(io::Error::from_raw_os_error(-error as i32)),
            result => Ok(result as u64),
        }
    }

    fn run(&mut self, request: i64, is_wanted: impl Fn(Stop) -> bool) -> io::Result<()> {
        loop {
            self.thread.command(request, 0)?;
            match self.thread.wait_briefly()? {
                stop if is_wanted(stop) => return Ok(()),
                Stop::Signal(libc::SIGSTOP) => self.was_told_to_stop = true,
                Stop::Signal(signal) => {
                    return Err(io::Error::other(format!("a call made for us raised signal {signal}")));
                }
                _ => {}
            }
        }
    }

    /// In this order, the thread is right whichever step is the last.
    fn restore(&mut self) -> io::Result<()> {
        exchange_mask(self.thread, SET_SIGNAL_MASK, self.mask)?;
        if let Some((place, value)) = self.sequence {
            self.memory.set(place, value)?;
        }
        // Detaching sends the thread through the kernel's signal code, which restarts the call that it was in.
        set_registers(self.thread, self.stopped)?;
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

/// `syscall`, then `rt_sigprocmask`, then each register that those change, and a jump. None of it changes the flags.
fn recovery_code(to: Registers, at: u64, mask: u64) -> Vec<u8> {
    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    let [rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11] = [0u8, 1, 2, 6, 7, 8, 9, 10, 11];
    let load = |(register, value): (u8, u64)| {
        [[0x48 | register >> 3, 0xb8 | register & 7].as_slice(), &value.to_le_bytes()].concat()
    };
    let unmask =
        [(rax, libc::SYS_rt_sigprocmask as u64), (rdi, libc::SIG_SETMASK as u64), (rsi, at + MASK), (rdx, 0), (r10, 8)];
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
    code.resize(MASK as usize, 0xcc);
    code.extend(mask.to_le_bytes());
    code
}

#[test]
fn a_thread_that_is_abandoned_in_the_middle_of_our_calls_goes_on_where_it_was() {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};

    use super::tracee::{Stopped, on_tracer_thread, sleeping_call};
    use crate::target::Target;

    let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let target = Target::open(cat.id()).unwrap();
    while sleeping_call(&target, cat.id()).is_none_or(|(call, arguments)| call != libc::SYS_read || arguments[0] != 0) {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let mask = || target.status("status", "SigBlk");
    let (memory, original_mask) = (target.memory().unwrap(), mask());
    on_tracer_thread(|| {
        let stopped = Stopped::all(&target).unwrap();
        let mut remote = Remote::new(stopped.0[0], &memory, &Module::all(&memory, &target.areas())).unwrap();
        assert_eq!(remote.call(libc::SYS_getpid, [1, 2, 3, 4, 5, 6]).unwrap(), u64::from(cat.id()));
        assert_ne!(mask(), original_mask);
        // To the kernel, the end of this thread is the same as the daemon's death.
        std::mem::forget((remote, stopped));
    });
    let mut echo = [0; 5];
    cat.stdin.as_ref().unwrap().write_all(b"alive").unwrap();
    cat.stdout.take().unwrap().read_exact(&mut echo).unwrap();
    assert_eq!((&echo, mask()), (b"alive", original_mask));
    assert!(cat.wait().unwrap().success());
}
