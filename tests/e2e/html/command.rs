//! Which stacks go into a report, and what is refused.

use std::fs;

use super::made_up::{self, Program};
use super::*;
use crate::analyzer::{FRAMES, text_trace};
use crate::page::{browse, require_browser};
use crate::support::{assert_contains, require_root};

fn two_threads(site: &Site) {
    let program = Program { path: "/bin/app", symbols: &[("draw", ""), ("load", "")], ..Program::default() };
    made_up::write(site, "perf.data", &program, &[("ui", &[16], 1), ("io", &[32], 2), ("ui", &[32], 4)]);
}

#[test]
fn filters_and_ranges_choose_the_stacks_and_are_stated() {
    let site = Site::uncached();
    two_threads(&site);
    let cases: [(&[&str], u64); 5] = [
        (&[], 7),
        (&["--comms=ui"], 5),
        (&["--symbols=load", "--no_browser"], 6),
        (&["--from=0.5", "--to=1.5"], 2),
        (&["--weight=cpu", "--tids=71", "-g"], 2),
    ];
    for (arguments, milliseconds) in cases {
        assert_eq!(report(&site, "perf.data", arguments).total("cpu"), milliseconds * 1_000_000, "{arguments:?}");
    }
    let stated = &report(&site, "perf.data", &["--comms=ui", "--from=1"]).data["recording"];
    assert_eq!((&stated["filters"][0], &stated["range_ns"][0]), (&"--comms ui".into(), &1_000_000_000.into()));
    let piped = site.hiprofiler(&["report", "perf.data", "--comms=ui", "--from=1", "--html=-"]).run().ok().stdout;
    assert_eq!(piped, fs::read_to_string(site.path(OUT)).unwrap());
}

#[test]
fn a_refusal_says_why_and_leaves_the_files_as_they_were() {
    let site = Site::uncached();
    two_threads(&site);
    fs::write(site.path("markers"), "# tracer: nop\n ui-10 (10) [000] .... 1.000000: tracing_mark_write: B|10|draw\n")
        .unwrap();
    fs::write(site.path(OUT), "old").unwrap();
    let trace = fs::read(site.path("perf.data")).unwrap();
    let cases: [(&[&str], &str); 7] = [
        (&["markers"], "no samples and no allocations"),
        (&["perf.data", "--comms=nobody"], "no thread is called `nobody`; there are `ui`, `io`"),
        (&["perf.data", "--heap"], "record with --heap"),
        (&["perf.data", "--weight=wall"], "--trace-offcpu"),
        (&["perf.data", "--source-dirs", "absent"], "absent is not a folder"),
        (&["perf.data", "--min-func-percent=101"], "from 0 to 100"),
        (&["perf.data", "--json"], "cannot be used with"),
    ];
    for (arguments, message) in cases {
        site.hiprofiler(&["report", "--html", OUT]).args(arguments).run().fails_with(message);
    }
    site.hiprofiler(&["report", "perf.data", "--html", "./perf.data"]).run().fails_with("is the trace itself");
    site.hiprofiler(&["report", "perf.data", "--add-disassembly"]).run().fails_with("--html");
    assert_eq!(fs::read_to_string(site.path(OUT)).unwrap(), "old");
    assert_eq!(fs::read(site.path("perf.data")).unwrap(), trace);
}

#[test]
fn a_trace_with_no_stacks_has_its_latencies() {
    require_browser!();
    let site = Site::uncached();
    fs::write(site.path("frames"), text_trace(FRAMES)).unwrap();
    let report = report(&site, "frames", &[]);
    let slices = &report.data["latency"][0];
    let slowest = &slices["rows"][1]["slowest"][0];
    assert_eq!((&slices["title"], &slices["rows"][1]["name"]), (&"Slices".into(), &"OnVsyncEvent".into()));
    assert_eq!((&slowest["dur"], &slowest["cause"]), (&55_000_000.into(), &"sleeping".into()));
    browse("scripts-report", &report.url, &"no stacks".into());
}

#[test]
fn nap_has_its_time_on_and_off_the_cpu_as_the_text_report_has() {
    require_root!();
    let site = Site::new();
    let trace = record(&site, &["-g", "--trace-offcpu"], "nap", "20");
    let nap = report(&site, &trace, &["--under=main"]);
    assert_eq!(nap.measures(), ["cpu", "off-cpu", "wall"]);
    assert_eq!(nap.total("wall"), nap.total("cpu") + nap.total("off-cpu"));
    assert!(nap.weight("off-cpu", "rest") >= 20 * 14_000_000 && nap.weight("cpu", "work") > nap.total("cpu") * 8 / 10);
    let text = site.hiprofiler(&["report", "--json", "--weight=wall", "--under=main"]).arg(&trace).run().ok().stdout;
    assert_contains(&text.replace(' ', ""), &format!("\"total_weight\":{},", nap.total("wall")));
    assert_eq!(report(&site, &trace, &["--weight=off-cpu"]).measures(), ["off-cpu"]);
}

#[test]
fn churn_has_each_weight_of_its_heap_and_the_lines_that_leak() {
    require_root!();
    let site = Site::new();
    let trace = record(&site, &["--heap", "-g"], "churn", "20000");
    let churn = report(&site, &trace, &["--source-dirs", &workloads_folder()]);
    // Whether its leaks go on to the end is a matter of timing.
    assert_eq!(
        Vec::from_iter(churn.measures().into_iter().filter(|it| *it != "growing")),
        ["cpu", "leaked", "peak", "allocated", "allocations"]
    );
    for measure in ["leaked", "peak", "allocated"] {
        let leaks = ["leak_malloc", "leak_calloc"].map(|function| churn.weight(measure, function));
        assert_eq!(leaks, [100 * 8192, 10 * 65536], "{measure}");
    }
    assert_eq!((churn.weight("leaked", "pair"), churn.weight("allocations", "pair")), (0, 20000));
    assert_eq!(churn.weight_where("leaked", |site| churn.source(site).contains("malloc(8192)")), 100 * 8192);
    assert_eq!(report(&site, &trace, &["--heap"]).measures().len(), 4);
    assert_eq!(report(&site, &trace, &["--weight=peak"]).measures(), ["peak"]);
}
