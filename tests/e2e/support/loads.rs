//! Known loads, and samples from before and after them.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use super::{CommandExt, Running, Site, Trace, plugin_config, wait_until, workload};

/// A running tests/workloads/loads.c.
pub struct Loads {
    pub process: Running,
    done: usize,
}

impl Loads {
    pub fn start(site: &Site) -> Self {
        Self::from(&mut site.command(site.share(&workload("loads"))))
    }

    pub fn from(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).start();
        process.wait_for_text("ready");
        Self { process, done: 0 }
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    /// Returns when the command has been carried out.
    #[track_caller]
    pub fn run(&mut self, command: &str) {
        self.send(format!("{command}\n").as_bytes());
    }

    /// Sets the kernel's name for it.
    pub fn rename(&mut self, name: &[u8]) {
        self.send(&[b"name\n", name, &[0; 15][name.len()..]].concat());
    }

    #[track_caller]
    fn send(&mut self, bytes: &[u8]) {
        self.process.child.stdin.as_mut().unwrap().write_all(bytes).unwrap();
        self.done += 1;
        self.process.wait_for_text(&"done\n".repeat(self.done));
    }
}

/// A trace in which each of `plugins`, given with its config, has one sample from before `load` and one from after.
#[track_caller]
pub fn sample_around(site: &Site, plugins: &[(&str, &str)], load: impl FnOnce()) -> Trace {
    let capture =
        site.capture(&String::from_iter(plugins.iter().map(|(name, text)| plugin_config(name, 3_600_000, text))));
    plugins.iter().for_each(|(name, _)| capture.wait_for_records(name, 1));
    load();
    // The daemon leaves out a last sample that would follow the one before at once.
    std::thread::sleep(Duration::from_millis(25));
    capture.stop()
}

/// A number in a dumped record, which leaves out zeros.
pub fn number(value: &Value) -> u64 {
    if value.is_null() { 0 } else { value.as_u64().unwrap() }
}

/// The entries of a repeated field, which is left out when there are none.
pub fn entries(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The one entry that has this value for `key`.
#[track_caller]
pub fn entry(list: &Value, key: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    let found: Vec<&Value> = entries(list).iter().filter(|entry| entry[key] == value).collect();
    assert_eq!(found.len(), 1, "entries with {key} {value}");
    found[0].clone()
}

/// The number after `key` on a line of a file such as /proc/meminfo.
#[track_caller]
pub fn proc_counter(text: &str, key: &str) -> u64 {
    let mut lines = text.lines().map(|line| line.split_whitespace());
    let value = lines.find_map(|mut words| (words.next()?.trim_end_matches(':') == key).then(|| words.next())?);
    value.unwrap_or_else(|| panic!("no {key} in:\n{text}")).parse().unwrap()
}

#[track_caller]
pub fn read_proc(path: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(format!("/proc/{path}")).unwrap()).into_owned()
}

/// Waits until a process has this letter for its state.
pub fn wait_for_state(pid: u32, state: char) {
    wait_until("the process's state", || read_proc(&format!("{pid}/status")).contains(&format!("\nState:\t{state}")));
}
