//! What the agent costs with its defaults on a busy machine, and whether its memory stays flat among churning programs.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hiprofiler_access::{group, task};
use hiprofiler_manifest::Group;

use crate::measure::{Started, compiler, median};
use crate::repository;
use crate::tools::{release_programs, succeed};

const PERIOD: Duration = Duration::from_secs(15);
const MOST_PERCENT: f64 = 0.5;
const MOST_MEGABYTES: f64 = 100.0;
/// The peak of the last third over that of the first.
const MOST_GROWTH: f64 = 1.1;

#[derive(clap::Args)]
pub struct Options {
    /// Link, run and delete new programs all the time, and check that memory is flat
    #[arg(long)]
    churn: bool,
    /// How long to measure, after two periods of warming up [default: 3, or 60 with --churn]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    minutes: Option<u32>,
    /// Profile only the load, and give the cost as a share of its CPU time: for a machine that has other work
    #[arg(long)]
    only_load: bool,
    /// A folder with the three programs [default: build them, in target/release]
    #[arg(long, value_name = "FOLDER")]
    programs: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let (programs, folder) = (release_programs(options.programs.as_deref())?, tempfile::tempdir()?);
    let (folder, cpus) = (folder.path(), std::thread::available_parallelism()?.get());
    let (url, received) = receiver()?;
    let mut agent = Command::new(programs.join("hiprofiler"));
    agent.args(["agent", "--otlp", &url, "--parquet", "parquet"]).current_dir(folder);
    agent.args(options.only_load.then(|| format!("--pid={}", std::process::id())));
    agent.env("HIPROFILER_HOME", folder.join("home")).stderr(File::create(folder.join("log"))?);
    let (compiler, is_over, programs_run) = (compiler(folder)?, AtomicBool::new(false), AtomicU64::new(0));
    succeed(
        Command::new("cc")
            .args(["-O2", "-g", "-c"])
            .arg(repository().join("tests/workloads/spin.c"))
            .current_dir(folder),
    )?;
    let load = || {
        while !is_over.load(Relaxed) {
            match programs_run.fetch_add(1, Relaxed) {
                number if options.churn => churn(folder, number)?,
                _ => succeed(Command::new(&compiler[0]).args(&compiler[1..]))?,
            }
        }
        anyhow::Ok(())
    };
    let agent = Started(agent.spawn()?);
    while !fs::read_to_string(folder.join("log"))?.contains("Profiling at") {
        ensure!(task::living_thread(agent.0.id()).is_some(), "{}", fs::read_to_string(folder.join("log"))?);
        std::thread::sleep(Duration::from_millis(50));
    }
    let length = Duration::from_secs(60 * u64::from(options.minutes.unwrap_or(if options.churn { 60 } else { 3 })));
    let sizes = || [received.load(Relaxed), bytes_under(&folder.join("parquet"))];
    let ([seconds, all_seconds], sizes, megabytes) = std::thread::scope(|scope| {
        let loads = Vec::from_iter((0..if options.churn { 1 } else { cpus }).map(|_| scope.spawn(load)));
        std::thread::sleep(2 * PERIOD);
        let spent = || [agent.0.id(), std::process::id()].map(|root| usage(root).0);
        let (before, sizes_before) = (spent(), sizes());
        let (began, mut megabytes) = (Instant::now(), Vec::new());
        while began.elapsed() < length {
            std::thread::sleep(Duration::from_secs(1));
            megabytes.push(usage(agent.0.id()).1);
            if options.churn && megabytes.len() % 60 == 0 {
                println!(
                    "  minute {:3}  {:6.1} MB at most",
                    megabytes.len() / 60,
                    peak(&megabytes[megabytes.len() - 60..])
                );
            }
        }
        let (after, sizes_after) = (spent(), sizes());
        let seconds = [0, 1].map(|at| after[at] - before[at]);
        is_over.store(true, Relaxed);
        loads.into_iter().try_for_each(|load| load.join().ok().context("the load panicked")?)?;
        anyhow::Ok((seconds, [0, 1].map(|at| sizes_after[at] - sizes_before[at]), megabytes))
    })?;
    agent.finish()?;

