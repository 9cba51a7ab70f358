//! Brings the other clocks onto boot time.

use hiprofiler_htrace::{Clocks, Stamp};

/// A stamp as `CLOCK_BOOTTIME`. `None` when `clocks` has no reading of the stamp's clock.
pub fn boot_time(stamp: Stamp, clocks: &Clocks) -> Option<i64> {
    let reading = match stamp.clock_id {
        0 | 8 | 11 => clocks.real,
        1 => clocks.monotonic,
        4 => clocks.monotonic_raw,
        5 => clocks.real_coarse,
        6 => clocks.monotonic_coarse,
        7 | 9 => return i64::try_from(stamp.time_ns).ok(),
        _ => return None,
    };
    if reading == 0 || clocks.boot == 0 {
        return None;
    }
    i64::try_from(i128::from(stamp.time_ns) - i128::from(reading) + i128::from(clocks.boot)).ok()
}
