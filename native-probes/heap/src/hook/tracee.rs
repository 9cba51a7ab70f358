//! ptrace. It is bound to the thread that uses it, and that thread's end releases whatever it still traces, running
//! or stopped. So each piece of work gets a thread of its own, and no failure can leave a target stopped.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use super::calls::{Call, Request};
use crate::abi::Abi;
use crate::target::Target;

/// How long a thread gets to stop, while no other waits for it.
pub const PATIENCE: Duration = Duration::from_secs(5);
const OPTIONS: i32 = libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEEXEC;

/// Each call sleeps longer than the last, up to a millisecond.
pub fn pauses() -> impl FnMut() {
    let mut pause = Duration::from_micros(10);
    move || {
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(1));
    }
}

pub fn on_tracer_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let work = || {
        let _alarm = super::alarm::Alarm::set();
        // The first `pauses` are shorter than the usual slack.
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
    /// It has made a child, which is traced too.
    Spawned,
    /// About to get this signal.
    Signal(i32),
}

#[derive(Clone, Copy)]
pub struct Tracee(pub u32);

impl Tracee {
    /// The thread does not notice this. Another tracer thread of ours gets until `until` to end.
    pub fn seize(target: &Target, tid: u32, options: i32, until: Instant) -> io::Result<Self> {
        let seize = || Self(tid).command(libc::PTRACE_SEIZE, OPTIONS | options).map(|()| Self(tid));
        let mut pauses = pauses();
        loop {
            if let Ok(thread) = seize() {
                return Ok(thread);
            }
            match tracer_of(target, tid) {
                None => return seize(),
                Some(tracer) if !is_ours(&tracer) => return Err(already_traced(&tracer)),
                Some(_) if Instant::now() > until => return Err(io::ErrorKind::ResourceBusy.into()),
                Some(_) => pauses(),
            }
        }
    }

    pub fn set_options(self, options: i32) -> io::Result<()> {
        self.command(libc::PTRACE_SETOPTIONS, OPTIONS | options)
    }

    /// From a stop. The next call that the thread makes may then be interrupted, unless it is on its way out of one.
    pub fn detach(self) {
        let _ = self.command(libc::PTRACE_DETACH, 0);
    }

    /// A request whose data is a number.
    pub fn command(self, request: impl Into<i64>, data: i32) -> io::Result<()> {
        // SAFETY: callers name only requests that take no pointer.
        check(unsafe { libc::syscall(libc::SYS_ptrace, request.into() as usize, self.0, 0usize, data as usize) })
            .map(drop)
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
        check(unsafe { libc::syscall(libc::SYS_ptrace, request.into() as usize, self.0, address, data) })
    }

    /// Waits for the next stop, for as long as `is_patient` says.
    pub fn wait(self, mut is_patient: impl FnMut() -> bool) -> io::Result<Stop> {
        let mut pauses = pauses();
        loop {
            match self.poll()? {
                Some(stop) => return Ok(stop),
                None if is_patient() => pauses(),
                None => {
                    return Err(io::Error::new(
                        io::ErrorKind::TimedOut,
                        format!("its thread {} does not stop", self.0),
                    ));
                }
            }
        }
    }

    /// Its next stop, if it has come to one.
    pub fn poll(self) -> io::Result<Option<Stop>> {
        let mut status = 0;
        // SAFETY: the pointer is to a live local.
        if check(unsafe { libc::waitpid(self.0 as i32, &mut status, libc::__WALL | libc::WNOHANG) })? == 0 {
            return Ok(None);
        }
        Ok(Some(match (libc::WSTOPSIG(status), status >> 16) {
            _ if !libc::WIFSTOPPED(status) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
            (_, libc::PTRACE_EVENT_EXEC) => Stop::Exec,
            (_, libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE) => Stop::Spawned,
            (libc::SIGTRAP, libc::PTRACE_EVENT_STOP) => Stop::Interrupted,
            (_, libc::PTRACE_EVENT_STOP) => Stop::Suspended,
            (signal, _) if signal == libc::SIGTRAP | 0x80 => Stop::SystemCall,
            (signal, _) => Stop::Signal(signal),
        }))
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

    /// Its pc, and at a system call's entry also that call and its arguments.
    pub fn system_call(self) -> io::Result<(u64, Option<Request>)> {
        let [head, pc, _, number, arguments @ .., _] = self.stop_info()?;
        let abi = if (head >> 32) as u32 == Abi::WIDE.audit_number() { Abi::WIDE } else { Abi::NARROW };
        Ok((pc, (head as u8 == 1).then(|| (Call::of(abi, number as i64), arguments.map(|word| abi.word(word))))))
    }

    fn stop_info(self) -> io::Result<[u64; 11]> {
        const GET_SYSCALL_INFO: u32 = 0x420e;
        let mut info = [0u64; 11];
        // SAFETY: the kernel writes at most as many bytes as `address` says.
        unsafe { self.exchange(GET_SYSCALL_INFO, size_of_val(&info), &mut info) }.map(|_| info)
    }
}

fn check(result: impl TryInto<usize>) -> io::Result<usize> {
    result.try_into().map_err(|_| io::Error::last_os_error())
}

fn tracer_of(target: &Target, tid: u32) -> Option<String> {
    target.thread_status(tid, "TracerPid").filter(|tracer| tracer != "0")
}

/// One that has just gone is taken to have been.
fn is_ours(tracer: &str) -> bool {
    Path::new("/proc/self/task").join(tracer).exists() || !Path::new("/proc").join(tracer).exists()
}

fn already_traced(tracer: &str) -> io::Error {
    io::Error::new(io::ErrorKind::AlreadyExists, format!("it is already traced by process {tracer}: detach that first"))
}

/// A debugger expects the process's code and references to stay as they are.
pub fn check_untraced(target: &Target) -> io::Result<()> {
    let tracer = target.live_thread().and_then(|tid| tracer_of(target, tid)).filter(|tracer| !is_ours(tracer));
    tracer.map_or(Ok(()), |tracer| Err(already_traced(&tracer)))
}
