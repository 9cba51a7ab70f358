//! `hiprofiler stat`: counts events. It needs no plugin and no daemon, and has the rights of the user who runs it.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hiprofiler_access::{Access, ErrorKind};
use hiprofiler_manifest::Capabilities;
use hiprofiler_perf_probe::{Count, Counters, Target};
use hiprofiler_text::for_terminal;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::record::{positive_milliseconds, processes};
use crate::launch::Launched;
use crate::messages;

const DEFAULT_EVENTS: &str =
    "task-clock,context-switches,cpu-migrations,page-faults,cpu-cycles,instructions,branch-instructions,branch-misses";
const EVERYTHING: &str = "counters = true\nprocesses = ['all']\ntracepoints = ['*/*']";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").args(["pid", "tid", "app", "all", "command"]))]
pub struct Options {
    /// The events, each with :u or :k if wanted. See `hiprofiler list`
    #[arg(short, long = "event", value_name = "EVENTS", value_delimiter = ',', default_value = DEFAULT_EVENTS)]
    events: Vec<String>,
    /// How long to count [default: until Ctrl-C, or until the processes have exited]
    #[arg(long, value_name = "SECONDS", value_parser = positive_milliseconds)]
    duration: Option<u64>,
    /// These processes, and the threads and children that they start
    #[arg(short, long, value_delimiter = ',', value_parser = clap::value_parser!(i32).range(1..))]
    pid: Vec<i32>,
    /// These threads
    #[arg(short, long, value_delimiter = ',')]
    tid: Vec<u32>,
    /// The processes with this name. With none running, it waits for one
    #[arg(long, value_name = "NAME")]
    app: Option<String>,
    /// The whole system, which is the default
    #[arg(short)]
    all: bool,
    /// Print one JSON object an event
    #[arg(long)]
    json: bool,
    /// Run this, and count from its first instruction until it exits. Under sudo it runs as you
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let mut launched = (!options.command.is_empty()).then(|| Launched::hold(&options.command)).transpose()?;
    // After the launch, so that the command keeps its own limit.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let (counts, elapsed) = crate::block_on(count(&options, launched.as_mut()))?;
    if let Some(Some(status)) =
        launched.map(Launched::end).transpose()?.filter(|end| end.is_some_and(|it| !it.success()))
    {
        messages::note(&format!("The command ended with {status}"));
    }
    let text = if options.json { json_lines(&counts, elapsed) } else { table(&counts, elapsed) };
    std::io::stdout().write_all(text.as_bytes())?;
    for fault in counts.iter().filter_map(|count| count.fault.as_ref()).filter(|it| it.kind != ErrorKind::Unsupported) {
        messages::warning(&fault.message);
    }
    Ok(ExitCode::SUCCESS)
}

async fn count(options: &Options, launched: Option<&mut Launched>) -> Result<(Vec<Count>, Duration)> {
    let pids = match (&launched, &options.app) {
        (Some(launched), _) => vec![launched.pid() as i32],
        (None, Some(name)) => processes::launch_of(name).await,
        (None, None) => options.pid.clone(),
    };
    let target = match &launched {
        Some(launched) => Target::Launch(launched.pid()),
        None if !options.tid.is_empty() => Target::Threads(options.tid.clone()),
        None if pids.is_empty() => Target::All,
        None => Target::Processes(pids.iter().map(|&pid| pid as u32).collect()),
    };
    let exited = processes::all_exited(&pids)?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let access = Access { granted: Capabilities::from_toml(EVERYTHING)?, guest: None };
    let counters = Counters::open(&access, &options.events, &target)?;
    let began = Instant::now();
    let faults: Vec<String> = counters.read()?.into_iter().filter_map(|count| Some(count.fault?.message)).collect();
    ensure!(faults.len() < options.events.len(), "nothing can be counted: {}", faults.join("; "));
    match launched {
        Some(launched) => launched.release()?,
        None if options.duration.is_none() => messages::note("Counting. Ctrl-C to stop"),
        None => {}
    }
    tokio::select! {
        () = exited => {}
        () = tokio::time::sleep(options.duration.map_or(Duration::MAX, Duration::from_millis)) => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok((counters.read()?, began.elapsed()))
}

fn state(count: &Count) -> &'static str {
    match (&count.fault, count.value) {
        (Some(fault), _) if fault.kind == ErrorKind::Unsupported => "not supported",
        (Some(_), _) => "not permitted",
        (None, None) => "not counted",
        (None, Some(_)) => "counted",
    }
}

