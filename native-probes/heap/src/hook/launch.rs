//! Hooks a program before any of its code has run, with nothing added to its environment.

use std::io;
use std::time::{Duration, Instant};

use hiprofiler_access::{Access, ErrorKind, ProbeError};

use super::calls::{Call, Effect};
use super::stopped::Stopped;
use super::threads::Sight;
use super::tracee::{PATIENCE, Stop, Tracee, on_tracer_thread};
use super::{Hook, Module, arch, check, check_access, explain, rights};
use crate::Options;
use crate::abi::Abi;
use crate::target::Target;

/// For a loader that protects nothing, and that is also the program's libc.
const MAX_LOADER_CALLS: usize = 20_000;
/// How long a thread that has announced an `exec` or a child gets to make the system call.
const CALL_PATIENCE: Duration = Duration::from_secs(3);
/// A program that cannot be hooked may be only a wrapper. It is watched for this long, and for this many calls.
const WRAPPER_PATIENCE: Duration = Duration::from_secs(1);
const MAX_WRAPPER_CALLS: usize = 500;

/// Why a thread is expected to `exec`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Prospect {
    /// It is there for nothing else.
    Certain,
    Announced,
    Wrapper,
}

enum Outcome {
    /// The process's one thread has stopped at the start of the new program.
    Began(Tracee),
    /// It was let go just before.
    WouldLoseRights,
    Nothing,
}

/// Watches a thread that is about to `exec`. `is_patient` is first called once it is watched, and then about every
/// millisecond. When it says no, or the `exec` fails, the thread is let go, and the result is `None`.
pub fn at_next_exec(
    target: &Target,
    tid: u32,
    access: &Access,
    options: &Options,
    mut is_patient: impl FnMut() -> bool + Send,
) -> Result<Option<Hook>, ProbeError> {
    check_access(target, access)?;
    let prospect = if target.is_held_launcher() { Prospect::Certain } else { Prospect::Announced };
    on_tracer_thread(move || {
        let thread = Stopped::one(target, tid).and_then(Stopped::into_first).map_err(|error| explain(target, error))?;
        is_patient();
        hook_at_exec(target, access, options, thread, prospect, is_patient)
    })
}

/// The same for the child that a thread is about to make by vfork, if `admit` takes its pid. An error if the thread
/// cannot be watched.
pub fn at_next_spawn(
    parent: &Target,
    tid: u32,
    access: &Access,
    options: &Options,
    mut is_patient: impl FnMut() -> bool + Send,
    admit: impl FnOnce(u32) -> bool + Send,
) -> Result<Option<Spawned>, ProbeError> {
    access.check_process(&parent.process)?;
    on_tracer_thread(move || {
        let seized = Tracee::seize(parent, tid, libc::PTRACE_O_TRACEVFORK, Instant::now() + PATIENCE);
        let (thread, began) = (seized.map_err(|error| explain(parent, error))?, Instant::now());
        is_patient();
        let is_early = || is_patient() && began.elapsed() < CALL_PATIENCE;
        let spawned = run_until(parent, thread, libc::PTRACE_CONT.into(), &[Stop::Spawned], is_early);
        let child = spawned.and_then(|_| thread.child()).map_err(|error| explain(parent, error))?;
        thread.detach();
        let Some(target) = Target::open(child.0).ok().filter(|target| admit(target.pid)) else { return Ok(None) };
        let born = child.wait(&mut is_patient).map_err(|error| explain(&target, error));
        let hook = born.and_then(|_| hook_at_exec(&target, access, options, child, Prospect::Certain, is_patient));
        Ok(Some((target, hook)))
    })
}

type Spawned = (Target, Result<Option<Hook>, ProbeError>);

fn hook_at_exec(
    target: &Target,
    access: &Access,
    options: &Options,
    mut thread: Tracee,
    mut prospect: Prospect,
    mut is_patient: impl FnMut() -> bool,
) -> Result<Option<Hook>, ProbeError> {
    let mut refusal = None;
    loop {
        thread = match run_to_exec(target, thread, prospect, &mut is_patient) {
            Ok(Outcome::Began(thread)) => thread,
            Ok(Outcome::WouldLoseRights) => {
                let why = "its next program is set-user-id, set-group-id or has capabilities: record as root";
                return Err(target.refusal(ErrorKind::Denied, why));
            }
            Ok(Outcome::Nothing) => return refusal.map_or(Ok(None), Err),
            Err(error) => return Err(refusal.unwrap_or_else(|| explain(target, error))),
        };
        match check(target, access) {
            Err(error) if error.kind == ErrorKind::Unsupported && target.abi() != Abi::X86 => {
                (refusal, prospect) = (Some(error), Prospect::Wrapper);
            }
            _ => return hook(target, access, options, Stopped::new(target, vec![thread])).map(Some),
        }
    }
}

