//! One event's count at one place, and how such counts add up.

use hiprofiler_access::ProbeError;

use crate::Result;
use crate::kernel::Descriptor;

/// The count, the time for which it was wanted, and the time for which it ran.
pub type Reading = [u64; 3];

#[derive(Debug, Default)]
pub struct Tally {
    /// One, or for a thread on mixed cores one for each CPU that has the event.
    pub parts: Vec<Descriptor>,
    /// They count nothing, and run while the thread is on a CPU that lacks the event.
    pub stand_ins: Vec<Descriptor>,
    /// Of the parts that have been closed.
    earlier: Option<Reading>,
}

impl Tally {
    /// `None` where nothing was ever counted.
    pub fn read(&self) -> Result<Option<Reading>> {
        let read = |all: &[Descriptor]| -> Result<Vec<Reading>> {
            all.iter().map(|it| it.read().map_err(|errno| ProbeError::from_io("read a counter", errno))).collect()
        };
        let (parts, stand_ins) = (read(&self.parts)?, read(&self.stand_ins)?);
        let sum = |readings: &[Reading], index: usize| readings.iter().map(|reading| reading[index]).sum::<u64>();
        // Each part is wanted wherever the thread runs, and runs only on its own CPU.
        let Some(anywhere) = parts.iter().map(|reading| reading[1]).max() else { return Ok(self.earlier) };
        let (count, running) = (sum(&parts, 0), sum(&parts, 2));
        let live = [count, anywhere.saturating_sub(sum(&stand_ins, 2)).max(running), running];
        Ok(Some(std::array::from_fn(|index| live[index] + self.earlier.map_or(0, |earlier| earlier[index]))))
    }

    /// Stops counting, and keeps the count.
    pub fn retire(&mut self) -> Result<()> {
        *self = Self { earlier: self.read()?, ..Self::default() };
        Ok(())
    }
}

/// The estimate and the coverage.
pub fn scaled(readings: &[Reading]) -> (Option<u64>, f64) {
    let sum = |index: usize| readings.iter().map(|reading| u128::from(reading[index])).sum::<u128>();
    let ran = readings.iter().map(|reading| reading.map(u128::from)).filter(|&[_, _, running]| running > 0);
    let (estimate, enabled_where_it_ran) = ran
        .fold((0, 0), |(total, time), [count, enabled, running]| (total + count * enabled / running, time + enabled));
    match sum(1) {
        _ if readings.is_empty() => (None, 0.0),
        // The target never ran, so zero is the truth.
        0 => (Some(0), 1.0),
        _ if enabled_where_it_ran == 0 => (None, 0.0),
        enabled => {
            let whole = estimate.saturating_mul(enabled) / enabled_where_it_ran;
            (Some(whole.try_into().unwrap_or(u64::MAX)), sum(2) as f64 / enabled as f64)
        }
    }
}

#[test]
fn a_multiplexed_count_is_scaled_and_one_that_never_ran_is_not_zero() {
    assert_eq!(scaled(&[[100, 40, 10], [7, 60, 60]]), (Some(407), 0.7));
    assert_eq!(scaled(&[[100, 50, 50], [0, 50, 0]]), (Some(200), 0.5));
    assert_eq!(scaled(&[[0, 40, 0]]), (None, 0.0));
    assert_eq!(scaled(&[[0, 0, 0]]), (Some(0), 1.0));
    assert_eq!(scaled(&[]), (None, 0.0));
}
