//! What the probe needs to know of an app's process and threads.

use hiprofiler_access::task;
pub use hiprofiler_access::task::{comm, living_thread, numbers_in, program, start_ticks};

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

    /// With the user ids of a living thread, which are not the first thread's if that has exited.
    pub fn of_process(pid: u32) -> Option<Self> {
        let (first, living) = (Self::read(pid)?, living_thread(pid).filter(|&tid| tid != pid).and_then(Self::read));
        Some(Self { uids: living.map_or(first.uids, |thread| thread.uids), ..first })
    }
}

pub fn text_until_nul(bytes: &[u8]) -> String {
    String::from_utf8_lossy(hiprofiler_ftrace_format::until_nul(bytes)).into_owned()
}
