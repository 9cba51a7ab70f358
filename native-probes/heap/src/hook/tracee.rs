//! ptrace. It is bound to the thread that uses it, and that thread's end releases whatever it still traces, running
//! or stopped. So each piece of work gets a thread of its own, and no failure can leave a target stopped.

use std::io;
use std::time::{Duration, Instant};

use super::arch::Interruption;
use crate::target::Target;

/// How long a thread gets to stop. Meanwhile the others of its process stand still.
pub const STOP_PATIENCE: Duration = Duration::from_secs(5);
const WRITE_PATIENCE: Duration = Duration::from_secs(2);

pub fn on_tracer_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let work = || {
        let _alarm = super::alarm::Alarm::set();
        // The pauses of `wait` are shorter than the usual slack.
        let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1000));
        work()
    };
    std::thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Interrupted,
    /// By SIGSTOP or its kin.
    Suspended,
    SystemCall,
    Exec,
    /// It has made a child by vfork, which is traced too.
    Spawned,
    /// About to get this signal.
    Signal(i32),
}

#[derive(Clone, Copy)]
pub struct Tracee(pub u32);

impl Tracee {
    /// The thread does not notice this.
    pub fn seize(tid: u32) -> io::Result<Self> {
        Self::seize_with(tid, 0)
    }

    pub fn seize_with(tid: u32, options: i32) -> io::Result<Self> {
        let options = options | libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEEXEC;
        Self(tid).command(libc::PTRACE_SEIZE, options).map(|()| Self(tid))
    }

    /// A request whose data is a number.
    pub fn command(self, request: impl Into<i64>, data: i32) -> io::Result<()> {
        // SAFETY: callers name only requests that take no pointer.
        check(unsafe { libc::syscall(libc::SYS_ptrace, request.into(), self.0, 0usize, data as usize) }).map(drop)
    }

    /// A request whose data is a buffer.
    ///
    /// # Safety
    /// With this `address`, the request must touch no more than a `T`, and leave a valid one.
    pub unsafe fn exchange<T: ?Sized>(
        self,
        request: impl Into<i64>,
        address: usize,
        data: &mut T,
    ) -> io::Result<usize> {
        let data = std::ptr::from_mut(data).cast::<u8>();
        // SAFETY: the caller vouches for the buffer.
        check(unsafe { libc::syscall(libc::SYS_ptrace, request.into(), self.0, address, data) })
    }

    /// Waits for the next stop, for as long as `is_patient` says.
    pub fn wait(self, mut is_patient: impl FnMut() -> bool) -> io::Result<Stop> {
        let (mut status, mut pause) = (0, Duration::from_micros(10));
        // SAFETY: the pointer is to a live local.
        while check(unsafe { libc::waitpid(self.0 as i32, &mut status, libc::__WALL | libc::WNOHANG) }.into())? == 0 {
            if !is_patient() {
                return Err(io::Error::new(io::ErrorKind::TimedOut, format!("its thread {} does not stop", self.0)));
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(1));
        }
        Ok(match (libc::WSTOPSIG(status), status >> 16) {
            _ if !libc::WIFSTOPPED(status) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
            (_, libc::PTRACE_EVENT_EXEC) => Stop::Exec,
            (_, libc::PTRACE_EVENT_VFORK) => Stop::Spawned,
            (libc::SIGTRAP, libc::PTRACE_EVENT_STOP) => Stop::Interrupted,
            (_, libc::PTRACE_EVENT_STOP) => Stop::Suspended,
            (signal, _) if signal == libc::SIGTRAP | 0x80 => Stop::SystemCall,
            (signal, _) => Stop::Signal(signal),
        })
    }

    pub fn wait_briefly(self) -> io::Result<Stop> {
        let began = Instant::now();
        self.wait(|| began.elapsed() < STOP_PATIENCE)
    }

    /// Waits for the stop that an interrupt asks for. Signals that come first are delivered.
    pub fn wait_for_interrupt(self) -> io::Result<()> {
        while let Stop::Signal(signal) = self.wait_briefly()? {
            self.command(libc::PTRACE_INTERRUPT, 0)?;
            self.command(libc::PTRACE_CONT, signal)?;
        }
        Ok(())
    }

    /// At `Stop::Spawned`.
    pub fn child(self) -> io::Result<Self> {
        let mut pid = 0u64;
        // SAFETY: this request writes one word.
        unsafe { self.exchange(libc::PTRACE_GETEVENTMSG, 0, &mut pid) }.map(|_| Self(pid as u32))
    }

