//! What is left to a worker if a plugin breaks out of wasmtime, and to the stacks helper if a binary subverts it.

mod filter;

use std::io;

use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, Scope};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Gid, Resource, Rlimit, Signal, Uid};
use rustix::thread::{CapabilitySet, CapabilitySets};

/// The kernel's overflow id, which distributions call `nobody`.
const NOBODY: u32 = 65534;
const STACK_BYTES: u64 = 8 << 20;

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
    #[error("{0}: plugins need a kernel with CONFIG_SECCOMP_FILTER")]
    Seccomp(io::Error),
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

    filter::allow_only(more_calls).map_err(ConfineError::Seccomp)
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
