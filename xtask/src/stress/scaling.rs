//! Checks that CPU time and peak memory grow no faster than the job.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::generate;
use super::site::{Site, TRACE, plugin_config};
use crate::measure::{Started, workload};
use crate::repository;
use crate::tools::succeed;

/// At ten times the job. Sorting and caches account for the excess. A quadratic cost would give 100.
const MOST_GROWTH: Cost = Cost { cpu_ms: 16.0, memory_mb: 12.0 };
/// Smaller differences cannot be told from noise, and count as this much.
const NOISE: Cost = Cost { cpu_ms: 15.0, memory_mb: 2.0 };
const RECORDING_TIME: Duration = Duration::from_secs(4);

type Generator = fn(u64, &mut dyn Write) -> io::Result<()>;

/// The name, the steps at 1x, the generator, rows of which each step has one, and the commands after the import.
const TRACES: [(&str, u64, Generator, &str, &[&str]); 3] = [
    (
        "sched",
        20_000,
        generate::scheduling,
        "wakeups",
        &[
            "report",
            "report --sched",
            "report --frames",
            "export --format perfetto",
            "export --format systrace",
            "export --format sqlite",
        ],
    ),
    (
        "samples",
        50_000,
        generate::samples,
        "perf_sample",
        &["report", "report -g", "export --format pprof", "export --format flamegraph", "export --format perf"],
    ),
    (
        "heap",
        50_000,
        generate::allocations,
        "native_hook WHERE event_type = 'AllocEvent'",
        &["report --heap", "export --format flamegraph"],
    ),
];

#[derive(clap::Args)]
pub struct Options {
    /// A folder with the three programs [default: build them, in target/release]
    #[arg(long, value_name = "FOLDER")]
    programs: Option<PathBuf>,
}

#[derive(Clone, Copy)]
struct Cost {
    cpu_ms: f64,
    memory_mb: f64,
}

pub fn run(options: &Options) -> Result<()> {
    let site = Site::new(options.programs.as_deref())?;
    println!("{:42} {:>26}   {:>26}", "", "CPU ms at 0, 1x, 10x", "peak MB at 0, 1x, 10x");
    let mut is_linear = true;
    for (name, steps, generator, table, commands) in TRACES {
        let [none, once, tenfold] =
            [10, steps, steps * 10].map(|steps| analyse(&site, steps, generator, table, commands));
        let costs = none?.into_iter().zip(once?).zip(tenfold?);
        for (command, ((none, once), tenfold)) in ["import"].iter().chain(commands).zip(costs) {
            is_linear &= judge(&format!("{name}: {command}"), [none, once, tenfold]);
        }
    }
    // The first capture compiles the plugins.
    let [_, none, once, tenfold] = [0, 0, 300, 3000].map(|count| record_processes(&site, count));
    is_linear &= judge("300 processes, ten samples", [none?, once?, tenfold?]);
    let [none, once, tenfold] = [0, 5, 50].map(|count| record_plugins(&site, count));
    is_linear &= judge("5 plugins, a hundred samples", [none?, once?, tenfold?]);
    ensure!(is_linear, "a cost grows faster than its job");
    Ok(())
}

/// What a job of no size costs is taken off the other two, or it would hide their growth.
fn judge(job: &str, costs: [Cost; 3]) -> bool {
    let mut is_linear = true;
    let shown = [|cost: Cost| cost.cpu_ms, |cost: Cost| cost.memory_mb].map(|part| {
        let [none, once, tenfold] = costs.map(part);
        let growth = (tenfold - none) / (once - none).max(part(NOISE));
        is_linear &= growth <= part(MOST_GROWTH);
        format!("{none:5.0} {once:6.0} {tenfold:6.0} {growth:5.1}x")
    });
    println!("{job:42} {}{}", shown.join("   "), if is_linear { "" } else { "   TOO FAST" });
    is_linear
}

/// The cost of the import, and then of each command.
fn analyse(site: &Site, steps: u64, generator: Generator, table: &str, commands: &[&str]) -> Result<Vec<Cost>> {
    let mut file = BufWriter::new(File::create(site.folder().join(TRACE))?);
    generator(steps, &mut file)?;
    file.flush()?;
    let mut costs = vec![measure(site, &["query", TRACE, "SELECT 1"])?];
    ensure!(site.count(&format!("SELECT count(*) FROM {table}"))? == steps, "the import lost rows of {table}");
    for command in commands {
        let mut arguments: Vec<_> = command.split(' ').collect();
        arguments.insert(1, TRACE);
        arguments.extend(command.starts_with("export").then_some("--output=exported"));
        costs.push(measure(site, &arguments)?);
    }
    fs::remove_dir_all(site.folder().join("home/cache/analyzer"))?;
    Ok(costs)
}

