//! The CPU time that sampling a program with DWARF stacks and reporting on it adds, and the bytes, beside Linux perf's.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::Options;
use crate::measure::{compiler, cpu_of_children, median, workload};

const ROUNDS: &str = "2000";
const SAMPLING: &str = "-e cpu-clock --call-graph dwarf -m 1024";
const HERTZ: u32 = 4000;

/// Times are seconds of CPU.
struct Run {
    /// Beyond what the workload takes alone.
    record: f64,
    report: f64,
    bytes: f64,
    samples: f64,
}

pub fn run(options: &Options, programs: &Path, folder: &Path) -> Result<()> {
    // A process that outlived its parent would otherwise not be counted.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let (bench, spin) =
        (Bench { programs, folder, inlined: "--inline" }, workload("spin", folder)?.display().to_string());
    compare("spin", &[spin, ROUNDS.into()], &bench, options)?;
    // perf would take minutes for the inlined frames that ours has, since it asks addr2line for each.
    compare("a compiler", &compiler(folder)?, &Bench { inlined: "--no-inline", ..bench }, options)
}

fn compare(name: &str, load: &[String], bench: &Bench, options: &Options) -> Result<()> {
    // Compiles the plugin and fills perf's cache of binaries, which is done once on a machine.
    bench.ours(load, 0.0).and_then(|_| bench.perf(load, 0.0))?;
    let (mut alone, mut runs) = (Vec::new(), Vec::new());
    for _ in 0..options.runs {
        let (seconds, _) = bench.measure(Command::new(&load[0]).args(&load[1..]))?;
        alone.push(seconds);
        runs.push([bench.perf(load, seconds)?, bench.ours(load, seconds)?]);
    }

    let alone = median(alone.into_iter());
    println!("{name}, {alone:.2} s of CPU alone, at {HERTZ} Hz with DWARF stacks, median of {} runs", options.runs);
    println!("              CPU added   record   report   samples   bytes a sample");
    let added = |run: &Run| run.record + run.report;
    for (index, tool) in ["perf", "hiprofiler"].into_iter().enumerate() {
        let of = |figure: fn(&Run) -> f64| median(runs.iter().map(|pair| figure(&pair[index])));
        let [all, record, report] = [of(added), of(|run| run.record), of(|run| run.report)].map(|it| it * 1e3);
        let (samples, bytes) = (of(|run| run.samples), of(|run| run.bytes / run.samples));
        println!("  {tool:10}  {all:6.0} ms {record:5.0} ms {report:5.0} ms {samples:9} {bytes:16.0}");
    }
    let cpu = median(runs.iter().map(|[perf, ours]| added(ours) / added(perf)));
    let bytes = median(runs.iter().map(|[perf, ours]| perf.bytes / ours.bytes));
    println!("  hiprofiler adds {cpu:.2}x perf's CPU time, and writes 1/{bytes:.0} of its bytes. It lost nothing");
    Ok(())
}

struct Bench<'a> {
    programs: &'a Path,
    folder: &'a Path,
    /// An option of `perf report`.
    inlined: &'a str,
}

impl Bench<'_> {
    fn ours(&self, load: &[String], alone: f64) -> Result<Run> {
        let hiprofiler = |arguments: &str| {
            let mut command = Command::new(self.programs.join("hiprofiler"));
            command.args(arguments.split(' ')).env("HIPROFILER_HOME", self.folder.join("home"));
            command
        };
        let mut record = hiprofiler(&format!("record -o trace.hiprof -f {HERTZ} {SAMPLING} --"));
        let (record, _) = self.measure(record.args(load))?;
        let (report, _) = self.measure(&mut hiprofiler("report trace.hiprof -g"))?;
        let json: serde_json::Value =
            serde_json::from_str(&self.measure(&mut hiprofiler("report trace.hiprof --json"))?.1)?;
        ensure!(
            json["losses"] == serde_json::json!([]),
            "samples were lost, so use a quiet machine: {}",
            json["losses"]
        );
        let samples = json["samples"]["events"][0]["total_count"].as_f64().context("the report has no samples")?;
        fs::remove_dir_all(self.folder.join("home/cache/analyzer"))?;
        Ok(Run { record: record - alone, report, bytes: self.remove("trace.hiprof")?, samples })
    }

    fn perf(&self, load: &[String], alone: f64) -> Result<Run> {
        // Root's perf mounts tracefs and leaves it so.
        let perf = |arguments: &str| {
            let mut command = Command::new("unshare");
            command.args(["-m", "perf"]).args(arguments.split(' ')).env("HOME", self.folder);
            command
        };
        let mut record = perf(&format!("record -o perf.data -F {HERTZ} {SAMPLING} --"));
        let (record, _) = self.measure(record.args(load))?;
        let (report, _) = self.measure(&mut perf(&format!("report --stdio {} -i perf.data", self.inlined)))?;
        let samples = self.measure(&mut perf("script -F time -G -i perf.data"))?.1.lines().count() as f64;
        Ok(Run { record: record - alone, report, bytes: self.remove("perf.data")?, samples })
    }

    /// Returns the CPU time of a command and all that it started, and its output.
    fn measure(&self, command: &mut Command) -> Result<(f64, String)> {
        let before = cpu_of_children();
        let output = command.current_dir(self.folder).stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("cannot run {command:?}"))?;
        ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        while rustix::process::wait(rustix::process::WaitOptions::empty()).is_ok() {}
        Ok(((cpu_of_children() - before).as_secs_f64(), String::from_utf8_lossy(&output.stdout).into()))
    }

    /// Returns the file's size. Left in place, it would cost the next run its replacement.
    fn remove(&self, name: &str) -> Result<f64> {
        let bytes = fs::metadata(self.folder.join(name))?.len();
        fs::remove_file(self.folder.join(name))?;
        Ok(bytes as f64)
    }
}
