//! The CPU time that recording adds to each pair of `malloc` and `free`, beside heaptrack's.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use hiprofiler_htrace::{Envelope, Frames, HEADER_SIZE};
use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::Receipt;
use prost::Message;

use super::Options;
use crate::measure::{cpu_of_children, median, workload};
use crate::tools::succeed;

const PAIRS: u32 = 4_000_000;
/// More, since a pair then takes some tens of nanoseconds.
const SAMPLED_PAIRS: u32 = 100_000_000;
const SAMPLE_BYTES: &str = "524288";

/// Only the allocations and releases in a `BatchNativeHookData`.
#[derive(Message)]
struct Record {
    #[prost(message, repeated, tag = "1")]
    events: Vec<Event>,
}

#[derive(Message)]
struct Event {
    #[prost(message, optional, tag = "3")]
    allocation: Option<()>,
    #[prost(message, optional, tag = "4")]
    release: Option<()>,
}

/// In nanoseconds of CPU for each pair.
#[derive(Clone, Copy)]
struct Cost {
    /// Of every process, from its start to its end.
    all: f64,
    program: f64,
}

struct Bench<'a> {
    programs: &'a Path,
    folder: &'a Path,
}

pub fn run(options: &Options, programs: &Path, folder: &Path) -> Result<()> {
    let bench = Bench { programs, folder };
    workload("churn", folder)?;
    // Compiles the plugin, which is done once on a machine.
    bench.record(&["--heap"], 1, 1)?;
    for threads in [1, 2] {
        let mut runs = Vec::new();
        for _ in 0..options.runs {
            let plain = bench.measure(Command::new("env"), PAIRS, threads)?;
            let mut heaptrack = Command::new("heaptrack");
            heaptrack.args(["-o", "theirs"]);
            let theirs = bench.measure(heaptrack, PAIRS, threads)?;
            let ours = bench.record(&["--heap"], PAIRS, threads)?;
            let (events, bytes) = bench.read_trace()?;
            ensure!(events >= 2 * PAIRS as usize, "only {events} of {} events are in the trace", 2 * PAIRS);
            let added = [theirs.all - plain.all, ours.all - plain.all, ours.program - plain.program];
            runs.push([plain.all, added[0], added[1], added[2], added[1] / added[0], bytes as f64 / f64::from(PAIRS)]);
        }
        let [plain, theirs, ours, in_program, ratio, bytes] = medians(&runs);
        println!(
            "churn, {PAIRS} pairs on {threads} of its threads, each with its stack, median of {} runs",
            options.runs
        );
        println!("  alone                      {plain:7.0} ns of CPU a pair");
        println!("  heaptrack adds             {theirs:7.0} ns");
        println!("  hiprofiler adds            {ours:7.0} ns, {ratio:.2}x heaptrack, and loses nothing");
        println!("    in the program           {in_program:7.0} ns");
        println!("  file                       {bytes:7.1} bytes a pair");
    }
    let mut runs = Vec::new();
    for _ in 0..options.runs {
        let plain = bench.measure(Command::new("env"), SAMPLED_PAIRS, 1)?;
        let ours = bench.record(&["--heap-sample", SAMPLE_BYTES], SAMPLED_PAIRS, 1)?;
        bench.read_trace()?;
        runs.push([plain.program, ours.program / plain.program, ours.all / plain.all]);
    }
    let [plain, program, all] = medians(&runs);
    println!("churn, {SAMPLED_PAIRS} pairs, sampled every {SAMPLE_BYTES} bytes, median of {} runs", options.runs);
    println!("  alone                      {plain:7.1} ns of CPU a pair");
    println!("  under hiprofiler           {program:7.2}x that, and {all:.2}x with every process of ours");
    Ok(())
}

fn medians<const N: usize>(runs: &[[f64; N]]) -> [f64; N] {
    std::array::from_fn(|column| median(runs.iter().map(|run| run[column])))
}

impl Bench<'_> {
    /// The command starts a daemon of its own and waits for it, and that for the worker and the symbol helper.
    fn record(&self, flags: &[&str], pairs: u32, threads: u32) -> Result<Cost> {
        let mut command = Command::new(self.programs.join("hiprofiler"));
        command.args(["record", "-o", "trace"]).args(flags).arg("--").env("HIPROFILER_HOME", self.folder.join("home"));
        self.measure(command, pairs, threads)
    }

    fn measure(&self, mut wrapper: Command, pairs: u32, threads: u32) -> Result<Cost> {
        let (log, before) = (self.folder.join("log"), cpu_of_children());
        wrapper.arg(self.folder.join("churn")).args([pairs / threads, threads].map(|count| count.to_string()));
        wrapper.current_dir(self.folder).env("CHURN_TELLS_CPU", "1").stdout(Stdio::null()).stderr(File::create(&log)?);
        succeed(&mut wrapper).with_context(|| fs::read_to_string(&log).unwrap_or_default())?;
        let (all, log) = (cpu_of_children() - before, fs::read_to_string(log)?);
        let told = log.lines().find_map(|line| line.strip_prefix("cpu_ns ")).context("churn did not finish")?;
        Ok(Cost { all: all.as_nanos() as f64 / f64::from(pairs), program: told.parse::<f64>()? / f64::from(pairs) })
    }

    /// Its allocations and releases, and its bytes. It is an error if anything was lost.
    fn read_trace(&self) -> Result<(usize, usize)> {
        let (file, mut events) = (fs::read(self.folder.join("trace"))?, 0);
        fs::remove_file(self.folder.join("trace"))?;
        for record in Frames::new(&file[HEADER_SIZE..]).filter_map(Envelope::parse) {
            if record.name == "nativehook" {
                let found = Record::decode(record.data)?.events;
                events += found.iter().filter(|event| event.allocation.or(event.release).is_some()).count();
            } else if record.name == record_name::RECEIPT {
                let losses: Vec<_> =
                    Receipt::decode(record.data)?.plugins.into_iter().flat_map(|it| it.losses).collect();
                ensure!(losses.is_empty(), "the recording lost some data: {losses:?}");
            }
        }
        Ok((events, file.len()))
    }
}