    let whole = if options.only_load { all_seconds } else { length.as_secs_f64() * cpus as f64 };
    let (percent, log) = (100.0 * seconds / whole, fs::read_to_string(folder.join("log"))?);
    println!(
        "the agent for {} s on {cpus} CPUs, beside {} runs of programs",
        length.as_secs(),
        programs_run.into_inner()
    );
    println!("  CPU of all its processes   {percent:7.3}% of {whole:.0} s");
    println!("  their memory, median       {:7.1} MB (PSS)", median(megabytes.iter().copied()));
    println!("  at most                    {:7.1} MB", peak(&megabytes));
    for (name, bytes) in ["OTLP", "Parquet"].iter().zip(sizes) {
        println!("  {name:8} for each period   {:7.1} kB", bytes as f64 / 1e3 / length.div_duration_f64(PERIOD));
    }
    print!("{log}");
    ensure!(sizes.iter().all(|&bytes| bytes > 0), "no profile arrived");
    if options.churn {
        let third = megabytes.len() / 3;
        let growth = peak(&megabytes[2 * third..]) / peak(&megabytes[..third]);
        println!("the peak of the last third is {growth:.2} times that of the first");
        ensure!(growth <= MOST_GROWTH, "memory has grown");
    } else {
        ensure!(!log.contains("Hz now"), "the agent lowered its rate, so these are not the figures of 19 Hz");
        ensure!(
            percent < MOST_PERCENT && peak(&megabytes) < MOST_MEGABYTES,
            "the goal is {MOST_PERCENT}% and {MOST_MEGABYTES} MB"
        );
    }
    Ok(())
}

fn peak(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

/// A program with a name and a build id that no other has had.
fn churn(folder: &Path, number: u64) -> Result<()> {
    let program = folder.join(format!("churn{number}"));
    succeed(
        Command::new("cc")
            .args(["spin.o", &format!("-Wl,--build-id=0x{number:040x}"), "-o"])
            .arg(&program)
            .current_dir(folder),
    )?;
    succeed(Command::new(&program).arg("60").stdout(Stdio::null()))?;
    Ok(fs::remove_file(program)?)
}

/// The CPU seconds and the proportional megabytes of a process and its descendants, with those that they have waited for.
fn usage(root: u32) -> (f64, f64) {
    let (family, mut sums) = (Group::Family(vec![root]), (0.0, 0.0));
    let number = |text: &str| text.parse::<f64>().unwrap_or(0.0);
    for pid in task::numbers_in("/proc").filter(|&pid| group::has(&family, pid)) {
        let [stat, maps] = ["stat", "smaps_rollup"].map(|file| task::read_text(pid, file).unwrap_or_default());
        let ticks: f64 = stat.rsplit(") ").take(1).flat_map(|rest| rest.split(' ').skip(11).take(4)).map(number).sum();
        let kib =
            maps.lines().find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next()).map_or(0.0, number);
        sums = (sums.0 + ticks / rustix::param::clock_ticks_per_second() as f64, sums.1 + kib * 1024.0 / 1e6);
    }
    sums
}

fn bytes_under(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_under(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

/// An HTTP server that takes everything, and the size of the bodies so far.
fn receiver() -> Result<(String, Arc<AtomicU64>)> {
    let (listener, bytes) = (TcpListener::bind("127.0.0.1:0")?, Arc::new(AtomicU64::new(0)));
    let (url, counted) = (format!("http://{}", listener.local_addr()?), bytes.clone());
    let answer = move |stream: TcpStream| {
        let mut reader = BufReader::new(&stream);
        let head = Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
        counted.fetch_add(std::io::copy(&mut reader.take(length), &mut std::io::sink())?, Relaxed);
        (&stream).write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
    };
    std::thread::spawn(move || listener.incoming().for_each(|stream| drop(stream.and_then(&answer))));
    Ok((url, bytes))
}
