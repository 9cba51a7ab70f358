//! Our programs as the benchmarks of kernel events and of the daemon run them, and what /proc says of them.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::measure::Started;

/// Runs a program in `folder`, which is also where its home is, and waits until it has printed `when_ready`.
pub fn start(program: &Path, arguments: &[&str], folder: &Path, when_ready: &str) -> Result<Started> {
    let log = folder.join(program.file_name().context("no program")?).with_extension("log");
    let (output, mut command) = (File::create(&log)?, Command::new(program));
    command.args(arguments).current_dir(folder).env("HIPROFILER_HOME", folder.join("home"));
    let child = command.stdout(output.try_clone()?).stderr(output).spawn();
    let mut started = Started(child.with_context(|| format!("cannot run {}", program.display()))?);
    while !fs::read_to_string(&log)?.contains(when_ready) {
        ensure!(started.0.try_wait()?.is_none(), "{} failed: {}", program.display(), fs::read_to_string(&log)?);
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(started)
}

pub fn daemon(programs: &Path, folder: &Path) -> Result<Started> {
    start(&programs.join("hiprofilerd"), &["--listen", "127.0.0.1:0"], folder, "listening on")
}

/// The proportional set size of a process and of all its descendants, in MB.
pub fn megabytes(pid: u32) -> Result<f64> {
    let own = figure(&fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?, "Pss:")? as f64 * 1024.0 / 1e6;
    let children = of_each_thread(pid, "children")?.join(" ");
    children.split_whitespace().try_fold(own, |sum, child| Ok(sum + megabytes(child.parse()?)?))
}

/// How often its threads have left a CPU.
pub fn switches(pid: u32) -> Result<u64> {
    let of = |status: &String| {
        Ok(figure(status, "voluntary_ctxt_switches:")? + figure(status, "nonvoluntary_ctxt_switches:")?)
    };
    of_each_thread(pid, "status")?.iter().map(of).sum()
}

fn of_each_thread(pid: u32, file: &str) -> Result<Vec<String>> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?.flatten();
    // A thread may end meanwhile.
    let texts: Vec<_> = threads.filter_map(|thread| fs::read_to_string(thread.path().join(file)).ok()).collect();
    ensure!(!texts.is_empty(), "cannot read /proc/{pid}/task/*/{file}");
    Ok(texts)
}

fn figure(text: &str, label: &str) -> Result<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok());
    value.with_context(|| format!("/proc has no {label}"))
}
