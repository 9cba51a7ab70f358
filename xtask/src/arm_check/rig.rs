//! What a check works with: the guest, and this machine's `hiprofiler` to read what the guest records.

use std::fmt::Debug;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::guest::Guest;
use super::machine::Machine;
use super::output_of;
use crate::repository;

/// Emulation is tens of times slower than any board, and more so with a build that is not optimised.
const START_DAEMON: &str = r#"
    mkdir -p -m 700 /var/lib/hiprofiler /share/cache; cp -a /share/cache /var/lib/hiprofiler
    printf '[limits]\ncompile_seconds = 1000\ncall_cpu_ms = 120000\ncall_seconds = 300\n' >/var/lib/hiprofiler/settings.toml
    hiprofilerd >/share/daemon.log 2>&1 &
    await $! grep -q 'listening on' /share/daemon.log
    echo "Linux $(uname -rm), pages of $(awk '/KernelPageSize/ { print $2; exit }' /proc/self/smaps) KiB""#;

pub struct Rig {
    pub guest: Guest,
    pub machine: Machine,
    pub rounds: u32,
    pub configs: Option<PathBuf>,
    reader: PathBuf,
}

/// The stacks of a folded export, outermost function first, with their weights.
pub struct Stacks(pub Vec<(String, u64)>);

impl Stacks {
    pub fn weight(&self, is_wanted: impl Fn(&str) -> bool) -> u64 {
        self.0.iter().filter(|(stack, _)| is_wanted(stack)).map(|(_, weight)| weight).sum()
    }

    pub fn ending_in(&self, calls: &str) -> u64 {
        let end = format!(";{calls}");
        self.weight(|stack| stack.ends_with(&end))
    }
}

impl Rig {
    pub fn new(mut guest: Guest, reader: PathBuf, options: &super::Options) -> Result<Self> {
        print!("{}", guest.run(START_DAEMON)?);
        let reader = reader.canonicalize().with_context(|| format!("cannot find {}", reader.display()))?;
        Ok(Self {
            guest,
            machine: options.machine.clone(),
            rounds: options.rounds,
            configs: options.configs.clone(),
            reader,
        })
    }

    pub fn hiprofiler(&self, arguments: &[&str]) -> Command {
        let mut hiprofiler = Command::new(&self.reader);
        hiprofiler
            .args(arguments)
            .current_dir(&self.guest.folder)
            .env("HIPROFILER_HOME", self.guest.folder.join("home"));
        hiprofiler
    }

    pub fn query(&self, trace: &str, sql: &str) -> Result<Vec<Value>> {
        let rows = output_of(&mut self.hiprofiler(&["query", &format!("{trace}.htrace"), sql, "--format", "json"]))?;
        Ok(serde_json::from_str(&rows)?)
    }

    /// `selection` is a query of one number, without its first word.
    pub fn number(&self, trace: &str, selection: &str) -> Result<u64> {
        let rows = self.query(trace, &format!("SELECT CAST((SELECT {selection}) AS INTEGER) AS it"))?;
        rows[0]["it"].as_u64().with_context(|| format!("{trace} has no {selection}"))
    }

    pub fn stacks(&self, trace: &str, weight: &str) -> Result<Stacks> {
        self.stacks_with(trace, &["--weight", weight])
    }

    pub fn stacks_with(&self, trace: &str, options: &[&str]) -> Result<Stacks> {
        let export = ["export", &format!("{trace}.htrace"), "--format", "folded", "-o", "-"];
        let parse =
            |line: &str| line.rsplit_once(' ').and_then(|(stack, weight)| Some((stack.into(), weight.parse().ok()?)));
        let lines = output_of(self.hiprofiler(&export).args(options))?.lines().map(parse).collect::<Option<_>>();
        lines.map(Stacks).context("a folded line has no weight")
    }

    /// Fails unless the trace was made in the guest, by the very file that is embedded on every architecture.
    pub fn check_origin(&self, trace: &str, plugin: &str) -> Result<()> {
        let file = std::fs::read(repository().join(format!("plugins-wasm/dist/{plugin}.wasm")))?;
        let found = serde_json::to_string(&[
            self.query(trace, "SELECT * FROM receipt")?,
            self.query(trace, "SELECT * FROM meta")?,
        ])?;
        let arch = self.machine.arch.name();
        let is_right = found.contains(&hex::encode(Sha256::digest(file))) && found.contains(&format!("\"{arch}"));
        ensure!(is_right, "{trace} was not made on {arch} by {plugin}.wasm: {found}");
        Ok(())
    }
}

pub fn expect<T: PartialEq + Debug>(what: &str, found: T, expected: T) -> Result<()> {
    ensure!(found == expected, "{what}: {found:?}, where {expected:?} was expected");
    Ok(())
}
