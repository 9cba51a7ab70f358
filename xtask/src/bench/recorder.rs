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

/// What a tool made of some kernel events.
pub struct Recording {
    pub switches: f64,
    /// Of all its processes, from their start to their end.
    pub cpu: Duration,
    pub bytes: f64,
    pub compressed_bytes: f64,
}

impl Recording {
    /// Removes the file, or the next run would pay for replacing it.
    pub fn of(file: &Path, switches: f64, cpu: Duration) -> Result<Self> {
        let (bytes, compressed) = (fs::metadata(file)?.len(), zstd::encode_all(File::open(file)?, 3)?);
        fs::remove_file(file)?;
        Ok(Self { switches, cpu, bytes: bytes as f64, compressed_bytes: compressed.len() as f64 })
    }
}

/// The numbers in the one row that a query gives.
pub fn query<const N: usize>(programs: &Path, folder: &Path, trace: &str, sql: &str) -> Result<[f64; N]> {
    let mut command = Command::new(programs.join("hiprofiler"));
    command
        .args(["query", trace, sql, "--format", "csv"])
        .current_dir(folder)
        .env("HIPROFILER_HOME", folder.join("home"));
    let answer = crate::tools::output_of(&mut command)?;
    fs::remove_dir_all(folder.join("home/cache/analyzer"))?;
    let numbers =
        answer.lines().last().unwrap_or_default().split(',').map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    numbers.try_into().ok().with_context(|| format!("{sql} gave {answer}"))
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
