//! Our own recordings.

use std::path::PathBuf;
use std::time::Duration;

use super::*;
use crate::sampling::choices::pair;
use crate::sampling::let_run;
use crate::support::markers::demo;
use crate::support::{
    Signal, assert_contains, plugin_config, repository, require, require_program, require_root, wait_until, workload,
};

const SPIN: [(&str, f64); 3] = [("heavy", 50.0), ("medium", 30.0), ("light", 20.0)];

fn record(site: &Site, options: &[&str], program: PathBuf, arguments: &[&str]) -> PathBuf {
    site.record(&[options, &["--", program.to_str().unwrap()], arguments].concat()).finish().path
}

fn record_spin(site: &Site, rounds: &str) -> PathBuf {
    record(site, &["-e", "cpu-clock", "-g", "-f", "3989"], workload("spin"), &[rounds])
}

#[test]
fn spin_has_its_shares_in_the_report_the_tables_and_the_text_exports() {
    require_root!();
    let site = Site::new();
    let trace = record_spin(&site, "1000");
    let whole = table(&site, &trace, &[]);
    let ours = shares(&whole);
    assert!(ours["main"] >= 99.0 && SPIN.iter().all(|(name, share)| (ours[*name] - share).abs() <= 3.0), "{ours:?}");
    assert!(whole["truncated_weight"].as_f64().unwrap() < 0.01 * whole["total_weight"].as_f64().unwrap());

    let heaviest = shares(&table(&site, &trace, &["--percent-limit=40"]));
    assert_eq!(heaviest, ours.clone().into_iter().filter(|(_, share)| *share >= 40.0).collect());

    let tree =
        site.hiprofiler(&["report"]).arg(&trace).args(["-g", "callee", "--symbols=burn", "--top=1"]).run().ok().stdout;
    let callers: Vec<_> = tree.lines().filter_map(|line| Some(line.split_once("%-- ")?.1)).collect();
    assert_eq!(callers, ["heavy", "medium", "light"], "{tree}");

    let weight = |line: &str| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap();
    let folded = export(&site, &trace, "folded", &[]);
    assert_eq!(whole["total_weight"], folded.lines().map(weight).sum::<u64>());
    assert_contains(&folded, ";main;run;heavy;burn ");
    let by_command = export(&site, &trace, "folded", &["--by-command"]);
    assert!(by_command.lines().map(|line| line.strip_prefix("spin;")).eq(folded.lines().map(Some)), "{by_command}");
    let halves = [["--to", "0.2"], ["--from", "200000001ns"]].map(|range| export(&site, &trace, "folded", &range));
    assert!(halves.iter().all(|half| !half.is_empty()));
    assert_eq!(whole["total_weight"], halves.concat().lines().map(weight).sum::<u64>());
    assert_contains(&export(&site, &trace, "flamegraph", &[]), &format!(", {:.2}%)</title>", ours["heavy"]));
    let script = export(&site, &trace, "script", &[]);
    assert_eq!(whole["total_count"], script.lines().filter(|line| line.ends_with("cpu-clock:")).count());

    let heavy = table(&site, &trace, &["--under=heavy"])["total_count"].to_string();
    let sql = "SELECT count(*) FROM perf_sample JOIN perf_callchain c USING (callchain_id)
               JOIN perf_files f ON f.file_id = c.file_id AND serial_id = symbol_id JOIN perf_thread USING (thread_id)
               JOIN data_dict d ON d.id = c.name WHERE symbol = 'heavy' AND d.data = symbol";
    let counted = site.hiprofiler(&["query", "--format=csv"]).arg(&trace).arg(sql).run().ok().stdout;
    assert_eq!(counted.lines().last(), Some(&*heavy));
    assert_eq!(script.matches(" heavy+0x").count().to_string(), heavy);
}

