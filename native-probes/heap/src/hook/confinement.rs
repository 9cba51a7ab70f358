//! Decides whether a target survives our system calls, under seccomp and under syscall user dispatch.

use std::collections::HashSet;

use super::calls::Call;
use super::tracee::Tracee;
use crate::abi::Abi;
use crate::target::Target;

/// What is called to map the hook, to recover from that, and by the hook.
const CALLS: [Call; 13] = [
    Call::memfd_create,
    Call::mmap,
    Call::munmap,
    Call::madvise,
    Call::close,
    Call::rt_sigprocmask,
    Call::process_vm_readv,
    Call::gettid,
    Call::getpid,
    Call::futex,
    Call::prctl,
    Call::clock_gettime,
    Call::clock_nanosleep,
];
const GET_FILTER: u32 = 0x420c;
const GET_DISPATCH: u32 = 0x4211;
const MAX_INSTRUCTIONS: usize = 4096;

/// Why a process might not survive the hook.
#[derive(Debug, thiserror::Error)]
pub enum Confined {
    #[error("it uses syscall user dispatch, which would take the hook's system calls for its own")]
    Dispatch,
    #[error("it runs in seccomp's strict mode, which would kill it")]
    Strict,
    #[error("its seccomp filter could kill it for calling {0:?}")]
    Filter(Call),
    #[error("its seccomp filter cannot be read, and may kill it for making a copy in which to try the hook: {0}")]
    Unreadable(&'static str),
    #[error(
        "its seccomp filter cannot be read, and the kernel does not let it make a copy in which to try the hook: {0}"
    )]
    NoCopy(std::io::Error),
}

/// Whether `check` could find anything in this thread.
pub fn is_possible(target: &Target, tid: u32) -> bool {
    may_dispatch(target, tid) || has_foreign_filter(target, tid)
}

/// Whether it could find more than in the first thread. An app's threads wait in `ioctl`, where none may be stopped.
pub fn needs_a_check(target: &Target, tid: u32) -> bool {
    let is_like =
        |first| first != tid && is_imposed(target, tid) && filter_count(target, first) == filter_count(target, tid);
    may_dispatch(target, tid) || (has_foreign_filter(target, tid) && !target.live_thread().is_some_and(is_like))
}

fn has_foreign_filter(target: &Target, tid: u32) -> bool {
    target.thread_status(tid, "Seccomp").is_some_and(|mode| mode != "0") && !shares_our_filters(target, Tracee(tid))
}

fn catches_sigsys(target: &Target, tid: u32) -> bool {
    target.thread_has_bit(tid, "SigCgt", libc::SIGSYS - 1)
}

/// A program that dispatches its own calls must catch SIGSYS, on a kernel that can do it.
fn may_dispatch(target: &Target, tid: u32) -> bool {
    const SET_DISPATCH: i32 = 59;
    // SAFETY: this takes no pointer, and turns off what is off.
    let is_refused = || unsafe { libc::prctl(SET_DISPATCH, 0usize, 0usize, 0usize, 0usize) } != 0;
    catches_sigsys(target, tid)
        && !(is_refused() && std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL))
}

/// Whether its filters are a privileged launcher's, as an app's or a container's are. It could not have set one itself.
fn is_imposed(target: &Target, tid: u32) -> bool {
    const CAP_SYS_ADMIN: i32 = 21;
    let may_set = target.thread_status(tid, "NoNewPrivs").as_deref() != Some("0")
        || target.thread_has_bit(tid, "CapPrm", CAP_SYS_ADMIN);
    !may_set && filter_count(target, tid).is_some()
}

