//! What the probe needs to know of an app's process and threads.

use std::fs;

use hiprofiler_access::clock::Offsets;
use hiprofiler_access::task;
pub use hiprofiler_access::task::{comm, numbers_in, start_ticks};

/// From a `status` file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    pub tgid: u32,
    /// Real, effective, saved and for files.
    pub uids: Vec<u32>,
    /// Its id in our pid namespace first, and in its own last.
    pub ids: Vec<u32>,
}

impl Status {
    /// `task` is a pid, a tid, or `PID/task/TID`.
    pub fn read(task: impl std::fmt::Display) -> Option<Self> {
        let status = task::Status::read(task)?;
        let ids = status.numbers("NSpid").or_else(|| status.numbers("Pid"))?;
        Some(Self { tgid: status.tgid()?, uids: status.numbers("Uid")?, ids })
    }
}

/// The first word of the command line.
pub fn program(pid: u32) -> Option<String> {
    use std::io::Read;
    let mut bytes = Vec::new();
    fs::File::open(format!("/proc/{pid}/cmdline")).ok()?.take(4096).read_to_end(&mut bytes).ok()?;
    Some(text_until_nul(&bytes))
}

/// How far the process's boot clock is ahead of the kernel's. One that has gone is likeliest to have shared ours.
pub fn boot_clock_offset_ns(pid: u32) -> i64 {
    Offsets::of_process(pid).unwrap_or(Offsets::own()).boot_ns
}

pub fn text_until_nul(bytes: &[u8]) -> String {
    String::from_utf8_lossy(hiprofiler_ftrace_format::until_nul(bytes)).into_owned()
}
