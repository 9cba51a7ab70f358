//! What a probe may do for one plugin and one caller. A probe call needs both the plugin's grant and the caller's
//! right, and every probe asks [`Access`] for them.

pub mod allocator;
pub mod clock;
pub mod group;
pub mod task;

use hiprofiler_ftrace_format::is_comm_of;
use hiprofiler_manifest::{Capabilities, ProcessScope};
use procfs::process::Process;

pub use hiprofiler_contract::{ErrorKind, ProbeError};

/// The user behind a call who is neither root nor the daemon's owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Guest {
    /// Their user id.
    pub uid: u32,
    /// Their primary group.
    pub gid: u32,
    /// Whether they have the separate permission to trace the whole system.
    pub may_trace_system: bool,
}

/// One plugin's grant, joined with the rights of the caller who started the capture.
#[derive(Debug, Clone)]
pub struct Access {
    /// What the operator granted, which is never more than the manifest asks for.
    pub granted: Capabilities,
    /// `None` when the caller may do whatever the daemon can.
    pub guest: Option<Guest>,
}

impl Access {
    /// Refuses a caller who may not see the whole system. `what` completes "... needs": "recording kernel events".
    pub fn check_system_wide(&self, what: &str) -> Result<(), ProbeError> {
        match self.guest {
            Some(Guest { may_trace_system: false, uid, .. }) => Err(ProbeError::denied(format!(
                "{what} needs the permission to trace the whole system, which user {uid} lacks: run as root, or \
                 join the group that `tracing_group` names in the daemon's settings"
            ))),
            _ => Ok(()),
        }
    }

    /// Whether [`check_process`](Self::check_process) passes for every process, so that it need not be asked.
    pub fn sees_all_processes(&self) -> bool {
        self.guest.is_none() && self.granted.sees_all_processes()
    }

    /// Refuses a process that is outside the grant, or that the caller could not ptrace.
    ///
    /// Read through the same `process` afterwards: it pins one process, where a pid could be reused.
    pub fn check_process(&self, process: &Process) -> Result<(), ProbeError> {
        if self.sees_all_processes() {
            return Ok(());
        }
        let pid = process.pid();
        let gone = || ProbeError::new(ErrorKind::NotFound, format!("process {pid} has exited"));
        let status = Identity::read(process).ok_or_else(gone)?;
        let in_scope = |scope: &ProcessScope| match scope {
            ProcessScope::All => true,
            ProcessScope::Pid(wanted) => status.tgid == *wanted,
            ProcessScope::Uid(wanted) => status.uids[0] == *wanted,
            ProcessScope::Name(wanted) => status.tgid == pid as u32 && is_comm_of(&status.name, wanted),
            ProcessScope::Group(group) => group::has(group, status.tgid),
        };
        if !self.granted.processes.iter().any(in_scope) {
            return Err(ProbeError::denied(format!("process {pid} is not among those that the plugin was granted")));
        }
        match self.guest {
            Some(guest) if !status.may_be_ptraced_by(guest) => Err(ProbeError::denied(format!(
                "process {pid} is not one that user {} could debug: run as its owner, or as root",
                guest.uid
            ))),
            _ => Ok(()),
        }
    }

    /// The caller's rights alone, for a process that is known to be in the grant.
    pub fn of_caller(&self) -> Self {
        Self {
            granted: Capabilities { processes: vec![ProcessScope::All], ..Capabilities::default() },
            guest: self.guest,
        }
    }

    /// Whether the grant names this user.
    pub fn covers_user(&self, uid: u32) -> bool {
        self.granted.processes.contains(&ProcessScope::Uid(uid))
    }

    /// Whether the grant covers a process that has this comm.
    pub fn covers_name(&self, comm: &str) -> bool {
        self.granted.processes.iter().any(|scope| matches!(scope, ProcessScope::Name(name) if is_comm_of(comm, name)))
    }

    /// Whether the grant has a scope that a process enters by taking a name.
    pub fn is_by_name(&self) -> bool {
        self.granted.processes.iter().any(|scope| matches!(scope, ProcessScope::Name(_)))
    }

