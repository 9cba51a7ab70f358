//! Every built-in plugin at once, for a long time, under the load of `tests/workloads/soak.c`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::site::{Recording, Site, TRACE, plugin_config};
use crate::measure::{Started, marked_workload, median};

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// What is watched in each process, and by how much it may grow beyond `SHARE` of itself.
const GAUGES: [(&str, f64); 4] = [("KiB", 256.0), ("descriptors", 8.0), ("mappings", 16.0), ("threads", 2.0)];
const SHARE: f64 = 0.02;

/// By name and pid.
type History = BTreeMap<(String, u32), Vec<[u64; GAUGES.len()]>>;

#[derive(clap::Args)]
pub struct Options {
    /// How long the load lasts
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
    minutes: u64,
    /// A folder with the three programs [default: build them, in target/release]
    #[arg(long, value_name = "FOLDER")]
    programs: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "the soak test needs root");
    let site = Site::new(options.programs.as_deref())?;
    let mut load = Command::new(marked_workload("soak", site.folder())?);
    load.arg((options.minutes * 60).to_string()).current_dir(site.folder());
    let mut load = Started(load.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    let mut said = BufReader::new(load.0.stdout.take().context("no pipe")?).lines();
    said.next().context("the load did not start")??;

    let recording = site.record(&config(load.0.id()))?;
    writeln!(load.0.stdin.as_mut().context("no pipe")?)?;
    let counts = std::thread::spawn(move || said.next());
    let mut history = History::new();
    for look in 1.. {
        std::thread::sleep(LOOK_EVERY);
        if counts.is_finished() {
            break;
        }
        note(&recording, &mut history, look % 30 == 0);
    }
    let counts = counts.join().ok().flatten().context("the load failed")??;
    let counts: Vec<u64> = counts.split(' ').map(str::parse).collect::<Result<_, _>>()?;
    let cpu = recording.finish()?;
    let size = site.folder().join(TRACE).metadata()?.len();
    println!("\n{} minutes: {} MB of trace, {} s of CPU time", options.minutes, size / 1_000_000, cpu.as_secs());

    let faults =
        [check_flatness(&history), check_accounts(&site, load.0.id(), &counts, options.minutes * 60)?].concat();
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

/// The kernel events are those of the whole machine, so they are kinds that are not frequent on any.
fn config(pid: u32) -> String {
    let events = "['task', 'sched/sched_process_*', 'sched/sched_wakeup_new', 'block/block_rq_issue']";
    let memory = "report_process_tree: true report_sysmem_mem_info: true report_smaps_mem_info: true";
    let plugins = [
        ("ftrace-plugin", format!("ftrace_events: {events} hitrace_categories: 'app' hitrace_apps: 'soak'")),
        ("hiperf-plugin", format!("record_args: '-p {pid} -e cpu-clock,task:task_newtask -s dwarf,8192'")),
        ("nativehook", format!("pid: {pid} smb_pages: 64 string_compressed: true callframe_compress: true")),
        ("memory-plugin", format!("pid: {pid} {memory}")),
        ("cpu-plugin", format!("pid: {pid} report_process_info: true")),
        ("process-plugin", "report_cpu: true report_diskio: true".into()),
        ("diskio-plugin", "report_io_stats: IO_REPORT_EX".into()),
        ("network-plugin", String::new()),
        ("hilog-plugin", String::new()),
    ];
    plugins.map(|(name, fields)| plugin_config(name, 1000, &fields)).concat()
}

fn note(recording: &Recording, history: &mut History, is_shown: bool) {
    let mut shown = Vec::new();
    for process in recording.processes() {
        // Pages of files are left out, since the kernel takes those back as it likes.
        let memory = ["RssAnon", "RssShmem", "VmSwap"].map(|key| process.number(key)).iter().sum();
        let [descriptors, mappings] = process.handles();
        let gauges = [memory, descriptors, mappings, process.number("Threads")];
        history.entry((process.name(), process.pid)).or_default().push(gauges);
        shown.push(format!("{} {memory}", process.name()));
    }
    if is_shown {
        eprintln!("KiB: {}", shown.join(", "));
    }
}

/// Compares the medians of the second quarter and the last. The first is for caches and buffers to fill.
fn check_flatness(history: &History) -> Vec<String> {
    let (mut faults, looks) = (Vec::new(), history.values().map(Vec::len).max().unwrap_or(0));
    for ((name, _), readings) in history {
        if readings.len() < looks * 9 / 10 {
            faults.push(format!("{name} did not live throughout"));
            continue;
        }
        let mut shown = Vec::new();
        for (gauge, (unit, slack)) in GAUGES.into_iter().enumerate() {
            let quarter = |number| &readings[readings.len() * number / 4..readings.len() * (number + 1) / 4];
            let [early, late] = [1, 3].map(|number| median(quarter(number).iter().map(|it| it[gauge] as f64)));
            shown.push(format!("{early:5} -> {late:5} {unit}"));
            if late > early * (1.0 + SHARE) + slack {
                faults.push(format!("{name} grew from {early} to {late} {unit}"));
            }
        }
        println!("{name:18} {}", shown.join("  "));
    }
    faults
}

/// Whatever the load made is in the trace or is counted in the receipt, and each polled plugin kept up its samples.
fn check_accounts(site: &Site, pid: u32, counts: &[u64], seconds: u64) -> Result<Vec<String>> {
    let &[tasks, blocks, markers] = counts else { anyhow::bail!("the load gave {counts:?}") };
    let info: Value = serde_json::from_str(&site.ask(&["info", "--json", TRACE])?)?;
    let plugins = info["receipt"]["plugins"].as_array().context("the trace has no receipt")?;
    let mut faults = Vec::from_iter((info["complete"] != true).then(|| "the trace is not complete".to_owned()));
    for plugin in plugins.iter().filter(|plugin| plugin["state"] != "STATE_FINISHED") {
        faults.push(format!("{} did not finish: {}", plugin["plugin"], plugin["failure"]));
    }

    for plugin in ["memory", "cpu", "process", "diskio", "network"] {
        let samples = site.count(&format!("SELECT count(*) FROM plugin_{plugin}"))?;
        faults.extend((samples < seconds * 9 / 10).then(|| format!("{plugin}-plugin has {samples} samples")));
    }

    let births = format!("ftrace_task_newtask JOIN thread USING (itid) WHERE thread.tid = {pid}");
    let samples = "perf_sample JOIN perf_event ON perf_event.id = event_type_id WHERE name = 'task:task_newtask'";
    for (what, made, rows, plugin, unit) in [
        ("tasks", tasks, &*births, "ftrace-plugin", "events"),
        ("markers", markers, "counters WHERE name = 'soak'", "ftrace-plugin", "markers"),
        ("sampled tasks", tasks, samples, "hiperf-plugin", "samples"),
        ("blocks", blocks, "native_hook WHERE event_type = 'AllocEvent' AND heap_size = 777", "nativehook", "events"),
    ] {
        let kept = site.count(&format!("SELECT count(*) FROM {rows}"))?;
        let lost = site.count(&format!(
            "SELECT coalesce(sum(count), 0) FROM loss WHERE source = '{plugin}' AND unit = '{unit}'"
        ))?;
        println!("{what:18} {made:8} made, {kept:8} in the trace, {lost:8} {unit} lost by the receipt");
        if !(kept..=kept + lost).contains(&made) || kept == 0 {
            faults.push(format!("of {made} {what}, the trace has {kept}, and the receipt counts {lost} as lost"));
        }
    }
    print!("{}", site.ask(&["query", TRACE, "SELECT * FROM loss"])?);
    Ok(faults)
}
