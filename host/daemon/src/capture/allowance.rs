//! A token bucket, for a plugin's output rate and its share of the CPU.

use std::time::{Duration, Instant};

#[derive(Debug)]
pub struct Allowance {
    per_second: f64,
    most: f64,
    left: f64,
    refilled: Instant,
}

impl Allowance {
    /// Begins full.
    pub fn new(per_second: f64, most: f64) -> Self {
        Self { per_second, most, left: most, refilled: Instant::now() }
    }

    /// When that is more than there was, returns how long it takes to earn the difference.
    pub fn spend(&mut self, amount: f64) -> Option<Duration> {
        self.spend_at(Instant::now(), amount)
    }

    fn spend_at(&mut self, now: Instant, amount: f64) -> Option<Duration> {
        let earned = (now - self.refilled).as_secs_f64() * self.per_second;
        self.left = (self.left + earned).min(self.most) - amount;
        self.refilled = now;
        (self.left < 0.0).then(|| Duration::from_secs_f64(-self.left / self.per_second))
    }
}

#[test]
fn idle_time_earns_no_more_than_one_burst() {
    let mut allowance = Allowance::new(10.0, 20.0);
    let later = Instant::now() + Duration::from_secs(3600);
    assert_eq!(allowance.spend_at(later, 20.0), None);
    assert_eq!(allowance.spend_at(later, 5.0), Some(Duration::from_millis(500)));
    assert_eq!(allowance.spend_at(later + Duration::from_secs(1), 5.0), None);
}
