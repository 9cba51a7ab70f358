//! The load of the machine, its cores, and one process's threads. docs/system-plugins.md lists each field's source.

mod frequencies;
mod target;

use hiprofiler_proc::{CpuTimes, MachineTimes, Reader, Tick, percent, seconds_and_nanoseconds};
use hiprofiler_sdk::{Plugin, Result, Wake, export_plugin, files, host, warn};

use frequencies::Frequencies;
use messages::{CpuConfig, CpuCoreUsageInfo, CpuData, CpuUsageInfo, SampleTimeStamp};
use target::Target;

hiprofiler_sdk::include_messages!();

struct Cpu {
    tick: Tick,
    reports_load: bool,
    target: Option<Target>,
    previous: Option<MachineTimes>,
    /// The machine's time in the last interval that had any.
    spent: CpuTimes,
    frequencies: Frequencies,
    reader: Reader,
}

impl Plugin for Cpu {
    type Config = CpuConfig;
    type Report = CpuData;

    fn start(config: CpuConfig) -> Result<Self> {
        let target = match (config.pid != 0).then(|| Target::find(config.pid, !config.skip_thread_cpu_info)) {
            Some(Err(error)) if config.report_process_info => {
                warn!("{error}");
                None
            }
            target => target.transpose()?,
        };
        Ok(Self {
            tick: Tick::of_this_machine(),
            reports_load: config.report_process_info || config.pid == 0,
            target,
            previous: None,
            spent: CpuTimes::default(),
            frequencies: Frequencies::default(),
            reader: Reader::default(),
        })
    }

    fn report(&mut self, _why: Wake) -> Result<Option<CpuData>> {
        let now = MachineTimes::read()?;
        let (tv_sec, tv_nsec) = seconds_and_nanoseconds(host::now().monotonic);
        let timestamp = Some(SampleTimeStamp { tv_sec, tv_nsec });
        let previous = self.previous.replace(now.clone());
        // The last sample may follow the one before within a tick, and must not show an idle machine for that.
        if let Some(spent) = previous.as_ref().map(|then| now.all.since(&then.all)).filter(|spent| spent.total() > 0) {
            self.spent = spent;
        }
        let (previous, tick) = (previous.unwrap_or_default(), self.tick);
        let mut usage = CpuUsageInfo {
            prev_system_cpu_time_ms: tick.to_ms(previous.all.busy()),
            prev_system_boot_time_ms: tick.to_ms(previous.all.total()),
            system_cpu_time_ms: tick.to_ms(now.all.busy()),
            system_boot_time_ms: tick.to_ms(now.all.total()),
            cores: now.cores.iter().map(|(&core, times)| self.core(core, times, &previous)).collect(),
            timestamp,
            ..CpuUsageInfo::default()
        };
        self.frequencies.fill(&mut usage.cores, &mut self.reader);
        let mut data = CpuData::default();
        if let Some(target) = &mut self.target {
            data.thread_info = target.sample(&mut usage, tick, &mut self.reader);
        }
        if self.reports_load {
            let spent = self.spent;
            data.process_num = files::process_ids()?.len() as i64;
            data.user_load = percent(spent.user + spent.nice, spent.total());
            data.sys_load = percent(spent.system, spent.total());
            data.total_load = percent(spent.busy(), spent.total());
        }
        // SmartPerf skips a record that lacks this.
        data.cpu_usage_info = Some(usage);
        Ok(Some(data))
    }
}

impl Cpu {
    fn core(&self, core: i32, times: &CpuTimes, previous: &MachineTimes) -> CpuCoreUsageInfo {
        let previous = previous.cores.get(&core).copied().unwrap_or_default();
        CpuCoreUsageInfo {
            cpu_core: core,
            prev_system_cpu_time_ms: self.tick.to_ms(previous.busy()),
            prev_system_boot_time_ms: self.tick.to_ms(previous.total()),
            system_cpu_time_ms: self.tick.to_ms(times.busy()),
            system_boot_time_ms: self.tick.to_ms(times.total()),
            ..CpuCoreUsageInfo::default()
        }
    }
}

export_plugin!(Cpu);
