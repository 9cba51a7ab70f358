//! The times of events. Where the kernel keeps time by the processor's counter, the hook reads that, which is cheaper
//! than the clock, and the conversion is done here.

use std::sync::LazyLock;

use rustix::time::ClockId;

use crate::clock_ns;

const SECOND_NS: u64 = 1_000_000_000;

/// The kernel chooses the counter only if it is steady, and the same on all CPUs.
pub fn is_counter_used() -> bool {
    static IS_USED: LazyLock<bool> = LazyLock::new(|| {
        let source = std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        cfg!(target_arch = "x86_64") && source.is_ok_and(|source| source == b"tsc\n")
    });
    *IS_USED
}

fn counter() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86_64 processor has this instruction.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    monotonic_ns: u64,
    real_ns: u64,
}

impl Reading {
    /// The quickest of a few, since this thread may be interrupted in the middle of one.
    fn take() -> Self {
        let once = |_| {
            let (monotonic_ns, ticks, real_ns) = (clock_ns(ClockId::Monotonic), counter(), clock_ns(ClockId::Realtime));
            (clock_ns(ClockId::Monotonic) - monotonic_ns, Self { ticks, monotonic_ns, real_ns })
        };
        (0..3).map(once).min_by_key(|&(took_ns, _)| took_ns).expect("there are three").1
    }
}

/// Gives one process's events their times of the real clock.
#[derive(Clone)]
pub struct Timeline {
    /// The reading that the counter's rate is measured from, and the latest.
    readings: Option<[Reading; 2]>,
    /// With 32 bits after the point.
    ns_per_tick: i64,
    latest_ns: u64,
}

impl Timeline {
    /// When the process is hooked, so that its events lie between two readings.
    pub fn new() -> Self {
        Self { readings: is_counter_used().then(|| [Reading::take(); 2]), ns_per_tick: 0, latest_ns: 0 }
    }

    /// Before each batch.
    pub fn calibrate(&mut self) {
        if self.readings.is_some() {
            self.calibrate_by(Reading::take());
        }
    }

    fn calibrate_by(&mut self, now: Reading) {
        let Some([since, latest]) = &mut self.readings else { return };
        let (ns, ticks) = (now.monotonic_ns - since.monotonic_ns, now.ticks.wrapping_sub(since.ticks));
        let slept_ns = now.real_ns.wrapping_sub(since.real_ns).abs_diff(ns);
        // A suspend may reset the counter, or leave it running while the monotonic clock stands.
        if slept_ns > SECOND_NS / 10 {
            *since = now;
        } else {
            self.ns_per_tick = ((u128::from(ns) << 32) / u128::from(ticks.max(1))) as i64;
        }
        *latest = now;
    }

    /// Readers sort by time, and must find an address released before it is used again. So times follow the ring's
    /// order, unless the clock was set back.
    #[inline(always)]
    pub fn time_of(&mut self, stamp: u64) -> u64 {
        let time_ns = self.readings.as_ref().map_or(stamp, |[_, latest]| {
            let ticks = stamp.wrapping_sub(latest.ticks).cast_signed();
            latest.real_ns.wrapping_add(((i128::from(ticks) * i128::from(self.ns_per_tick)) >> 32) as u64)
        });
        if self.latest_ns.wrapping_sub(time_ns) > SECOND_NS {
            self.latest_ns = time_ns;
        }
        self.latest_ns
    }
}

#[test]
fn ticks_become_times_that_keep_their_order_and_outlive_a_suspend() {
    let reading =
        |ticks, ms: u64, real_ms: u64| Reading { ticks, monotonic_ns: ms * 1_000_000, real_ns: real_ms * 1_000_000 };
    let mut timeline = Timeline { readings: Some([reading(0, 0, 5000); 2]), ns_per_tick: 0, latest_ns: 0 };
    timeline.calibrate_by(reading(2_000_000, 1, 5001));
    let times = [1000, 900, 1200].map(|ticks| timeline.time_of(ticks) - 5 * SECOND_NS);
    assert_eq!(times, [500, 500, 600]);
    timeline.calibrate_by(reading(4000, 2, 9000));
    assert_eq!(timeline.time_of(2000), 9 * SECOND_NS - 1000);
}
