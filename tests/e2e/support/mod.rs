//! What the tests share.

mod built;
mod cgroup;
pub mod grpc;
mod loads;
pub mod markers;
mod process;
pub mod puppet;
mod shell;
mod site;
mod trace;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use built::{built_plugin, workload};
pub use cgroup::Cgroup;
pub use hiprofiler_skip::{require, require_program, require_root};
pub use loads::{Loads, entries, entry, number, proc_counter, read_proc, sample_around, wait_for_state};
pub use process::{CommandExt, Finished, Running, children_of, is_gone, proc_status, signal};
pub use rustix::process::Signal;
pub use shell::{blocks_of, script_of};
pub use site::{Capture, Daemon, Site};
pub use trace::Trace;

/// Only a watchdog: no test passes or fails by being fast.
pub const PATIENCE: Duration = Duration::from_secs(240);

/// A path in the repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path).canonicalize().unwrap()
}

/// Polls until `check` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(2));
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// Polls until `check` holds.
#[track_caller]
pub fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}

/// One plugin's block of a config.
pub fn plugin_config(name: &str, sample_interval_ms: u32, config: &str) -> String {
    format!(
        "plugin_configs {{ plugin_name: \"{name}\" sample_interval: {sample_interval_ms} config_data {{ {config} }} }}\n"
    )
}

/// A config that works without root, and gives a small record every 20 ms.
pub fn meminfo_config() -> String {
    plugin_config("memory-plugin", 20, "report_sysmem_mem_info: true sys_meminfo_counters: PMEM_MEM_TOTAL")
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

pub fn has_python_module(name: &str) -> bool {
    std::process::Command::new("python3")
        .args(["-c", &format!("import {name}")])
        .output()
        .is_ok_and(|output| output.status.success())
}
