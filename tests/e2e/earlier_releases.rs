//! The files that earlier releases wrote: tests/fixtures.

use std::fs;
use std::path::PathBuf;

use crate::support::*;

fn fixture(name: &str) -> PathBuf {
    repository(&format!("tests/fixtures/release-0.1/{name}"))
}

fn installed_files() -> impl Iterator<Item = PathBuf> {
    fs::read_dir(fixture("plugins")).unwrap().map(|entry| entry.unwrap().path())
}

#[test]
fn the_first_releases_trace_gives_the_same_answers() {
    let (site, trace) = (Site::new(), fixture("workload.htrace"));
    let run = |command: &str, arguments: &[&str]| site.hiprofiler(&[command]).arg(&trace).args(arguments).run().ok();
    let answer = |query: &str| run("query", &[query, "--format", "csv"]).stdout.lines().nth(1).unwrap().to_owned();
    assert_eq!(answer("SELECT count(*) FROM loss"), "0");
    assert_eq!(answer("SELECT count(*), max(name), process FROM slices"), "9,step 9,./steps");
    assert_eq!(answer("SELECT count(*), sum(value) = 45 FROM counters WHERE name = 'steps'"), "9,1");
    assert_eq!(answer("SELECT name FROM plugin_hot_functions_processes_functions ORDER BY samples DESC"), "compute");

    let heaviest = |weight: &str| {
        let folded = run("export", &["--format", "folded", "--weight", weight, "-o", "-"]).stdout;
        let weight = |line: &&str| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap();
        folded.lines().max_by_key(weight).unwrap().to_owned()
    };
    assert_contains(&heaviest("cpu"), ";main;compute ");
    assert!(heaviest("leaked").ends_with(";main;leak_a_block 9000"));

    let info: serde_json::Value = run("info", &["--json"]).stdout.parse().unwrap();
    assert_eq!(info["complete"], true, "{info}");
    assert_contains(&run("dump", &[]).stdout, r#""name":"hot-functions""#);
    assert_contains(&run("report", &[]).stdout, "leak_a_block");
}

#[test]
fn the_first_releases_killed_trace_and_heap_sums_give_the_same_stacks() {
    let site = Site::new();
    let folded = |name| site.hiprofiler(&["export", "--format=folded", "-o-"]).arg(fixture(name)).run().ok().stdout;
    let main = "_start;__libc_start_main;__libc_start_call_main;main";
    assert_contains(&folded("killed.htrace"), &format!("{main};compute 1136000000\n"));
    assert_eq!(folded("sums.htrace"), format!("{main};leak_a_block 9000\n"));
}

#[test]
fn the_first_releases_settings_still_hold() {
    let site = Site::new();
    site.settings(&fs::read_to_string(fixture("home/settings.toml")).unwrap());
    let (_daemon, capture) = (site.daemon(&[]), site.capture(&meminfo_config()));
    site.hiprofiler(&["record", "--memory", "--duration=1"]).run().fails_with("sessions");
    capture.stop();
}

#[test]
fn a_plugin_that_the_first_release_installed_runs_under_its_grant() {
    require_root!();
    let site = Site::new();
    let folder = site.home().join("plugins");
    fs::create_dir(&folder).unwrap();
    installed_files().for_each(|file| _ = fs::copy(&file, folder.join(file.file_name().unwrap())).unwrap());

    let granted = site.command(workload("steps")).arg("100000").start();
    let capture = site.record(&["--plugin", &format!("hot-functions:pids: {}", granted.pid()), "--interval", "200"]);
    capture.wait_for_records("hot-functions", 2);
    let trace = capture.stop();
    assert!(trace.records("hot-functions").iter().any(|it| it["processes"][0]["functions"][0]["name"] == "compute"));
    assert_contains(&trace.plugin("hot-functions").grants.join("\n"), "10%");

    let of_this_test = format!("hot-functions:pids: {}", std::process::id());
    site.hiprofiler(&["record", "--plugin", &of_this_test])
        .run()
        .fails_with("not among those that the plugin was granted");
}

#[test]
fn the_first_releases_rust_plugin_replays_its_cassette() {
    let plugin = installed_files().find(|file| file.extension().is_some_and(|kind| kind == "wasm")).unwrap();
    let site = Site::new();
    let mut replay = site.hiprofiler(&["plugin", "test"]);
    replay.arg(plugin).arg("--replay").arg(fixture("hot-functions.cassette"));
    assert_contains(&replay.run().ok().stdout, r#""name":"compute""#);
}
