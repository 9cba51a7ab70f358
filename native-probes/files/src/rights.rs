//! The checks that a narrow grant or a guest caller adds.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hiprofiler_access::task::Status;
use hiprofiler_access::{Access, ErrorKind, Guest, ProbeError};
use procfs::ProcError;
use procfs::process::Process;

use hiprofiler_served::Needs;

/// Refuses a file that takes more than a grant of its name.
pub(crate) fn check_needs(access: &Access, needs: Needs, path: &str) -> Result<(), ProbeError> {
    let lacks = |why: &str, line: &str| Err(ProbeError::denied(format!("{path} {why}, so the plugin needs `{line}`")));
    match needs {
        Needs::Nothing => return Ok(()),
        Needs::AllProcesses if !access.granted.sees_all_processes() => {
            return lacks("names any process", "processes = [\"all\"]");
        }
        Needs::KernelAddresses if !access.granted.kernel_addresses => {
            return lacks("shows kernel addresses", "kernel_addresses = true");
        }
        Needs::AllProcesses | Needs::KernelAddresses => {}
    }
    access.check_system_wide(&format!("reading {path}"))
}

/// Pins a process, so that its pid cannot come to mean another.
pub(crate) fn pin(pid: i32) -> Result<Process, ProbeError> {
    Process::new(pid).map_err(|error| from_procfs(&format!("/proc/{pid}"), error))
}

/// Refuses a task that is out of scope. /proc/TID exists for every thread, though it is not listed, and a thread
/// has a name and user ids of its own. So the grant is held against its process, and the caller against both.
pub(crate) fn check_task(access: &Access, task: &Process, thread: Option<i32>) -> Result<(), ProbeError> {
    let (id, leader) = (task.pid(), leader_of(task)?);
    if leader == id {
        access.check_process(task)?;
    } else {
        access.check_process(&pin(leader)?)?;
    }
    if access.guest.is_some() && thread.unwrap_or(id) != leader {
        let folder = format!("/proc/{leader}/task/{}", thread.unwrap_or(id));
        let thread = Process::new_with_root(folder.clone().into()).map_err(|error| from_procfs(&folder, error))?;
        access.of_caller().check_process(&thread)?;
    }
    Ok(())
}

fn leader_of(task: &Process) -> Result<i32, ProbeError> {
    let status = task.open_relative("status").ok().and_then(|file| Status::from_file(&file));
    status
        .and_then(|status| status.tgid()?.try_into().ok())
        .ok_or_else(|| ProbeError::new(ErrorKind::NotFound, format!("process {} has exited", task.pid())))
}

/// Refuses what the guest could not open: the daemon's own rights would let it. Only their primary group counts.
pub(crate) fn check_modes(guest: Guest, path: &str) -> Result<(), ProbeError> {
    const READ: u32 = 4;
    const SEARCH: u32 = 1;
    for (depth, step) in Path::new(path).ancestors().enumerate() {
        let metadata = step.metadata().map_err(|error| ProbeError::from_io(format_args!("read {path}"), error))?;
        let shift = match metadata {
            _ if metadata.uid() == guest.uid => 6,
            _ if metadata.gid() == guest.gid => 3,
            _ => 0,
        };
        if (metadata.mode() >> shift) & if depth == 0 { READ } else { SEARCH } == 0 {
            return Err(ProbeError::denied(format!("user {} may not read {path}: run as root", guest.uid)));
        }
    }
    Ok(())
}

pub(crate) fn from_procfs(path: &str, error: ProcError) -> ProbeError {
    let error = match error {
        ProcError::NotFound(_) => std::io::ErrorKind::NotFound.into(),
        ProcError::PermissionDenied(_) => std::io::ErrorKind::PermissionDenied.into(),
        ProcError::Io(error, _) => error,
        other => std::io::Error::other(other),
    };
    ProbeError::from_io(format_args!("read {path}"), error)
}
