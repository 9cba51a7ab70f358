//! Plugins written in C against the header.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::json;

use super::{plugin_test, printed, run_until};
use crate::support::*;

fn timer_softirqs() -> Vec<u64> {
    let table = fs::read_to_string("/proc/softirqs").unwrap();
    let row = table.lines().find_map(|line| line.trim().strip_prefix("TIMER:")).unwrap();
    row.split_whitespace().map(|count| count.parse().unwrap()).collect()
}

#[test]
fn the_example_is_uploaded_recorded_and_decoded() {
    require_program!("clang-19");
    let site = Site::new();
    let _daemon = site.daemon(&[]);
    site.install(&built_plugin("plugins-wasm/examples/interrupts"), &[]);
    let before = timer_softirqs();
    let capture = site.capture(&plugin_config("interrupts", 20, r#"names: ["TIMER", "timer"]"#));
    capture.wait_for_records("interrupts", 2);
    let (trace, after) = (capture.stop(), timer_softirqs());

    for record in trace.records("interrupts") {
        let sources = record["sources"].as_array().unwrap();
        assert!(sources.iter().all(|source| source["name"].as_str().unwrap().to_lowercase().contains("timer")));
        assert!(sources.iter().any(|source| source["is_softirq"].is_null()), "no hardware timer in {record}");
        let timer = sources.iter().find(|source| source["name"] == "TIMER" && source["is_softirq"] == true).unwrap();
        let served = timer["cpus"].as_array().unwrap();
        for cpu in 0..before.len() {
            let entry = served.iter().find(|entry| entry["cpu"].as_u64().unwrap_or(0) == cpu as u64);
            let count = entry.map_or(0, |entry| entry["count"].as_u64().unwrap());
            assert!((before[cpu]..=after[cpu]).contains(&count), "{before:?} {after:?} {timer}");
        }
    }
}

#[test]
fn every_kind_of_field_is_decoded_and_encoded_again() {
    require_program!("clang-19");
    let long = "渲".repeat(6000);
    let config = format!(
        "values {{ unsigned_number: 18446744073709551615 number: -2147483648 zigzag: -9223372036854775808 single: 0.5 \
         real: -1e300 inner {{ inner {{ text: '{long}' }} zigzag: 3 }} varints: [0, -1, 300] narrow: 4294967295 wide: [1, 2] }}"
    );
    let site = Site::new();
    let mut test = plugin_test(&site, built_plugin("tests/plugins/c-sdk"), &["--config", &config]);
    let records = printed(&run_until(&mut test, "varints").ok(), "c-sdk");
    let expected = json!({
        "unsigned_number": u64::MAX, "number": i32::MIN, "zigzag": i64::MIN, "single": 0.5, "real": -1e300,
        "inner": { "zigzag": 3, "inner": { "text": long } }, "varints": [0, -1, 300], "narrow": [u32::MAX], "wide": [1, 2],
    });
    assert_eq!(records[0], expected);
    assert_eq!(records.last().unwrap(), &json!({ "text": "stopped" }));
}

#[test]
fn the_header_reaches_the_log_the_clocks_files_and_streams() {
    require_program!("clang-19");
    let seconds = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let (site, began) = (Site::new(), seconds());
    let mut test = plugin_test(&site, built_plugin("tests/plugins/c-sdk"), &["--interval", "7"]);
    let finished = run_until(test.args(["--config", "values { number: 1 }"]), "log debug: checkpoint").ok();

    let [context, files, clocks, text] = &printed(&finished, "c-sdk.facts")[..] else { panic!("{finished:?}") };
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    assert_eq!(context, &json!({ "from": "context", "texts": [release.trim()], "numbers": [7] }));
    assert!(finished.stdout.starts_with(r#"{"name":"c-sdk.facts","preamble":true,"#));
    assert_eq!(files, &json!({ "from": "files", "texts": ["Linux\n", "osrelease", "ostype"], "numbers": [6, 1] }));
    assert!([0, 1].iter().all(|&at| (began..=seconds()).contains(&clocks["numbers"][at].as_u64().unwrap())));
    assert_eq!(text["from"], "é?? ?? ??? 😀");
    assert_contains(&finished.stderr, "log info: one 1\nlog warning: not UTF-8: ?\nlog info: two, unfinished\n");
    assert_contains(&finished.stderr, "things: a test");
}

#[test]
fn the_stack_writer_defines_each_thing_once_in_each_segment() {
    require_program!("clang-19");
    let site = Site::new();
    let mut test =
        plugin_test(&site, built_plugin("tests/plugins/c-probes"), &["--interval", "50", "--duration", "1h"]);
    let mut running = test.start();
    wait_until("a second segment", || running.stdout().matches("queued").count() >= 2);
    running.signal(Signal::INT);
    let mut records = printed(&running.wait().ok(), "c-probes");

    for record in &mut records {
        let mut events = record.as_object_mut().unwrap().remove("events").unwrap();
        assert!(events["time_step_ns"].take()[0].as_u64().unwrap() > 1_000_000_000);
        let columns = ["stack", "amount", "thread", "measure"].map(|column| &events[column]);
        assert_eq!(json!(columns), json!([[1, 1, 2], [3, 4, 5], [1, 1, 1], [1, 1, 1]]));
    }
    let lines = json!([{ "function": "send", "file": "send.c", "line": 7 }]);
    let definitions = json!({
        "measures": [{ "id": 1, "name": "queued", "unit": "UNIT_BYTES" }],
        "binaries": [{ "id": 1, "path": "/bin/app" }],
        "frames": [
            { "id": 1, "kind": "FRAME_KIND_NATIVE", "binary": 1, "address": 16, "function": "send", "lines": lines },
            { "id": 2, "function": "main" },
        ],
        "stacks": [{ "id": 1, "frames": [1, 2] }, { "id": 2, "frames": [1], "cut_because": "a test" }],
        "threads": [{ "id": 1, "pid": 7, "tid": 8, "name": "app" }],
    });
    assert_eq!(records[0], definitions);
    assert!(records.contains(&json!({})) && records.iter().all(|it| *it == definitions || *it == json!({})));
}

#[test]
fn a_probes_refusal_is_the_plugins_failure() {
    require_program!("clang-19");
    let (site, plugin) = (Site::new(), built_plugin("tests/plugins/c-probes"));
    plugin_test(&site, plugin, &["--config", "probe: PROBE_RECORDER"]).run().fails_with("flight recorder");
}

#[test]
fn each_way_of_failing_is_put_into_words() {
    require_program!("clang-19");
    let (site, plugin) = (Site::new(), built_plugin("tests/plugins/c-sdk"));
    let run = |fault: &str| {
        let config = format!("values {{ number: 1 }} fault: FAULT_{fault}");
        plugin_test(&site, &plugin, &["--duration", "0.1", "--config", &config]).run()
    };
    run("ASSERT")
        .fails_with("failed: Assertion failed: fault != CONFIG_FAULT_ASSERT (src/plugin.c")
        .fails_with("in report");
    run("EXIT").fails_with("failed: it called exit(3)");
    run("SILENT").fails_with("failed: onPluginReportResult returned -7");
    run("MISSING_FILE").fails_with("failed: no name: ").fails_with("/proc/99999999/comm");
    run("OVERFLOW").fails_with("raise resultBufferSizeHint");
    run("WRONG_FIELD")
        .fails_with("do not fit the schema. The first is record 5 (c-sdk): Values has no field number 99");
    run("WRONG_TYPE").fails_with("record 5 (c-sdk): it is not a Values");
}
