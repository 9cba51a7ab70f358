//! Hooks a program before any of its code has run, with nothing added to its environment.

use std::io;

use hiprofiler_access::{Access, ProbeError};

use super::tracee::{Stop, Stopped, Tracee, on_tracer_thread};
use super::{Hook, Module, check, check_untraced, explain};
use crate::Options;
use crate::target::Target;

/// For a loader that protects nothing, and that is also the program's libc.
const MAX_LOADER_CALLS: usize = 20_000;

/// Watches a process that is about to `exec`. `is_patient` is first called once the process is watched, and then
/// about every millisecond. When it says no, the process is let go, and the result is `None`.
pub fn at_next_exec(
    target: &Target,
    access: &Access,
    options: &Options,
    mut is_patient: impl FnMut() -> bool + Send,
) -> Result<Option<Hook>, ProbeError> {
    access.check_process(&target.process).and_then(|()| check_untraced(target))?;
    let failed = |error| explain(target, error);
    on_tracer_thread(move || {
        let thread = Tracee::seize(target.pid).map_err(failed)?;
        is_patient();
        match run_until(thread, libc::PTRACE_CONT.into(), Stop::Exec, &mut is_patient) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => return Ok(None),
            outcome => outcome.map_err(failed)?,
        }
        let stopped = Stopped(vec![thread]);
        check(target, access)?;
        run_loader(target, thread).map_err(failed)?;
        Hook::install(target, access, options, &stopped).map(Some)
    })
}

/// Signals and job control work as if the thread were not traced.
fn run_until(thread: Tracee, resume: i64, wanted: Stop, mut is_patient: impl FnMut() -> bool) -> io::Result<()> {
    loop {
        match thread.wait(&mut is_patient)? {
            stop if stop == wanted => return Ok(()),
            Stop::Signal(signal) => thread.command(resume, signal)?,
            Stop::Suspended => thread.command(libc::PTRACE_LISTEN, 0)?,
            _ => thread.command(resume, 0)?,
        }
    }
}

/// Steps from one system call to the next, since a breakpoint would be fatal if we died. Both glibc's loader and
/// musl's map every library, then relocate each and make part of it read-only, and only then run constructors.
fn run_loader(target: &Target, thread: Tracee) -> io::Result<()> {
    let base = target.auxiliary(libc::AT_BASE);
    let modules = Module::all(&target.memory()?, &target.areas());
    let loader = modules.into_iter().find(|module| module.span.contains(&base)).ok_or(io::ErrorKind::InvalidData)?;
    let (mut calls, mut is_last) = (0, false);
    loop {
        thread.command(libc::PTRACE_SYSCALL, 0)?;
        let began = std::time::Instant::now();
        run_until(thread, libc::PTRACE_SYSCALL.into(), Stop::SystemCall, || began.elapsed().as_secs() < 30)?;
        match thread.system_call()? {
            (pc, Some([number, _, _, rights, ..])) => {
                calls += 1;
                let protects = number == libc::SYS_mprotect as u64 && rights == libc::PROT_READ as u64;
                is_last = protects || !loader.span.contains(&pc) || calls > MAX_LOADER_CALLS;
            }
            (_, None) if is_last => return Ok(()),
            _ => {}
        }
    }
}
