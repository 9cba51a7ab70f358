//! A server engineer's questions: latency, system calls, disks, containers and a hung process.

mod gates;
mod grants;
mod groups;
mod live;
mod probes;
mod real;
mod syscalls;

use std::process::Command;

use serde_json::Value;

use crate::support::markers::Held;
use crate::support::*;

const TRACE: &str = "hiprofiler_data.hiprof";

/// It has tests/workloads/requests.c as `./app`. A copy, so that no other test's probes are in the same file.
fn site() -> Site {
    let site = Site::new();
    std::fs::copy(workload("requests"), site.path("app")).unwrap();
    site
}

/// The arguments have spaces between them.
fn hiprofiler(site: &Site, arguments: &str) -> Command {
    site.hiprofiler(&Vec::from_iter(arguments.split(' ')))
}

#[track_caller]
fn run(site: &Site, arguments: &str) -> Finished {
    hiprofiler(site, arguments).run().ok()
}

/// `record`, once it is armed.
#[track_caller]
fn begin(site: &Site, arguments: &str) -> Running {
    let mut record = hiprofiler(site, &format!("record {arguments}")).start();
    record.wait_for_text("Recording as session");
    record
}

#[track_caller]
fn end(mut record: Running) -> Finished {
    record.signal(Signal::INT);
    record.wait().ok()
}

fn held(command: &mut Command, arguments: &str) -> Held {
    Held::start(command.args(arguments.split(' ')).env("HOLD", "1"), "ready")
}

#[track_caller]
fn rows(site: &Site, sql: &str) -> Vec<String> {
    crate::analyzer::rows(site, TRACE.as_ref(), sql)
}

#[track_caller]
fn report(site: &Site, arguments: &str) -> Value {
    serde_json::from_str(&run(site, format!("report --json {arguments}").trim_end()).stdout).unwrap()
}

/// A section of `report --latency`.
#[track_caller]
fn latency(site: &Site, section: &str) -> Value {
    entry(&report(site, "--latency")["latency"]["sections"], "name", section)
}

#[track_caller]
fn slowest_of(section: &Value, name: &str) -> Value {
    entries(&section["slowest"]).iter().find(|it| it["name"] == name).unwrap_or_else(|| panic!("{section}")).clone()
}

/// With `<` between the functions.
fn path(functions: &Value) -> String {
    Vec::from_iter(entries(functions).iter().map(|it| it.as_str().unwrap())).join("<")
}
