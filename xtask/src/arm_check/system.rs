//! The checks of kernel events, memory, markers, samples and uploads.

use anyhow::{Context, Result, ensure};

use super::rig::{Rig, expect};
use super::{Check, output_of};
use crate::cross::Arch;
use crate::repository;

pub const CHECKS: &[Check] = &[
    ("doctor", doctor),
    ("ftrace", ftrace),
    ("plugin-cost", plugin_cost),
    ("memory", memory),
    ("markers", markers),
    ("markers-text", text_markers),
    ("counters", counters),
    ("sampling-dwarf", |rig| sampling(rig, "dwarf", "spin")),
    ("sampling-tables", |rig| sampling(rig, "dwarf", "spin_tables")),
    ("sampling-fp", |rig| sampling(rig, "fp", "spin_fp")),
    ("upload", upload),
];

fn doctor(rig: &mut Rig) -> Result<String> {
    let report = rig.guest.run("hiprofiler doctor")?;
    let checks = ["daemon", "seccomp", "plugins", "kernel events", "kernel log"];
    for check in checks {
        let is_ok = |line: &str| line.strip_prefix("ok").is_some_and(|rest| rest.trim_start().starts_with(check));
        ensure!(report.lines().any(is_ok), "{check} is not ok:\n{report}");
    }
    Ok(checks.join(", "))
}

/// The number that follows `key`.
fn number_after(text: &str, key: &str) -> Result<u64> {
    let word = text.split_once(key).and_then(|(_, rest)| rest.split_whitespace().next());
    word.and_then(|word| word.parse().ok()).with_context(|| format!("no number follows {key:?} in:\n{text}"))
}

fn ftrace(rig: &mut Rig) -> Result<String> {
    let output = rig.guest.run("record sched --sched -- pingpong 2000")?;
    rig.check_origin("sched", "ftrace-plugin")?;
    let size = rig.guest.run("cat /sys/kernel/tracing/buffer_size_kb")?;
    ensure!(size.contains("expanded") || number_after(&size, "")? >= 1024, "the next tracer is left {size} KiB");
    let mut seen = Vec::new();
    for thread in ["ping", "pong"] {
        let line = output.lines().find(|line| line.starts_with(&format!("{thread} tid="))).context(output.clone())?;
        let (tid, counted) = (number_after(line, "tid=")?, number_after(line, "switches=")?);
        let turns = rig.number("sched", &format!("count(*) FROM running WHERE tid = {tid} AND thread = '{thread}'"))?;
        // It prints and exits after it has counted.
        ensure!(counted >= 2000 && (counted..counted + 30).contains(&turns), "{turns} turns, but {line}");
        seen.push(format!("{thread} has {turns} turns, and counted {counted}"));
    }
    Ok(seen.join("; "))
}

/// With one CPU, a nanosecond of the guest's is one instruction. The difference of two runs leaves out the start.
fn plugin_cost(rig: &mut Rig) -> Result<String> {
    rig.guest.run(
        "second=/sys/devices/system/cpu/cpu1/online; [ ! -e $second ] || echo 0 >$second
        record few --sched -- pingpong 1000; record many --sched -- pingpong 11000
        [ ! -e $second ] || echo 1 >$second",
    )?;
    let more = |selection| anyhow::Ok(rig.number("many", selection)?.saturating_sub(rig.number("few", selection)?));
    let (switches, instructions) = (more("count(*) FROM running")?, more("cpu_ns FROM receipt")?);
    ensure!(switches >= 19_000, "only {switches} more switches were recorded");
    Ok(format!("ftrace-plugin takes {} instructions for a switch with its waking", instructions / switches))
}

fn memory(rig: &mut Rig) -> Result<String> {
    let proc = rig.guest.run(
        "mappings file & target=$!
        await $target grep -q '^State:.T' /proc/$target/status
        begin memory --memory --interval 200 -p $target; sleep 3; stop
        cat /proc/$target/status /proc/meminfo; kill -9 $target",
    )?;
    rig.check_origin("memory", "memory-plugin")?;
    let counters = [("mem.rss.anon", "RssAnon:"), ("mem.vm.size", "VmSize:"), ("sys.mem.total", "MemTotal:")];
    for (counter, key) in counters {
        let recorded = rig.number("memory", &format!("max(value) FROM counters WHERE name = '{counter}'"))?;
        expect(counter, recorded, number_after(&proc, key)?)?;
    }
    Ok("RssAnon, VmSize and MemTotal equal /proc's".into())
}

