//! The perf probe, hiperf-plugin, and the commands that use them.

mod builds;
pub mod choices;
mod clocks;
mod counting;
mod following;
mod grants;
mod naming;
mod profile;
mod record;
mod storage;

use std::path::Path;
use std::process::Command;

use crate::support::*;
use profile::Profile;

const GETPPID: &str = "syscalls:sys_enter_getppid";

/// Runs `hiprofiler record OPTIONS -- PROGRAM ARGUMENTS` to its end.
#[track_caller]
fn record_command(site: &Site, options: &[&str], program: &Path, arguments: &[&str]) -> Trace {
    site.record(&[options, &["--", program.to_str().unwrap()], arguments].concat()).finish()
}

/// Burns CPU time until it is dropped, yet leaves the machine to the other tests.
fn spinner(program: &Path) -> Running {
    let spinner = Command::new(program).arg("100000000").start();
    let pid = rustix::process::Pid::from_child(&spinner.child);
    rustix::process::setpriority_process(Some(pid), 5).unwrap();
    spinner
}

/// Waits until a process has used this much more CPU time.
pub fn let_run(process: &Running, milliseconds: u64) {
    let used_ms = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap();
        10 * stat.rsplit(") ").next().unwrap().split(' ').nth(11).unwrap().parse::<u64>().unwrap()
    };
    let until = used_ms() + milliseconds;
    wait_until("the workload to run", || used_ms() >= until);
}

/// Makes this many calls of `getppid` once it gets SIGUSR1.
fn caller(count: u64) -> Running {
    let mut caller = Command::new(workload("sampled")).args(["calls", &count.to_string()]).start();
    caller.wait_for_text("ready");
    caller
}

/// The one number that a query gives.
#[track_caller]
fn ask(site: &Site, trace: &Path, selection: &str) -> i64 {
    let csv = site.hiprofiler(&["query", "--format", "csv"]).arg(trace).arg(format!("SELECT {selection}")).run().ok();
    csv.stdout.lines().nth(1).and_then(|it| it.parse().ok()).unwrap_or_else(|| panic!("{selection}: {}", csv.stdout))
}

fn hiperf_config(record_args: &str, more: &str) -> String {
    plugin_config("hiperf-plugin", 5000, &format!("record_args: \"{record_args}\" {more}"))
}

fn lost_samples(trace: &Trace) -> u64 {
    trace.plugin("hiperf-plugin").losses.iter().filter(|loss| loss.unit == "samples").map(|loss| loss.count).sum()
}
