//! `hiprofiler agent`, against OpenTelemetry's own protos, DuckDB and Prometheus. Every server is on loopback.

mod config;
mod delivery;
mod life;
mod metrics;
mod profiles;

use std::fs;
use std::io::{Read, Write};
use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// These tests' programs are not optimised, and would be over the budget.
const QUICK: &str = "period = 1\ncpu_budget_percent = 100\n";

macro_rules! require_back_ends {
    () => {
        require_root!();
        let imports =
            std::process::Command::new("python3").args(["-c", "import duckdb, grpc, opentelemetry.proto"]).output();
        require!(imports.is_ok_and(|it| it.status.success()), "it needs the Python packages in tests/requirements.txt");
    };
}
use require_back_ends;

struct Agent {
    process: Running,
    address: String,
}

impl Agent {
    #[track_caller]
    fn start(site: &Site, config: &str, arguments: &[&str]) -> Self {
        fs::write(site.path("agent.toml"), config).unwrap();
        Self::of(site.hiprofiler(&["agent", "--config", "agent.toml"]).args(arguments))
    }

    #[track_caller]
    fn of(command: &mut Command) -> Self {
        let mut process = command.args(["--metrics", "127.0.0.1:0"]).start();
        process.wait_for_text("Profiling at");
        let address =
            process.stderr().split("Metrics are at http://").nth(1).unwrap().split('/').next().unwrap().into();
        Self { process, address }
    }

    fn page(&self) -> String {
        get(&self.address, "/metrics").unwrap_or_default()
    }

    /// The sum of the series that begin so, after `hiprofiler_`.
    fn metric(&self, start: &str) -> f64 {
        sum_of(&self.page(), start)
    }

    #[track_caller]
    fn wait_for_metric(&self, start: &str, least: f64) {
        wait_until(start, || self.metric(start) >= least);
    }

    fn network_process(&self) -> u32 {
        let is_it = |pid: &u32| read_proc(&format!("{pid}/cmdline")).contains("--internal-network");
        self.process.children().into_iter().find(is_it).unwrap()
    }

    #[track_caller]
    fn stop(mut self) -> Finished {
        self.process.signal(Signal::TERM);
        self.process.wait().ok()
    }
}

fn sum_of(page: &str, start: &str) -> f64 {
    let lines = page.lines().filter(|line| line.starts_with(&format!("hiprofiler_{start}")));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// The body, if the status is 200.
fn get(address: &str, path: &str) -> Option<String> {
    let (mut stream, mut answer) = (std::net::TcpStream::connect(address).ok()?, String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    stream.read_to_string(&mut answer).ok()?;
    answer.split_once("\r\n\r\n").filter(|(head, _)| head.contains(" 200 ")).map(|(_, body)| body.into())
}

struct Receiver {
    process: Running,
    http: u64,
    grpc: u64,
}

impl Receiver {
    fn start(site: &Site, identity: &[&str]) -> Self {
        let mut process = site.command("python3").arg(repository("tests/e2e/agent/receiver.py")).args(identity).start();
        process.wait_for_text("}\n");
        let ports: Value = process.stdout().parse().unwrap();
        Self { http: ports["http"].as_u64().unwrap(), grpc: ports["grpc"].as_u64().unwrap(), process }
    }

    fn requests(&self) -> Vec<Value> {
        let text = self.process.stdout();
        text.split_inclusive('\n')
            .skip(1)
            .filter(|line| line.ends_with('\n'))
            .map(|line| line.parse().unwrap())
            .collect()
    }

    fn samples(&self) -> Vec<Value> {
        self.requests().iter().flat_map(|request| entries(&request["samples"])).cloned().collect()
    }
}

/// In nanoseconds, for samples of the CPU.
fn weight_under(samples: &[Value], function: &str) -> f64 {
    let is_under = |sample: &&Value| entries(&sample["frames"]).iter().any(|frame| frame["function"] == function);
    let scale = |sample: &Value| if sample["type"] == "samples/count" { number(&sample["period"]) } else { 1 };
    samples.iter().filter(is_under).map(|sample| (number(&sample["value"]) * scale(sample)) as f64).sum()
}

#[track_caller]
fn assert_near(what: &str, found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance, "{what} is {found}, and not within {tolerance} of {expected}");
}

#[track_caller]
fn assert_spins_split(weight_under: impl Fn(&str) -> f64) {
    for (function, share) in [("heavy", 0.5), ("medium", 0.3), ("light", 0.2)] {
        assert_near(function, weight_under(function) / weight_under("main"), share, 0.08);
    }
}

fn cgroup(site: &Site, suffix: &str) -> Cgroup {
    let unique = site.path("").file_name().unwrap().to_string_lossy().replace('.', "");
    Cgroup::new(Cgroup::root_with("cgroup.procs").unwrap().join(format!("hiprofiler-test-{unique}{suffix}")))
}

fn cpu_seconds(process: &Running) -> f64 {
    read_proc(&format!("{}/schedstat", process.pid())).split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
}

/// spin, stopped. It is there before the agent, which on a busy machine is slow to find what enters a cgroup.
fn spinner(site: &Site, cgroup: &Cgroup) -> Running {
    let process = cgroup.command(site, workload("spin")).args(["1000000", "hunter2"]).start();
    wait_until("spin to start", || proc_status(process.pid(), "Name").unwrap() == "spin");
    process.signal(Signal::STOP);
    process
}

/// Lets it have so many seconds of the CPU.
fn spin(process: &Running, seconds: u32) {
    let end = cpu_seconds(process) + f64::from(seconds);
    process.signal(Signal::CONT);
    while cpu_seconds(process) < end {
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    process.signal(Signal::STOP);
}

fn duckdb(site: &Site, sql: &str) -> Vec<Value> {
    let script = "import duckdb, json, sys; print(json.dumps(duckdb.sql(sys.argv[1]).fetchall(), default=str))";
    serde_json::from_str(&site.command("python3").args(["-c", script, sql]).run().ok().stdout).unwrap()
}