    pub fn stack_pointer(self) -> io::Result<u64> {
        Ok(self.stop_info()?[2])
    }

    /// Its pc, and at a system call's entry also its number and arguments.
    pub fn system_call(self) -> io::Result<(u64, Option<[u64; 7]>)> {
        let info = self.stop_info()?;
        Ok((info[1], info[3..].first_chunk().copied().filter(|_| info[0] as u8 == 1)))
    }

    fn stop_info(self) -> io::Result<[u64; 11]> {
        const GET_SYSCALL_INFO: u32 = 0x420e;
        let mut info = [0u64; 11];
        // SAFETY: the kernel writes at most as many bytes as `address` says.
        unsafe { self.exchange(GET_SYSCALL_INFO, size_of_val(&info), &mut info) }.map(|_| info)
    }
}

fn check(result: i64) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// Threads that stand still until this is dropped.
pub struct Stopped(pub Vec<Tracee>);

impl Stopped {
    pub fn all(target: &Target) -> io::Result<Self> {
        let began = Instant::now();
        while let Some(tid) = target.threads().into_iter().find(|&tid| is_in_partial_transfer(target, tid)) {
            if began.elapsed() > WRITE_PATIENCE {
                return Err(io::Error::other(format!(
                    "its thread {tid} is blocked in a transfer that stopping it would cut short: try again later"
                )));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let mut stopped = Self(Vec::new());
        // A thread that was running may have started another.
        loop {
            let mut fresh = target.threads();
            fresh.retain(|&tid| !stopped.0.iter().any(|known| known.0 == tid) && !has_ended(target, tid));
            if fresh.is_empty() {
                return Ok(stopped);
            }
            stopped.add(target, &fresh)?;
        }
    }

    /// Stops these threads too, except those that end first.
    pub fn add(&mut self, target: &Target, tids: &[u32]) -> io::Result<()> {
        let (mut interrupted, mut outcome) = (Vec::new(), Ok(()));
        let unless_ended = |tid, error| if has_ended(target, tid) { Ok(()) } else { Err(error) };
        for &tid in tids {
            let seized = Tracee::seize(tid).map(|thread| (thread, Interruption::prepare(target, tid)));
            match seized.and_then(|seized| seized.0.command(libc::PTRACE_INTERRUPT, 0).map(|()| seized)) {
                Ok(seized) => interrupted.push(seized),
                Err(error) => outcome = outcome.and(unless_ended(tid, error)),
            }
        }
        // Even after a failure, so that each interruption is hidden.
        for (thread, interruption) in interrupted {
            match thread.wait_for_interrupt().and_then(|()| interruption.hide(thread)) {
                Ok(()) => self.0.push(thread),
                Err(error) => outcome = outcome.and(unless_ended(thread.0, error)),
            }
        }
        outcome
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        self.0.iter().for_each(|thread| drop(thread.command(libc::PTRACE_DETACH, 0)));
    }
}

pub fn has_ended(target: &Target, tid: u32) -> bool {
    target.status(&format!("task/{tid}/status"), "State").is_none_or(|state| state.starts_with(['Z', 'X']))
}

/// The number and arguments of the system call that a thread sleeps in.
pub fn sleeping_call(target: &Target, tid: u32) -> Option<(i64, Vec<u64>)> {
    let text = target.text(&format!("task/{tid}/syscall"));
    let mut fields = text.split_whitespace();
    let number = fields.next()?.parse().ok()?;
    Some((number, fields.filter_map(|field| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok()).collect()))
}

/// Such a call returns what it has done so far when it is interrupted, and not every program asks for the rest.
fn is_in_partial_transfer(target: &Target, tid: u32) -> bool {
    let waits_for_all = |flags: Option<&u64>| flags.is_some_and(|flags| flags & libc::MSG_WAITALL as u64 != 0);
    match sleeping_call(target, tid) {
        Some((libc::SYS_write | libc::SYS_writev | libc::SYS_sendto | libc::SYS_sendmsg, _)) => true,
        Some((libc::SYS_recvfrom, arguments)) => waits_for_all(arguments.get(3)),
        Some((libc::SYS_recvmsg, arguments)) => waits_for_all(arguments.get(2)),
        _ => false,
    }
}
