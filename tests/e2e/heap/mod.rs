//! Heap profiling. The recording is checked here by a matcher of the tests' own, apart from the analyzer.

mod analysis;
mod children;
mod fields;
mod hazards;
mod naming;
mod numbers;
mod old_kernel;
mod recording;
mod refusals;
mod unseen;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::support::*;

const PLUGIN: &str = "nativehook";
const EXACT: &str = "blocked: true string_compressed: true callframe_compress: true";

/// An allocation or a mapping, and how much of it was never released.
#[derive(Debug)]
struct Block {
    pid: u64,
    size: u64,
    left: u64,
    /// Innermost first.
    functions: Vec<String>,
}

/// The blocks of a trace whose events have stack ids.
struct Blocks(Vec<Block>);

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn events(trace: &Trace) -> impl Iterator<Item = &Value> {
    trace.records(PLUGIN).into_iter().flat_map(|record| record["events"].as_array()).flatten()
}

impl Blocks {
    fn of(trace: &Trace) -> Self {
        let (mut symbols, mut frames, mut stacks) = (HashMap::new(), HashMap::new(), HashMap::from([(0, Vec::new())]));
        let (mut blocks, mut live) = (Vec::new(), BTreeMap::new());
        for (kind, body) in events(trace).flat_map(|event| event.as_object().unwrap()) {
            let [id, pid, address, size] = ["id", "pid", "addr", "size"].map(|field| number(&body[field]));
            match kind.as_str() {
                "symbol_name" => _ = symbols.insert(id, body["name"].as_str().unwrap().to_owned()),
                "frame_map" => _ = frames.insert(id, symbols[&number(&body["frame"]["symbol_name_id"])].clone()),
                "stack_map" => {
                    let ids = body["frame_map_id"].as_array().unwrap();
                    stacks.insert(id, ids.iter().map(|id| frames[&number(id)].clone()).collect());
                }
                "alloc_event" | "mmap_event" => {
                    live.insert((pid, address), blocks.len());
                    blocks.push(Block { pid, size, left: size, functions: stacks[&number(&body["stack_id"])].clone() });
                }
                "free_event" => blocks[live.remove(&(pid, address)).unwrap()].left = 0,
                "munmap_event" => {
                    let block = &mut blocks[*live.range(..=(pid, address)).next_back().unwrap().1];
                    block.left = block.left.saturating_sub(size);
                }
                _ => {}
            }
        }
        Self(blocks)
    }

    fn from(&self, function: &str) -> impl Iterator<Item = &Block> {
        self.0.iter().filter(move |block| block.functions.first().is_some_and(|first| first == function))
    }

    fn leaked_by(&self, function: &str) -> u64 {
        self.from(function).map(|block| block.left).sum()
    }

    #[track_caller]
    fn assert_churn(&self, pairs: usize) {
        assert_eq!(
            ["leak_malloc", "leak_calloc", "leak_mmap"].map(|leak| self.leaked_by(leak)),
            [819_200, 655_360, 1 << 20]
        );
        assert_eq!((self.from("pair").count(), self.leaked_by("pair")), (pairs, 0));
        for block in self.from("pair") {
            assert_eq!(block.functions[..11].join(" "), format!("pair {}churn", "descend ".repeat(9)));
        }
    }
}

/// Compiles a file of tests/workloads into the site, for flags and compilers that `workload` does not have.
fn compile(site: &Site, compiler: &str, source: &str, flags: &[&str]) -> PathBuf {
    let program = site.path(&format!("{source}{}.built", flags.concat()));
    let mut command = Command::new(compiler);
    command.args(["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"]).arg(&program);
    command.arg(repository(&format!("tests/workloads/{source}"))).args(flags).run().ok();
    program
}

/// A copy of a program, under a name that nothing else on the machine has.
fn renamed(site: &Site, program: &Path) -> (PathBuf, String) {
    let name = format!("hp{}", site.path("").file_name().unwrap().to_str().unwrap().trim_start_matches('.'));
    std::fs::copy(program, site.path(&name)).unwrap();
    (site.path(&name), name)
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[track_caller]
fn launch(site: &Site, flags: &[&str], command: &[&str]) -> Trace {
    site.record(&[flags, &["--"], command].concat()).finish()
}

#[track_caller]
fn attach(site: &Site, pid: u32) -> Capture {
    site.record(&["--heap", "-p", &pid.to_string()])
}

/// `churn`, stopped in its first sleep. SIGCONT lets it go on.
fn held_churn(site: &Site, program: &Path, pairs: &str, threads: &str) -> Running {
    wait_for("churn to be caught before it begins", || {
        let churn = site.command(program).args([pairs, threads, "1"]).start();
        let proc = |file: &str| std::fs::read_to_string(format!("/proc/{}/{file}", churn.pid())).unwrap_or_default();
        wait_until("churn to sleep", || proc("wchan").contains("nanosleep") || proc("stat").contains(") Z"));
        let sleeping = proc("syscall");
        churn.signal(Signal::STOP);
        wait_until("churn to stop", || proc("stat").contains(") T") || proc("stat").contains(") Z"));
        (proc("stat").contains(") T") && proc("syscall") == sleeping).then_some(churn)
    })
}

/// `heap_hazards`, repeating one hazard until it is told to end.
struct Hazard {
    process: Running,
    stop_file: PathBuf,
}

impl Hazard {
    fn start(site: &Site, command: &mut Command, hazard: &str, library: &str) -> Self {
        let stop_file = site.path(&format!("stop-{hazard}"));
        let mut process = command.args([hazard, text(&stop_file), library]).start();
        process.wait_for_text("ready");
        Self { process, stop_file }
    }

    fn plain(site: &Site, hazard: &str) -> Self {
        Self::start(site, &mut site.command(workload("heap_hazards")), hazard, "")
    }

    fn maps(&self) -> String {
        std::fs::read_to_string(format!("/proc/{}/maps", self.process.pid())).unwrap()
    }

    #[track_caller]
    fn ends_well(mut self) {
        std::fs::write(&self.stop_file, "").unwrap();
        let finished = self.process.wait().ok();
        assert_eq!((&*finished.stdout, &*finished.stderr), ("ready\ndone\n", ""));
        std::fs::remove_file(self.stop_file).unwrap();
    }
}

fn jemalloc() -> Option<PathBuf> {
    Some(PathBuf::from(format!("/usr/lib/{}-linux-gnu/libjemalloc.so.2", std::env::consts::ARCH)))
        .filter(|path| path.exists())
}
