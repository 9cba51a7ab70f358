//! `hiprofiler_cmd`, as upstream's users and its IDE drive it.

use crate::support::*;

#[test]
fn a_timed_capture_prints_the_lines_that_the_ide_looks_for() {
    let site = Site::new();
    let arguments = ["-c", "-", "-o", "made/on/demand.htrace", "-t", "1", "-s", "-k"];
    let finished = site.hiprofiler_cmd(&arguments).input(meminfo_config()).run().ok();
    assert_eq!(finished.stdout, "keepSecond: 1s\ntracing 1000 ms....\nStopSession done!\nDestroySession done!\nDONE\n");
    for trouble in ["FAIL", "failed", "Signal"] {
        assert!(!finished.stderr.contains(trouble), "{}", finished.stderr);
    }
    let trace = Trace::open(&site.path("made/on/demand.htrace"));
    assert!(trace.header.duration_ns >= 1_000_000_000 && trace.receipt().is_final);
    assert_eq!(trace.plugin("memory-plugin").records as usize, trace.records("memory-plugin").len());
    assert_contains(&finished.stderr, "memory-plugin");
    assert!(!site.home().join("hiprofilerd.sock").exists());
}
