//! Measures the release build beside the tools that it competes with. Costs are CPU time, so a busy machine moves
//! them little.

mod daemon;
mod ftrace;
mod heap;
mod memory;
mod perfetto;
mod recorder;
mod sampling;

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::repository;

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: everything]
    subject: Option<Subject>,
    /// A folder with hiprofilerd and hiprofiler_cmd [default: build them, in target/release]
    #[arg(long, value_name = "FOLDER")]
    programs: Option<PathBuf>,
    /// How many times to measure. The median is shown
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The rounds of pingpong in each run. Each makes about five events
    #[arg(long, default_value_t = 1_000_000)]
    rounds: u32,
    /// The size of each CPU's buffer in the kernel
    #[arg(long, default_value_t = 2048, value_name = "KIB")]
    buffer: u32,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Subject {
    /// A kernel event, beside the kernel's own text
    Ftrace,
    /// Kernel events at full speed for a minute, which writes several GB in TMPDIR
    Sustained,
    /// The idle daemon, and a short capture from start to exit
    Daemon,
    /// An allocation with its stack, beside heaptrack
    Heap,
    /// A sample of memory-plugin, beside ps
    Memory,
    /// CPU samples with DWARF stacks and their report, beside Linux perf
    Sampling,
}

pub fn run(options: &Options) -> Result<()> {
    let programs = programs(options.programs.as_deref())?;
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
    Ok(())
}

/// The folder that was given, or else that of a fresh release build.
pub fn programs(given: Option<&Path>) -> Result<PathBuf> {
    Ok(match given {
        Some(folder) => folder.canonicalize().with_context(|| format!("cannot find {}", folder.display()))?,
        None => {
            succeed(
                Command::new(env!("CARGO"))
                    .args(["build", "--release", "--package=hiprofiler"])
                    .current_dir(repository()),
            )?;
            std::env::var_os("CARGO_TARGET_DIR").map_or(repository().join("target"), PathBuf::from).join("release")
        }
    })
}

pub fn succeed(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed");
    Ok(())
}

/// Compiles `tests/workloads/NAME.c` into `folder`.
pub fn workload(name: &str, folder: &Path) -> Result<PathBuf> {
    let source = repository().join(format!("tests/workloads/{name}.c"));
    succeed(Command::new("cc").args(["-O2", "-pthread", "-o"]).arg(folder.join(name)).arg(source))?;
    Ok(folder.join(name))
}

/// A process that is asked to end when this is dropped.
pub struct Started(pub Child);

impl Started {
    /// Ends it as Ctrl-C does. Returns the CPU time of its whole life, with that of the children that it waited for.
    pub fn finish(mut self) -> Result<Duration> {
        let before = cpu_of_children();
        ensure!(self.interrupt()?.success(), "a program of ours failed");
        Ok(cpu_of_children() - before)
    }

    fn interrupt(&mut self) -> Result<std::process::ExitStatus> {
        if self.0.try_wait()?.is_none() {
            rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), rustix::process::Signal::INT)?;
        }
        Ok(self.0.wait()?)
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        _ = self.interrupt();
    }
}

pub fn cpu_of_children() -> Duration {
    // SAFETY: zeros are a valid `rusage`, and the pointer lives through the call.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000))
        .sum()
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
