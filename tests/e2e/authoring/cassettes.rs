//! What `plugin test` says when a plugin, a cassette or an option is wrong.

use std::fs;

use super::{plugin_test, printed, run_until, shell};
use crate::support::*;

#[test]
fn a_changed_plugin_is_told_where_it_departs_from_its_cassette() {
    require_program!("clang-19");
    let site = Site::new();
    shell(&site, "hiprofiler plugin new load --lang c; hiprofiler plugin build load").ok();
    let live = run_until(&mut plugin_test(&site, "load/load.wasm", &["--record", "cassette"]), "threads").ok();
    let threads = printed(&live, "load")[0]["threads"].as_u64().unwrap();

    let source = fs::read_to_string(site.path("load/src/plugin.c")).unwrap();
    let replay_with = |from: &str, to: &str| {
        fs::write(site.path("load/src/plugin.c"), source.replace(from, to)).unwrap();
        shell(&site, "hiprofiler plugin build load").ok();
        plugin_test(&site, "load/load.wasm", &["--replay", "cassette"])
    };

    let mut counts_one_more = replay_with("THREADS, threads", "THREADS, threads + 1");
    let words = format!("in call 2 (report): in a record of load, data.threads is {}, and was {threads}", threads + 1);
    counts_one_more.run().fails_with(&words).fails_with("another build");
    assert_eq!(printed(&counts_one_more.arg("--ignore-records").run().ok(), "load")[0]["threads"], threads + 1);

    replay_with("load < min_load", "true")
        .run()
        .fails_with("no further record, where the recorded plugin wrote a record");
    replay_with("/proc/loadavg", "/proc/uptime")
        .run()
        .fails_with("in call 2 (report): it read /proc/uptime, where the recorded plugin read /proc/loadavg");
    replay_with("    char *text", "    return 0;\n    char *text")
        .run()
        .fails_with("it returned, where the recorded plugin read /proc/loadavg");
}

#[test]
fn a_plugin_and_a_cassette_from_the_first_release_still_work() {
    let site = Site::new();
    let [plugin, cassette] =
        ["wasm", "cassette"].map(|kind| repository(&format!("tests/fixtures/release-0.1/c-sdk.{kind}")));
    let replayed = plugin_test(&site, &plugin, &["--replay"]).arg(cassette).run().ok();
    assert_eq!(printed(&replayed, "c-sdk")[0]["text"], "from the first release");

    site.install(&plugin, &[]);
    let capture = site.capture(&plugin_config("c-sdk", 20, "values { number: -5 }"));
    capture.wait_for_records("c-sdk", 1);
    assert_eq!(capture.stop().records("c-sdk")[0]["number"], -5);
}

/// The plugin writes each answer as text, so equal records show that every field came through.
#[test]
fn a_first_release_cassette_of_every_function_replays() {
    let [plugin, cassette] =
        ["wasm", "cassette"].map(|kind| repository(&format!("tests/fixtures/cassettes-0.1/every-call.{kind}")));
    let replayed = plugin_test(&Site::new(), &plugin, &["--replay"]).arg(cassette).run().ok();
    let answers = ["PageSpan {", "EventKind::Release", "Marker {", "promiscuous", "Happening::Sampled", "Symbol {"];
    for words in answers.into_iter().chain(["ErrorKind::NotFound", "ErrorKind::Denied", "ErrorKind::Unsupported"]) {
        assert_contains(&replayed.stdout, words);
    }
    assert_contains(&replayed.stderr, "log warning: a warning");
}

#[test]
fn every_function_of_every_released_wit_package_is_still_offered() {
    for release in fs::read_dir(repository("tests/fixtures")).unwrap().map(Result::unwrap) {
        if release.file_name().to_string_lossy().starts_with("release-") {
            let plugin = release.path().join("every-import.wasm");
            let finished = plugin_test(&Site::new(), plugin, &["--duration", "0.01"]).run().ok();
            assert_contains(&finished.stderr, "every-import: 0 records");
        }
    }
}

#[test]
fn a_file_that_is_not_this_plugins_cassette_is_refused() {
    let site = Site::new();
    let whole = fs::read(repository("tests/fixtures/release-0.1/c-sdk.cassette")).unwrap();
    let replay = |plugin: &std::ffi::OsStr, bytes: &[u8]| {
        fs::write(site.path("cassette"), bytes).unwrap();
        plugin_test(&site, plugin, &["--replay", "cassette", "--raw", "raw"]).run()
    };
    let plugin = repository("tests/fixtures/release-0.1/c-sdk.wasm");
    replay(plugin.as_ref(), b"").fails_with("not a cassette");
    replay(plugin.as_ref(), &whole[..whole.len() - 1]).fails_with("cut short");
    replay("cpu-plugin".as_ref(), &whole).fails_with("the cassette is of c-sdk, and this plugin is cpu-plugin");
    assert!(!site.path("raw").exists());
}

#[test]
fn a_config_is_text_or_a_file_with_the_plugins_own_part_or_a_whole_capture() {
    let site = Site::new();
    let own = "report_sysmem_mem_info: true sys_meminfo_counters: PMEM_MEM_TOTAL";
    fs::write(site.path("own"), own).unwrap();
    fs::write(site.path("whole"), plugin_config("other", 0, "a: 1") + &meminfo_config()).unwrap();
    for config in [own, "own", "whole", "-"] {
        let finished = run_until(plugin_test(&site, "memory-plugin", &["--config", config]).input(own), "meminfo").ok();
        assert_eq!(printed(&finished, "memory-plugin")[0]["meminfo"][0]["key"], "PMEM_MEM_TOTAL");
    }
    plugin_test(&site, "cpu-plugin", &["--config", "whole"]).run().fails_with("no plugin_configs block for cpu-plugin");
    plugin_test(&site, "cpu-plugin", &["--config", "absent.pbtxt"]).run().fails_with("cannot read the config absent");
    plugin_test(&site, "cpu-plugin", &["--config", "pid: x"]).run().fails_with("line 1, column 6");
}

#[test]
fn no_input_and_no_earlier_cassette_is_lost_to_a_slip() {
    let site = Site::new();
    fs::write(site.path("kept"), "pid: 1").unwrap();
    plugin_test(&site, "cpu-plugin", &["--config", "kept", "--record", "./kept"]).run().fails_with("named twice");
    plugin_test(&site, "cpu-plugin", &["--config", "pid: x", "--record", "kept"]).run().fails_with("`pid` takes");
    plugin_test(&site, "cpu-plugin", &["--record", "home"]).run().fails_with("it is a folder");
    assert_eq!(fs::read_to_string(site.path("kept")).unwrap(), "pid: 1");
}

#[test]
fn a_reader_that_leaves_ends_the_run() {
    let finished =
        shell(&Site::new(), "hiprofiler plugin test network-plugin --interval 10 --duration 1h | head -1").ok();
    assert_eq!(printed(&finished, "network-plugin").len(), 1);
}