#[test]
fn perf_pprof_and_perfetto_read_our_exports_and_agree() {
    require_root!();
    require_program!("perf");
    require_program!("go");
    let site = Site::new();
    require!(
        site.command("python3").args(["-c", "import perfetto"]).run().status.success(),
        "the Python package perfetto"
    );
    let trace = record_spin(&site, "200");
    let ours = shares(&table(&site, &trace, &[]));

    export(&site, &trace, "perf", &[]);
    assert_agree(&ours, &perf_shares(&site, "exported.perf"), &SPIN_FUNCTIONS);
    assert_agree(&ours, &shares(&table(&site, "exported.perf", &[])), &SPIN_FUNCTIONS);

    export(&site, &trace, "pprof", &[]);
    let pprof = |view| {
        let mut go = std::process::Command::new("go");
        go.args(["tool", "pprof", view]).arg(site.path("exported.pprof")).env("TZ", "UTC").run().ok().stdout
    };
    let (top, raw) = (pprof("-top"), pprof("-raw"));
    assert!(top.starts_with("File: spin\n") && top.contains("\nDuration: "), "{top}");
    let value = |name| raw.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    assert_eq!((value("PeriodType: "), value("Period: ")), ("cpu nanoseconds", "250689"));
    let began = site.command("date").args(["+%s", "-d", value("Time: ").trim_end_matches(" UTC")]).run().ok().stdout;
    let age = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() - began.trim().parse::<u64>().unwrap();
    assert!(age < 600, "{raw}");
    let row = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, _, _, share, name] => Some((name.into(), share.strip_suffix('%')?.parse().ok()?)),
        _ => None,
    };
    assert_agree(&ours, &top.lines().filter_map(row).collect(), &SPIN_FUNCTIONS);

    export(&site, &trace, "perfetto", &[]);
    let reader = repository("tests/e2e/profiles/read_perfetto_samples.py");
    let stacks = site.command("python3").arg(reader).arg("exported.perfetto").run().ok().stdout;
    let heavy = 100.0 * stacks.matches(";main;run;heavy").count() as f64 / stacks.lines().count() as f64;
    assert_agree(&ours, &[("heavy".into(), heavy)].into(), &["heavy"]);
}

/// At real-time priority, since on a busy machine the wait for a CPU is time off it too.
#[test]
fn nap_is_three_quarters_asleep_and_differs_from_spin() {
    require_root!();
    require_program!("chrt");
    let site = Site::new();
    let nap =
        record(&site, &["-g", "--trace-offcpu"], "chrt".into(), &["-f", "1", workload("nap").to_str().unwrap(), "50"]);
    let [wall, cpu, off_cpu] = ["wall", "cpu", "off-cpu"]
        .map(|weight| table(&site, &nap, &["--under=main", "--comms=nap", "--weight", weight]));
    assert!((shares(&wall)["rest"] - 75.0).abs() <= 5.0, "{:?}", shares(&wall));
    assert!(shares(&cpu)["work"] > 90.0 && shares(&off_cpu)["rest"] > 90.0);
    let total = |table: &Value| table["total_weight"].as_u64().unwrap();
    assert_eq!(total(&wall), total(&cpu) + total(&off_cpu));

    let spin = record_spin(&site, "200");
    let diff = json(&site, "diff", &nap, &[spin.to_str().unwrap(), "--top=3", "--shares"]);
    let change =
        |it: &Value| (it["symbol"].as_str().unwrap().to_owned(), it["children_change"].as_f64().unwrap() > 0.0);
    let changes: BTreeMap<_, _> = diff["changes"].as_array().unwrap().iter().map(change).collect();
    assert_eq!(changes, [("burn".into(), true), ("run".into(), true), ("work".into(), false)].into());
    assert_contains(&site.hiprofiler(&["diff"]).args([&spin, &spin]).run().ok().stdout, "Nothing changed");
}

#[test]
fn a_killed_capture_is_reported_with_its_names() {
    require_root!();
    let site = Site::new();
    let spinner = site.command(workload("spin")).arg("1000000").start();
    let mut capture = site.record(&["-g", "-f", "500", "-p", &spinner.pid().to_string()]);
    wait_until("samples", || site.hiprofiler(&["report", "-g"]).arg(&capture.path).run().stdout.contains("heavy"));
    capture.process.signal(Signal::KILL);
    capture.process.wait();
    drop(spinner);
    assert!(shares(&table(&site, &capture.path, &[]))["main"] > 90.0);
}

#[test]
fn the_demos_late_frames_are_traced_to_their_functions() {
    require_root!();
    let late = [
        (2, "compute", "measure_long_text", false),
        (4, "sleep", "read_settings_from_disk", true),
        (6, "lock", "wait_for_image_cache", true),
        (8, "starve", "yield_to_background_work", true),
        (10, "compose", "blend_layers_in_software", false),
    ];
    let (site, flags) = (Site::new(), late.map(|(frame, how, ..)| format!("--late={frame}:{how}:300")));
    let arguments: Vec<&str> =
        ["--frames=12", "--realtime"].into_iter().chain(flags.iter().map(String::as_str)).collect();
    let trace = record(&site, &["--frames", "-f", "500"], demo(), &arguments);
    let report = json(&site, "report", &trace, &["--budget=200", "--top=1000"]);
    // Other tests' demos may be in the trace too, but only ours was sampled.
    let frames =
        report["frames"]["late_frames"].as_array().unwrap().iter().filter(|frame| frame["stacks"][0].is_object());
    let frames: Vec<_> = frames.collect();
    assert_eq!(frames.len(), late.len(), "{frames:#?}");
    for (frame, (number, _, function, is_off_cpu)) in frames.iter().zip(late) {
        let first = &frame["stacks"][0];
        let is_named = first["functions"].as_array().unwrap().contains(&function.into());
        assert!(frame["number"] == number && is_named && first["is_off_cpu"] == is_off_cpu, "{frame:#}");
    }
}

