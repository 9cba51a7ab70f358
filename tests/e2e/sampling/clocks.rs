//! All of a trace is on the kernel's clock, whoever is in a time namespace.

use hiprofiler_access::clock::boot_ns;

use super::*;
use crate::support::markers::{events, marking};

const SHIFTED: [&str; 7] = ["unshare", "--time", "--fork", "--boottime", "90000", "--monotonic", "7000"];

#[test]
fn every_source_has_the_kernels_times_whether_the_profiler_or_its_target_is_in_a_time_namespace() {
    require_root!();
    require_program!("unshare");
    hiprofiler_skip::require!(Path::new("/proc/self/ns/time").exists(), "it needs time namespaces");
    for (around_profiler, around_target) in [(&SHIFTED[..], &[][..]), (&[], &SHIFTED)] {
        let (site, began_ns) = (Site::new(), boot_ns() as i64);
        let mut record = site.command("env");
        record.args(around_profiler).arg(site.program("hiprofiler"));
        record.args(["record", "-o", "t", "-e", "cpu-clock", "--sched", "--markers", "--heap", "--memory", "--"]);
        record.args(around_target).args(["sh", "-c", "\"$0\" deep 1; \"$1\" brief count 5"]);
        record.args([workload("sampled"), marking()]).run().ok();
        let span = began_ns..boot_ns() as i64;
        for (time, rows) in [
            ("timestamp_trace", "perf_sample"),
            ("ts", "running WHERE thread = 'sampled'"),
            // The process is called by its argv[0] if a sample of memory catches it alive.
            ("ts", "counters WHERE name = 'n' AND ipid IN (SELECT ipid FROM thread WHERE name = 'brief')"),
            ("ts", "counters WHERE name = 'sys.mem.total'"),
            ("start_ts", "native_hook"),
        ] {
            let times = ["min", "max"].map(|end| ask(&site, &site.path("t"), &format!("{end}({time}) FROM {rows}")));
            assert!(times.iter().all(|time| span.contains(time)), "{rows}: {times:?} outside {span:?}");
        }
    }
}

#[test]
fn the_markers_of_a_program_that_had_another_clock_and_ended_unseen_have_the_kernels_times() {
    require_root!();
    require_program!("unshare");
    hiprofiler_skip::require!(Path::new("/proc/self/ns/time").exists(), "it needs time namespaces");
    let site = Site::new();
    let daemon = site.daemon(&[]);
    let capture = site.capture(&plugin_config("ftrace-plugin", 1000, "hitrace_apps: 'ended-unseen'"));
    daemon.process.signal(rustix::process::Signal::STOP);
    let began_ns = boot_ns();
    site.command("env").args(SHIFTED).arg(marking()).args(["ended-unseen", "count", "5"]).run().ok();
    let span = began_ns..boot_ns();
    daemon.process.signal(rustix::process::Signal::CONT);
    let markers = events(&capture.stop()).into_iter().filter(|(_, event)| event.marker().is_some());
    let times = Vec::from_iter(markers.map(|(_, event)| event.time_ns));
    assert!(times.len() == 5 && times.iter().all(|time| span.contains(time)), "{times:?} for {span:?}");
}
