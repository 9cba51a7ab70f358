//! The CPU time that timing a call adds, beside bpftrace's. Starting is left out: a run with one call is subtracted.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Options, recorder};
use crate::measure::{cpu_of_children, median, workload};
use crate::tools::output_of;

const CALLS: u32 = 300_000;
const WITH_TRACEFS: &str = "mount -t tracefs tracefs /sys/kernel/tracing; exec bpftrace \"$@\"";
const TIMING: &str = "{ @start[tid] = nsecs; } END_PROBE /@start[tid]/ \
    { @ns = hist(nsecs - @start[tid]); @calls = count(); delete(@start[tid]); }";

pub fn run(options: &Options, programs: &Path, folder: &Path) -> Result<()> {
    let program = workload("requests", folder)?.display().to_string();
    let (function, unlimited) = (format!("uprobe:{program}:tiny"), "--probe-budget 10000000");
    let of_function = format!("{function} {}", TIMING.replace("END_PROBE", &function.replacen("u", "uret", 1)));
    let of_syscalls = TIMING.replace("END_PROBE", "tracepoint:raw_syscalls:sys_exit");
    let of_syscalls =
        format!("tracepoint:raw_syscalls:sys_enter /pid == cpid && args->id == {}/ {of_syscalls}", libc::SYS_getppid);
    for (title, mode, name, flags, script) in [
        ("a function's call, counted", "hot", "tiny", format!("--probe {function} --slower-than 1000"), &of_function),
        (
            "the same, with every call and its arguments kept",
            "hot",
            "tiny",
            format!("--probe {function}"),
            &of_function,
        ),
        ("a system call, counted", "syscalls", "getppid", "--syscalls".into(), &of_syscalls),
    ] {
        let load = |calls: u32| format!("{program} {mode} {calls}");
        let alone = |calls| cost(Command::new("env").args(load(calls).split(' '))).map(|it| it.0);
        let theirs = |calls| {
            let mut bpftrace = Command::new("unshare");
            bpftrace.args(["-m", "sh", "-c", WITH_TRACEFS, "sh", "-e", script, "-c", &load(calls)]);
            let (ns, output) = cost(&mut bpftrace)?;
            ensure!(output.contains(&format!("@calls: {calls}\n")), "bpftrace did not count {calls}: {output}");
            Ok(ns)
        };
        let ours = |calls| {
            let mut record = Command::new(programs.join("hiprofiler"));
            record.args(format!("record -o trace.hiprof {flags} {unlimited} -- {}", load(calls)).split(' '));
            let (ns, _) = cost(record.current_dir(folder).env("HIPROFILER_HOME", folder.join("home")))?;
            let [counted] = recorder::query(
                programs,
                folder,
                "trace.hiprof",
                &format!("SELECT sum(count) FROM histogram WHERE slice = '{name}'"),
            )?;
            ensure!(
                counted == f64::from(calls),
                "only {counted} of {calls} calls were counted, so use a quiet machine"
            );
            Ok(ns)
        };
        // Compiles the plugin, which is done once on a machine.
        ours(1)?;
        let each = |run: &dyn Fn(u32) -> Result<f64>| anyhow::Ok((run(CALLS + 1)? - run(1)?) / f64::from(CALLS));
        let runs = (0..options.runs).map(|_| Ok([each(&alone)?, each(&theirs)?, each(&ours)?]));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        let [theirs, ours] = [1, 2].map(|tool| median(runs.iter().map(|run| run[tool] - run[0])));
        println!("{title}, {CALLS} times, median of {} runs", options.runs);
        println!("  bpftrace adds   {theirs:6.0} ns of CPU, for a histogram");
        println!("  hiprofiler adds {ours:6.0} ns, {:.2}x that. Both counted every call", ours / theirs);
    }
    Ok(())
}

/// In nanoseconds, with its output.
fn cost(command: &mut Command) -> Result<(f64, String)> {
    let before = cpu_of_children();
    let output = output_of(command)?;
    Ok(((cpu_of_children() - before).as_nanos() as f64, output))
}
