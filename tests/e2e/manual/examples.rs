//! The commands of the README, the tour and the guides, taken from the pages themselves.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::page;
use crate::support::*;

/// The tests run as root, with no sudo. `view` serves until Ctrl-C, so it is ended once it has printed its address.
const TYPIST: &str = r#"
sudo() { "$@"; }
hiprofiler() {
    [ "$1" = view ] || { command hiprofiler "$@"; return; }
    coproc { exec hiprofiler "$@"; }
    local server=$COPROC_PID address
    read -r address <&"${COPROC[0]}"
    echo "$address"
    kill "$server"
    wait "$server" || true
}
"#;

/// A checkout with nothing built.
fn checkout(site: Site) -> Site {
    for name in ["native-probes", "tests", "scripts", "Cargo.toml"] {
        symlink(repository(name), site.path(name)).unwrap();
    }
    site
}

fn type_in(site: &Site, script: &str) -> String {
    let mut shell = site.shell(&format!("{TYPIST}{script}")).start();
    // Not under the watchdog: a first `plugin build` compiles the SDK's dependencies.
    shell.child.wait().unwrap();
    shell.wait().ok().stdout
}

/// The functions and slices that a page's `text` blocks show, which the real output must have too.
#[track_caller]
fn assert_shown_and_printed(page: &str, output: &str, names: &[&str]) {
    let shown: String = blocks_of(page).filter(|(label, _)| *label == "text").map(|(_, body)| body).collect();
    for name in names {
        assert_contains(&shown, name);
        assert_contains(output, name);
    }
}

#[test]
fn the_readmes_first_command_finds_the_demos_late_frames() {
    require_root!();
    let (site, readme) = (checkout(Site::new()), page("README.md"));
    let (_, first_block) = blocks_of(&readme).next().unwrap();
    let [try_it, test] = first_block.lines().collect::<Vec<_>>()[..] else { panic!("not two commands: {first_block}") };
    assert!(test.starts_with("scripts/test "), "that is the command which runs this test");

    // A stand-in for the release build, which takes minutes. It puts these tests' own program in its place.
    let cargo = format!(
        "#!/bin/sh -e\n[ \"$1\" = build ]\nmkdir -p target/release\nln -s '{}' target/release\n",
        env!("CARGO_BIN_EXE_hiprofiler")
    );
    fs::write(site.path("cargo"), cargo).unwrap();
    fs::set_permissions(site.path("cargo"), PermissionsExt::from_mode(0o755)).unwrap();
    let output = type_in(&site, &format!("unset CARGO_TARGET_DIR; PATH=$PWD:$PATH {try_it}"));
    assert_contains(&output, "of OnVsyncEvent on frames_demo");
    let functions = site.hiprofiler(&["report", "target/first.hiprof", "--frames", "--top", "200"]).run().ok().stdout;
    assert_contains(&functions, "wait_for_image_cache");
}

#[test]
fn the_readmes_examples_run() {
    require_root!();
    require!(fs::read("/proc/pressure/cpu").is_ok(), "it needs /proc/pressure");
    let (site, readme) = (Site::new(), page("README.md"));
    symlink(markers::demo(), site.path("app")).unwrap();
    fs::write(site.path("config.pbtxt"), meminfo_config()).unwrap();
    symlink(built_plugin("plugins-wasm/examples/psi"), site.path("psi.wasm")).unwrap();
    let output = type_in(&site, &script_of(readme.split_once("\n```\n").unwrap().1));
    for part in ["http://127.0.0.1:", "FlushVsync", "Leaked", "DestroySession done!", "Ready to record"] {
        assert_contains(&output, part);
    }
    assert!(site.path("mine/mine.wasm").exists());
}

#[test]
fn the_tour_finds_the_slow_frame_and_request_the_hot_function_and_the_leak() {
    require_root!();
    let (site, tour) = (checkout(Site::new()), page("docs/tour.md"));
    let output = type_in(&site, &script_of(&tour));
    let frame = ["Frame 30 of OnVsyncEvent", "measure_long_text", "Frame 60 of OnVsyncEvent", "wait_for_image_cache"];
    assert_shown_and_printed(&tour, &output, &frame);
    assert_shown_and_printed(&tour, &output, &["heavy", "medium", "light", "Keeps growing", "leak_session"]);
    assert_shown_and_printed(&tour, &output, &[r#"arg0=42 arg1="/search""#, "rebuild_index < handle"]);
    for file in ["spin.svg", "leaks.svg"] {
        assert_contains(&fs::read_to_string(site.path("target/tour").join(file)).unwrap(), "main");
    }
}

/// Runs each guide's commands with a server as `./app` and as `$PID`, and expects these words of them.
#[track_caller]
fn follow(guides: &[(&str, &[&str])]) {
    let site = Site::new();
    let serving = "#undef main\nint main(void) { sink = (long)malloc(64); serve(50); }";
    let source = format!("#define main modes\n#include {:?}\n{serving}", repository("tests/workloads/requests.c"));
    site.command("cc").args(["-O2", "-g", "-pthread", "-xc", "-", "-o", "app"]).input(source).run().ok();
    fs::write(site.path("config.pbtxt"), meminfo_config()).unwrap();
    let running = site.command(workload("requests")).args(["serve", "1000000"]).start();
    for (guide, words) in guides {
        let script = script_of(&page(&format!("docs/{guide}.md")));
        let output = type_in(&site, &format!("exec 2>&1; PID={}\n{script}", running.pid()));
        words.iter().for_each(|word| assert_contains(&output, word));
    }
}

#[test]
fn the_guides_to_recording_run() {
    require_root!();
    follow(&[
        ("recording", &["ftrace-plugin", "memory-plugin", "process-plugin", "DestroySession done!"]),
        ("targets", &["1 thread", "serve"]),
        ("ftrace", &["ftrace-plugin"]),
        ("system-plugins", &["diskio-plugin"]),
        ("control-page", &["http://127.0.0.1:"]),
    ]);
}

#[test]
fn the_guides_to_finding_faults_run() {
    require_root!();
    follow(&[
        ("cpu-profiling", &["rebuild_index", "off the CPU", "task-clock"]),
        ("cpu-reports", &["rebuild_index", "Wrote diff.html"]),
        ("latency", &["arg0=42", "Wrote latency.html"]),
        ("heap-profiling", &["Keeps growing"]),
        ("viewer", &["http://127.0.0.1:", "Wrote app.html"]),
        ("analyzer", &["Runnable"]),
    ]);
}
