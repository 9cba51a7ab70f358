//! ftrace-plugin, and the tracepoints that any plugin may be granted.

mod config;
mod events;
mod fields;
mod grants;
mod scheduling;
mod tracefs;

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::support::*;

const PLUGIN: &str = "ftrace-plugin";

fn config(events: &[&str], rest: &str) -> String {
    plugin_config(PLUGIN, 1000, &format!("ftrace_events: {events:?} {rest}"))
}

/// Held by each test that floods the kernel's buffers or that records what floods them, since others would see it all.
fn alone() -> MutexGuard<'static, ()> {
    static FLOOD: Mutex<()> = Mutex::new(());
    FLOOD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Replaces ftrace-plugin with itself under a narrower grant.
fn narrow(site: &Site, narrowing: &[&str]) {
    site.install(&repository("plugins-wasm/dist/ftrace-plugin.wasm"), &[&["--replace-built-in"], narrowing].concat());
}

/// A process that becomes `pingpong` when it is released, so that its pid is known before.
fn held_pingpong(rounds: u32) -> Running {
    let mut shell = Command::new("sh");
    shell.args(["-c", "echo ready; read line; exec \"$0\" \"$1\""]).arg(workload("pingpong")).arg(rounds.to_string());
    let mut held = shell.stdin(Stdio::piped()).start();
    held.wait_for_text("ready");
    held
}

fn release(held: &mut Running) {
    held.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
}

/// The name, the id and the kernel's count of switches of each thread in pingpong's output.
fn players(output: &str) -> [(&str, i32, usize); 2] {
    ["ping", "pong"].map(|name| {
        let line = output.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(" tid=")).unwrap();
        let (tid, switches) = line.split_once(" switches=").unwrap();
        (name, tid.parse().unwrap(), switches.parse().unwrap())
    })
}

fn warnings(trace: &Trace) -> String {
    use hiprofiler_protos::v1::log_line::Level;
    let log = trace.plugin(PLUGIN).log;
    log.iter().filter(|line| line.level() == Level::Warning).map(|line| format!("{}\n", line.text)).collect()
}
