//! Times are on the boot clock inside the probe, and moved to and from other clocks at its edges.

use hiprofiler_access::ProbeError;
use hiprofiler_access::clock::ClockId;
pub use hiprofiler_access::clock::{boot_ns as boot_time_ns, now_ns as clock_ns};
use hiprofiler_contract::ftrace;
use hiprofiler_contract::markers::Clock;
use hiprofiler_ftrace_format::tables::CpuStatistics;
use hiprofiler_ftrace_probe::{Folder, Instance, Tracefs};
use rustix::fs::OFlags;

const READINGS: usize = 5;
/// tracefs prints microseconds.
const ROUNDING_NS: u64 = 500;

/// How far another clock is ahead of the boot clock. It moves only when a measurement rules the old figure out, since
/// jitter could put a slice's end before its begin.
#[derive(Debug, Default)]
pub struct Offset(i64);

impl Offset {
    pub fn ns(&self) -> i64 {
        self.0
    }

    /// Measures the clock of a trace buffer.
    pub fn follow_buffer(&mut self, buffer: &Folder) {
        self.update(ROUNDING_NS, || {
            let file = buffer.open_file("per_cpu/cpu0/stats", OFlags::RDONLY).ok()?;
            let mut text = [0; 512];
            let (before_ns, size, after_ns) = (boot_time_ns(), rustix::io::read(&file, &mut text), boot_time_ns());
            Some((before_ns, CpuStatistics::parse(str::from_utf8(&text[..size.ok()?]).ok()?).now_ns, after_ns))
        });
    }

    /// `read` gives the boot time, the other clock's, and the boot time again.
    fn update(&mut self, rounding_ns: u64, read: impl Fn() -> Option<(u64, u64, u64)>) {
        let best = (0..READINGS).filter_map(|_| read()).min_by_key(|(before, _, after)| after - before);
        if let Some((before_ns, other_ns, after_ns)) = best {
            let measured = other_ns.wrapping_sub(before_ns.midpoint(after_ns)) as i64;
            if measured.abs_diff(self.0) > (after_ns - before_ns).div_ceil(2) + rounding_ns {
                self.0 = measured;
            }
        }
    }
}

/// The clock that the caller asked for.
pub enum Output {
    Boot,
    Monotonic(Offset),
    /// Only tracefs can read the scheduler's clocks.
    OfInstance(Instance, Offset),
}

impl Output {
    pub fn new(clock: Clock) -> Result<Self, ProbeError> {
        Ok(match clock {
            Clock::Boot => Self::Boot,
            Clock::Monotonic => Self::Monotonic(Offset::default()),
            Clock::Global | Clock::Local => {
                let clock = if clock == Clock::Global { ftrace::Clock::Global } else { ftrace::Clock::Local };
                let instance = Instance::create(&Tracefs::open()?, clock)?;
                instance.write("buffer_size_kb", 1)?;
                Self::OfInstance(instance, Offset::default())
            }
        })
    }

    pub fn offset_ns(&mut self) -> i64 {
        match self {
            Self::Boot => 0,
            Self::Monotonic(offset) => {
                offset.update(0, || Some((boot_time_ns(), clock_ns(ClockId::Monotonic), boot_time_ns())));
                offset.ns()
            }
            Self::OfInstance(instance, offset) => {
                offset.follow_buffer(instance);
                offset.ns()
            }
        }
    }
}

#[test]
fn an_offset_ignores_jitter_and_follows_a_jump() {
    let mut offset = Offset::default();
    for (other_ns, expected) in [(5050, 4000), (5090, 4000), (5010, 4000), (250, -800)] {
        offset.update(0, || Some((1000, other_ns, 1100)));
        assert_eq!(offset.ns(), expected);
    }
}
