//! All of a trace is on the kernel's clock, whoever is in a time namespace.

use hiprofiler_access::clock::boot_ns;

use super::*;
use crate::support::markers::marking;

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
