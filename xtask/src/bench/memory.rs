//! The CPU time of one sample of memory-plugin over every process, beside that of `ps`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hiprofiler_htrace::{Envelope, Frames, HEADER_SIZE};

use super::Options;
use crate::measure::{Started, cpu_of_children, median, workload};
use crate::tools::succeed;

const PROCESSES: u32 = 1000;
const SAMPLES: u32 = 20;
const INTERVAL: Duration = Duration::from_millis(250);

pub fn run(options: &Options, programs: &Path, folder: &Path) -> Result<()> {
    let mut crowd =
        Started(Command::new(workload("loads", folder)?).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    writeln!(crowd.0.stdin.as_mut().context("no pipe")?, "crowd {PROCESSES}")?;
    let mut answers = BufReader::new(crowd.0.stdout.take().context("no pipe")?).lines().map_while(Result::ok);
    ensure!(answers.any(|line| line == "done"), "cannot start {PROCESSES} processes");

    // Compiles the plugin, which is done once on a machine.
    measure(programs, folder, 1)?;
    let runs: Vec<(f64, f64)> = (0..options.runs).map(|_| measure(programs, folder, SAMPLES)).collect::<Result<_>>()?;
    println!("every process's memory, with {PROCESSES} processes added, median of {} runs", options.runs);
    println!("  ps -eo pid,rss,vsz,args    {:7.1} ms of CPU", median(runs.iter().map(|(_, ps)| *ps)));
    let (ours, ratio) = (median(runs.iter().map(|(ours, _)| *ours)), median(runs.iter().map(|(ours, ps)| ours / ps)));
    println!("  hiprofiler                 {ours:7.1} ms a sample, {ratio:.2}x ps");
    Ok(())
}

/// Milliseconds for a sample and for a run of `ps`, which take turns. Ours counts the whole life of the command, its
/// daemon and the worker.
fn measure(programs: &Path, folder: &Path, samples: u32) -> Result<(f64, f64)> {
    // What upstream's manual records: every process, and the 34 counters of /proc/meminfo.
    let counters: Vec<u32> = (1..=34).collect();
    let settings = format!("report_process_tree: true report_sysmem_mem_info: true sys_meminfo_counters: {counters:?}");
    let plugin = format!("plugin_name: 'memory-plugin' sample_interval: {}", INTERVAL.as_millis());
    fs::write(folder.join("config"), format!("plugin_configs {{ {plugin} config_data {{ {settings} }} }}"))?;
    let mut command = Command::new(programs.join("hiprofiler_cmd"));
    command.args(["-c", "config", "-o", "trace", "-t", "3600"]).current_dir(folder);
    command.env("HIPROFILER_HOME", folder.join("home")).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut recorder = Started(command.spawn().context("cannot run hiprofiler_cmd")?);
    let mut said = BufReader::new(recorder.0.stdout.take().context("no pipe")?).lines().map_while(Result::ok);
    ensure!(said.any(|line| line.starts_with("tracing ")), "the capture did not start");

    let before = cpu_of_children();
    for _ in 0..samples {
        succeed(Command::new("ps").args(["-eo", "pid,rss,vsz,args"]).stdout(Stdio::null()))?;
        std::thread::sleep(INTERVAL);
    }
    let ps = cpu_of_children() - before;
    let ours = recorder.finish()?;
    let file = fs::read(folder.join("trace"))?;
    let records = Frames::new(&file[HEADER_SIZE..]).filter_map(Envelope::parse);
    let taken = records.filter(|record| record.name == "memory-plugin").count();
    Ok((ours.as_secs_f64() * 1e3 / taken as f64, ps.as_secs_f64() * 1e3 / f64::from(samples)))
}
