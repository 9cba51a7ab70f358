//! Turns `--sched`, `--markers`, `--memory` and `--plugin` into the config that a user would have written.

use std::fmt::Write;

use anyhow::{Context, Result, bail};
use hiprofiler_protos::upstream::{CreateSessionRequest, ProfilerPluginConfig};
use prost_reflect::MessageDescriptor;

use super::sampling::Sampling;
use crate::client::{Client, config_type};
use crate::messages;

/// Wakings name the waker, and the task events keep names right through fork, exec and exit.
const SCHED_EVENTS: [&str; 9] = [
    "sched/sched_switch",
    "sched/sched_waking",
    "sched/sched_wakeup",
    "sched/sched_wakeup_new",
    "sched/sched_process_exec",
    "sched/sched_process_exit",
    "sched/sched_process_free",
    "task/task_newtask",
    "task/task_rename",
];
/// Their probes wake them. With an interval too, each tick that they missed would be reported as a lost sample.
const NOT_POLLED: [&str; 3] = ["ftrace-plugin", "hiperf-plugin", "nativehook"];
const FTRACE_BUFFER_KB: u32 = 8192;
const MEMINFO_COUNTERS: &str = "PMEM_MEM_TOTAL, PMEM_MEM_FREE, PMEM_MEM_AVAILABLE, PMEM_BUFFERS, PMEM_CACHED, \
    PMEM_ACTIVE, PMEM_INACTIVE, PMEM_SWAP_TOTAL, PMEM_SWAP_FREE, PMEM_DIRTY, PMEM_ANON_PAGES, PMEM_MAPPED, \
    PMEM_SHMEM, PMEM_SLAB, PMEM_KERNEL_STACK, PMEM_PAGE_TABLES";
const VMSTAT_COUNTERS: &str = "VMEMINFO_PGFAULT, VMEMINFO_PGMAJFAULT, VMEMINFO_PSWPIN, VMEMINFO_PSWPOUT";

#[derive(clap::Args)]
pub struct Sources {
    #[command(flatten)]
    sampling: Sampling,
    /// All that explains a late frame: --sched, --markers, -g and --trace-offcpu
    #[arg(long)]
    frames: bool,
    /// Context switches, wake-ups, and the births, renames and deaths of threads
    #[arg(long)]
    sched: bool,
    /// The slices and counters that apps mark
    #[arg(long)]
    markers: bool,
    /// The memory of the system and of the processes
    #[arg(long)]
    memory: bool,
    #[command(flatten)]
    pub heap: super::heap::Heap,
    /// A plugin, with its config as it would stand inside config_data { }. Repeat it for several
    #[arg(long, value_name = "NAME[:CONFIG_TEXT]")]
    plugin: Vec<String>,
    /// The time between two samples of the polled plugins [default: each plugin's own, usually 1000]
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u32).range(1..))]
    interval: Option<u32>,
}

/// The processes to record. With none named, all of them.
pub struct Subject {
    pub pids: Vec<i32>,
    /// The only threads of theirs to sample.
    pub tids: Vec<u32>,
    pub app: Option<String>,
    /// Whether the one pid is held before its `exec`.
    pub is_launched: bool,
}

impl Sources {
    /// The CPU is sampled when nothing else is named.
    pub fn samples(&self) -> bool {
        let any = self.sched || self.markers || self.memory || self.heap.is_wanted() || !self.plugin.is_empty();
        self.sampling.is_asked_for() || self.frames || !any
    }

    pub async fn to_request(&self, subject: &Subject, client: &mut Client) -> Result<CreateSessionRequest> {
        let texts = self.config_texts(subject)?;
        let plugins = client.plugins(texts.iter().map(|(name, _)| name.clone()).collect()).await?;
        let mut configs: Vec<ProfilerPluginConfig> = Vec::new();
        for (name, text) in texts {
            let data = config_type(&plugins, &name)
                .map(|message| encode(&name, &text, &message))
                .transpose()?
                .unwrap_or_default();
            match configs.iter_mut().find(|config| config.name == name) {
                // Joined encodings merge, so `--plugin ftrace-plugin:...` adds to `--sched`.
                Some(config) => config.config_data = [&config.config_data[..], &data].concat().into(),
                None => configs.push(ProfilerPluginConfig {
                    sample_interval: self.interval.filter(|_| !NOT_POLLED.contains(&name.as_str())).unwrap_or(0),
                    name,
                    config_data: data.into(),
                    ..ProfilerPluginConfig::default()
                }),
            }
        }
        Ok(CreateSessionRequest { request_id: 1, session_config: None, plugin_configs: configs })
    }

    fn config_texts(&self, subject: &Subject) -> Result<Vec<(String, String)>> {
        let mut texts = Vec::new();
        if self.samples() {
            texts.push(("hiperf-plugin".to_owned(), self.sampling.config(subject, self.frames)?));
        }
        if self.sched || self.markers || self.frames {
            texts.push(("ftrace-plugin".to_owned(), self.ftrace_config(subject)?));
        }
        if self.memory {
            texts.push(("memory-plugin".to_owned(), memory_config(subject)?));
        }
        if self.heap.is_wanted() {
            texts.push(("nativehook".to_owned(), self.heap.config(subject)?));
        }
        for plugin in &self.plugin {
            let (name, text) = plugin.split_once(':').unwrap_or((plugin, ""));
            texts.push((name.trim().to_owned(), text.to_owned()));
        }
        Ok(texts)
    }

    fn ftrace_config(&self, subject: &Subject) -> Result<String> {
        let (sched, markers) = (self.sched || self.frames, self.markers || self.frames);
        let events = SCHED_EVENTS.iter().filter(|_| sched).chain(markers.then_some(&"ftrace/print"));
        let mut text = format!("buffer_size_kb: {FTRACE_BUFFER_KB} ftrace_events: {:?}", Vec::from_iter(events));
        // A frame ends in the render service, whose markers are needed too.
        if let Some(app) = subject.app.as_ref().filter(|_| self.markers && !self.frames) {
            write!(text, " hitrace_apps: {}", quoted(app))?;
        }
        Ok(text)
    }
}

fn memory_config(subject: &Subject) -> Result<String> {
    let processes = match (subject.pids.as_slice(), &subject.app) {
        (_, Some(app)) => format!("report_process_mem_info: true process_name: {}", quoted(app)),
        ([], None) if !subject.tids.is_empty() => bail!("--memory on another machine needs -p in place of -t"),
        ([], None) => "report_process_tree: true".to_owned(),
        (pids, None) => format!("report_process_mem_info: true pid: {pids:?} follow_children: {}", subject.is_launched),
    };
    Ok(format!(
        "{processes} report_sysmem_mem_info: true sys_meminfo_counters: [{MEMINFO_COUNTERS}] \
         report_sysmem_vmem_info: true sys_vmeminfo_counters: [{VMSTAT_COUNTERS}]"
    ))
}

/// A string of a config that holds any text.
pub(super) fn quoted(text: &str) -> String {
    format!("\"{}\"", String::from_iter(text.bytes().map(|byte| format!("\\{byte:03o}"))))
}

fn encode(name: &str, text: &str, message: &MessageDescriptor) -> Result<Vec<u8>> {
    let (data, warnings) =
        hiprofiler_config::parse_message(text.as_bytes(), message).with_context(|| format!("the config of {name}"))?;
    warnings.iter().for_each(|warning| messages::warning(&format!("the config of {name}: {warning}")));
    Ok(data)
}
