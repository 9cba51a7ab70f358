//! Reads and writes of the machine and of each block device. docs/system-plugins.md lists each field's source.

mod devices;
mod stacking;

use hiprofiler_proc::{CpuTimes, MachineTimes, percent, seconds_and_nanoseconds, text};
use hiprofiler_sdk::{Plugin, Result, Wake, export_plugin, files, host};

use devices::{Device, Interval};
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
    /// What /proc/vmstat has counted a second time during the capture: kB read, and kB written.
    doubled_kb: [f64; 2],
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
        let wants_stats = self.report_type != IoReportType::Unspecified;
        let diskstats =
            files::read("/proc/diskstats").or_else(|error| if wants_stats { Err(error) } else { Ok(Vec::new()) })?;
        let mut devices = devices::parse(&diskstats);
        let vmstat = files::read("/proc/vmstat")?;
        let time_ns = host::now().monotonic;
        let kb = |key| {
            let counter = text::counter(&vmstat, key).map(|kb| kb as i64);
            counter.ok_or("/proc/vmstat counts no I/O: this kernel was built without CONFIG_VM_EVENT_COUNTERS")
        };
        let seconds = time_ns.saturating_sub(self.time_ns) as f64 / 1e9;
        for device in devices.iter().filter(|device| self.time_ns > 0 && stacking::is_on_file_system(&device.name)) {
            let [read, written] = self.interval(device, seconds).kb();
            self.doubled_kb = [self.doubled_kb[0] + read, self.doubled_kb[1] + written];
        }
        let data = DiskioData {
            prev_rd_sectors_kb: self.paged_in_kb,
            prev_wr_sectors_kb: self.paged_out_kb,
            prev_timestamp: Some(timestamp(self.time_ns)),
            // /proc/vmstat counts a request as it begins, and a device as it ends, perhaps a sample later.
            rd_sectors_kb: (kb("pgpgin")? - self.doubled_kb[0] as i64).max(self.paged_in_kb),
            wr_sectors_kb: (kb("pgpgout")? - self.doubled_kb[1] as i64).max(self.paged_out_kb),
            timestamp: Some(timestamp(time_ns)),
            stats_data: wants_stats.then(|| self.stats(&devices, seconds)).transpose()?,
        };
        (self.time_ns, self.paged_in_kb, self.paged_out_kb) = (time_ns, data.rd_sectors_kb, data.wr_sectors_kb);
        devices.sort_by(|a, b| a.name.cmp(&b.name));
        self.devices = devices;
        Ok(Some(data))
    }
}

impl Diskio {
    fn interval<'a>(&self, device: &'a Device, seconds: f64) -> Interval<'a> {
        let previous = self.devices.binary_search_by(|other| other.name.cmp(&device.name));
        device.since(previous.ok().map(|index| &self.devices[index]), seconds)
    }

    fn stats(&mut self, devices: &[Device], seconds: f64) -> Result<StatsData> {
        let cpus = MachineTimes::read()?;
        let mut stats = StatsData::default();
        stats.cpuinfo.push(cpu_stats("cpu".into(), cpus.all.since(&self.cpus.all)));
        for (core, times) in &cpus.cores {
            let previous = self.cpus.cores.get(core).copied().unwrap_or_default();
            stats.cpuinfo.push(cpu_stats(format!("cpu{core}"), times.since(&previous)));
        }
        // Readers add up `statsinfo`.
        let is_bottom = stacking::bottom_test(devices);
        for device in devices {
            let interval = self.interval(device, seconds);
            if is_bottom(&device.name) {
                stats.statsinfo.push(interval.basic());
            }
            if self.report_type == IoReportType::IoReportEx {
                stats.estatsinfo.push(interval.extended());
            }
        }
        self.cpus = cpus;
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
