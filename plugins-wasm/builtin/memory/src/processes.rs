//! The memory of each process, from its `status` and `smaps`.

use hiprofiler_proc::{MAX_RECORD_BYTES, Reader, process_name, split_by_size, text, unescape_name};
use hiprofiler_sdk::{ErrorKind, Result, files, info, warn};

use crate::messages::{MemoryConfig, ProcessMemoryInfo};
use crate::smaps;

pub struct Processes {
    all: bool,
    /// The config's `pid`s that still run. `None` when it has none that matter.
    chosen: Option<Vec<i32>>,
    /// Whether the entries go into the trace, and are not read only to name the owners of buffers.
    recorded: bool,
    /// The file that gives `smapinfo`.
    mappings_file: Option<&'static str>,
    summary: bool,
}

impl Processes {
    pub fn start(config: &MemoryConfig, for_buffers: bool) -> Result<Self> {
        let mappings_file = match (config.parse_smaps_rollup, config.report_smaps_mem_info) {
            (true, _) => Some("smaps_rollup"),
            (false, is_on) => is_on.then_some("smaps"),
        };
        let needs_pid = mappings_file.is_some() || config.report_app_mem_info;
        if needs_pid && config.pid.is_empty() {
            warn!("mappings and the app summary are recorded only for chosen processes: add `pid: N` to the config");
        }
        let wants_counters = config.report_sysmem_mem_info || config.report_sysmem_vmem_info;
        let is_all_there_is = !(config.report_process_tree || wants_counters);
        let uses_pids = config.report_process_mem_info || needs_pid || for_buffers || is_all_there_is;
        let chosen = (uses_pids && !config.pid.is_empty()).then(|| find(&config.pid, is_all_there_is)).transpose()?;
        Ok(Self {
            all: config.report_process_tree || (for_buffers && chosen.is_none()),
            recorded: config.report_process_tree || chosen.is_some(),
            chosen,
            mappings_file,
            summary: config.report_app_mem_info,
        })
    }

    pub fn is_on(&self) -> bool {
        self.all || self.chosen.as_ref().is_some_and(|chosen| !chosen.is_empty())
    }

    /// With no `pid` in the config, every process is.
    pub fn is_chosen(&self, pid: i32) -> bool {
        self.chosen.as_ref().is_none_or(|chosen| chosen.contains(&pid))
    }

    /// One entry for each process, by pid.
    pub fn sample(&mut self, reader: &mut Reader) -> Result<Vec<ProcessMemoryInfo>> {
        let pids = if self.all { files::process_ids()? } else { self.chosen.clone().unwrap_or_default() };
        let mut processes = Vec::with_capacity(pids.len());
        reader.read_each("/proc", &pids, &["cmdline", "status", "oom_score_adj"], |_, answers| {
            if let [Ok(cmdline), Ok(status), Ok(adjustment)] = answers {
                let oom_score_adj = text::number(adjustment).unwrap_or(0);
                processes.extend(parse(status, cmdline).map(|process| ProcessMemoryInfo { oom_score_adj, ..process }));
            }
        });
        // A pid that has gone is not asked for again: it may come to mean another process.
        if let Some(chosen) = &mut self.chosen {
            chosen.retain(|pid| {
                let runs = processes.binary_search_by_key(pid, |process| process.pid).is_ok();
                if !runs {
                    info!("process {pid} has exited");
                }
                runs
            });
        }
        Ok(processes)
    }

    /// The entries to record, with the mappings and summaries of the chosen ones. A process with more mappings than
    /// fit a record gets several entries.
    pub fn with_mappings(&self, processes: Vec<ProcessMemoryInfo>, reader: &mut Reader) -> Vec<ProcessMemoryInfo> {
        if !self.recorded {
            return Vec::new();
        }
        let Some(chosen) = &self.chosen else { return processes };
        let mut entries = Vec::with_capacity(processes.len());
        for mut process in processes {
            let pid = process.pid;
            let mut read = |name: &str| {
                let file = chosen.contains(&pid).then(|| files::read(&format!("/proc/{pid}/{name}")))?;
                Some(smaps::parse(&reader.check(name, file).ok()?)).filter(|mappings| !mappings.is_empty())
            };
            let mappings = self.mappings_file.and_then(&mut read);
            if self.summary && self.mappings_file == Some("smaps") {
                process.memsummary = mappings.as_deref().map(smaps::summarise);
            } else if self.summary {
                process.memsummary = read("smaps").as_deref().map(smaps::summarise);
            }
            let runs = split_by_size(mappings.unwrap_or_default(), MAX_RECORD_BYTES);
            entries.extend(runs.into_iter().map(|smapinfo| ProcessMemoryInfo { smapinfo, ..process.clone() }));
        }
        entries
    }
}

/// The processes that the ids name, in order. A thread's id stands for its process.
fn find(ids: &[i32], is_all_there_is: bool) -> Result<Vec<i32>> {
    let (mut pids, mut faults) = (Vec::new(), Vec::new());
    for &id in ids {
        match (id > 0).then(|| files::read(&format!("/proc/{id}/status"))) {
            Some(Ok(status)) => pids.extend(text::field(&status, "Tgid").and_then(text::number::<i32>)),
            Some(Err(error)) if error.kind != ErrorKind::NotFound => faults.push(error.message),
            _ => faults.push(format!("there is no process {id}: check `pid` in the config")),
        }
    }
    if pids.is_empty() && is_all_there_is {
        return Err(faults.join("; ").into());
    }
    for fault in faults {
        warn!("{fault}");
    }
    pids.sort_unstable();
    pids.dedup();
    Ok(pids)
}

/// A kernel thread or a zombie has no memory, and no lines about it.
fn parse(status: &[u8], cmdline: &[u8]) -> Option<ProcessMemoryInfo> {
    let mut process = ProcessMemoryInfo::default();
    for (key, value) in text::fields(status) {
        let kb = match key {
            b"Name" => {
                process.name = process_name(cmdline, &unescape_name(value));
                continue;
            }
            b"Tgid" => {
                process.pid = text::number(value)?;
                continue;
            }
            b"VmSize" => &mut process.vm_size_kb,
            b"VmRSS" => &mut process.vm_rss_kb,
            b"RssAnon" => &mut process.rss_anon_kb,
            b"RssFile" => &mut process.rss_file_kb,
            b"RssShmem" => &mut process.rss_shmem_kb,
            b"VmSwap" => &mut process.vm_swap_kb,
            b"VmLck" => &mut process.vm_locked_kb,
            b"VmHWM" => &mut process.vm_hwm_kb,
            b"PurgSum" => &mut process.purg_sum_kb,
            b"PurgPin" => &mut process.purg_pin_kb,
            // The half of the file that follows says nothing about memory.
            b"Threads" => break,
            _ => continue,
        };
        *kb = text::number(value)?;
    }
    // The kernel prints zero for a process that was reaped while the file was written.
    (process.pid > 0).then_some(process)
}

#[test]
fn a_name_cannot_forge_a_line_of_status() {
    let process = parse(b"Name:\tx\\nVmRSS: 9\nTgid:\t4\nVmSize:\t  12 kB\nThreads:\t1\n", b"").unwrap();
    let expected = ProcessMemoryInfo { pid: 4, name: "x\nVmRSS: 9".into(), vm_size_kb: 12, ..Default::default() };
    assert_eq!(process, expected);
}
