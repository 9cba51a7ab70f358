//! Turns `-e`, `-f`, `-g` and their kin into a config for hiperf-plugin.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;

use super::sources::Subject;

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "sampling_flags")]
pub struct Sampling {
    /// Sample these events, each with :u or :k if wanted. See `hiprofiler list` [default: cpu-cycles]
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
    stacks: bool,
    /// Sample call stacks by frame pointers, or by unwind tables from at most SIZE bytes of each stack
    #[arg(long, value_name = "fp|dwarf[,SIZE]", value_parser = call_graph)]
    call_graph: Option<String>,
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
    #[arg(short = 'm', long, value_name = "PAGES")]
    mmap_pages: Option<u32>,
    /// Stop sampling at this many bytes of samples, such as 500K or 20M
    #[arg(long, value_name = "SIZE")]
    size_limit: Option<String>,
    /// Leave out hiprofiler's own processes
    #[arg(long)]
    exclude_perf: bool,
    /// Look here too for debug files and unstripped binaries
    #[arg(long, value_name = "DIR")]
    symfs: Vec<PathBuf>,
}

fn call_graph(text: &str) -> Result<String, String> {
    let is_size = |size: &str| size.parse::<u32>().is_ok_and(|size| (8..=65528).contains(&size) && size % 8 == 0);
    let is_valid = matches!(text, "fp" | "dwarf") || text.strip_prefix("dwarf,").is_some_and(is_size);
    is_valid
        .then(|| text.to_owned())
        .ok_or_else(|| "write fp, dwarf, or dwarf,SIZE with a multiple of 8 up to 65528".into())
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
        let pids = listed(&subject.pids);
        let mut words = match &subject.app {
            Some(app) => vec!["--app".into(), app.clone()],
            None if subject.is_launched => vec!["--launch".into(), pids],
            None if !subject.tids.is_empty() => vec!["-t".into(), listed(&subject.tids)],
            None if pids.is_empty() => vec!["-a".into()],
            None => vec!["-p".into(), pids],
        };
        let off_cpu = self.trace_offcpu || for_frames;
        let call_graph = self.call_graph.clone().or((self.stacks || off_cpu).then(|| "dwarf".into()));
        let mut valued = vec![
            ("-e", (!self.events.is_empty()).then(|| self.events.join(","))),
            ("-f", self.frequency.map(|hertz| hertz.to_string())),
            ("--period", self.period.map(|events| events.to_string())),
            ("--call-stack", call_graph),
            ("-c", (!self.cpu.is_empty()).then(|| listed(self.cpu.iter().cloned().flatten()))),
            ("-m", self.mmap_pages.map(|pages| pages.to_string())),
            ("--data-limit", self.size_limit.clone()),
        ];
        valued.extend(self.groups.iter().map(|events| ("-g", Some(events.clone()))));
        for folder in &self.symfs {
            // The daemon may have another working folder.
            valued.push(("--symbol-dir", Some(std::path::absolute(folder)?.to_string_lossy().into())));
        }
        words.extend(valued.into_iter().filter_map(|(option, value)| Some([option.into(), value?])).flatten());
        let flags = [("--offcpu", off_cpu), ("--no-inherit", self.no_inherit), ("--exclude-hiperf", self.exclude_perf)];
        words.extend(flags.into_iter().filter(|flag| flag.1).map(|flag| flag.0.into()));

        let keep_in_word = |c: char| (c.is_whitespace() || c == '\\').then_some('\\').into_iter().chain([c]);
        let words: Vec<String> = words.iter().map(|word| word.chars().flat_map(keep_in_word).collect()).collect();
        let escaped: String = words.join(" ").bytes().map(|byte| format!("\\{byte:03o}")).collect();
        Ok(format!("record_args: \"{escaped}\""))
    }
}

fn listed(numbers: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(numbers.into_iter().map(|number| number.to_string())).join(",")
}
