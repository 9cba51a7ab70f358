//! The kernel's clocks, as they read outside any time namespace.

use std::time::Duration;

use hiprofiler_access::clock::Offsets;
pub use hiprofiler_access::clock::boot_ns;
use hiprofiler_htrace::Stamp;
use hiprofiler_protos::v1::ClockSnapshot;

/// The names that a plugin's `clock` may have, with Linux's numbers.
const NAMED: [(&str, libc::clockid_t); 9] = [
    ("realtime", libc::CLOCK_REALTIME),
    ("mono", libc::CLOCK_MONOTONIC),
    ("mono_raw", libc::CLOCK_MONOTONIC_RAW),
    ("realtime_coarse", libc::CLOCK_REALTIME_COARSE),
    ("mono_coarse", libc::CLOCK_MONOTONIC_COARSE),
    ("boot", libc::CLOCK_BOOTTIME),
    ("realtime_alarm", libc::CLOCK_REALTIME),
    ("boot_alarm", libc::CLOCK_BOOTTIME),
    ("tai", libc::CLOCK_TAI),
];

/// The clock that stamps a plugin's records.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct StampClock(libc::clockid_t);

impl StampClock {
    pub fn named(name: &str) -> Option<Self> {
        NAMED.iter().find(|(known, _)| *known == name).map(|&(_, id)| Self(id))
    }

    pub fn stamp(self) -> Stamp {
        Stamp { clock_id: self.0 as u32, time_ns: time_ns(self.0) }
    }
}

pub fn thread_cpu_time() -> Duration {
    Duration::from_nanos(time_ns(libc::CLOCK_THREAD_CPUTIME_ID))
}

pub fn snapshot() -> ClockSnapshot {
    read_all(time_ns)
}

pub fn resolutions() -> ClockSnapshot {
    read_all(|clock| read(libc::clock_getres, clock))
}

/// What the clocks read at the earlier boot time `boot_ns`, going by their present offsets.
pub fn snapshot_at(boot_ns: u64) -> ClockSnapshot {
    let now = snapshot();
    let back = |reading: u64| reading.saturating_sub(now.boot.saturating_sub(boot_ns));
    ClockSnapshot {
        boot: back(now.boot),
        real: back(now.real),
        real_coarse: back(now.real_coarse),
        monotonic: back(now.monotonic),
        monotonic_coarse: back(now.monotonic_coarse),
        monotonic_raw: back(now.monotonic_raw),
    }
}

type Reader = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> libc::c_int;

fn time_ns(clock: libc::clockid_t) -> u64 {
    let offset_ns = Offsets::own().of_clock(clock);
    read(libc::clock_gettime, clock).saturating_sub_signed(offset_ns)
}

fn read_all(read: fn(libc::clockid_t) -> u64) -> ClockSnapshot {
    let once = || {
        let clocks = ClockSnapshot {
            boot: read(libc::CLOCK_BOOTTIME),
            monotonic: read(libc::CLOCK_MONOTONIC),
            real: read(libc::CLOCK_REALTIME),
            monotonic_raw: read(libc::CLOCK_MONOTONIC_RAW),
            real_coarse: read(libc::CLOCK_REALTIME_COARSE),
            monotonic_coarse: read(libc::CLOCK_MONOTONIC_COARSE),
        };
        (read(libc::CLOCK_BOOTTIME) - clocks.boot, clocks)
    };
    // Being preempted between two readings would shift one clock against the others in the whole trace.
    [once(), once(), once()].into_iter().min_by_key(|&(took, _)| took).unwrap_or_default().1
}

fn read(reader: Reader, clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `reader` is `clock_gettime` or `clock_getres`, which write one `timespec` or nothing.
    unsafe { reader(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
