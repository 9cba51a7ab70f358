//! Turns `-e`, `-f`, `-g` and their kin into a config for hiperf-plugin.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;

use super::presets::{Subject, quoted};

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "sampling_flags")]
pub struct Sampling {
    /// Sample these events, each with :u or :k if wanted. A tracepoint may have *. See `hiprofiler list` [default: cpu-cycles]
    #[arg(short, long = "event", value_name = "EVENT", value_delimiter = ',')]
    events: Vec<String>,
    /// Events that are on the hardware together. The same as -e '{A,B}'
    #[arg(long = "group", value_name = "EVENTS")]
    groups: Vec<String>,
    /// Samples a second [default: 4000]
    #[arg(short, short_alias = 'F', long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    frequency: Option<u32>,
    /// One sample in this many events, in place of a frequency [default for tracepoints: 1]
    #[arg(short = 'c', long, value_name = "EVENTS", conflicts_with = "frequency")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    period: Option<u64>,
    /// Sample call stacks. The same as --call-graph dwarf
    #[arg(short = 'g')]
    pub stacks: bool,
    /// Sample call stacks by frame pointers, or by unwind tables from at most SIZE bytes of each stack
    #[arg(long, value_name = "fp|dwarf[,SIZE]", value_parser = call_graph)]
    call_graph: Option<CallGraph>,
    /// Also record the time that threads spend off the CPU, with their stacks
    #[arg(long)]
    trace_offcpu: bool,
    /// Leave out the threads and children that start later
    #[arg(long)]
    no_inherit: bool,
    /// Sample only on these CPUs, such as 0-3,6
    #[arg(long, value_name = "CPUS", value_delimiter = ',', value_parser = cpu_range)]
    cpu: Vec<RangeInclusive<u16>>,
    /// The size of each CPU's buffer, in pages of 4 KiB: a power of two up to 1024 [default: 1024 with DWARF stacks, or else 256]
    #[arg(short = 'm', long, value_name = "PAGES", value_parser = clap::value_parser!(u32).range(2..=1024))]
    mmap_pages: Option<u32>,
    /// Stop sampling at this many bytes of samples, such as 500K or 20M
    #[arg(long, value_name = "SIZE", value_parser = size)]
    size_limit: Option<u64>,
    /// Leave out hiprofiler's own processes
    #[arg(long)]
    exclude_perf: bool,
    /// Look here too for debug files and unstripped binaries
    #[arg(long, value_name = "DIR")]
    symfs: Vec<PathBuf>,
    /// Read no debug information, which saves memory: native frames have no lines or inlined functions
    #[arg(long)]
    no_lines: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum CallGraph {
    FramePointers,
    /// With the bytes of a stack to copy, or zero for the most.
    Dwarf(u32),
}

fn call_graph(text: &str) -> Result<CallGraph, &'static str> {
    let size = text.strip_prefix("dwarf,").and_then(|size| size.parse().ok());
    match (text, size) {
        ("fp", _) => Ok(CallGraph::FramePointers),
        ("dwarf", _) => Ok(CallGraph::Dwarf(0)),
        (_, Some(size @ 8..=65528)) if size % 8 == 0 => Ok(CallGraph::Dwarf(size)),
        _ => Err("write fp, dwarf, or dwarf,SIZE with a multiple of 8 up to 65528"),
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    let upper = text.to_ascii_uppercase();
    let scaled = |(unit, shift): (&str, u32)| upper.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(1 << shift);
    let bytes = [("K", 10), ("M", 20), ("G", 30), ("", 0)].into_iter().find_map(scaled);
    bytes.filter(|&bytes| bytes > 0).ok_or("write a size such as 500K, 20M or 1G")
}

fn cpu_range(text: &str) -> Result<RangeInclusive<u16>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("write CPUs as in 0-3,6")
}

impl Sampling {
    pub fn is_asked_for(&self) -> bool {
        *self != Self::default()
    }

    /// `for_frames` adds the stacks on and off the CPU that explain a late frame.
    pub fn config(&self, subject: &Subject, for_frames: bool) -> Result<String> {
        let target = match (&subject.app, &subject.pids[..]) {
            _ if let Some(group) = &subject.group => format!("group: {}", quoted(group)),
            (Some(app), _) => format!("app: {}", quoted(app)),
            (None, [pid]) if subject.is_launched => format!("launched_pid: {pid}"),
            (None, _) if !subject.tids.is_empty() => format!("tids: {:?}", subject.tids),
            (None, pids) => format!("pids: {pids:?}"),
        };
        let off_cpu = self.trace_offcpu || for_frames;
        let call_graph = match self.call_graph.or((self.stacks || off_cpu).then_some(CallGraph::Dwarf(0))) {
            None => "NONE".into(),
            Some(CallGraph::FramePointers) => "FRAME_POINTERS".into(),
            Some(CallGraph::Dwarf(bytes)) => format!("DWARF stack_bytes: {bytes}"),
        };
        let events = self.events.iter().cloned().chain(self.groups.iter().map(|events| format!("{{{events}}}")));
        let mut lists = Vec::from_iter(events.filter(|it| !it.is_empty()).map(|it| format!("events: {}", quoted(&it))));
        lists.extend(self.no_lines.then(|| "no_lines: true".into()));
        for folder in &self.symfs {
            lists.push(format!("symbol_folders: {}", quoted(&super::for_daemon(folder)?.to_string_lossy())));
        }
        let (lists, cpus) = (lists.join(" "), Vec::from_iter(self.cpu.iter().cloned().flatten()));
        let [frequency, pages] = [self.frequency, self.mmap_pages].map(Option::unwrap_or_default);
        let [period, size_limit] = [self.period, self.size_limit].map(Option::unwrap_or_default);
        let Self { no_inherit, exclude_perf, .. } = self;
        Ok(format!(
            "sampling {{ {target} {lists} frequency: {frequency} period: {period} call_graph: {call_graph} \
             off_cpu: {off_cpu} no_inherit: {no_inherit} cpus: {cpus:?} buffer_pages: {pages} size_limit: {size_limit} \
             exclude_profiler: {exclude_perf} }}"
        ))
    }
}
