//! Every process, with its CPU time, I/O and proportional memory. docs/system-plugins.md lists each field's source.

use std::collections::BTreeMap;

use hiprofiler_proc::{
    CpuTimes, MachineTimes, Missing, Reader, TaskStat, Tick, percent, process_name, text, write_all_but_last,
};
use hiprofiler_sdk::{Plugin, Result, Wake, export_plugin, files};

use messages::{CpuInfo, DiskioInfo, ProcessConfig, ProcessData, ProcessInfo, PssInfo};

hiprofiler_sdk::include_messages!();

struct Processes {
    config: ProcessConfig,
    tick: Tick,
    usage: Usage,
    reader: Reader,
}

impl Plugin for Processes {
    type Config = ProcessConfig;
    type Report = ProcessData;

    fn start(mut config: ProcessConfig) -> Result<Self> {
        config.report_cpu |= config == ProcessConfig::default();
        Ok(Self { config, tick: Tick::of_this_machine(), usage: Usage::default(), reader: Reader::default() })
    }

    fn report(&mut self, _why: Wake) -> Result<Option<ProcessData>> {
        let ProcessConfig { report_cpu, report_diskio, report_pss, .. } = self.config;
        let wanted = [("io", report_diskio), ("smaps_rollup", report_pss), ("cmdline", true), ("status", true)];
        let names: Vec<&str> =
            wanted.iter().filter(|(_, is_on)| *is_on).map(|(name, _)| *name).chain(["stat"]).collect();
        if report_cpu {
            self.usage.begin_sample(MachineTimes::read()?.all);
        }
        let (mut processes, mut kernel_lacks_io) = (Vec::new(), false);
        self.reader.read_each("/proc", &files::process_ids()?, &names, |pid, answers| {
            let [optional @ .., Ok(cmdline), Ok(status), Ok(stat)] = answers else { return };
            let uid = text::field(status, "Uid").and_then(text::number::<u32>);
            // A process that is being reaped has no threads, and the kernel prints zeros for it.
            let (Some(uid), Some(stat)) = (uid, TaskStat::parse(stat).filter(|stat| stat.threads > 0)) else { return };
            let io = optional.first().filter(|_| report_diskio);
            kernel_lacks_io |= matches!(io, Some(Err(Missing::NotFound)));
            processes.push(ProcessInfo {
                pid,
                name: process_name(cmdline, stat.name),
                ppid: stat.parent,
                uid: uid as i32,
                cpuinfo: report_cpu.then(|| CpuInfo {
                    cpu_usage: self.usage.of((pid, stat.start_ticks), stat.cpu_ticks),
                    thread_sum: stat.threads,
                    cpu_time_ms: self.tick.to_ms(stat.cpu_ticks) as u64,
                }),
                pssinfo: optional.last().filter(|_| report_pss).and_then(|rollup| parse_pss(rollup.as_ref().ok()?)),
                diskinfo: io.and_then(|io| parse_io(io.as_ref().ok()?)),
            });
        });
        if kernel_lacks_io && processes.iter().all(|process| process.diskinfo.is_none()) {
            self.reader.warn_once("ignoring report_diskio: this kernel was built without CONFIG_TASK_IO_ACCOUNTING");
        }
        let record = |processesinfo| ProcessData { processesinfo };
        Ok(Some(record(write_all_but_last(processes, record))))
    }
}

fn parse_pss(rollup: &[u8]) -> Option<PssInfo> {
    text::counter(rollup, "Pss").map(|kb| PssInfo { pss_info: kb.try_into().unwrap_or(i32::MAX) })
}

fn parse_io(io: &[u8]) -> Option<DiskioInfo> {
    let counter = |key| text::counter(io, key);
    Some(DiskioInfo {
        rchar: counter("rchar")?,
        wchar: counter("wchar")?,
        syscr: counter("syscr")?,
        syscw: counter("syscw")?,
        rbytes: counter("read_bytes")?,
        wbytes: counter("write_bytes")?,
        cancelled_wbytes: counter("cancelled_write_bytes")?,
    })
}

/// A pid and a start time.
type Identity = (i32, u64);

/// Each process's share of the machine's time since the last sample, or at first since boot.
#[derive(Default)]
struct Usage {
    machine: CpuTimes,
    elapsed_ticks: u64,
    /// Each process's ticks and share, in the last sample and in this one.
    previous: BTreeMap<Identity, (u64, f64)>,
    current: BTreeMap<Identity, (u64, f64)>,
}

impl Usage {
    fn begin_sample(&mut self, machine: CpuTimes) {
        self.elapsed_ticks = machine.since(&self.machine).total();
        self.machine = machine;
        self.previous = std::mem::take(&mut self.current);
    }

    fn of(&mut self, process: Identity, ticks: u64) -> f64 {
        let previous = self.previous.get(&process).copied().unwrap_or_default();
        let current = match self.elapsed_ticks {
            // The last sample may follow the one before within a tick.
            0 => previous,
            elapsed => (ticks, percent(ticks.saturating_sub(previous.0), elapsed)),
        };
        self.current.insert(process, current);
        current.1
    }
}

export_plugin!(Processes);

#[test]
fn a_reused_pid_starts_from_nothing_and_an_empty_interval_changes_nothing() {
    let mut usage = Usage::default();
    let mut sample = |idle: u64, process: Identity, ticks: u64| {
        usage.begin_sample(CpuTimes { idle, ..CpuTimes::default() });
        usage.of(process, ticks)
    };
    assert_eq!(sample(1000, (7, 1), 500), 50.0);
    assert_eq!(sample(1200, (7, 1), 520), 10.0);
    assert_eq!(sample(1200, (7, 1), 520), 10.0);
    assert_eq!(sample(1400, (7, 1300), 40), 20.0);
}