fn measure(site: &Site, arguments: &[&str]) -> Result<Cost> {
    // A child's peak starts at that of its parent, which these two lower and reset.
    hiprofiler_access::allocator::return_freed_memory();
    fs::write("/proc/self/clear_refs", "5")?;
    let log = site.folder().join("log");
    let pid =
        site.command("hiprofiler").args(arguments).stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?.id();
    let mut status = -1;
    // SAFETY: zeros are a valid `rusage`, and both pointers live through the call.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(pid.cast_signed(), &mut status, 0, &mut usage);
        usage
    };
    ensure!(status == 0, "hiprofiler {arguments:?} failed: {}", fs::read_to_string(log)?);
    let ms = |time: libc::timeval| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3;
    Ok(Cost { cpu_ms: ms(usage.ru_utime) + ms(usage.ru_stime), memory_mb: usage.ru_maxrss as f64 / 1e3 })
}

fn record_processes(site: &Site, count: u32) -> Result<Cost> {
    let mut crowd = Command::new(workload("loads", site.folder())?);
    let mut crowd = Started(crowd.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    writeln!(crowd.0.stdin.as_mut().context("no pipe")?, "crowd {count}")?;
    let mut answers = BufReader::new(crowd.0.stdout.take().context("no pipe")?).lines().map_while(Result::ok);
    ensure!(answers.any(|line| line == "done"), "cannot start {count} processes");
    let plugins = [("process-plugin", "report_cpu: true"), ("memory-plugin", "report_process_tree: true")];
    let cost = record(site, &plugins.map(|(name, fields)| plugin_config(name, 400, fields)).concat())?;
    let samples = site.count("SELECT count(*) FROM plugin_process")?;
    let seen = site.count("SELECT count(DISTINCT process_id) FROM live_process")?;
    ensure!(seen >= count.into(), "only {seen} of {count} processes were recorded");
    Ok(Cost { cpu_ms: cost.cpu_ms * 10.0 / samples as f64, ..cost })
}

/// Copies of cpu-plugin, under names of the same length.
fn record_plugins(site: &Site, count: u32) -> Result<Cost> {
    const NAME: &[u8] = b"name = \"cpu-plugin\"";
    let mut file = fs::read(repository().join("plugins-wasm/dist/cpu-plugin.wasm"))?;
    let at = file.windows(NAME.len()).rposition(|bytes| bytes == NAME).context("the plugin has no name")?;
    let mut config = "request_id: 1\n".to_owned();
    for name in (0..count).map(|number| format!("copy{number:06}")) {
        file[at..at + NAME.len()].copy_from_slice(format!("name = \"{name}\"").as_bytes());
        fs::write(site.folder().join("copy.wasm"), &file)?;
        let mut install = site.command("hiprofiler");
        succeed(install.args(["plugin", "install", "--yes", "copy.wasm"]).stdout(Stdio::null()).stderr(Stdio::null()))?;
        config += &plugin_config(&name, 40, "");
    }
    let cost = record(site, &config)?;
    let samples = (0..count).map(|number| site.count(&format!("SELECT count(*) FROM plugin_copy{number:06}")));
    let fewest = samples.collect::<Result<Vec<_>>>()?.into_iter().min().unwrap_or(100);
    ensure!(fewest > 0, "a plugin recorded nothing");
    Ok(Cost { cpu_ms: cost.cpu_ms * 100.0 / fewest as f64, ..cost })
}

/// The CPU time of all our processes, and the sum of their peaks.
fn record(site: &Site, config: &str) -> Result<Cost> {
    let recording = site.record(config)?;
    std::thread::sleep(RECORDING_TIME);
    let peak_kib: u64 = recording.processes().iter().map(|process| process.number("VmHWM")).sum();
    Ok(Cost { cpu_ms: recording.finish()?.as_secs_f64() * 1e3, memory_mb: peak_kib as f64 / 1e3 })
}