/// Steps a stopped thread from call to call. The kernel withholds a program's set-user-id rights if an ordinary user
/// traces its `exec`, so the file has to be seen at the last moment.
fn run_to_exec(
    target: &Target,
    mut thread: Tracee,
    prospect: Prospect,
    mut is_patient: impl FnMut() -> bool,
) -> io::Result<Outcome> {
    let steps = prospect != Prospect::Certain || rights::is_tracer_ordinary();
    let resume = i64::from(if steps { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT });
    let (began, tid, mut calls) = (Instant::now(), thread.0, 0);
    let (mut is_in_call, mut is_in_exec, mut has_failed) = (false, false, false);
    let is_over = |calls: usize| match prospect {
        Prospect::Certain => false,
        Prospect::Announced => began.elapsed() > CALL_PATIENCE,
        Prospect::Wrapper => began.elapsed() > WRAPPER_PATIENCE || calls > MAX_WRAPPER_CALLS,
    };
    // While a thread is traced, even a signal that it ignores would cut such a call short.
    let is_exposed = |it: Sight| it.is_interruptible && it.effect == Some(Effect::Unknown);
    let is_at_risk = || prospect == Prospect::Wrapper && Sight::of(target, tid).is_some_and(is_exposed);
    thread.command(resume, 0)?;
    loop {
        // Our end would interrupt a call at whose entry the thread has stopped, so that must not be about to happen.
        let resumed_at = Instant::now();
        let may_leave = || !is_in_exec && (is_in_call || resumed_at.elapsed() > WRAPPER_PATIENCE / 4);
        let waits = || is_patient() && !(may_leave() && (is_over(calls) || is_at_risk()));
        match run_until(target, thread, resume, &[Stop::Exec, Stop::SystemCall], waits) {
            Ok(Stop::Exec) => return Ok(Outcome::Began(thread)),
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::TimedOut => return Ok(Outcome::Nothing),
            // An `exec` gives its thread the id of the first.
            Err(error) if error.raw_os_error() == Some(libc::ECHILD) && thread.0 != target.pid => {
                thread = Tracee(target.pid);
                continue;
            }
            Err(error) => return Err(error),
        }
        let call = thread.system_call()?.1;
        is_in_call = call.is_some();
        match call {
            Some((call @ (Call::execve | Call::execveat), arguments)) => {
                if rights::exec_would_lose_rights(target, tid, call, arguments) {
                    thread.detach();
                    return Ok(Outcome::WouldLoseRights);
                }
                is_in_exec = true;
            }
            // A search of the PATH makes no other call. Once it runs, our end does not interrupt this one.
            Some(_) if is_over(calls) || (has_failed && prospect == Prospect::Announced) => {
                return thread.command(libc::PTRACE_CONT, 0).map(|()| Outcome::Nothing);
            }
            Some(_) => calls += 1,
            None => has_failed |= std::mem::take(&mut is_in_exec),
        }
        thread.command(resume, 0)?;
    }
}

/// Hooks a program whose one thread has stopped in the loader.
pub(super) fn hook(target: &Target, access: &Access, options: &Options, stopped: Stopped) -> Result<Hook, ProbeError> {
    check(target, access)?;
    stopped.first().and_then(|thread| run_loader(target, thread)).map_err(|error| explain(target, error))?;
    Hook::install(target, access, options, &stopped, true)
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
    wanted: &[Stop],
    mut is_patient: impl FnMut() -> bool,
) -> io::Result<Stop> {
    loop {
        match thread.wait(&mut is_patient)? {
            stop if wanted.contains(&stop) => return Ok(stop),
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
        let began = Instant::now();
        run_until(target, thread, libc::PTRACE_SYSCALL.into(), &[Stop::SystemCall], || began.elapsed().as_secs() < 30)?;
        match thread.system_call()? {
            (pc, Some((call, [_, _, rights, ..]))) => {
                calls += 1;
                let protects = call == Call::mprotect && rights == libc::PROT_READ as u64;
                is_last = protects || !loader.span.contains(&pc) || calls > MAX_LOADER_CALLS;
            }
            (_, None) if is_last => return Ok(()),
            _ => {}
        }
    }
}
