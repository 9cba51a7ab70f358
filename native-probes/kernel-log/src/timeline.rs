//! Moves the log's times onto boot time.
//!
//! The log is stamped with the scheduler's clock, which no system call reads. Taking that for CLOCK_MONOTONIC is
//! tempting and wrong: it has another origin and NTP does not steer it, so the two end up seconds apart. It does keep
//! pace with CLOCK_MONOTONIC_RAW, and a line is always read after it was written. So each read gives an upper bound on
//! the offset between those two, and the least bound so far is the estimate.

use hiprofiler_access::clock::{ClockId, now_ns};

use crate::Line;

/// Two clocks, read together.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    raw_ns: i64,
    boot_ns: i64,
}

impl Moment {
    pub fn now() -> Self {
        Self { raw_ns: now_ns(ClockId::MonotonicRaw) as i64, boot_ns: now_ns(ClockId::Boottime) as i64 }
    }
}

#[derive(Debug)]
pub(crate) struct Timeline {
    raw_minus_log_ns: i64,
    /// The last time given out. A better estimate must not put a later line before it.
    floor_ns: i64,
}

impl Timeline {
    pub fn new(opened: Moment) -> Self {
        Self { raw_minus_log_ns: i64::MAX, floor_ns: opened.boot_ns }
    }

    /// `now` is just after the lines were read.
    pub fn convert(&mut self, lines: &mut [Line], now: Moment) {
        let Some(latest_ns) = lines.iter().map(|line| line.time_ns as i64).max() else { return };
        self.raw_minus_log_ns = self.raw_minus_log_ns.min(now.raw_ns - latest_ns);
        for line in lines {
            let age_ns = now.raw_ns - (line.time_ns as i64 + self.raw_minus_log_ns);
            self.floor_ns = self.floor_ns.max(now.boot_ns - age_ns);
            line.time_ns = self.floor_ns as u64;
        }
    }
}

#[test]
fn one_prompt_read_corrects_the_later_slow_ones() {
    // The log's clock is 5,000 behind the raw one, and boot time is 100 ahead of that.
    let at = |raw_ns: i64| Moment { raw_ns, boot_ns: raw_ns + 100 };
    let mut timeline = Timeline::new(at(6000));
    let mut convert = |written: &[u64], read_at: i64| {
        let mut lines: Vec<_> = written.iter().map(|raw| Line { time_ns: raw - 5000, ..Line::default() }).collect();
        timeline.convert(&mut lines, at(read_at));
        lines.iter().map(|line| line.time_ns).collect::<Vec<_>>()
    };
    assert_eq!(convert(&[7000, 7010], 7050), [7140, 7150]);
    assert_eq!(convert(&[7020, 8000], 8002), [7150, 8102]);
    assert_eq!(convert(&[9000], 9900), [9102]);
}
