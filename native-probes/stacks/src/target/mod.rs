//! Opens the files of processes that are not trusted.

pub(crate) mod binaries;
mod files;
mod identity;
mod kernel_names;
mod link;
pub(crate) mod moved;
mod rights;
mod viewpoint;

use hiprofiler_access::clock::boot_ns;
use rustix::time::Timespec;

pub(crate) use files::{Files, is_dump};
pub(crate) use identity::Stamp;
pub use kernel_names::keep_kernel_names_at;
pub(crate) use viewpoint::{Viewpoints, proc_path};

pub(crate) fn nanoseconds(time: Timespec) -> u64 {
    (time.tv_sec as u64).saturating_mul(1_000_000_000).saturating_add(time.tv_nsec as u64)
}

/// A boot time, on the clock of files' timestamps.
fn wall_time(time_ns: u64) -> std::time::SystemTime {
    std::time::SystemTime::now() - std::time::Duration::from_nanos(boot_ns().saturating_sub(time_ns))
}
