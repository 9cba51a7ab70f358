//! Writing a plugin: `plugin new`, `build`, `inspect` and `test`, and the C SDK.

mod c_plugins;
mod cassettes;
mod projects;
mod replay;

use std::ffi::OsStr;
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
    site.shell(script).run()
}
