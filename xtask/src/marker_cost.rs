//! Measures what one marker costs the app that writes it.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use hiprofiler_access::Access;
use hiprofiler_ftrace_probe::{Clock, Instance, Tracefs};
use hiprofiler_manifest::Capabilities;
use hiprofiler_marker_format::tags;
use hiprofiler_markers_probe::{MarkerProbe, Options};
use rustix::fs::OFlags;

use crate::measure::{marked_workload, median};

const RUNS: usize = 7;

pub fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let program = marked_workload("marker_cost", folder.path())?;

    println!("CPU time of one marker, the median of {RUNS} runs");
    report("tag off", || measure(&program, "off", 200_000_000, Stdio::null(), None))?;
    let instance = Instance::create(&Tracefs::open()?, Clock::Boot)?;
    instance.set_tracing(true)?;
    report("a write to trace_marker", || {
        measure(&program, "trace_marker", 200_000, instance.open_file("trace_marker", OFlags::WRONLY)?.into(), None)
    })?;
    let access =
        Access { granted: Capabilities::from_toml("markers = true\nprocesses = ['name:marker_cost']")?, guest: None };
    let mut probe = MarkerProbe::open(&access, Options { tags: tags::APP, ..Options::default() })?;
    report("tag on", || measure(&program, "on", 2_000_000, Stdio::null(), Some(&mut probe)))?;
    report("tag on, with a printf format", || measure(&program, "format", 2_000_000, Stdio::null(), Some(&mut probe)))
}

fn report(label: &str, mut measure: impl FnMut() -> Result<f64>) -> Result<()> {
    let costs = (0..RUNS).map(|_| measure()).collect::<Result<Vec<_>>>()?;
    println!("{label:30} {:7.1} ns", median(costs.into_iter()));
    Ok(())
}

/// The probe reads all the while, since that takes cache lines away from the app.
fn measure(program: &Path, way: &str, count: u64, input: Stdio, mut probe: Option<&mut MarkerProbe>) -> Result<f64> {
    let mut child =
        Command::new(program).arg(way).arg(count.to_string()).stdin(input).stdout(Stdio::piped()).spawn()?;
    while let (Some(probe), None) = (&mut probe, child.try_wait()?) {
        probe.read();
        std::thread::sleep(probe.deadline().map(|due| due - Instant::now()).unwrap_or_default());
    }
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "the measurement `{way}` failed");
    Ok(str::from_utf8(&output.stdout)?.trim().parse()?)
}