    /// Whether the grant covers all that this process starts, since it names the group that they are born in, or a user
    /// that the process cannot leave.
    pub fn covers_children(&self, process: &Process) -> bool {
        let pid = process.pid().cast_unsigned();
        self.granted.processes.iter().any(|scope| matches!(scope, ProcessScope::Group(it) if group::has(it, pid)))
            || Identity::read(process).is_some_and(|Identity { uids, has_capabilities, .. }| {
                let is_fixed = !has_capabilities && uids.iter().all(|&uid| uid == uids[0]);
                is_fixed && self.covers_user(uids[0])
            })
    }

    /// Whether the grant covered a process of which only this much is left. `None` when that does not tell.
    pub fn covered_exited(&self, pid: u32, name: Option<&str>) -> Option<bool> {
        let covers = |scope: &ProcessScope| match scope {
            ProcessScope::All => Some(true),
            ProcessScope::Pid(wanted) => Some(pid == *wanted),
            ProcessScope::Uid(_) | ProcessScope::Group(_) => None,
            ProcessScope::Name(wanted) => name.map(|name| is_comm_of(name, wanted)),
        };
        let answers: Vec<_> = self.granted.processes.iter().map(covers).collect();
        if answers.contains(&Some(true)) { Some(true) } else { (!answers.contains(&None)).then_some(false) }
    }
}

/// What /proc/PID/status says of a process's identity.
struct Identity {
    name: String,
    tgid: u32,
    /// Real, effective and saved.
    uids: Vec<u32>,
    gids: Vec<u32>,
    has_capabilities: bool,
    /// The kernel makes root the owner of a process's files when it is not dumpable.
    file_owner: u32,
}

impl Identity {
    fn read(process: &Process) -> Option<Self> {
        use std::os::unix::fs::MetadataExt;

        let read = |path: &str| {
            let file = process.open_relative(path).ok()?;
            Some((task::Status::from_file(&file)?, file))
        };
        let first = read("status")?;
        let name = first.0.name()?;
        // A first thread that has exited keeps its name, and ids that the process may have given up since.
        let living = first.0.leaves_others().then(|| task::living_thread(process.pid().cast_unsigned())).flatten();
        let (status, file) = living.and_then(|tid| read(&format!("task/{tid}/status"))).unwrap_or(first);
        let ids = |key: &str| Some(status.numbers(key)?.get(..3)?.to_vec());
        Some(Self {
            name,
            tgid: status.tgid()?,
            uids: ids("Uid")?,
            gids: ids("Gid")?,
            has_capabilities: status.value("CapPrm")?.bytes().any(|digit| digit != b'0'),
            file_owner: file.metadata().ok()?.uid(),
        })
    }

    /// The kernel's own test, without the security modules that could narrow it further.
    fn may_be_ptraced_by(&self, guest: Guest) -> bool {
        self.uids.iter().all(|&uid| uid == guest.uid)
            && self.gids.iter().all(|&gid| gid == guest.gid)
            && self.file_owner == guest.uid
            && !self.has_capabilities
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(processes: &str, guest: Option<Guest>) -> Result<(), ErrorKind> {
        let granted = Capabilities::from_toml(&format!("processes = [{processes}]")).unwrap();
        Access { granted, guest }.check_process(&Process::myself().unwrap()).map_err(|error| error.kind)
    }

    #[test]
    fn a_process_needs_a_scope_that_names_it() {
        let (pid, uid) = (std::process::id(), rustix::process::getuid().as_raw());
        let name = std::fs::read_to_string("/proc/self/comm").unwrap();
        for scope in ["'all'".into(), format!("'pid:{pid}'"), format!("'uid:{uid}'"), format!("'name:{}'", name.trim())]
        {
            assert_eq!(check(&scope, None), Ok(()), "{scope}");
        }
        for scope in [String::new(), format!("'pid:{}'", pid + 1), format!("'uid:{}'", uid + 1), "'name:x'".into()] {
            assert_eq!(check(&scope, None), Err(ErrorKind::Denied), "{scope}");
        }
    }

    #[test]
    fn a_grant_does_not_lend_a_guest_another_users_process() {
        let guest = Guest { uid: rustix::process::getuid().as_raw() + 1, gid: 0, may_trace_system: true };
        assert_eq!(check("'all'", Some(guest)), Err(ErrorKind::Denied));
    }
}