/// Returns whether the calls have yet to be tried, in a copy that the first of these threads makes.
pub fn check(target: &Target, threads: &[Tracee]) -> Result<bool, Confined> {
    let (mut passed, mut needs_trial, abi) = (HashSet::new(), false, target.abi());
    for &thread in threads {
        let mut dispatch = [0u64; 4];
        // SAFETY: the kernel writes as many bytes as `address` says. Before Linux 6.4 it fails.
        if unsafe { thread.exchange(GET_DISPATCH, size_of_val(&dispatch), &mut dispatch) }.is_ok() && dispatch[0] != 0 {
            return Err(Confined::Dispatch);
        }
        let programs = match filters(target, thread) {
            Err(Confined::Unreadable(_))
                if needs_trial && filter_count(target, thread.0) == filter_count(target, threads[0].0) =>
            {
                continue;
            }
            Err(Confined::Unreadable(_)) if thread.0 == threads[0].0 && may_copy_itself(target, thread.0) => {
                needs_trial = true;
                continue;
            }
            programs => programs?,
        };
        for program in programs {
            if passed.insert(program.clone())
                && let Some(call) = CALLS.into_iter().find(|&call| may_be_fatal(&program, abi, call))
            {
                return Err(Confined::Filter(call));
            }
        }
    }
    Ok(needs_trial)
}

fn filter_count(target: &Target, tid: u32) -> Option<String> {
    target.thread_status(tid, "Seccomp_filters")
}

/// A filter that traps or fails `clone` does no harm, but one that kills for it cannot be told beforehand. A program that
/// confines itself may well have one. A launcher's is trusted if the process was forked under it, or if it has started
/// threads under it and is ready for traps, as every app of OpenHarmony and Android is.
fn may_copy_itself(target: &Target, tid: u32) -> bool {
    let has_as_many =
        |process: &Target, other| other != tid && filter_count(process, other) == filter_count(target, tid);
    let parent = target.status("status", "PPid").and_then(|parent| Target::open(parent.parse().ok()?).ok());
    let has_cloned = parent.is_some_and(|parent| has_as_many(&parent, parent.pid))
        || (catches_sigsys(target, tid) && target.threads().into_iter().any(|other| has_as_many(target, other)));
    // The end of a new namespace's first process would close it.
    let namespace = |name| std::fs::read_link(format!("/proc/{tid}/ns/{name}")).ok();
    is_imposed(target, tid) && has_cloned && namespace("pid") == namespace("pid_for_children")
}

/// Whether a stopped thread may be denied the call with which the kernel resumes a sleep.
pub fn forbids_restart(target: &Target, thread: Tracee) -> bool {
    let forbids = |program: &Vec<u64>| may_end_in(program, target.abi(), Call::restart_syscall, is_denial);
    filters(target, thread).map_or(true, |programs| programs.iter().any(forbids))
}

fn is_denial(outcome: u32) -> bool {
    ![libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_LOG].contains(&(outcome & libc::SECCOMP_RET_ACTION_FULL))
}

/// An error does no harm, unless its number is zero and we would take that for a descriptor or an address.
fn may_be_fatal(program: &[u64], abi: Abi, call: Call) -> bool {
    let is_fatal = |outcome| is_denial(outcome) && outcome & libc::SECCOMP_RET_ACTION_FULL != libc::SECCOMP_RET_ERRNO;
    let is_skip = |outcome| outcome == libc::SECCOMP_RET_ERRNO;
    let needs_result = [Call::memfd_create, Call::mmap].contains(&call);
    may_end_in(program, abi, call, is_fatal) || (needs_result && may_end_in(program, abi, call, is_skip))
}

/// A stopped thread's filters, less those that we run under ourselves and cannot read.
fn filters(target: &Target, thread: Tracee) -> Result<Vec<Vec<u64>>, Confined> {
    let mut programs = Vec::new();
    match target.thread_status(thread.0, "Seccomp").as_deref() {
        None | Some("0") => return Ok(programs),
        Some("2") => {}
        Some(_) => return Err(Confined::Strict),
    }
    loop {
        let mut program = vec![0u64; MAX_INSTRUCTIONS];
        // SAFETY: no filter is longer than the buffer.
        match unsafe { thread.exchange(GET_FILTER, programs.len(), &mut program[..]) } {
            Ok(length) => program.truncate(length),
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) && !programs.is_empty() => return Ok(programs),
            Err(_) if shares_our_filters(target, thread) => return Ok(programs),
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                return Err(Confined::Unreadable("use a kernel with CONFIG_CHECKPOINT_RESTORE"));
            }
            Err(_) => {
                return Err(Confined::Unreadable("record as root, with CAP_SYS_ADMIN and outside any seccomp filter"));
            }
        }
        programs.push(program);
    }
}

