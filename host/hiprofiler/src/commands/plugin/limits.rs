//! The flags that narrow a plugin's grant, and that make a signer's ceiling.

use anyhow::Result;
use hiprofiler_manifest::{Capabilities, Pattern, ProcessScope, Spec};

#[derive(clap::Args, Default, PartialEq)]
pub struct Limits {
    /// Only these files, such as '/proc/pressure/*'
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    files: Option<Vec<Pattern>>,
    /// Only these kernel events, such as 'sched/*'
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    tracepoints: Option<Vec<Pattern>>,
    /// Only these dynamic probes, such as 'uprobe:/usr/bin/app:handle*'. Repeat it for several
    #[arg(long, value_name = "SPEC")]
    probes: Option<Vec<Spec>>,
    /// Only these processes: pid:N, uid:N, name:COMM, cgroup:PATH, unit:NAME or container:ID
    #[arg(long, value_name = "SCOPE", value_delimiter = ',')]
    processes: Option<Vec<ProcessScope>>,
    /// None of these
    #[arg(long, value_name = "CAPABILITY", value_delimiter = ',')]
    deny: Vec<Capability>,
    /// At most this much memory
    #[arg(long, value_name = "MIB")]
    memory_mib: Option<u32>,
    /// At most this share of one CPU
    #[arg(long, value_name = "PERCENT")]
    cpu_percent: Option<u32>,
    /// At most this output rate
    #[arg(long, value_name = "MIB")]
    output_mib_per_s: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Capability {
    Files,
    Tracepoints,
    Processes,
    Samples,
    Stacks,
    Counters,
    KernelAddresses,
    Markers,
    KernelLog,
    Heap,
    Snapshots,
    Probes,
    Arguments,
    Pauses,
    Memory,
}

impl Capability {
    /// Gives all of it, or none.
    pub fn set(self, of: &mut Capabilities, is_given: bool) {
        fn list<T: std::str::FromStr<Err = String>>(is_given: bool, all: &[&str]) -> Vec<T> {
            all.iter().filter(|_| is_given).map(|entry| entry.parse().expect("these are well formed")).collect()
        }
        // With no `..`, a new capability does not compile until it can be allowed and denied.
        let Capabilities {
            files,
            tracepoints,
            processes,
            samples,
            stacks,
            counters,
            kernel_addresses,
            markers,
            kernel_log,
            heap,
            snapshots,
            probes,
            arguments,
            pauses,
            memory,
            memory_mib: _,
            cpu_percent: _,
            output_mib_per_s: _,
        } = of;
        match self {
            Self::Files => *files = list(is_given, &["/proc/**", "/sys/**"]),
            Self::Tracepoints => *tracepoints = list(is_given, &["*/*"]),
            Self::Processes => *processes = list(is_given, &["all"]),
            Self::Samples => *samples = is_given,
            Self::Stacks => *stacks = is_given,
            Self::Counters => *counters = is_given,
            Self::KernelAddresses => *kernel_addresses = is_given,
            Self::Markers => *markers = is_given,
            Self::KernelLog => *kernel_log = is_given,
            Self::Heap => *heap = is_given,
            Self::Snapshots => *snapshots = is_given,
            Self::Probes => *probes = list(is_given, &["uprobe:*:*", "usdt:*:*:*", "kprobe:*"]),
            Self::Arguments => *arguments = is_given,
            Self::Pauses => *pauses = is_given,
            Self::Memory => *memory = is_given,
        }
    }
}

impl Limits {
    /// What the flags name replaces what `to` has.
    pub fn apply(self, to: &Capabilities) -> Result<Capabilities> {
        let mut wanted = Capabilities {
            files: self.files.unwrap_or_else(|| to.files.clone()),
            tracepoints: self.tracepoints.unwrap_or_else(|| to.tracepoints.clone()),
            probes: self.probes.unwrap_or_else(|| to.probes.clone()),
            processes: self.processes.unwrap_or_else(|| to.processes.clone()),
            memory_mib: self.memory_mib.unwrap_or(to.memory_mib),
            cpu_percent: self.cpu_percent.unwrap_or(to.cpu_percent),
            output_mib_per_s: self.output_mib_per_s.unwrap_or(to.output_mib_per_s),
            ..to.clone()
        };
        self.deny.iter().for_each(|denied| denied.set(&mut wanted, false));
        wanted.check()?;
        Ok(wanted)
    }
}
