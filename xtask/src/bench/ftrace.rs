//! The recorder's CPU time for each kernel event, beside the cost of reading the same events as the kernel's text.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use hiprofiler_ftrace_probe::{Clock, Instance, Tracefs};
use hiprofiler_htrace::{Envelope, Frames, HEADER_SIZE};
use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::Receipt;
use memmap2::Mmap;
use prost::Message;
use rustix::fs::OFlags;
use rustix::time::{ClockId, clock_gettime};

use super::{Options, perfetto, recorder};
use crate::measure::{Started, median, workload};
use crate::tools::succeed;

const EVENTS: [&str; 3] = ["sched/sched_switch", "sched/sched_waking", "sched/sched_wakeup"];
/// The text is read from a buffer that holds all of its events.
const TEXT_ROUNDS: u32 = 50_000;
const TEXT_BUFFER_KIB: u32 = 20_480;
const SUSTAINED_SECONDS: usize = 60;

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
    record(programs, folder, options.buffer, |_| Ok(()))?;
    let mut runs = Vec::new();
    for _ in 0..options.runs {
        let text_ns = text_ns_per_event(&tracefs, || play(TEXT_ROUNDS))?;
        runs.push((text_ns, record(programs, folder, options.buffer, |_| play(options.rounds))?));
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
    check_loss(runs.iter().map(|(_, run)| run.lost).sum(), options)?;
    if !perfetto::is_installed() {
        println!("  Perfetto is left out, since tracebox is not on the PATH");
        return Ok(());
    }
    for (name, is_compact) in [("Perfetto", false), ("Perfetto, compact", true)] {
        let run = |_| perfetto::ns_per_event(&EVENTS, is_compact, folder, || play(options.rounds));
        let theirs = median((0..options.runs).map(run).collect::<Result<Vec<_>>>()?.into_iter());
        println!("  {name:26} {theirs:7.0} ns, of which hiprofiler takes {:.2}x", per_event(total_ns) / theirs);
    }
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

/// Records pingpong for a whole minute, and watches the memory of the daemon and its worker.
pub fn sustain(options: &Options, programs: &Path, folder: &Path) -> Result<()> {
    let pingpong = workload("pingpong", folder)?;
    record(programs, folder, options.buffer, |_| Ok(()))?;
    let mut megabytes = Vec::new();
    let recording = record(programs, folder, options.buffer, |daemon| {
        let _player = Started(Command::new(&pingpong).arg(i64::MAX.to_string()).spawn()?);
        for _ in 0..SUSTAINED_SECONDS {
            std::thread::sleep(Duration::from_secs(1));
            megabytes.push(recorder::megabytes(daemon)?);
        }
        Ok(())
    })?;
    let [first, second] = [0, 1].map(|half| megabytes.chunks(SUSTAINED_SECONDS / 2).nth(half).unwrap_or_default());
    let most = |half: &[f64]| half.iter().copied().fold(0.0, f64::max);
    println!("pingpong for {SUSTAINED_SECONDS} s, {} events", recording.events);
    println!("  daemon and worker          {:7.1} MB (PSS) at most in the first half", most(first));
    println!("                             {:7.1} MB in the second", most(second));
    check_loss(recording.lost, options)
}

fn check_loss(lost: u64, options: &Options) -> Result<()> {
    println!("  lost                       {lost:7}, with {} KiB for each CPU", options.buffer);
    ensure!(lost == 0, "the recorder did not keep up: use a quiet machine, or a larger --buffer");
    Ok(())
}

/// Counts the whole life of the daemon, its worker and the command. `work` is given the daemon's pid.
fn record(programs: &Path, folder: &Path, buffer_kib: u32, work: impl FnOnce(u32) -> Result<()>) -> Result<Recording> {
    let settings = format!("ftrace_events: {EVENTS:?} buffer_size_kb: {buffer_kib}");
    fs::write(
        folder.join("config"),
        format!("plugin_configs {{ plugin_name: 'ftrace-plugin' config_data {{ {settings} }} }}"),
    )?;
    let daemon = recorder::daemon(programs, folder)?;
    let arguments = ["-c", "config", "-o", "trace", "-t", "3600"];
    let command = recorder::start(&programs.join("hiprofiler_cmd"), &arguments, folder, "tracing ")?;
    work(daemon.0.id())?;
    let (command, daemon) = (command.finish()?, daemon.finish()?);

    // SAFETY: the file is complete, and in a folder that only this program knows.
    let file = unsafe { Mmap::map(&File::open(folder.join("trace"))?) }?;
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
