//! What is left to a worker if a plugin breaks out of wasmtime, and to the stacks helper if a binary subverts it.

use std::io;

use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, Scope};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Gid, Resource, Rlimit, Signal, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// The kernel's overflow id, which distributions call `nobody`.
const NOBODY: u32 = 65534;
const STACK_BYTES: u64 = 8 << 20;

/// The socket that is already open, memory, and the signals that wasmtime's traps and epochs use.
const ALLOWED: &[libc::c_long] = &[
    libc::SYS_read,
    libc::SYS_recvfrom,
    libc::SYS_sendmsg,
    libc::SYS_close,
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_membarrier,
    libc::SYS_futex,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    libc::SYS_restart_syscall,
    libc::SYS_clock_gettime,
    libc::SYS_getrandom,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

/// Why a process could not confine itself.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "their sources say it")]
pub enum ConfineError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Call(#[from] Errno),
    #[error(transparent)]
    Landlock(#[from] landlock::RulesetError),
    #[error(transparent)]
    Filter(#[from] seccompiler::BackendError),
    #[error("{0}: plugins need a kernel with CONFIG_SECCOMP_FILTER")]
    Seccomp(#[from] seccompiler::Error),
}

/// Confines this process, which must have one thread, for good. `data_bytes` caps all of its writable memory.
/// `more_calls` are the system calls that it needs beyond a worker's.
pub fn confine(data_bytes: u64, more_calls: &[libc::c_long]) -> Result<(), ConfineError> {
    close_inherited_descriptors();
    for (resource, wanted) in [(Resource::Data, data_bytes), (Resource::Stack, STACK_BYTES), (Resource::Core, 0)] {
        let limit = Some(wanted.min(rustix::process::getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        rustix::process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    drop_privileges()?;
    // These two after the change of user, which resets them.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::thread::set_no_new_privs(true)?;

    // A ruleset with no rule denies all that it handles. The crate leaves out what the kernel lacks.
    Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V6))?
        .handle_access(AccessNet::from_all(ABI::V6))?
        .scope(Scope::from_all(ABI::V6))?
        .create()?
        .restrict_self()?;

    let rules = ALLOWED.iter().chain(more_calls).map(|&call| (call, Vec::new())).collect();
    let refusal = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(rules, refusal, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

/// The daemon's own are close-on-exec, but it may have inherited others.
fn close_inherited_descriptors() {
    // SAFETY: nothing in this young process owns a descriptor above the standard three.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) != 0 {
            // Before Linux 5.9.
            let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
            let open: Vec<i32> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
            for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
                libc::close(descriptor);
            }
        }
    }
}

fn drop_privileges() -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        let changed = rustix::thread::set_thread_groups(&[])
            .and_then(|()| rustix::thread::set_thread_res_gid(gid, gid, gid))
            .and_then(|()| rustix::thread::set_thread_res_uid(uid, uid, uid));
        // The root of a user namespace may have no other user to become. It still loses its capabilities.
        if !matches!(changed, Err(Errno::INVAL | Errno::PERM)) {
            changed?;
        }
    }
    let none = CapabilitySet::empty();
    Ok(rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}

/// Tries what a worker must not be able to do, and names what worked.
pub fn escapes() -> Vec<&'static str> {
    use rustix::net::{AddressFamily, SocketType, socket};

    let attempts = [
        ("open a file", std::fs::File::open("/proc/version").is_ok()),
        ("list a folder", std::fs::read_dir("/").is_ok()),
        ("make a Unix socket", socket(AddressFamily::UNIX, SocketType::STREAM, None).is_ok()),
        ("make a network socket", socket(AddressFamily::INET, SocketType::STREAM, None).is_ok()),
        ("start a thread", std::thread::Builder::new().spawn(|| ()).is_ok()),
    ];
    attempts.into_iter().filter_map(|(what, worked)| worked.then_some(what)).collect()
}

#[test]
fn every_escape_works_in_a_process_that_is_not_confined() {
    assert_eq!(escapes().len(), 5);
}
