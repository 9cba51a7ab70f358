//! The `cpu` lines of /proc/stat.

use std::collections::BTreeMap;

use crate::text;

/// Where one CPU's time went, or all CPUs' together, in ticks. A guest's time is part of `user` and `nice`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CpuTimes {
    /// In user mode.
    pub user: u64,
    /// In user mode, at a low priority.
    pub nice: u64,
    /// In the kernel, for a task.
    pub system: u64,
    /// Idle.
    pub idle: u64,
    /// Idle while a task waited for I/O.
    pub iowait: u64,
    /// In hard and soft interrupts.
    pub interrupts: u64,
    /// Taken by the hypervisor.
    pub steal: u64,
}

impl CpuTimes {
    /// All but the idle time.
    pub fn busy(&self) -> u64 {
        self.user + self.nice + self.system + self.interrupts + self.steal
    }

    /// All of it.
    pub fn total(&self) -> u64 {
        self.busy() + self.idle + self.iowait
    }

    /// The growth of each. The kernel's `iowait` can fall, which counts as none.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            user: self.user.saturating_sub(earlier.user),
            nice: self.nice.saturating_sub(earlier.nice),
            system: self.system.saturating_sub(earlier.system),
            idle: self.idle.saturating_sub(earlier.idle),
            iowait: self.iowait.saturating_sub(earlier.iowait),
            interrupts: self.interrupts.saturating_sub(earlier.interrupts),
            steal: self.steal.saturating_sub(earlier.steal),
        }
    }
}

/// The times of the machine since it booted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MachineTimes {
    /// The sum over all CPUs.
    pub all: CpuTimes,
    /// Each CPU that is online, by its number.
    pub cores: BTreeMap<i32, CpuTimes>,
}

impl MachineTimes {
    /// Reads /proc/stat.
    pub fn read() -> hiprofiler_sdk::Result<Self> {
        Ok(Self::parse(&hiprofiler_sdk::files::read("/proc/stat")?))
    }

    /// Parses the text of /proc/stat.
    pub fn parse(stat: &[u8]) -> Self {
        let mut machine = Self::default();
        for (core, columns) in text::lines(stat).map_while(|line| text::split_once(line.strip_prefix(b"cpu")?, b' ')) {
            let [user, nice, system, idle, iowait, irq, softirq, steal] = text::columns(columns);
            let times = CpuTimes { user, nice, system, idle, iowait, interrupts: irq + softirq, steal };
            match text::number(core) {
                Some(core) => _ = machine.cores.insert(core, times),
                None => machine.all = times,
            }
        }
        machine
    }
}

/// `part` as a percentage of `whole`, and at most 100: the two are seldom read at the same moment.
pub fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part.min(whole) as f64 / whole as f64 }
}

#[test]
fn cores_keep_their_numbers_when_one_is_offline() {
    let machine = MachineTimes::parse(b"cpu  1 2 4 8 16 32 64 128 9 9\ncpu0 1 0 0 0\ncpu2 0 0 0 8\nintr 5 cpu\n");
    assert_eq!((machine.all.busy(), machine.all.total(), machine.all.steal), (231, 255, 128));
    assert_eq!(machine.cores.iter().map(|(&core, times)| (core, times.total())).collect::<Vec<_>>(), [(0, 1), (2, 8)]);
}