/// As when both run in one container. Filters are inherited and never removed, so two processes with as many as a
/// common ancestor has, have the same.
fn shares_our_filters(target: &Target, thread: Tracee) -> bool {
    let status = |pid: u32, key| Target::open(pid).ok()?.status("status", key);
    let lineage = |pid| std::iter::successors(Some(pid), |&pid| status(pid, "PPid")?.parse().ok()).take(256);
    let ours: Vec<u32> = lineage(std::process::id()).collect();
    let count = filter_count(target, thread.0);
    let common = lineage(target.pid).find(|pid| ours.contains(pid));
    count.is_some()
        && common.is_some_and(|common| [common, ours[0]].iter().all(|&pid| status(pid, "Seccomp_filters") == count))
}

/// Follows every path that the call could take through a classic BPF program, whatever its arguments.
fn may_end_in(program: &[u64], abi: Abi, call: Call, is_feared: fn(u32) -> bool) -> bool {
    let known = [(0, call.number(abi) as u32), (4, abi.audit_number())];
    let (mut paths, mut seen) = (vec![(0usize, None::<u32>)], HashSet::new());
    while let Some((at, value)) = paths.pop() {
        if !seen.insert((at, value)) {
            continue;
        }
        let Some(&instruction) = program.get(at) else { return true };
        let (code, constant) = (instruction as u16, (instruction >> 32) as u32);
        let [if_true, if_false] = [16, 24].map(|shift| at + 1 + usize::from((instruction >> shift) as u8));
        match code {
            // Load a word of `seccomp_data`; and with a constant; jump; return a constant.
            0x20 => paths.push((at + 1, known.iter().find(|it| it.0 == constant).map(|it| it.1))),
            0x54 => paths.push((at + 1, value.map(|value| value & constant))),
            0x05 => paths.push((at + 1 + constant as usize, value)),
            0x06 if !is_feared(constant) => {}
            _ if code & 7 == 6 => return true,
            _ if code & 7 == 5 => {
                let outcome = value.and_then(|value| match code {
                    0x15 => Some(value == constant),
                    0x25 => Some(value > constant),
                    0x35 => Some(value >= constant),
                    0x45 => Some(value & constant != 0),
                    _ => None,
                });
                paths.extend((outcome != Some(false)).then_some((if_true, value)));
                paths.extend((outcome != Some(true)).then_some((if_false, value)));
            }
            _ => paths.push((at + 1, None)),
        }
    }
    false
}

#[test]
fn a_call_is_fatal_if_any_arguments_would_be() {
    let instruction = |code: u64, if_true: u64, if_false: u64, constant: u32| {
        code | if_true << 16 | if_false << 24 | u64::from(constant) << 32
    };
    // Kills `close` of a 32-bit Arm program when its first argument is 1, and allows all else.
    let program = [
        instruction(0x20, 0, 0, 0),
        instruction(0x15, 0, 3, 6),
        instruction(0x20, 0, 0, 16),
        instruction(0x15, 0, 1, 1),
        instruction(0x06, 0, 0, libc::SECCOMP_RET_KILL_PROCESS),
        instruction(0x06, 0, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let calls = [(Abi::Arm, Call::close), (Abi::Arm, Call::mmap), (Abi::Aarch64, Call::close)];
    assert_eq!(calls.map(|(abi, call)| may_be_fatal(&program, abi, call)), [true, false, false]);
}
