//! Decides whether a target survives our system calls, under seccomp and under syscall user dispatch.

use std::collections::HashSet;

use super::arch::AUDIT_ARCH;
use super::tracee::Tracee;
use crate::target::Target;

/// What is called to map the hook, to recover from that, and by the hook.
const CALLS: [(&str, i64); 13] = [
    ("memfd_create", libc::SYS_memfd_create),
    ("mmap", libc::SYS_mmap),
    ("munmap", libc::SYS_munmap),
    ("madvise", libc::SYS_madvise),
    ("close", libc::SYS_close),
    ("rt_sigprocmask", libc::SYS_rt_sigprocmask),
    ("process_vm_readv", libc::SYS_process_vm_readv),
    ("gettid", libc::SYS_gettid),
    ("getpid", libc::SYS_getpid),
    ("futex", libc::SYS_futex),
    ("prctl", libc::SYS_prctl),
    ("clock_gettime", libc::SYS_clock_gettime),
    ("clock_nanosleep", libc::SYS_clock_nanosleep),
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
    #[error("its seccomp filter could kill it for calling {0}")]
    Filter(&'static str),
    #[error("it has a seccomp filter that could kill it, and that only root outside any seccomp filter can read")]
    UnreadableFilter,
}

/// Whether `check` could find anything in this thread. A program that dispatches its own calls must catch SIGSYS.
pub fn is_possible(target: &Target, tid: u32) -> bool {
    let value = |key| target.status(&format!("task/{tid}/status"), key);
    let caught = value("SigCgt").and_then(|mask| u64::from_str_radix(&mask, 16).ok()).unwrap_or(0);
    let has_filter = value("Seccomp").is_some_and(|mode| mode != "0");
    caught >> (libc::SIGSYS - 1) & 1 == 1 || (has_filter && !shares_our_filters(target, Tracee(tid)))
}

pub fn check(target: &Target, threads: &[Tracee]) -> Result<(), Confined> {
    let mut passed = HashSet::new();
    for &thread in threads {
        let mut dispatch = [0u64; 4];
        // SAFETY: the kernel writes as many bytes as `address` says. Before Linux 6.4 it fails.
        if unsafe { thread.exchange(GET_DISPATCH, size_of_val(&dispatch), &mut dispatch) }.is_ok() && dispatch[0] != 0 {
            return Err(Confined::Dispatch);
        }
        for program in filters(target, thread)? {
            if passed.insert(program.clone())
                && let Some((name, _)) = CALLS.iter().find(|&&(_, number)| may_be_fatal(&program, number))
            {
                return Err(Confined::Filter(name));
            }
        }
    }
    Ok(())
}

/// Whether a stopped thread may be denied the call with which the kernel resumes a sleep.
pub fn forbids_restart(target: &Target, thread: Tracee) -> bool {
    let forbids = |program: &Vec<u64>| may_end_in(program, libc::SYS_restart_syscall as u32, is_denial);
    filters(target, thread).map_or(true, |programs| programs.iter().any(forbids))
}

fn is_denial(outcome: u32) -> bool {
    ![libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_LOG].contains(&(outcome & libc::SECCOMP_RET_ACTION_FULL))
}

/// An error does no harm, unless its number is zero and we would take that for a descriptor or an address.
fn may_be_fatal(program: &[u64], call: i64) -> bool {
    let is_fatal = |outcome| is_denial(outcome) && outcome & libc::SECCOMP_RET_ACTION_FULL != libc::SECCOMP_RET_ERRNO;
    let is_skip = |outcome| outcome == libc::SECCOMP_RET_ERRNO;
    let needs_result = [libc::SYS_memfd_create, libc::SYS_mmap].contains(&call);
    may_end_in(program, call as u32, is_fatal) || (needs_result && may_end_in(program, call as u32, is_skip))
}

/// A stopped thread's filters, less those that we run under ourselves and cannot read.
fn filters(target: &Target, thread: Tracee) -> Result<Vec<Vec<u64>>, Confined> {
    let mut programs = Vec::new();
    match target.status(&format!("task/{}/status", thread.0), "Seccomp").as_deref() {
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
            Err(_) => return Err(Confined::UnreadableFilter),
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
    let count = target.status(&format!("task/{}/status", thread.0), "Seccomp_filters");
    let common = lineage(target.pid).find(|pid| ours.contains(pid));
    count.is_some()
        && common.is_some_and(|common| [common, ours[0]].iter().all(|&pid| status(pid, "Seccomp_filters") == count))
}

/// Follows every path that the call could take through a classic BPF program, whatever its arguments.
fn may_end_in(program: &[u64], number: u32, is_feared: fn(u32) -> bool) -> bool {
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
            0x20 => {
                paths.push((at + 1, [(0, number), (4, AUDIT_ARCH)].iter().find(|it| it.0 == constant).map(|it| it.1)))
            }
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
    // Kills call 7 when its first argument is 1, and allows all else.
    let program = [
        instruction(0x20, 0, 0, 0),
        instruction(0x15, 0, 3, 7),
        instruction(0x20, 0, 0, 16),
        instruction(0x15, 0, 1, 1),
        instruction(0x06, 0, 0, libc::SECCOMP_RET_KILL_PROCESS),
        instruction(0x06, 0, 0, libc::SECCOMP_RET_ALLOW),
    ];
    assert!(may_be_fatal(&program, 7) && !may_be_fatal(&program, 8));
}
