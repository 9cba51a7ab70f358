//! Files that `perf record` made.

use std::fs;

use super::*;
use crate::support::{assert_contains, require_program, require_root, workload};

fn site_with_spin() -> Site {
    let site = Site::new();
    fs::copy(workload("spin"), site.path("spin")).unwrap();
    site
}

#[test]
fn dwarf_stacks_are_unwound_as_perf_unwinds_them_from_a_file_a_pipe_or_gzip() {
    require_root!();
    require_program!("perf");
    let site = site_with_spin();
    perf(&site, "record -q -e cpu-clock -F 999 --call-graph dwarf,4096 -o perf.data ./spin 300");
    let ours = table(&site, "perf.data", &["--no-inline"]);
    assert_agree(&shares(&ours), &perf_shares(&site, "perf.data"), &SPIN_FUNCTIONS);
    let count = perf(&site, "script -F tid -G -i perf.data").lines().count();
    assert!(count > 50 && ours["total_count"] == count, "{count} and {}", ours["total_count"]);

    site.command("sh").args(["-ec", "gzip -k perf.data; perf inject -i perf.data -o - > piped"]).run().ok();
    assert_eq!(table(&site, "perf.data.gz", &["--no-inline"]), ours);
    assert_agree(&shares(&table(&site, "piped", &["--no-inline"])), &shares(&ours), &SPIN_FUNCTIONS);
    assert_contains(&site.hiprofiler(&["report", "perf.data", "--sort=symbol,line"]).run().ok().stdout, "spin.c:");

    let whole = fs::read(site.path("perf.data")).unwrap();
    fs::write(site.path("cut"), &whole[..whole.len() / 2]).unwrap();
    let cut = site.hiprofiler(&["report", "cut"]).run().ok();
    assert_contains(&cut.stderr, "cut short");
    assert_contains(&cut.stdout, "burn");
    fs::write(site.path("stub"), &whole[..50]).unwrap();
    site.hiprofiler(&["report", "stub"]).run().fails_with("header is damaged");
}

#[test]
fn each_event_has_its_table_and_the_kernel_its_names() {
    require_root!();
    require_program!("perf");
    let site = site_with_spin();
    perf(&site, "record -q -e page-faults/period=1/,cpu-clock -g -o perf.data ./spin 50");
    let events = json(&site, "report", "perf.data", &[])["samples"]["events"].take();
    assert_eq!([&events[0]["unit"], &events[1]["unit"]], ["count", "nanoseconds"]);
    assert_eq!(table(&site, "perf.data", &["-e", "cpu-clock"])["total_weight"], events[1]["total_weight"]);
    site.hiprofiler(&["report", "perf.data", "-e", "cycles"]).run().fails_with("it has page-faults");
    site.hiprofiler(&["report", "perf.data", "--weight=wall"]).run().fails_with("--trace-offcpu");

    perf(&site, "record -q -e sched:sched_switch -g -o switches sleep 0.01");
    let ours = shares(&table(&site, "switches", &[]));
    assert_agree(&ours, &perf_shares(&site, "switches"), &["do_nanosleep"]);
    export(&site, "switches", "perf", &[]);
    assert_agree(&ours, &perf_shares(&site, "exported.perf"), &["do_nanosleep"]);
}

#[test]
fn gathered_binaries_name_a_recording_after_the_program_is_rebuilt() {
    require_root!();
    require_program!("perf");
    let site = site_with_spin();
    perf(&site, "record -q -e cpu-clock:u -o perf.data ./spin 100");
    site.hiprofiler(&["report", "perf.data", "--gather-binaries", "binaries"]).run().ok();
    fs::copy(workload("nap"), site.path("spin")).unwrap();
    // Another name, so that it is imported anew.
    fs::rename(site.path("perf.data"), site.path("moved")).unwrap();
    let unnamed = table(&site, "moved", &["--dsos=spin"]);
    assert!(
        unnamed["total_count"] != 0 && shares(&unnamed).keys().all(|name| name.starts_with("spin+0x")),
        "{unnamed}"
    );
    assert!(shares(&table(&site, "moved", &["--symfs", "binaries"]))["burn"] > 80.0);
}
