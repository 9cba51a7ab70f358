//! The CPU time that recording adds to each pair of `malloc` and `free`, beside heaptrack's.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::{Options, recorder};
use crate::measure::{compiler, cpu_of_children, median, workload};
use crate::tools::succeed;

const PAIRS: u32 = 10_000_000;
/// More, since a pair then takes some tens of nanoseconds.
const SAMPLED_PAIRS: u32 = 100_000_000;
const SAMPLE_BYTES: &str = "524288";
const TRACE: &str = "trace.hiprof";

/// In nanoseconds of CPU.
#[derive(Clone, Copy)]
struct Cost {
    /// Of every process, from its start to its end.
    all: f64,
    /// By the program's own account, where it gives one.
    program: f64,
}

struct Bench<'a> {
    programs: &'a Path,
    folder: &'a Path,
}

pub fn run(options: &Options, programs: &Path, folder: &Path) -> Result<()> {
    let (bench, program) = (Bench { programs, folder }, workload("churn", folder)?);
    let churn = |pairs: u32, threads: u32| {
        vec![program.display().to_string(), (pairs / threads).to_string(), threads.to_string()]
    };
    // Compiles the plugin, which is done once on a machine.
    bench.record(&["--heap"], &churn(1, 1))?;
    let loads =
        [("churn", churn(PAIRS, 1)), ("churn on two threads", churn(PAIRS, 2)), ("a compiler", compiler(folder)?)];
    for (name, load) in loads {
        let mut runs = Vec::new();
        for _ in 0..options.runs {
            let plain = bench.measure(&mut Command::new("env"), &load)?;
            let theirs = bench.measure(Command::new("heaptrack").args(["-o", "theirs"]), &load)?;
            let ours = bench.record(&["--heap"], &load)?;
            let (pairs, bytes) = bench.read_trace()?;
            ensure!(
                pairs >= PAIRS.into() || !name.starts_with("churn"),
                "only {pairs} of {PAIRS} allocations are in the trace"
            );
            let [alone, added, we_add, bytes] =
                [plain.all, theirs.all - plain.all, ours.all - plain.all, bytes].map(|it| it / pairs);
            runs.push([
                pairs,
                alone,
                added,
                we_add,
                we_add / added,
                bytes,
                theirs.program / plain.program,
                ours.program / plain.program,
            ]);
        }
        let [pairs, alone, theirs, ours, ratio, bytes, their_slowdown, our_slowdown] = medians(&runs);
        println!("{name}, {pairs} allocations, each with its stack, median of {} runs", options.runs);
        println!("  alone                      {alone:7.0} ns of CPU for each");
        println!("  heaptrack adds             {theirs:7.0} ns");
        println!("  hiprofiler adds            {ours:7.0} ns, {ratio:.2}x heaptrack, and loses nothing");
        println!("  file                       {bytes:7.1} bytes for each, with its release");
        if our_slowdown.is_finite() {
            println!(
                "  the program's own CPU time {our_slowdown:7.1}x under hiprofiler, {their_slowdown:.1}x under heaptrack"
            );
        }
    }
    let mut runs = Vec::new();
    for _ in 0..options.runs {
        let plain = bench.measure(&mut Command::new("env"), &churn(SAMPLED_PAIRS, 1))?;
        let ours = bench.record(&["--heap-sample", SAMPLE_BYTES], &churn(SAMPLED_PAIRS, 1))?;
        bench.read_trace()?;
        runs.push([plain.program / f64::from(SAMPLED_PAIRS), ours.program / plain.program, ours.all / plain.all]);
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
    fn record(&self, flags: &[&str], load: &[String]) -> Result<Cost> {
        let mut command = Command::new(self.programs.join("hiprofiler"));
        command.args(["record", "-o", TRACE]).args(flags).arg("--").env("HIPROFILER_HOME", self.folder.join("home"));
        self.measure(&mut command, load)
    }

    fn measure(&self, wrapper: &mut Command, load: &[String]) -> Result<Cost> {
        let (log, before) = (self.folder.join("log"), cpu_of_children());
        wrapper
            .args(load)
            .current_dir(self.folder)
            .env("CHURN_TELLS_CPU", "1")
            .stdout(Stdio::null())
            .stderr(File::create(&log)?);
        succeed(wrapper).with_context(|| fs::read_to_string(&log).unwrap_or_default())?;
        let (all, log) = (cpu_of_children() - before, fs::read_to_string(log)?);
        let program = log.lines().find_map(|line| line.strip_prefix("cpu_ns ")?.parse().ok());
        Ok(Cost { all: all.as_nanos() as f64, program: program.unwrap_or(f64::NAN) })
    }

    /// Its allocations and its bytes. It is an error if anything was lost.
    fn read_trace(&self) -> Result<(f64, f64)> {
        let sql = "SELECT count(*), (SELECT count(*) FROM loss) FROM allocation WHERE kind = 'allocate'";
        let ([pairs, losses], file) =
            (recorder::query(self.programs, self.folder, TRACE, sql)?, self.folder.join(TRACE));
        ensure!(losses == 0.0, "the recording lost some data: {}", fs::read_to_string(self.folder.join("log"))?);
        let bytes = fs::metadata(&file)?.len();
        fs::remove_file(file)?;
        Ok((pairs, bytes as f64))
    }
}
