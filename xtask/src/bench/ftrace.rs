//! The recorder's CPU time for each kernel event, beside the cost of reading the same events as the kernel's text.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hiprofiler_ftrace_probe::{Clock, Instance, Tracefs};
use hiprofiler_htrace::{Envelope, Frames, HEADER_SIZE};
use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::Receipt;
use prost::Message;
use rustix::fs::OFlags;
use rustix::time::{ClockId, clock_gettime};

use super::{Options, Started, median, succeed, workload};

const EVENTS: [&str; 3] = ["sched/sched_switch", "sched/sched_waking", "sched/sched_wakeup"];
/// The text is read from a buffer that holds all of its events.
const TEXT_ROUNDS: u32 = 50_000;
const TEXT_BUFFER_KIB: u32 = 20_480;

/// Only the lists of events in a `TracePluginResult`.
#[derive(Message)]
struct Record {
    #[prost(message, repeated, tag = "2")]
    cpus: Vec<Cpu>,
}

#[derive(Message)]
struct Cpu {
    #[prost(message, repeated, tag = "2")]
    events: Vec<()>,
}

struct Recording {
    events: usize,
    lost: u64,
    file_bytes: usize,
    daemon: Duration,
    command: Duration,
}

pub fn run(options: &Options, programs: &Path, folder: &Path) -> Result<()> {
    let (tracefs, pingpong) = (Tracefs::open()?, workload("pingpong", folder)?);
    let play = |rounds: u32| succeed(Command::new(&pingpong).arg(rounds.to_string()).stdout(Stdio::null()));
    // Compiles the plugin, which is done once on a machine.
    record(programs, folder, options.buffer, || Ok(()))?;
    let mut runs = Vec::new();
    for _ in 0..options.runs {
        let text_ns = text_ns_per_event(&tracefs, || play(TEXT_ROUNDS))?;
        runs.push((text_ns, record(programs, folder, options.buffer, || play(options.rounds))?));
    }

    let per_event = |of: fn(&Recording) -> f64| median(runs.iter().map(|(_, run)| of(run) / run.events as f64));
    let total_ns = |run: &Recording| (run.daemon + run.command).as_nanos() as f64;
    let ratio = median(runs.iter().map(|(text_ns, run)| total_ns(run) / run.events as f64 / text_ns));
    let events = median(runs.iter().map(|(_, run)| run.events as f64));
    println!("pingpong, {events} events of {}, median of {} runs", EVENTS.join(", "), options.runs);
    println!(
        "  reading the kernel's text  {:7.0} ns of CPU an event",
        median(runs.iter().map(|(text_ns, _)| *text_ns))
    );
    println!("  hiprofiler                 {:7.0} ns, {ratio:.3}x the text", per_event(total_ns));
    println!("    daemon and worker        {:7.0} ns", per_event(|run| run.daemon.as_nanos() as f64));
    println!("    command                  {:7.0} ns", per_event(|run| run.command.as_nanos() as f64));
    println!("  file                       {:7.1} bytes an event", per_event(|run| run.file_bytes as f64));
    let lost: u64 = runs.iter().map(|(_, run)| run.lost).sum();
    println!("  lost, in all runs          {lost:7}, with {} KiB for each CPU", options.buffer);
    ensure!(lost == 0, "the recorder did not keep up: use a quiet machine, or a larger --buffer");
    Ok(())
}

fn text_ns_per_event(tracefs: &Tracefs, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let instance = Instance::create(tracefs, Clock::Boot)?;
    instance.write("buffer_size_kb", TEXT_BUFFER_KIB)?;
    instance.write("set_event", EVENTS.join(" ").replace('/', ":"))?;
    instance.set_tracing(true)?;
    work()?;
    instance.set_tracing(false)?;

    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
    let (mut text, mut piece, began) = (instance.open_file("trace", OFlags::RDONLY)?, vec![0; 1 << 16], now()?);
    while text.read(&mut piece)? > 0 {}
    let spent = now()? - began;
    let statistics = instance.list("per_cpu")?.into_iter().map(|cpu| instance.read(&format!("per_cpu/{cpu}/stats")));
    let events: u64 =
        statistics.flatten().map(|text| hiprofiler_ftrace_probe::CpuStatistics::parse(&text).entries).sum();
    Ok(spent.as_nanos() as f64 / events as f64)
}

/// Counts the whole life of the daemon, its worker and the command.
fn record(programs: &Path, folder: &Path, buffer_kib: u32, work: impl FnOnce() -> Result<()>) -> Result<Recording> {
    let start = |program: &str, arguments: &[&str], when_ready: &str| -> Result<Started> {
        let (log, mut command) = (folder.join(format!("{program}.log")), Command::new(programs.join(program)));
        let output = File::create(&log)?;
        command.args(arguments).current_dir(folder).env("HIPROFILER_HOME", folder.join("home"));
        let child = command.stdout(output.try_clone()?).stderr(output).spawn();
        let mut started = Started(child.with_context(|| format!("cannot run {program} in {}", programs.display()))?);
        while !fs::read_to_string(&log)?.contains(when_ready) {
            ensure!(started.0.try_wait()?.is_none(), "{program} failed: {}", fs::read_to_string(&log)?);
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(started)
    };
    let settings = format!("ftrace_events: {EVENTS:?} buffer_size_kb: {buffer_kib}");
    fs::write(
        folder.join("config"),
        format!("plugin_configs {{ plugin_name: 'ftrace-plugin' config_data {{ {settings} }} }}"),
    )?;
    let daemon = start("hiprofilerd", &["--listen", "127.0.0.1:0"], "listening on")?;
    let command = start("hiprofiler_cmd", &["-c", "config", "-o", "trace", "-t", "3600"], "tracing ")?;
    work()?;
    let (command, daemon) = (command.finish()?, daemon.finish()?);

    let file = fs::read(folder.join("trace"))?;
    // Or the next run would pay for replacing it.
    fs::remove_file(folder.join("trace"))?;
    let (mut events, mut receipt) = (0, Receipt::default());
    for record in Frames::new(&file[HEADER_SIZE..]).filter_map(Envelope::parse) {
        match record.name {
            "ftrace-plugin" => {
                events += Record::decode(record.data)?.cpus.iter().map(|cpu| cpu.events.len()).sum::<usize>()
            }
            record_name::RECEIPT => receipt = Receipt::decode(record.data)?,
            _ => {}
        }
    }
    let lost = receipt.plugins.iter().flat_map(|plugin| &plugin.losses).map(|loss| loss.count).sum();
    Ok(Recording { events, lost, file_bytes: file.len(), daemon, command })
}
