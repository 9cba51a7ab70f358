//! Writing a plugin: `plugin new`, `build`, `inspect` and `test`, and the C SDK.

mod c_plugins;
mod cassettes;
mod projects;
mod replay;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

fn plugin_test(site: &Site, plugin: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    let mut command = site.hiprofiler(&["plugin", "test"]);
    command.arg(plugin).args(arguments);
    command
}

/// Runs until the output holds `text`, and then ends as Ctrl-C does.
#[track_caller]
fn run_until(plugin_test: &mut Command, text: &str) -> Finished {
    let mut running = plugin_test.args(["--duration", "1h"]).start();
    running.wait_for_text(text);
    running.signal(Signal::INT);
    running.wait()
}

/// The `data` of each printed record with this name.
fn printed(finished: &Finished, name: &str) -> Vec<Value> {
    let lines = finished.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| line["name"] == name).map(|mut line| line["data"].take()).collect()
}

#[track_caller]
fn shell(site: &Site, script: &str) -> Finished {
    start_shell(site, script).wait()
}

/// Runs a script in the site as a user would type it, with our programs on the PATH.
fn start_shell(site: &Site, script: &str) -> Running {
    let programs = PathBuf::from(env!("CARGO_BIN_EXE_hiprofiler")).parent().unwrap().to_owned();
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let mut shell = site.command("/bin/sh");
    // The repository's own target folder, where the SDK's dependencies are already built.
    shell.env("CARGO_TARGET_DIR", PathBuf::from(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
    shell.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
    shell.env("PATH", path).args(["-ec", script]).start()
}
