//! What counts as held, and how well samples and sums tell it.

use super::analysis::{amount, report};
use super::*;

const MIB: u64 = 1 << 20;

/// The bytes of mappings that were left, by the function that made them.
fn mapped(heap: &Value) -> BTreeMap<&str, u64> {
    let rows = heap["leaked"]["stacks"].as_array().unwrap().iter().filter(|row| row["kind"] == "mmap");
    rows.map(|row| (row["functions"].as_array().unwrap(), number(&row["bytes"])))
        .map(|(stack, bytes)| (stack.iter().filter_map(Value::as_str).find(|&it| it != "anonymous").unwrap(), bytes))
        .collect()
}

fn expected_mappings(grown_early: u64) -> BTreeMap<&'static str, u64> {
    BTreeMap::from([
        ("takes_without_swap", MIB),
        ("commits", 6 * MIB),
        ("commits_again", 2 * MIB),
        ("commits_early", 3 * MIB),
        ("commits_by_mapping", 100 * MIB),
        ("is_covered", 3 * MIB),
        ("grows_early", grown_early),
        ("maps_by_number", 2 * MIB),
        ("moves_the_break", 20_000),
    ])
}

#[test]
fn only_anonymous_memory_that_was_taken_counts_as_mapped() {
    let site = Site::new();
    for flags in [&["--heap"][..], &["--heap-sample", "4096", "--heap-interval", "1"]] {
        let heap = report(&site, &launch(&site, flags, &[text(&workload("heap_mappings"))]));
        assert_eq!(mapped(&heap), expected_mappings(7 * MIB), "{flags:?}");
        assert!(number(&heap["peak"]["bytes"]) < 160 * MIB && heap["leak_doubts"] == serde_json::json!([]), "{heap}");
    }
}

#[test]
fn mappings_from_before_an_attach_count_only_by_what_is_added_to_them() {
    require_root!();
    let site = Site::new();
    let mut process = site.command(workload("heap_mappings")).arg("go").start();
    process.wait_for_text("ready");
    let capture = attach(&site, process.pid());
    std::fs::write(site.path("go"), "").unwrap();
    assert_eq!(mapped(&report(&site, &capture.finish())), expected_mappings(5 * MIB));
}

#[track_caller]
fn assert_near(found: [u64; 2], expected: [u64; 2]) {
    // Each rests on over 2,000 samples, so 12% is over five standard deviations.
    assert!((0..2).all(|at| found[at].abs_diff(expected[at]) < expected[at] * 12 / 100), "{found:?} for {expected:?}");
}

#[test]
fn samples_of_mixed_sizes_and_the_peak_are_right_in_events_and_in_sums() {
    let site = Site::new();
    for sums in [&[][..], &["--heap-interval", "1000"]] {
        let flags = [&["--heap-sample", "65536"], sums].concat();
        let heap = report(&site, &launch(&site, &flags, &[text(&workload("heap_sizes"))]));
        assert_near(amount(&heap["leaked"], "mixed"), [500_000_000, 200_050]);
        let at_peak = ["first_burst", "second_burst", "mixed"].map(|function| amount(&heap["peak"], function));
        assert_eq!(at_peak, [[0, 0], [900 * MIB + 1, 1], [0, 0]], "{flags:?}");
    }
}

#[test]
fn a_calloc_that_calls_malloc_is_sampled_once() {
    require_program!("musl-gcc");
    let site = Site::new();
    let program = compile(&site, "musl-gcc", "heap_sizes.c", &["-Wl,--eh-frame-hdr"]);
    let flags = ["--heap-sample", "4096", "--heap-interval", "1000"];
    let heap = report(&site, &launch(&site, &flags, &[text(&program)]));
    assert_near(amount(&heap["leaked"], "zeroed"), [10_000_000, 100_000]);
    assert_eq!(amount(&heap["leaked"], "calloc"), [0, 0]);
}

#[test]
fn a_live_block_takes_the_plugin_under_32_bytes() {
    let site = Site::new();
    let [few, many] = [20_000, 500_000].map(|blocks: u64| {
        let trace = launch(&site, &["--heap-interval", "1"], &[text(&workload("heap_sizes")), &blocks.to_string()]);
        assert_eq!(amount(&report(&site, &trace)["leaked"], "mixed"), [16 * blocks, blocks]);
        trace.plugin(PLUGIN).peak_memory_bytes
    });
    assert!(few > 0 && many - few < 32 * 480_000, "{few} and {many}");
}

#[test]
fn the_report_says_what_the_config_left_out() {
    let site = Site::new();
    let flags = ["--heap", "--plugin", "nativehook:filter_size: 500 malloc_free_matching_interval: 9"];
    let trace = launch(&site, &flags, &[text(&workload("churn")), "10"]);
    let shown = site.hiprofiler(&["report", text(&trace.path)]).run().ok().stdout;
    assert_contains(&shown, "Blocks under 500 bytes are left out");
    assert_contains(&shown, "within their window of 9 s are left out");
}
