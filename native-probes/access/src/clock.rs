//! The clocks as the kernel stamps its events with them.
//!
//! A time namespace shifts the boot and monotonic clocks that its processes read, but not those of ftrace or perf. So
//! a trace is on the kernel's own, and every reading that goes into one is taken here.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

pub use rustix::time::ClockId;

use crate::task;

const SECOND_NS: i64 = 1_000_000_000;
/// The kernel's `PROC_TIME_INIT_INO`.
const FIRST_NAMESPACE: u64 = 0xefff_fffa;

static OWN: LazyLock<Offsets> = LazyLock::new(|| Offsets::of("thread-self").unwrap_or_default());

/// How far a process's clocks are ahead of the kernel's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Offsets {
    /// Of `CLOCK_BOOTTIME`.
    pub boot_ns: i64,
    /// Of the three monotonic clocks.
    pub monotonic_ns: i64,
}

impl Offsets {
    /// This process's.
    pub fn own() -> Self {
        *OWN
    }

    /// `None` once the process has gone, or on a kernel without time namespaces.
    pub fn of_process(pid: u32) -> Option<Self> {
        Self::of(pid).or_else(|| task::numbers_in(&format!("/proc/{pid}/task")).find_map(Self::of))
    }

    /// /proc gives the offsets of a task's future children, which are not its own once it has called `unshare`.
    fn of(task: impl Display) -> Option<Self> {
        let namespace = |task: &dyn Display, link: &str| {
            std::fs::metadata(format!("/proc/{task}/ns/{link}")).ok().map(|namespace| namespace.ino())
        };
        match namespace(&task, "time") {
            Some(FIRST_NAMESPACE) => Some(Self::default()),
            own if own == namespace(&task, "time_for_children") => {
                // A thread's own folder lacks the file.
                Self::read(task::Status::read(task)?.value("Pid")?)
            }
            own => {
                task::numbers_in("/proc").filter(|pid| namespace(pid, "time_for_children") == own).find_map(Self::read)
            }
        }
    }

    fn read(task: impl Display) -> Option<Self> {
        let text = task::read_text(task, "timens_offsets")?;
        let offset = |clock: &str| {
            let mut numbers = text.lines().find_map(|line| line.strip_prefix(clock))?.split_ascii_whitespace();
            let mut number = || numbers.next()?.parse::<i64>().ok();
            number()?.checked_mul(SECOND_NS)?.checked_add(number()?)
        };
        Some(Self { boot_ns: offset("boottime")?, monotonic_ns: offset("monotonic")? })
    }

    /// Of the clock that has this number in Linux.
    pub fn of_clock(self, number: i32) -> i64 {
        const MONOTONIC: [ClockId; 3] = [ClockId::Monotonic, ClockId::MonotonicRaw, ClockId::MonotonicCoarse];
        match number {
            _ if number == ClockId::Boottime as i32 => self.boot_ns,
            _ if MONOTONIC.iter().any(|&clock| number == clock as i32) => self.monotonic_ns,
            _ => 0,
        }
    }
}

/// What a clock reads outside any time namespace.
pub fn now_ns(clock: ClockId) -> u64 {
    let (offset_ns, time) = (OWN.of_clock(clock as i32), rustix::time::clock_gettime(clock));
    (time.tv_sec * SECOND_NS + time.tv_nsec - offset_ns) as u64
}

/// The time of a trace.
pub fn boot_ns() -> u64 {
    now_ns(ClockId::Boottime)
}

/// When a process started, to a tick, from the `starttime` that /proc shows to this process.
pub fn start_ns(start_ticks: u64) -> u64 {
    let tick_ns = SECOND_NS as u64 / rustix::param::clock_ticks_per_second();
    // For a process older than a clock that was set back, the kernel's sum has wrapped around.
    (start_ticks.wrapping_mul(tick_ns) as i64).wrapping_sub(OWN.boot_ns).max(0) as u64
}