fn markers(rig: &mut Rig) -> Result<String> {
    rig.guest.run(
        r#"begin markers --markers
        marking counting count 1000
        for text in "B|$$|by hand" "E|$$"; do echo "$text" >/sys/kernel/tracing/trace_marker; done
        sleep 2; stop"#,
    )?;
    let counted = ["count(*)", "sum(value)"]
        .map(|it| rig.number("markers", &format!("{it} FROM counters WHERE name = 'n' AND process = 'counting'")));
    expect("the library's counters and their sum", counted.into_iter().collect::<Result<_>>()?, vec![1000, 499_500])?;
    let slices = rig.number("markers", "count(*) FROM slices WHERE name = 'by hand' AND dur > 0")?;
    expect("slices from trace_marker", slices, 1)?;
    Ok("1000 counters from the library, and a slice from trace_marker".into())
}

/// These kernels cannot copy `trace_marker` to an instance. An app's rate must be kept, and a flood's losses counted.
fn text_markers(rig: &mut Rig) -> Result<String> {
    let mut seen = Vec::new();
    // As atrace leaves it.
    rig.guest.run("echo 1 >/sys/kernel/tracing/buffer_size_kb")?;
    // The first fills the buffer, at a rate that a build with no optimisation can take under emulation.
    for (count, pause_us, may_lose) in [(60_000, 1000, false), (200_000, 0, true)] {
        rig.guest.run(&format!("record text --markers -- text_markers {count} {pause_us}"))?;
        let arrived = rig.number("text", "count(*) FROM counters WHERE name = 'n'")?;
        let lost = rig.number("text", "coalesce(sum(count), 0) FROM loss")?;
        seen.push(format!("of {count}, {pause_us} us apart, {arrived} arrived and {lost} were counted as lost"));
        ensure!(arrived + lost == count && (may_lose || lost == 0), seen.join("; "));
    }
    Ok(seen.join("; "))
}

fn counters(rig: &mut Rig) -> Result<String> {
    let tests = crate::cross::build_tests("hiprofiler-perf-probe", rig.machine.arch)?;
    std::fs::copy(tests, rig.guest.folder.join("perf-tests"))?;
    let output = rig.guest.run("mv /share/perf-tests .; CI=1 ./perf-tests under_a_narrow_grant")?;
    ensure!(output.contains(" 1 passed"), output);
    Ok("under a narrow grant, new threads are counted and children are not".into())
}

/// Samples can fall into step with the rounds, so each round has many, and each start has a phase of its own.
pub fn spinning(rig: &Rig, program: &str) -> String {
    // x86_64's clock also counts the emulator's translating, which makes each start long.
    let rounds = if rig.machine.arch == Arch::X86_64 { 200 } else { 10 };
    format!("sh -c 'for start in $(seq 16); do {program} {rounds}; done'")
}

fn sampling(rig: &mut Rig, call_graph: &str, program: &str) -> Result<String> {
    let work = spinning(rig, program);
    rig.guest.run(&format!("record {call_graph} -e cpu-clock -f 1999 --call-graph {call_graph} -- {work}"))?;
    rig.check_origin(call_graph, "hiperf-plugin")?;
    split_of_spin(rig, call_graph, &[])
}

pub fn split_of_spin(rig: &Rig, trace: &str, options: &[&str]) -> Result<String> {
    let stacks = rig.stacks_with(trace, &[&["--weight", "cpu"], options].concat())?;
    let samples = rig.number(trace, "count(*) FROM perf_sample")?;
    let all = stacks.ending_in("burn");
    ensure!(samples >= 300 && all > stacks.weight(|_| true) / 2, "too few of {samples} samples are in burn");
    let shares = ["heavy", "medium", "light"]
        .map(|name| 100.0 * stacks.ending_in(&format!("main;run;{name};burn")) as f64 / all as f64);
    let is_near = shares.iter().zip([50.0, 30.0, 20.0]).all(|(share, expected)| (share - expected).abs() < 7.0);
    let cut = stacks.weight(|it| it.starts_with("[truncated]") && it.ends_with(";burn"));
    let seen = format!("{samples} samples, split {shares:.1?} under main, {:.1}% cut", 100.0 * cut as f64 / all as f64);
    ensure!(cut == 0 || trace == "fp", seen);
    ensure!(is_near && shares.iter().sum::<f64>() > 99.0, seen);
    Ok(seen)
}

/// The plugin is the one that was frozen at the first release. It reports the values of its config.
fn upload(rig: &mut Rig) -> Result<String> {
    let mut install = rig.hiprofiler(&["plugin", "install", "--yes"]);
    rig.guest.serve(install.arg(repository().join("tests/fixtures/release-0.1/c-sdk.wasm")))?;
    output_of(&mut install)?;
    rig.guest.run("record upload --duration 2 --plugin 'c-sdk:values { number: 4242 }'")?;
    expect("the plugin's number", rig.number("upload", "max(number) FROM plugin_c_sdk")?, 4242)?;
    Ok("a plugin that is installed from here runs there".into())
}
