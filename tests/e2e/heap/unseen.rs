//! What could pass the hook by is seen, or else is in the report with its cause.

use super::analysis::{amount, report};
use super::*;

fn attached(site: &Site, arguments: [&str; 2]) -> Trace {
    let mut process = site.command(workload("heap_unseen")).args(arguments).arg("go").start();
    process.wait_for_text("ready");
    let capture = attach(site, process.pid());
    std::fs::write(site.path("go"), "").unwrap();
    process.wait().ok();
    std::fs::remove_file(site.path("go")).unwrap();
    capture.finish()
}

fn shown(site: &Site, trace: &Trace) -> String {
    site.hiprofiler(&["report", text(&trace.path)]).run().ok().stdout
}

fn library(site: &Site, flags: &[&str]) -> PathBuf {
    compile(site, "cc", "heap_own_library.c", &[&["-shared", "-fPIC"], flags].concat())
}

/// `calls` of the library's function were recorded, and `loads` of its constructor.
#[track_caller]
fn assert_seen(site: &Site, trace: &Trace, calls: u64, loads: u64) {
    let heap = report(site, trace);
    assert_eq!(amount(&heap["allocated"], "library_work"), [calls * (777 + 999), 2 * calls]);
    assert_eq!(amount(&heap["leaked"], "library_work"), [calls * 777, calls]);
    assert_eq!(amount(&heap["leaked"], "library_constructor"), [loads * 555, loads]);
    assert_eq!(trace.plugin(PLUGIN).losses, []);
}

#[test]
fn each_link_namespace_is_seen_from_its_start_or_from_the_attach() {
    require_root!();
    let site = Site::new();
    let library = library(&site, &[]);
    let launched = launch(&site, &["--heap"], &[text(&workload("heap_unseen")), "namespaces", text(&library)]);
    assert_seen(&site, &launched, 21, 21);

    let mut process = site.command(workload("heap_unseen")).args(["namespaces", text(&library), "go"]).start();
    process.wait_for_text("ready");
    attach(&site, process.pid()).stop();
    let capture = attach(&site, process.pid());
    std::fs::write(site.path("go"), "").unwrap();
    process.wait().ok();
    assert_seen(&site, &capture.finish(), 21, 20);
}

#[test]
fn a_library_that_binds_past_the_first_allocator_is_seen() {
    require_root!();
    require!(jemalloc().is_some(), "it needs libjemalloc2");
    let (site, program) = (Site::new(), workload("heap_unseen"));
    let preload = format!("LD_PRELOAD={}", jemalloc().unwrap().display());
    let with_jemalloc = ["env", &preload, text(&program), "deep", text(&library(&site, &[]))].map(str::to_owned);
    assert_seen(&site, &launch(&site, &["--heap"], &with_jemalloc.each_ref().map(String::as_str)), 1, 1);
    assert_seen(&site, &launch(&site, &["--heap"], &[text(&program), "deep", text(&library(&site, &["-DOWN"]))]), 1, 1);
}

#[test]
fn a_library_that_calls_its_own_malloc_directly_is_reported() {
    let site = Site::new();
    let library = library(&site, &["-DOWN", "-Wl,-Bsymbolic-functions"]);
    let trace = launch(&site, &["--heap"], &[text(&workload("heap_unseen")), "plain", text(&library)]);
    assert_contains(&trace.stderr, &format!("{library:?} calls its own malloc"));
    assert_contains(&shown(&site, &trace), "1 allocator: a library calls its own malloc directly");
}

#[test]
fn stacks_are_whole_under_a_filter_that_fails_process_vm_readv() {
    require_root!();
    let site = Site::new();
    for error in [libc::EPERM, libc::EFAULT, 0] {
        let trace = attached(&site, ["filter", &error.to_string()]);
        let blocks = Blocks::of(&trace);
        assert_eq!(blocks.from("leak").next().unwrap().functions[1..6].join(" "), "descend ".repeat(4) + "main");
        assert_eq!(trace.plugin(PLUGIN).losses, []);
    }
}

#[test]
fn a_stack_that_is_too_deep_is_reported() {
    let site = Site::new();
    let trace = launch(&site, &["--heap"], &[text(&workload("heap_unseen")), "descends", "300"]);
    assert_contains(&shown(&site, &trace), "1 stack: they are deeper than 256 frames");
    assert_eq!(report(&site, &trace)["leak_doubts"], serde_json::json!([]));
}

#[test]
fn releases_that_were_missed_put_the_leaks_in_doubt() {
    require_root!();
    let site = Site::new();
    let copied = attached(&site, ["copied-free", ""]);
    assert_eq!(amount(&report(&site, &copied)["leaked"], "leak"), [4242, 1]);
    let confined = launch(&site, &["--heap"], &[text(&workload("heap_unseen")), "filter", "1"]);
    for (trace, cause) in
        [(copied, "9 releases: an address was given out again"), (confined, "confined its system calls")]
    {
        let shown = shown(&site, &trace);
        assert!(shown.contains("are in doubt") && !shown.contains("Leaked,"), "{shown}");
        assert_contains(report(&site, &trace)["leak_doubts"][0].as_str().unwrap(), cause);
    }
}

#[test]
fn so_do_events_that_a_full_ring_lost() {
    require_root!();
    let site = Site::new();
    let mut churn = held_churn(&site, &workload("churn"), "500000", "1");
    let capture = site.capture(&plugin_config(PLUGIN, 0, &format!("pid: {} smb_pages: 1", churn.pid())));
    churn.signal(Signal::CONT);
    churn.wait().ok();
    assert_contains(&report(&site, &capture.stop())["leak_doubts"].to_string(), "the shared memory was full");
}

#[test]
fn memory_that_grows_unseen_is_in_the_report_even_when_sampling() {
    let site = Site::new();
    let program = workload("heap_unseen");
    let capture = site.record(&["--heap-sample", "524288", "--", text(&program), "static-arena", "", "go"]);
    let warning = "but its hooked allocations by at most 0 MiB";
    wait_until("a receipt", || String::from_utf8_lossy(&std::fs::read(&capture.path).unwrap()).contains(warning));
    std::fs::write(site.path("go"), "").unwrap();
    let trace = capture.finish();
    assert_contains(&trace.stderr, warning);
    assert_contains(&shown(&site, &trace), "MiB: memory grew through no hooked call");
}
