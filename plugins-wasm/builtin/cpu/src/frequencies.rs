//! Each core's frequency, from cpufreq. Most virtual machines have none.

use std::collections::BTreeMap;

use hiprofiler_proc::{Reader, text};
use hiprofiler_sdk::files;

use crate::messages::{CpuCoreFrequency, CpuCoreUsageInfo};

/// The favoured cores of a processor whose cores are all alike boost a few percent higher than the others.
const LITTLE_BELOW_PERCENT: i64 = 90;

#[derive(Default)]
pub struct Frequencies {
    /// The lowest and highest frequency in kHz of each core seen so far, which do not change.
    ranges: BTreeMap<i32, Option<(i32, i32)>>,
}

impl Frequencies {
    pub fn fill(&mut self, cores: &mut [CpuCoreUsageInfo], reader: &mut Reader) {
        let path = |core: i32, name: &str| format!("/sys/devices/system/cpu/cpu{core}/cpufreq/{name}");
        let mut khz = |file| text::number::<i32>(&reader.check::<Vec<u8>>("cpufreq", file).ok()?);
        for core in cores.iter().map(|core| core.cpu_core) {
            let mut read = |name| khz(files::read(&path(core, name)));
            self.ranges.entry(core).or_insert_with(|| Some((read("cpuinfo_min_freq")?, read("cpuinfo_max_freq")?)));
        }
        let fastest = self.ranges.values().flatten().map(|&(_, highest)| highest).max().unwrap_or(0);
        let scaled: Vec<_> = cores.iter_mut().filter_map(|core| Some((self.ranges[&core.cpu_core]?, core))).collect();
        // Not `cpuinfo_cur_freq`, which needs root and asks the hardware.
        let paths: Vec<String> = scaled.iter().map(|(_, core)| path(core.cpu_core, "scaling_cur_freq")).collect();
        for (((min_frequency_khz, max_frequency_khz), core), file) in scaled.into_iter().zip(files::read_each(&paths)) {
            let cur_frequency_khz = khz(file).unwrap_or(0);
            core.frequency = Some(CpuCoreFrequency { min_frequency_khz, max_frequency_khz, cur_frequency_khz });
            core.is_little_core = i64::from(max_frequency_khz) * 100 < i64::from(fastest) * LITTLE_BELOW_PERCENT;
        }
    }
}
