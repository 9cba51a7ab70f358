//! Hooks a program before any of its code has run, with nothing added to its environment.

use std::io;

use hiprofiler_access::{Access, ProbeError};

use super::tracee::{Stop, Stopped, Tracee, has_ended, on_tracer_thread};
use super::{Hook, Module, arch, check, check_untraced, explain};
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
    on_tracer_thread(move || {
        let thread = Tracee::seize(target.pid).map_err(|error| explain(target, error))?;
        is_patient();
        hook_at_exec(target, access, options, thread, is_patient)
    })
}

/// The same for the child that a thread is about to make by vfork, if `admit` takes its pid.
pub fn at_next_spawn(
    parent: &Target,
    tid: u32,
    access: &Access,
    options: &Options,
    mut is_patient: impl FnMut() -> bool + Send,
    admit: impl FnOnce(u32) -> bool + Send,
) -> Option<(Target, Result<Option<Hook>, ProbeError>)> {
    access.check_process(&parent.process).ok()?;
    on_tracer_thread(move || {
        let thread = Tracee::seize_with(tid, libc::PTRACE_O_TRACEVFORK).ok().filter(|_| !has_ended(parent, tid))?;
        is_patient();
        run_until(parent, thread, libc::PTRACE_CONT.into(), Stop::Spawned, &mut is_patient).ok()?;
        let child = thread.child().ok()?;
        drop(Stopped(vec![thread]));
        let target = Target::open(child.0).ok().filter(|target| admit(target.pid))?;
        let hook = hook_at_exec(&target, access, options, child, is_patient);
        Some((target, hook))
    })
}

fn hook_at_exec(
    target: &Target,
    access: &Access,
    options: &Options,
    thread: Tracee,
    is_patient: impl FnMut() -> bool,
) -> Result<Option<Hook>, ProbeError> {
    match run_until(target, thread, libc::PTRACE_CONT.into(), Stop::Exec, is_patient) {
        Ok(()) => hook(target, access, options, Stopped(vec![thread])).map(Some),
        Err(error) if error.kind() == io::ErrorKind::TimedOut => Ok(None),
        Err(error) => Err(explain(target, error)),
    }
}

/// Hooks a program whose one thread has stopped in the loader.
pub(super) fn hook(target: &Target, access: &Access, options: &Options, stopped: Stopped) -> Result<Hook, ProbeError> {
    check(target, access)?;
    run_loader(target, stopped.0[0]).map_err(|error| explain(target, error))?;
    Hook::install(target, access, options, &stopped).map(|hook| Hook { is_from_start: true, ..hook })
}

/// Whether the loader has yet to protect the program's own references, and so has run none of its code.
pub(super) fn is_being_loaded(target: &Target, thread: Tracee) -> bool {
    let (Ok(memory), Ok((pc, _)), areas) = (target.memory(), thread.system_call(), target.areas()) else {
        return false;
    };
    let modules = Module::all(&memory, &areas);
    let holding = |key| {
        let address = target.auxiliary(key);
        modules.iter().find(|module| module.span.contains(&address))
    };
    let (Some(program), Some(loader)) = (holding(libc::AT_PHDR), holding(libc::AT_BASE)) else { return false };
    let protected = &program.read_only_after_relocation;
    // The loader rounds both ends down to a page.
    let is_a_page =
        protected.start / rustix::param::page_size() as u64 != protected.end / rustix::param::page_size() as u64;
    let is_open = areas.iter().any(|area| area.is_writable && (area.start..area.end).contains(&protected.start));
    loader.span.contains(&pc) && is_a_page && is_open
}

/// Signals and job control work as if the thread were not traced.
fn run_until(
    target: &Target,
    thread: Tracee,
    resume: i64,
    wanted: Stop,
    mut is_patient: impl FnMut() -> bool,
) -> io::Result<()> {
    loop {
        match thread.wait(&mut is_patient)? {
            stop if stop == wanted => return Ok(()),
            Stop::Signal(signal) => arch::hide_signal(target, thread).and_then(|()| thread.command(resume, signal))?,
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
        run_until(target, thread, libc::PTRACE_SYSCALL.into(), Stop::SystemCall, || began.elapsed().as_secs() < 30)?;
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
