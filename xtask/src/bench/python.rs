//! The CPU time that sampling a running Python program takes, beside py-spy's.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::Options;
use crate::measure::{cpu_of_children, median};
use crate::repository;

const SECONDS: u32 = 5;

pub fn run(options: &Options, programs: &Path, folder: &Path) -> Result<()> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let mut python = Command::new("python3");
    let mut python =
        python.arg(repository().join("tests/workloads/split.py")).arg("100000").stdout(Stdio::null()).spawn()?;
    let compared = compare(options, programs, folder, python.id());
    python.kill().and_then(|()| python.wait())?;
    compared
}

fn compare(options: &Options, programs: &Path, folder: &Path, pid: u32) -> Result<()> {
    let cost = |program: &Path, arguments: &str| {
        let before = cpu_of_children();
        let mut command = Command::new(program);
        let output =
            command.args(arguments.split(' ')).current_dir(folder).env("HIPROFILER_HOME", folder.join("home")).output();
        let output = output.with_context(|| format!("cannot run {}", program.display()))?;
        ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        while rustix::process::wait(rustix::process::WaitOptions::NOHANG).is_ok_and(|it| it.is_some()) {}
        Ok((cpu_of_children() - before).as_secs_f64() * 1e3)
    };
    let ours = |hertz: u32, seconds: u32| {
        cost(
            &programs.join("hiprofiler"),
            &format!("record -g -e cpu-clock -f {hertz} -p {pid} --duration {seconds} -o trace.hiprof"),
        )
    };
    // Compiles the plugins, which is done once on a machine.
    ours(100, 1)?;
    println!("The profiler's CPU time for {SECONDS} s of a Python program, median of {} runs", options.runs);
    println!("     Hz     py-spy   --native   hiprofiler   for each further second");
    for hertz in [100, 1000] {
        let spy = |more: &str| {
            cost("py-spy".as_ref(), &format!("record -f raw -o spy.txt -r {hertz} -p {pid} -d {SECONDS}{more}"))
        };
        let run = |_| Ok([spy("")?, spy(" --native")?, ours(hertz, SECONDS)?, ours(hertz, 1)?]);
        let runs = (0..options.runs).map(run).collect::<Result<Vec<_>>>()?;
        let [plain, native, own, short] = [0, 1, 2, 3].map(|tool| median(runs.iter().map(|run| run[tool])));
        let steady = (own - short) / f64::from(SECONDS - 1);
        println!("  {hertz:5} {plain:7.0} ms {native:7.0} ms {own:9.0} ms {steady:9.1} ms");
    }
    Ok(())
}
