//! What a recording says of its machine, and what profiling can do there.

use std::fs;

use hiprofiler_contract::perf::Machine;
use hiprofiler_perf_abi as sys;

use crate::cpus;
use crate::events::Selector;
use crate::sampler::ask_for_user_stack;

/// This machine. What cannot be found out is empty.
pub fn machine() -> Machine {
    let value = |path: &str, keys: &[&str]| {
        let text = fs::read_to_string(path).ok()?;
        let (_, value) = text.lines().filter_map(|line| line.split_once(':')).find(|it| keys.contains(&it.0.trim()))?;
        Some(value.trim().to_owned())
    };
    Machine {
        hostname: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        cpu_description: value("/proc/cpuinfo", &["model name", "Hardware", "CPU part"]).unwrap_or_default(),
        cpus: cpus::present().len() as u32,
        online_cpus: cpus::online().len() as u32,
        memory_kib: memory_bytes() as u64 >> 10,
    }
}

pub fn memory_bytes() -> usize {
    let system = rustix::system::sysinfo();
    system.totalram as usize * system.mem_unit as usize
}

/// Those of simpleperf's feature names that hold for this process.
pub fn features() -> Vec<&'static str> {
    let works = |config, change: fn(&mut sys::perf_event_attr)| {
        let sampling = |attributes: &mut sys::perf_event_attr| {
            attributes.sample_period = 1_000_000;
            change(attributes);
        };
        Selector::software("", config).tried(sampling).is_ok()
    };
    let dwarf = works(sys::PERF_COUNT_SW_CPU_CLOCK, |attributes| ask_for_user_stack(attributes, 8));
    let off_cpu = works(sys::PERF_COUNT_SW_CONTEXT_SWITCHES, |attributes| attributes.set_context_switch(1));
    [("dwarf-based-call-graph", dwarf), ("trace-offcpu", off_cpu)]
        .into_iter()
        .filter(|it| it.1)
        .map(|it| it.0)
        .collect()
}
