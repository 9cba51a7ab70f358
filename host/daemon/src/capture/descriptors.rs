//! A probe that cannot open a file in /proc takes its process for gone. So descriptors must not run out unnoticed.

use std::os::fd::{AsFd, AsRawFd};

use rustix::process::{Resource, getrlimit};

/// More than a probe needs at once to look at a process.
const SPARE: u64 = 16;

/// The daemon is at, or close to, its limit.
#[derive(Debug, thiserror::Error)]
#[error("the daemon has too many open files for its limit of {0}: raise `ulimit -n`, or run fewer captures at once")]
pub struct TooManyOpenFiles(u64);

/// `any` is only duplicated, which gives the lowest free number.
pub fn check_spare(any: impl AsFd) -> Result<(), TooManyOpenFiles> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let lowest_free = rustix::io::fcntl_dupfd_cloexec(any, 0).map_or(limit, |copy| copy.as_raw_fd() as u64);
    if limit.saturating_sub(lowest_free) < SPARE { Err(TooManyOpenFiles(limit)) } else { Ok(()) }
}
