//! What the agent and its daemon cost, and the rate that keeps that within the budget.

use std::collections::{BTreeMap, BTreeSet};

use hiprofiler_access::{group, task};

/// The share of the budget that a new rate aims at.
const AIM: f64 = 0.7;
/// How many periods in a row must be too dear, or cheap, for the rate to change.
const PERIODS_OVER: u32 = 2;
const PERIODS_UNDER: u32 = 8;
const MOST_PERIODS_UNDER: u32 = 512;

/// Follows the processes under some roots.
#[derive(Default)]
pub struct Meter {
    /// Of every process, so that only new ones are read.
    parents: BTreeMap<u32, u32>,
    ticks: u64,
}

pub struct Cost {
    /// Since the last reading.
    pub cpu_seconds: f64,
    pub private_bytes: u64,
}

impl Meter {
    pub fn read(&mut self, roots: impl IntoIterator<Item = u32>) -> Cost {
        let parent = |pid| self.parents.get(&pid).copied().or_else(|| group::parent_of(pid)).unwrap_or(0);
        self.parents = task::numbers_in("/proc").map(|pid| (pid, parent(pid))).collect();
        let mut ours = BTreeSet::from_iter(roots);
        // The agent, its daemon, and that one's workers and helpers.
        for _ in 0..2 {
            ours.extend(Vec::from_iter(self.parents.iter().filter(|(_, it)| ours.contains(it)).map(|(&pid, _)| pid)));
        }
        let (mut ticks, mut private_bytes) = (0, 0);
        for process in ours.into_iter().filter_map(|pid| procfs::process::Process::new(pid.cast_signed()).ok()) {
            ticks += process.stat().map_or(0, |it| it.utime + it.stime + (it.cutime + it.cstime).cast_unsigned());
            private_bytes +=
                process.statm().map_or(0, |it| it.resident.saturating_sub(it.shared)) * procfs::page_size();
        }
        let spent = ticks.saturating_sub(std::mem::replace(&mut self.ticks, ticks));
        Cost { cpu_seconds: spent as f64 / procfs::ticks_per_second() as f64, private_bytes }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    pub hertz: u32,
    pub has_off_cpu: bool,
}

pub struct Governor {
    pub wanted: Rate,
    pub rate: Rate,
    /// The least share of the budget in the present run of dear periods, and how long that and a run of cheap ones are.
    least_share: f64,
    over: u32,
    under: u32,
    /// It doubles whenever a rise had to be taken back.
    patience: u32,
    has_risen: bool,
}

impl Governor {
    pub fn new(wanted: Rate) -> Self {
        Self {
            wanted,
            rate: wanted,
            least_share: f64::MAX,
            over: 0,
            under: 0,
            patience: PERIODS_UNDER,
            has_risen: false,
        }
    }

    /// Takes the share of the budget that a period has cost. Returns whether the rate has changed.
    pub fn follow(&mut self, share: f64) -> bool {
        let (before, hertz) = (self.rate, self.rate.hertz);
        (self.over, self.least_share) =
            if share > 1.0 { (self.over + 1, self.least_share.min(share)) } else { (0, f64::MAX) };
        self.under = if share < AIM / 2.0 { self.under + 1 } else { 0 };
        if self.over >= PERIODS_OVER {
            // Every switch is recorded whatever the rate, so time off the CPU can only be left out.
            self.rate.has_off_cpu &= hertz > 1;
            // By steps, since the cost may be that of one large new binary.
            self.rate.hertz = ((f64::from(hertz) * AIM / self.least_share) as u32).max(hertz / 4).max(1).min(hertz);
            if std::mem::take(&mut self.has_risen) {
                self.patience = (2 * self.patience).min(MOST_PERIODS_UNDER);
            }
        } else if self.under >= self.patience && before != self.wanted {
            self.rate.hertz = (2 * hertz).min(self.wanted.hertz);
            self.rate.has_off_cpu |= self.wanted.has_off_cpu && hertz == self.wanted.hertz;
            self.has_risen = true;
        } else {
            return false;
        }
        (self.over, self.under, self.least_share) = (0, 0, f64::MAX);
        self.rate != before
    }
}

#[test]
fn the_rate_falls_until_the_cost_fits_ignores_one_dear_period_and_recovers() {
    let wanted = Rate { hertz: 19, has_off_cpu: true };
    let mut governor = Governor::new(wanted);
    let mut run = |periods, cost: &dyn Fn(Rate) -> f64| {
        (0..periods).for_each(|_| _ = governor.follow(cost(governor.rate)));
        governor.rate
    };
    assert_eq!(run(1, &|_| 50.0), wanted);
    assert_eq!(run(1, &|_| 0.5), wanted);
    assert_eq!(run(100, &|rate| f64::from(rate.hertz) / 10.0), Rate { hertz: 7, has_off_cpu: true });
    assert_eq!(run(4, &|rate| if rate.has_off_cpu { 9.0 } else { 0.1 }), Rate { hertz: 1, has_off_cpu: false });
    assert_eq!(run(100, &|_| 0.1), wanted);
}
