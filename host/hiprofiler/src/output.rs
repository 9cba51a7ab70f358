//! The files that a command writes for the user.

use std::path::Path;

use anyhow::Result;
use hiprofiler_writer::Destination;

/// A trace made under sudo belongs to the user who typed the command, so that they can open it without.
pub fn destination(path: &Path) -> Result<Destination> {
    report_file_size_limit_as_error();
    Ok(Destination::anywhere(path)?.owned_by(sudo_user()))
}

/// The user and group that ran sudo.
pub fn sudo_user() -> Option<(u32, u32)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    id("SUDO_UID").zip(id("SUDO_GID")).filter(|&(uid, _)| uid != 0 && rustix::process::geteuid().is_root())
}

/// By default `ulimit -f` kills the process, in the middle of a record.
pub fn report_file_size_limit_as_error() {
    extern "C" fn ignore(_signal: libc::c_int) {}
    // SAFETY: the handler does nothing. Unlike SIG_IGN, it is not inherited by the programs that we run.
    unsafe { libc::signal(libc::SIGXFSZ, ignore as extern "C" fn(libc::c_int) as usize) };
}
