//! Workloads, and the CPU time of processes.

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::repository;
use crate::tools::{output_of, succeed};

/// Compiles `tests/workloads/NAME.c` into `folder`.
pub fn workload(name: &str, folder: &Path) -> Result<PathBuf> {
    let source = repository().join(format!("tests/workloads/{name}.c"));
    succeed(Command::new("cc").args(["-O2", "-pthread", "-o"]).arg(folder.join(name)).arg(source))?;
    Ok(folder.join(name))
}

/// The same, for one that writes markers.
pub fn marked_workload(name: &str, folder: &Path) -> Result<PathBuf> {
    let meter = repository().join("native-probes/meter/c");
    let sources = [repository().join(format!("tests/workloads/{name}.c")), meter.join("hitrace_meter.c")];
    succeed(
        Command::new("cc").args(["-O2", "-pthread", "-I"]).arg(meter).args(sources).arg("-o").arg(folder.join(name)),
    )?;
    Ok(folder.join(name))
}

/// A real program and its arguments: GCC's own compiler on SQLite, which is among our dependencies.
pub fn compiler(folder: &Path) -> Result<Vec<String>> {
    let mut cargo = Command::new(env!("CARGO"));
    let metadata: serde_json::Value =
        output_of(cargo.args(["metadata", "--format-version=1"]).current_dir(repository()))?.parse()?;
    let package = metadata["packages"].as_array().into_iter().flatten().find(|it| it["name"] == "libsqlite3-sys");
    let manifest =
        package.and_then(|it| it["manifest_path"].as_str()).context("SQLite is not among the dependencies")?;
    let (source, input) = (Path::new(manifest).with_file_name("sqlite3/sqlite3.c"), folder.join("sqlite3.i"));
    succeed(Command::new("cc").arg("-E").arg(source).arg("-o").arg(&input))?;
    let program = output_of(Command::new("cc").arg("-print-prog-name=cc1"))?;
    Ok([program.trim(), "-quiet", "-w", &input.to_string_lossy(), "-o", "/dev/null"].map(String::from).into())
}

/// A process that is asked to end when this is dropped.
pub struct Started(pub Child);

impl Started {
    /// Asks it to end. Returns the CPU time of its whole life, with that of the children that it waited for.
    pub fn finish(mut self) -> Result<Duration> {
        let before = cpu_of_children();
        ensure!(self.interrupt()?.success(), "a program of ours failed");
        Ok(cpu_of_children() - before)
    }

    /// Not with SIGINT, which a workload ignores when a script has started this program in the background.
    fn interrupt(&mut self) -> Result<std::process::ExitStatus> {
        if self.0.try_wait()?.is_none() {
            rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), rustix::process::Signal::TERM)?;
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