fn json_lines(counts: &[Count], elapsed: Duration) -> String {
    let line = |count: &Count| {
        let coverage = count.value.map(|_| count.coverage);
        let (event, state, seconds) = (&count.event, state(count), elapsed.as_secs_f64());
        let object = serde_json::json!({
            "event": event, "count": count.value, "state": state, "coverage": coverage, "seconds": seconds,
        });
        format!("{object}\n")
    };
    counts.iter().map(line).collect()
}

fn table(counts: &[Count], elapsed: Duration) -> String {
    let width = counts.iter().map(|count| count.event.len()).max().unwrap_or(0);
    let mut text = String::from("Performance counter statistics:\n\n");
    for count in counts {
        let value = match count.value {
            None => format!("<{}>", state(count)),
            Some(ns) if is_clock(count) => format!("{:.3} ms", ns as f64 / 1e6),
            Some(value) => grouped(value),
        };
        let mut line = format!("{value:>20}  {:width$}", for_terminal(&count.event));
        line.extend(comment(count, counts, elapsed).map(|comment| format!("  # {comment}")));
        if count.value.is_some() && count.coverage < 0.9995 {
            line += &format!("  (scaled from {:.1}% of the time)", 100.0 * count.coverage);
        }
        text += &format!("{}\n", line.trim_end());
    }
    text + &format!("\nTotal test time: {:.6} seconds.\n", elapsed.as_secs_f64())
}

/// The name without hiperf's prefix, and its modifiers.
fn parts(count: &Count) -> (&str, &str) {
    let name = ["hw-", "sw-"].iter().find_map(|prefix| count.event.strip_prefix(prefix)).unwrap_or(&count.event);
    name.split_once(':').unwrap_or((name, ""))
}

fn is_clock(count: &Count) -> bool {
    matches!(parts(count).0, "task-clock" | "cpu-clock")
}

fn comment(count: &Count, all: &[Count], elapsed: Duration) -> Option<String> {
    let ((name, modifiers), value) = (parts(count), count.value? as f64);
    let per = |names: &[&str]| {
        let other = all.iter().find(|other| names.contains(&parts(other).0) && parts(other).1 == modifiers)?;
        other.value.filter(|&other| other > 0).map(|other| value / other as f64)
    };
    let ratio = match name {
        _ if is_clock(count) => Some(format!("{:.3} CPUs used", value / elapsed.as_nanos() as f64)),
        "cpu-cycles" | "cycles" => per(&["task-clock", "cpu-clock"]).map(|ratio| format!("{ratio:.3} GHz")),
        "instructions" => per(&["cpu-cycles", "cycles"]).map(|ratio| format!("{ratio:.2} for each cycle")),
        "branch-misses" => {
            per(&["branch-instructions", "branches"]).map(|it| format!("{:.2}% of branches", 100.0 * it))
        }
        "cache-misses" => per(&["cache-references"]).map(|it| format!("{:.2}% of references", 100.0 * it)),
        _ => None,
    };
    Some(ratio.unwrap_or_else(|| format!("{} a second", grouped((value / elapsed.as_secs_f64()).round() as u64))))
}

fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

#[test]
fn a_scaled_count_says_so_and_a_missing_one_is_no_number() {
    let count = |event: &str, value, coverage| Count { event: event.into(), value, coverage, fault: None };
    let counts =
        [count("cycles", Some(2_000_000), 1.0), count("instructions", Some(3_000_000), 0.5), count("r1", None, 0.0)];
    let text = table(&counts, Duration::from_secs(2));
    let lines: Vec<String> = text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    assert_eq!(
        lines[2..5],
        [
            "2,000,000 cycles # 1,000,000 a second",
            "3,000,000 instructions # 1.50 for each cycle (scaled from 50.0% of the time)",
            "<not counted> r1"
        ]
    );
}
