//! JITs that have no unwinder, and list their code themselves.

use super::*;

#[test]
fn a_jitdump_names_an_address_by_what_was_there_at_the_time() {
    require_root!();
    let site = Site::new();
    site.hiprofiler(&RECORD).arg(workload("jit_dump")).run().ok();
    let folded = Folded::of(&site, &[]);
    folded.expect(&[";first;"], 20.0..=30.0);
    folded.expect(&[";second;"], 70.0..=80.0);
}

#[test]
fn a_map_that_is_written_after_the_recording_gives_names() {
    require_root!();
    let site = Site::new();
    let printed = site.hiprofiler(&RECORD).arg(workload("jit_dump")).arg("named_later").run().ok().stdout;
    let pid = &crate::analyzer::rows(&site, "trace.hiprof".as_ref(), "SELECT DISTINCT pid FROM stack_sample")[0];
    assert_contains(
        &site.hiprofiler(&["report", "trace.hiprof"]).run().ok().stdout,
        &format!("have it write perf-{pid}.map"),
    );
    std::fs::write(site.path(&format!("perf-{pid}.map")), printed).unwrap();
    Folded::of(&site, &["--symfs", "."]).expect(&[";named_later;"], 95.0..=100.0);
}
