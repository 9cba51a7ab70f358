//! Reading and parsing /proc, shared by the built-in plugins.
//!
//! Parsers take bytes, since a process chooses its own name and the paths that it maps. Formats are those of the
//! kernel's Documentation/filesystems/proc.rst.

mod cpu_times;
mod reader;
mod records;
mod task;
pub mod text;

pub use cpu_times::{CpuTimes, MachineTimes, percent};
pub use reader::{Answer, Missing, Reader};
pub use records::{MAX_RECORD_BYTES, split_by_size, write_all_but_last};
pub use task::{TaskStat, process_name, unescape_name};

/// A clock's nanoseconds, as seconds and the nanoseconds that remain.
pub fn seconds_and_nanoseconds(time_ns: u64) -> (u64, u64) {
    (time_ns / 1_000_000_000, time_ns % 1_000_000_000)
}

/// The unit of the times in /proc.
#[derive(Debug, Clone, Copy)]
pub struct Tick {
    per_second: u64,
}

impl Tick {
    /// Asks the host.
    pub fn of_this_machine() -> Self {
        Self { per_second: hiprofiler_sdk::host::get_context().ticks_per_second.max(1).into() }
    }

    /// So many ticks, in milliseconds.
    pub fn to_ms(self, ticks: u64) -> i64 {
        (ticks * 1000 / self.per_second) as i64
    }
}
