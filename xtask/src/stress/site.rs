//! Runs our programs in a folder of their own, and watches their processes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::measure::Started;

pub const TRACE: &str = "trace";

pub struct Site {
    programs: PathBuf,
    folder: TempDir,
}

impl Site {
    pub fn new(programs: Option<&Path>) -> Result<Self> {
        Ok(Self { programs: crate::tools::release_programs(programs)?, folder: tempfile::tempdir()? })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(self.folder()).env("HIPROFILER_HOME", self.folder().join("home"));
        command
    }

    /// What `hiprofiler` prints.
    pub fn ask(&self, arguments: &[&str]) -> Result<String> {
        let output = self.command("hiprofiler").args(arguments).output().context("cannot run hiprofiler")?;
        ensure!(output.status.success(), "hiprofiler {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// The one number that a query of [`TRACE`] gives.
    pub fn count(&self, sql: &str) -> Result<u64> {
        let csv = self.ask(&["query", TRACE, "--format=csv", sql])?;
        csv.lines().nth(1).and_then(|number| number.parse().ok()).with_context(|| format!("{sql} gives {csv}"))
    }

    /// Starts a daemon and a capture into [`TRACE`], and returns once the plugins are armed.
    pub fn record(&self, config: &str) -> Result<Recording> {
        let log = self.folder().join("log");
        let said = || fs::read_to_string(&log).unwrap_or_default();
        let to_log = File::create(&log)?;
        let mut daemon = self.command("hiprofilerd");
        let mut daemon = Started(daemon.args(["--listen", "127.0.0.1:0"]).stderr(to_log.try_clone()?).spawn()?);
        while !said().contains("listening on") {
            ensure!(daemon.0.try_wait()?.is_none(), "the daemon did not start: {}", said());
            std::thread::sleep(Duration::from_millis(20));
        }
        fs::write(self.folder().join("config"), config)?;
        let mut command = self.command("hiprofiler_cmd");
        command.args(["-c", "./config", "-o", TRACE, "-t", "864000"]).stdout(Stdio::piped()).stderr(to_log);
        let mut command = Started(command.spawn()?);
        let mut lines = BufReader::new(command.0.stdout.as_mut().context("no pipe")?).lines().map_while(Result::ok);
        ensure!(lines.any(|line| line.starts_with("tracing ")), "the capture did not start: {}", said());
        Ok(Recording { command, daemon })
    }
}

pub fn plugin_config(name: &str, interval_ms: u32, fields: &str) -> String {
    format!("plugin_configs {{ plugin_name: '{name}' sample_interval: {interval_ms} config_data {{ {fields} }} }}\n")
}

pub struct Recording {
    command: Started,
    daemon: Started,
}

impl Recording {
    /// The command, the daemon, and its workers and helpers.
    pub fn processes(&self) -> Vec<Process> {
        let ours = [self.command.0.id(), self.daemon.0.id()];
        let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = pids.filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?));
        all.filter(|process| ours.contains(&process.pid) || process.number("PPid") == u64::from(ours[1])).collect()
    }

    /// Returns the CPU time of all its processes.
    pub fn finish(self) -> Result<Duration> {
        Ok(self.command.finish()? + self.daemon.finish()?)
    }
}

/// A process at one moment.
pub struct Process {
    pub pid: u32,
    status: String,
}

impl Process {
    fn read(pid: u32) -> Option<Self> {
        Some(Self { pid, status: String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/status")).ok()?).into() })
    }

    /// A line of its `status`. Sizes are in KiB.
    pub fn number(&self, key: &str) -> u64 {
        let value = self.status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        value.and_then(|value| value.split_whitespace().next()?.parse().ok()).unwrap_or(0)
    }

    /// How many descriptors and mappings it has.
    pub fn handles(&self) -> [u64; 2] {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid)).map_or(0, Iterator::count);
        let mappings = fs::read_to_string(format!("/proc/{}/maps", self.pid)).map_or(0, |maps| maps.lines().count());
        [descriptors as u64, mappings as u64]
    }

    /// A worker's plugin, or else its program.
    pub fn name(&self) -> String {
        let line = fs::read_to_string(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        let mut words = line.split_terminator('\0');
        let program = words.next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        words.next_back().filter(|_| program == "hiprofiler-wasm").unwrap_or(program).into()
    }
}
