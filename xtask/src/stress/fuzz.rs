//! Runs the targets of `fuzz/` under cargo-fuzz, one after another.

use std::fs::{self, File};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::measure::cpu_of_children;
use crate::repository;
use crate::tools::succeed;

/// Each target, and whether its input comes from someone with fewer rights than its reader.
const TARGETS: [(&str, bool); 13] = [
    ("config", false),
    ("container", false),
    ("ftrace", false),
    ("hiprof", false),
    ("htrace", false),
    ("perf_data", false),
    ("text_trace", false),
    ("heap_ring", true),
    ("marker_ring", true),
    ("marker_text", true),
    ("package", true),
    ("signature", true),
    ("worker", true),
];
const CARGO_FUZZ: &str = "cargo-fuzz@0.13.2";
/// The parsers are safe Rust, so overflow checks find more than a sanitizer would.
const BUILD_FLAGS: [&str; 3] = ["--dev", "--sanitizer=none", "--codegen-units=16"];
const RUN_FLAGS: [&str; 4] = ["-max_len=32768", "-timeout=60", "-rss_limit_mb=1024", "-print_final_stats=1"];

#[derive(clap::Args)]
pub struct Options {
    /// What to fuzz [default: all]
    #[arg(value_parser = TARGETS.map(|(name, _)| name))]
    targets: Vec<String>,
    /// How long each runs [default: 600 where its input crosses a privilege boundary, or else 120]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: Option<u32>,
}

pub fn run(options: &Options) -> Result<()> {
    install()?;
    fs::copy(repository().join("Cargo.lock"), repository().join("fuzz/Cargo.lock"))?;
    let mut failed = Vec::new();
    for (target, crosses_boundary) in TARGETS {
        let seconds = options.seconds.unwrap_or(if crosses_boundary { 600 } else { 120 });
        if (options.targets.is_empty() || options.targets.iter().any(|it| it == target)) && !fuzz(target, seconds)? {
            failed.push(target);
        }
    }
    ensure!(
        failed.is_empty(),
        "{} failed. Copy each input from fuzz/artifacts to tests/fuzz-targets/findings, where it becomes a test",
        failed.join(", ")
    );
    Ok(())
}

fn fuzz(target: &str, seconds: u32) -> Result<bool> {
    succeed(nightly(&["fuzz", "build", target]).args(BUILD_FLAGS))?;
    let log_path = repository().join(format!("fuzz/target/{target}.log"));
    let mut command = nightly(&["fuzz", "run", target]);
    command.args(BUILD_FLAGS).arg("--").args(RUN_FLAGS).arg(format!("-max_total_time={seconds}"));
    // An import makes scratch files, and would otherwise spend its time in the file system.
    command.env("TMPDIR", "/dev/shm").stderr(File::create(&log_path)?);
    let before = cpu_of_children();
    let has_passed = command.status()?.success();
    let cpu_s = (cpu_of_children() - before).as_secs();

    let log = String::from_utf8_lossy(&fs::read(&log_path)?).into_owned();
    let last = |key| log.rsplit_once(key).and_then(|(_, rest)| rest.split_whitespace().next()).unwrap_or("?");
    let (executions, edges) = (last("number_of_executed_units:"), last(" cov:"));
    let verdict = if has_passed { "no finding".into() } else { format!("FAILED: see {}", log_path.display()) };
    println!("{target:12} {executions:>10} executions in {cpu_s:3} s of CPU time, {edges:>5} edges, {verdict}");
    Ok(has_passed)
}

fn nightly(arguments: &[&str]) -> Command {
    let mut command = Command::new("rustup");
    command.args(["run", "nightly", "cargo"]).args(arguments).current_dir(repository());
    // Left behind by `cargo xtask`, and meant for another toolchain or workspace.
    for inherited in ["CARGO", "CARGO_TARGET_DIR", "LD_LIBRARY_PATH", "RUSTC"] {
        command.env_remove(inherited);
    }
    command
}

fn install() -> Result<()> {
    let works = |command: &mut Command| {
        command.stdout(Stdio::null()).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
    };
    ensure!(works(Command::new("c++").arg("--version")), "libFuzzer needs a C++ compiler: install g++");
    if !works(&mut nightly(&["--version"])) {
        succeed(Command::new("rustup").args(["toolchain", "install", "nightly", "--profile=minimal"]))
            .context("fuzzing needs rustup, for a nightly compiler")?;
    }
    if !works(&mut nightly(&["fuzz", "--version"])) {
        succeed(&mut nightly(&["install", "--locked", "--debug", CARGO_FUZZ]))?;
    }
    Ok(())
}
