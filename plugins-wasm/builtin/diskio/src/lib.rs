//! Reads and writes of the machine and of each block device. docs/system-plugins.md lists each field's source.

mod devices;

use hiprofiler_proc::{CpuTimes, MachineTimes, percent, seconds_and_nanoseconds, text};
use hiprofiler_sdk::{Plugin, Result, Wake, export_plugin, files, host};

use devices::Device;
use messages::diskio_config::IoReportType;
use messages::{CollectTimeStamp, CpuStats, DiskioConfig, DiskioData, StatsData};

hiprofiler_sdk::include_messages!();

/// Everything starts from zero, so the first sample's rates are those since boot, as iostat's are.
#[derive(Default)]
struct Diskio {
    report_type: IoReportType,
    time_ns: u64,
    paged_in_kb: i64,
    paged_out_kb: i64,
    cpus: MachineTimes,
    devices: Vec<Device>,
}

impl Plugin for Diskio {
    type Config = DiskioConfig;
    type Report = DiskioData;

    fn start(config: DiskioConfig) -> Result<Self> {
        Ok(Self { report_type: config.report_io_stats(), ..Self::default() })
    }

    fn report(&mut self, _why: Wake) -> Result<Option<DiskioData>> {
        let vmstat = files::read("/proc/vmstat")?;
        let time_ns = host::now().monotonic;
        let kb = |key| {
            let counter = text::counter(&vmstat, key).map(|kb| kb as i64);
            counter.ok_or("/proc/vmstat counts no I/O: this kernel was built without CONFIG_VM_EVENT_COUNTERS")
        };
        let seconds = time_ns.saturating_sub(self.time_ns) as f64 / 1e9;
        let data = DiskioData {
            prev_rd_sectors_kb: self.paged_in_kb,
            prev_wr_sectors_kb: self.paged_out_kb,
            prev_timestamp: Some(timestamp(self.time_ns)),
            rd_sectors_kb: kb("pgpgin")?,
            wr_sectors_kb: kb("pgpgout")?,
            timestamp: Some(timestamp(time_ns)),
            stats_data: (self.report_type != IoReportType::Unspecified).then(|| self.stats(seconds)).transpose()?,
        };
        (self.time_ns, self.paged_in_kb, self.paged_out_kb) = (time_ns, data.rd_sectors_kb, data.wr_sectors_kb);
        Ok(Some(data))
    }
}

impl Diskio {
    fn stats(&mut self, seconds: f64) -> Result<StatsData> {
        let cpus = MachineTimes::read()?;
        let mut stats = StatsData::default();
        stats.cpuinfo.push(cpu_stats("cpu".into(), cpus.all.since(&self.cpus.all)));
        for (core, times) in &cpus.cores {
            let previous = self.cpus.cores.get(core).copied().unwrap_or_default();
            stats.cpuinfo.push(cpu_stats(format!("cpu{core}"), times.since(&previous)));
        }
        let devices = devices::parse(&files::read("/proc/diskstats")?);
        // SmartPerf adds up `statsinfo`, where a partition would count a second time. /sys/block holds none.
        let disks = files::list("/sys/block").unwrap_or_default();
        for device in &devices {
            let previous = self.devices.binary_search_by(|other| other.name.cmp(&device.name));
            let interval = device.since(previous.ok().map(|index| &self.devices[index]), seconds);
            if disks.is_empty() || disks.binary_search(&device.name.replace('/', "!")).is_ok() {
                stats.statsinfo.push(interval.basic());
            }
            if self.report_type == IoReportType::IoReportEx {
                stats.estatsinfo.push(interval.extended());
            }
        }
        (self.cpus, self.devices) = (cpus, devices);
        self.devices.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(stats)
    }
}

fn cpu_stats(name: String, spent: CpuTimes) -> CpuStats {
    let share = |ticks| percent(ticks, spent.total());
    CpuStats {
        name,
        cpu_user: share(spent.user),
        cpu_nice: share(spent.nice),
        cpu_sys: share(spent.system + spent.interrupts),
        cpu_idle: share(spent.idle),
        cpu_iowait: share(spent.iowait),
        cpu_steal: share(spent.steal),
    }
}

fn timestamp(time_ns: u64) -> CollectTimeStamp {
    let (tv_sec, tv_nsec) = seconds_and_nanoseconds(time_ns);
    CollectTimeStamp { tv_sec, tv_nsec }
}

export_plugin!(Diskio);

#[test]
fn steal_is_the_eighth_column_and_not_the_interrupts() {
    let stats = cpu_stats("cpu".into(), MachineTimes::parse(b"cpu  10 0 5 40 0 20 10 15\n").all);
    assert_eq!((stats.cpu_user, stats.cpu_sys, stats.cpu_idle, stats.cpu_steal), (10.0, 35.0, 40.0, 15.0));
}
