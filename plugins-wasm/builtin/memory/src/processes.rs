//! The memory of each process, from its `status` and `smaps`.

use std::collections::BTreeSet;

use hiprofiler_proc::{MAX_RECORD_BYTES, Missing, Reader, process_name, split_by_size, text, unescape_name};
use hiprofiler_sdk::{Result, files, warn};

use crate::chosen::Chosen;
use crate::messages::{MemoryConfig, ProcessMemoryInfo};
use crate::smaps;

/// The first argument of the process that `record` holds until it may become the command. Its memory is ours.
const LAUNCHER_FLAG: &[u8] = b"--internal-launcher";

pub struct Processes {
    all: bool,
    /// `None` when the config has none that matter.
    chosen: Option<Chosen>,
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
        if needs_pid && config.pid.is_empty() && config.process_name.is_empty() && !config.follow_target {
            warn!("mappings and the app summary are recorded only for chosen processes: add `pid: N` to the config");
        }
        let wants_counters = config.report_sysmem_mem_info || config.report_sysmem_vmem_info;
        let is_all_there_is = !(config.report_process_tree || wants_counters);
        let uses_pids = config.report_process_mem_info || needs_pid || for_buffers || is_all_there_is;
        let chosen = if uses_pids { Chosen::start(config, is_all_there_is)? } else { None };
        Ok(Self {
            all: config.report_process_tree || (for_buffers && chosen.is_none()),
            recorded: config.report_process_tree || chosen.is_some(),
            chosen,
            mappings_file,
            summary: config.report_app_mem_info,
        })
    }

    pub fn is_on(&self) -> bool {
        self.all || self.chosen.as_ref().is_some_and(Chosen::could_have_any)
    }

    /// With no `pid` in the config, every process is.
    pub fn is_chosen(&self, pid: i32) -> bool {
        self.chosen.as_ref().is_none_or(|chosen| chosen.pids.contains(&pid))
    }

    pub fn warn_of_unmet_names(&self) {
        self.chosen.iter().for_each(Chosen::warn_of_unmet_names);
    }

    /// One entry for each process, by pid.
    pub fn sample(&mut self, reader: &mut Reader) -> Result<Vec<ProcessMemoryInfo>> {
        self.chosen.iter_mut().try_for_each(|chosen| chosen.search(reader))?;
        let chosen = self.chosen.iter().flat_map(|chosen| chosen.pids.iter().copied());
        let pids = if self.all { files::process_ids()? } else { chosen.collect() };
        let (mut processes, mut running) = (Vec::with_capacity(pids.len()), BTreeSet::new());
        reader.read_each("/proc", &pids, &["cmdline", "status", "oom_score_adj"], |pid, answers| {
            running.extend((self.chosen.is_some() && !answers.contains(&Err(Missing::NotFound))).then_some(pid));
            if let [Ok(cmdline), Ok(status), Ok(adjustment)] = answers
                && cmdline.split(|&byte| byte == 0).nth(1) != Some(LAUNCHER_FLAG)
            {
                let oom_score_adj = text::number(adjustment).unwrap_or(0);
                processes.extend(parse(status, cmdline).map(|process| ProcessMemoryInfo { oom_score_adj, ..process }));
            }
        });
        self.chosen.iter_mut().for_each(|chosen| chosen.keep(&running));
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
                let file = chosen.pids.contains(&pid).then(|| files::read(&format!("/proc/{pid}/{name}")))?;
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
