//! Perfetto's cost for the same kernel events, where its `tracebox` is on the PATH.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use prost::Message;

use super::recorder::{self, Recording};

/// `tracebox` says that it is connected before its probes have enabled the events.
const ARMING: Duration = Duration::from_secs(1);

/// Only what holds kernel events.
#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = "1")]
    packets: Vec<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(message, optional, tag = "1")]
    bundle: Option<Bundle>,
}

#[derive(Message)]
struct Bundle {
    #[prost(message, optional, tag = "4")]
    compact: Option<CompactSched>,
}

#[derive(Message)]
struct CompactSched {
    #[prost(uint64, repeated, tag = "1")]
    switch_times: Vec<u64>,
}

pub fn is_installed() -> bool {
    Command::new("tracebox").arg("--version").output().is_ok()
}

/// Counts `tracebox` and the two daemons that it starts.
pub fn record(events: &[&str], buffer_kib: u32, folder: &Path, work: impl FnOnce() -> Result<()>) -> Result<Recording> {
    let events: String = events.iter().map(|event| format!("ftrace_events: {event:?} ")).collect();
    let ftrace =
        format!("{events} buffer_size_kb: {buffer_kib} drain_period_ms: 100 compact_sched {{ enabled: true }}");
    let config = format!(
        "buffers {{ size_kb: 32768 }} write_into_file: true file_write_period_ms: 100 \
         data_sources {{ config {{ name: \"linux.ftrace\" ftrace_config {{ {ftrace} }} }} }}"
    );
    fs::write(folder.join("perfetto.cfg"), config)?;
    let arguments = ["--txt", "-c", "perfetto.cfg", "-o", "perfetto.trace"];
    let tracebox = recorder::start(Path::new("tracebox"), &arguments, folder, "Connected")?;
    std::thread::sleep(ARMING);
    work()?;
    let (cpu, file) = (tracebox.finish()?, folder.join("perfetto.trace"));
    let packets = Trace::decode(&fs::read(&file)?[..])?.packets.into_iter();
    let switches: usize = packets.filter_map(|packet| packet.bundle?.compact).map(|it| it.switch_times.len()).sum();
    ensure!(switches > 0, "tracebox recorded no event: it needs tracefs at /sys/kernel/tracing");
    Recording::of(&file, switches as f64, cpu)
}