#[test]
fn a_wait_that_outlasts_the_capture_ends_with_it() {
    require_root!();
    let site = Site::new();
    let trace = record(&site, &["--trace-offcpu", "--duration", "2"], "sleep".into(), &["5"]);
    let wall_ns = wall_ns(&site, &trace);
    assert!((1_000_000_000..4_500_000_000).contains(&wall_ns), "{wall_ns} ns");
}

fn wall_ns(site: &Site, trace: &Path) -> u64 {
    table(site, trace, &["--weight", "wall"])["total_weight"].as_u64().unwrap()
}

#[test]
fn a_wait_ends_when_the_sampling_does_though_the_capture_goes_on() {
    require_root!();
    let site = Site::new();
    let mut sleeper = site.command(workload("sampled")).args(["threads", "0"]).start();
    sleeper.wait_for_text("ready");
    let arguments = format!("record_args: '-p {} --offcpu -d 2' outfile_name: 'bare'", sleeper.pid());
    let capture = site.capture(&plugin_config("hiperf-plugin", 0, &arguments));
    // It wakes, and leaves the CPU again.
    sleeper.signal(Signal::STOP);
    std::thread::sleep(Duration::from_secs(3));
    let trace = capture.stop().path;
    let waited = wall_ns(&site, &trace);
    assert!((1..=2_000_000_000).contains(&waited), "{waited} ns");
    assert_eq!(wall_ns(&site, Path::new("bare")), waited);
}

#[test]
fn a_killed_capture_has_its_open_waits() {
    require_root!();
    let site = Site::new();
    let sleeper = site.command("sleep").arg("600").start();
    let mut capture = site.record(&["--trace-offcpu", "-p", &sleeper.pid().to_string()]);
    sleeper.signal(Signal::STOP);
    capture.wait_for_records("hiperf-plugin", 8);
    capture.process.signal(Signal::KILL);
    capture.process.wait();
    assert!(wall_ns(&site, &capture.path) > 500_000_000);
}

#[test]
fn processes_and_threads_are_chosen_and_a_snapshot_is_reported() {
    require_root!();
    let (site, (pair, [left, right])) = (Site::new(), pair());
    let spin = site.command(workload("spin")).arg("1000000").start();
    let pids = [pair.pid(), spin.pid()].map(|pid| pid.to_string());
    let capture = site.record(&["-f", "500", "-e", "cpu-clock:u", "--keep-last", "600", "-p", &pids.join(",")]);
    let_run(&pair, 200);
    let_run(&spin, 50);
    site.hiprofiler(&["session", "snapshot", &site.sessions()[0]["id"].to_string(), "-o", "snapshot"]).run().ok();
    capture.stop();
    let functions = |choice: &[&str]| {
        let shares = shares(&table(&site, "snapshot", choice));
        Vec::from_iter(["burn", "in_left", "in_right"].into_iter().filter(|&function| shares.contains_key(function)))
    };
    assert_eq!(functions(&[]), ["burn", "in_left", "in_right"]);
    assert_eq!(functions(&["--pids", &pids[0]]), ["in_left", "in_right"]);
    assert_eq!(functions(&["--tids", &format!("{left},{}", pids[1])]), ["burn", "in_left"]);
    site.hiprofiler(&["report", "snapshot", "--tids", &right, "--pids", &pids[1]]).run().fails_with("no stack passes");
}

#[test]
fn an_absolute_diff_sees_more_of_the_same_work() {
    require_root!();
    let site = Site::new();
    let [before, after] = ["1000", "3000"].map(|calls| {
        let mut caller = site.command(workload("sampled")).args(["calls", calls]).start();
        caller.wait_for_text("ready");
        let capture = site.record(&["-e", "syscalls:sys_enter_getppid", "-p", &caller.pid().to_string()]);
        caller.signal(Signal::USR1);
        capture.finish().path
    });
    assert_contains(&site.hiprofiler(&["diff"]).args([&before, &after]).run().ok().stdout, "Nothing changed");
    let diff = json(&site, "diff", &before, &[after.to_str().unwrap(), "--absolute"]);
    assert_eq!(diff["changes"][0]["self_change"].as_f64(), Some(2000.0), "{diff}");
}
