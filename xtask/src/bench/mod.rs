//! Measures the release build beside the tools that it competes with. Costs are CPU time, so a busy machine moves
//! them little.

mod daemon;
mod ftrace;
mod heap;
mod memory;
mod perfetto;
mod probes;
mod python;
mod recorder;
mod sampling;

use std::path::PathBuf;

use anyhow::Result;

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: everything]
    subject: Option<Subject>,
    /// A folder with the three programs [default: build them, in target/release]
    #[arg(long, value_name = "FOLDER")]
    programs: Option<PathBuf>,
    /// How many times to measure. The median is shown
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The handovers of crowd in each run. Each makes about one switch
    #[arg(long, default_value_t = 2_000_000)]
    rounds: u32,
    /// The size of each CPU's buffer in the kernel
    #[arg(long, default_value_t = 16_384, value_name = "KIB")]
    buffer: u32,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Subject {
    /// A context switch with its waking, beside Perfetto
    Ftrace,
    /// Kernel events at full speed for a minute
    Sustained,
    /// The idle daemon, and a short capture from start to exit
    Daemon,
    /// An allocation with its stack, beside heaptrack
    Heap,
    /// A sample of memory-plugin, beside ps
    Memory,
    /// CPU samples with DWARF stacks and their report, beside Linux perf
    Sampling,
    /// Samples of a Python program, beside py-spy
    Python,
    /// A probed call and a system call, beside bpftrace
    Probes,
}

pub fn run(options: &Options) -> Result<()> {
    let programs = crate::tools::release_programs(options.programs.as_deref())?;
    let is_wanted = |subject| options.subject.is_none_or(|wanted| wanted == subject);
    if is_wanted(Subject::Ftrace) {
        ftrace::run(options, &programs, tempfile::tempdir()?.path())?;
    }
    if is_wanted(Subject::Sustained) {
        ftrace::sustain(options, &programs, tempfile::tempdir()?.path())?;
    }
    if is_wanted(Subject::Daemon) {
        daemon::run(options, &programs, tempfile::tempdir()?.path())?;
    }
    if is_wanted(Subject::Heap) {
        heap::run(options, &programs, tempfile::tempdir()?.path())?;
    }
    if is_wanted(Subject::Memory) {
        memory::run(options, &programs, tempfile::tempdir()?.path())?;
    }
    if is_wanted(Subject::Sampling) {
        sampling::run(options, &programs, tempfile::tempdir()?.path())?;
    }
    if is_wanted(Subject::Python) {
        python::run(options, &programs, tempfile::tempdir()?.path())?;
    }
    if is_wanted(Subject::Probes) {
        probes::run(options, &programs, tempfile::tempdir()?.path())?;
    }
    Ok(())
}
