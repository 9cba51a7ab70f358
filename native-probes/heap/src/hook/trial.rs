//! Tries the hook's system calls in a copy of the process, when its seccomp filter cannot be read.

use std::io;
use std::time::Instant;

use rustix::process::{Pid, Resource, Rlimit};

use super::calls::{Call, Request};
use super::confinement::Confined;
use super::modules::Module;
use super::remote::Remote;
use super::stopped::Stopped;
use super::tracee::PATIENCE;
use super::{load, rights};
use crate::target::Target;

const REAP: u64 = (libc::__WALL | libc::WNOHANG) as u64;

/// An error unless the process would survive them. `ring_bytes` is as for the real ring.
pub fn run(target: &Target, remote: &mut Remote, modules: &[Module], ring_bytes: u64) -> io::Result<()> {
    remote.is_on_trial = true;
    let (thread, pid) = remote.fork().map_err(|error| match error.raw_os_error() {
        None | Some(libc::ESRCH) => error,
        Some(_) => io::Error::other(Confined::NoCopy(error)),
    })?;
    let (copy, began) = (Target::open(thread.0).map_err(io::Error::other)?, Instant::now());
    let is_patient = || began.elapsed() < PATIENCE;
    // It must be killed before this lets it go, or its end could not be waited for.
    let (stopped, mut may_tidy) = (Stopped::new(&copy, vec![thread]), false);
    let outcome = thread
        .wait(is_patient)
        .and_then(|_| try_calls(&stopped, modules, ring_bytes, rights::tracer_to_name(target), &mut may_tidy));
    let _ = thread.command(libc::PTRACE_KILL, 0);
    while thread.wait(is_patient).is_ok() {}
    if may_tidy {
        remote.is_on_trial = false;
        let _ = remote.call(Call::wait4, [pid, 0, REAP, 0, 0, 0]);
    }
    outcome
}

/// Sets `may_tidy` once the calls have passed with which the copy is reaped and the borrowed thread restored.
fn try_calls(
    stopped: &Stopped,
    modules: &[Module],
    ring_bytes: u64,
    tracer: u64,
    may_tidy: &mut bool,
) -> io::Result<()> {
    let copy = stopped.target;
    stopped.first()?.set_options(libc::PTRACE_O_EXITKILL)?;
    // One byte also keeps the kernel from starting a crash reporter, but may be more than is allowed.
    let limit = |bytes| Rlimit { current: Some(bytes), maximum: Some(bytes) };
    let forbid_dump = |bytes| rustix::process::prlimit(Pid::from_raw(copy.pid as i32), Resource::Core, limit(bytes));
    let _ = forbid_dump(1).or_else(|_| forbid_dump(0));
    let memory = copy.memory()?;
    let mut remote = Remote::new(stopped, &memory, modules)?;
    remote.is_on_trial = true;
    survive(&mut remote, &[(Call::wait4, [copy.pid.into(), 0, REAP, 0, 0, 0]), (Call::getpid, [0; 6])])?;
    *may_tidy = true;

    let (image, (ring, zeros)) = (load::image(copy, &mut remote)?, load::ring(copy, &mut remote, ring_bytes)?);
    // A filter can skip a call and report success.
    if image == 0 || zeros == 0 {
        return Err(io::Error::other(Confined::Filter(Call::mmap)));
    }
    let [real, monotonic] = [libc::CLOCK_REALTIME, libc::CLOCK_MONOTONIC].map(|clock| clock as u64);
    // The hook survives it when these fail. Filters may look at arguments, so they are as the hook gives them.
    let calls = [
        (Call::gettid, [0; 6]),
        (Call::process_vm_readv, [copy.own_id_of(copy.pid).into(), zeros, 1, zeros, 1, 0]),
        (Call::rt_sigprocmask, [u64::MAX, zeros, 0, 8, 0, 0]),
        (Call::rt_sigprocmask, [libc::SIG_SETMASK as u64, zeros, 0, 8, 0, 0]),
        (Call::futex, [zeros, libc::FUTEX_WAKE as u64, 1, 0, 0, 0]),
        (Call::clock_nanosleep, [monotonic, 0, zeros, 0, 0, 0]),
        (Call::clock_gettime, [real, zeros, 0, 0, 0, 0]),
        (Call::clock_gettime, [monotonic, zeros, 0, 0, 0, 0]),
        (Call::prctl, [libc::PR_GET_NAME as u64, zeros, 0, 0, 0, 0]),
        (Call::munmap, [zeros, ring.size(), 0, 0, 0, 0]),
        (Call::prctl, [libc::PR_SET_PTRACER as u64, tracer, 0, 0, 0, 0]),
    ];
    survive(&mut remote, &calls[..calls.len() - usize::from(tracer == 0)])
}

fn survive(remote: &mut Remote, calls: &[Request]) -> io::Result<()> {
    calls.iter().try_for_each(|&(call, arguments)| match remote.call(call, arguments) {
        Err(error) if error.raw_os_error().is_none() => Err(error),
        _ => Ok(()),
    })
}
