//! Perfetto's cost for the same kernel events, where its `tracebox` is on the PATH.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use prost::Message;

use super::recorder;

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
    #[prost(message, repeated, tag = "2")]
    events: Vec<()>,
    #[prost(message, optional, tag = "4")]
    compact: Option<CompactSched>,
}

#[derive(Message)]
struct CompactSched {
    #[prost(uint64, repeated, tag = "1")]
    switch_times: Vec<u64>,
    #[prost(uint64, repeated, tag = "7")]
    waking_times: Vec<u64>,
}

pub fn is_installed() -> bool {
    Command::new("tracebox").arg("--version").output().is_ok()
}

/// The CPU time of `tracebox` and of the two daemons that it starts, for each event in its file.
pub fn ns_per_event(
    events: &[&str],
    is_compact: bool,
    folder: &Path,
    work: impl FnOnce() -> Result<()>,
) -> Result<f64> {
    let events: String = events.iter().map(|event| format!("ftrace_events: {event:?} ")).collect();
    let ftrace =
        format!("{events} buffer_size_kb: 16384 drain_period_ms: 100 compact_sched {{ enabled: {is_compact} }}");
    let config = format!(
        "buffers {{ size_kb: 32768 }} write_into_file: true file_write_period_ms: 100 \
         data_sources {{ config {{ name: \"linux.ftrace\" ftrace_config {{ {ftrace} }} }} }}"
    );
    fs::write(folder.join("perfetto.cfg"), config)?;
    let arguments = ["--txt", "-c", "perfetto.cfg", "-o", "perfetto.trace"];
    let tracebox = recorder::start(Path::new("tracebox"), &arguments, folder, "Connected")?;
    std::thread::sleep(ARMING);
    work()?;
    let spent = tracebox.finish()?;
    let count = count_events(&fs::read(folder.join("perfetto.trace"))?)?;
    fs::remove_file(folder.join("perfetto.trace"))?;
    ensure!(count > 0, "tracebox recorded no event: it needs tracefs at /sys/kernel/tracing");
    Ok(spent.as_nanos() as f64 / count as f64)
}

fn count_events(file: &[u8]) -> Result<usize> {
    let in_bundle = |Bundle { events, compact }| {
        events.len() + compact.map_or(0, |compact| compact.switch_times.len() + compact.waking_times.len())
    };
    Ok(Trace::decode(file)?.packets.into_iter().filter_map(|packet| packet.bundle).map(in_bundle).sum())
}
