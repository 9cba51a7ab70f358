//! The same events in both formats give the same tables.

use std::collections::BTreeMap;

use hiprofiler_import::Options;

use super::{convert, csv, size};
use crate::support::*;

/// The columns that hold ids of `data_dict`, which depend on the order in which texts were met.
const TEXT_IDS: [&str; 6] = ["path_id", "function_id", "source_file_id", "last_lib_id", "last_symbol_id", "tag_id"];

/// Every cell of every table, with a text in place of its id.
fn tables(site: &Site, name: &str) -> BTreeMap<String, Vec<String>> {
    let trace = hiprofiler_import::Trace::open(&site.path(name), Options::default()).unwrap();
    let dictionary = trace.store().table("data_dict").unwrap();
    let [ids, texts] = ["id", "data"].map(|name| dictionary.column(name).unwrap());
    let texts = BTreeMap::from_iter((0..dictionary.rows()).map(|row| (ids.word(row), texts.value(row))));
    let tables = trace.store().tables().filter(|table| table.name() != "data_dict").map(|table| {
        let cells = |row| {
            let cells = table.columns().map(|it| match it.int(row).filter(|_| TEXT_IDS.contains(&it.name())) {
                Some(id) => (it.name(), texts[&id]),
                None => (it.name(), it.value(row)),
            });
            format!("{:?}", Vec::from_iter(cells))
        };
        (table.name().into(), (0..table.rows()).map(cells).collect())
    });
    tables.collect()
}

#[track_caller]
fn assert_same_tables(site: &Site, names: &[&str]) {
    let expected = tables(site, names[0]);
    for name in &names[1..] {
        let found = tables(site, name);
        assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(expected.keys()), "{name}");
        for ((table, found), expected) in found.iter().zip(expected.values()) {
            assert_eq!(
                found.iter().zip(expected).find(|(found, expected)| found != expected),
                None,
                "{table} of {name}"
            );
            assert_eq!(found.len(), expected.len(), "{table} of {name}");
        }
    }
}

#[track_caller]
fn assert_round_trip(site: &Site) {
    convert(site, "t.hiprof", "t.htrace");
    convert(site, "t.htrace", "again.hiprof");
    assert_same_tables(site, &["t.hiprof", "t.htrace", "again.hiprof"]);
    let upstreams = Trace::open(&site.path("t.htrace"));
    assert!(upstreams.envelopes().all(|record| !record.name.ends_with(".events") && !record.name.ends_with(".stacks")));
}

#[test]
fn scheduling_markers_and_generic_events() {
    require_root!();
    let site = Site::new();
    let generic =
        "ftrace-plugin:ftrace_events: ['syscalls/sys_enter_execve', 'raw_syscalls/sys_exit', 'timer/hrtimer_start']";
    let mut record =
        site.hiprofiler(&["record", "--sched", "--markers", "--memory", "--plugin", generic, "-o", "t.hiprof"]);
    let script = format!("{} 3 && {} 5000", workload("steps").display(), workload("crowd").display());
    record.args(["--", "sh", "-c", &script]).run().ok();
    assert_round_trip(&site);
    let counts = "SELECT count(DISTINCT next_comm), (SELECT count(*) > 0 FROM ftrace_sys_enter_execve), \
                  (SELECT count(*) > 0 FROM slices WHERE name = 'step 3') FROM ftrace_sched_switch WHERE next_comm GLOB 'crowd-*'";
    assert_eq!(csv(&site, "t.hiprof", counts), "256,1,1");
    assert!(size(&site, "t.hiprof") * 5 < size(&site, "t.htrace"));
}

#[test]
fn a_heap() {
    let site = Site::new();
    site.hiprofiler(&["record", "--heap", "-o", "t.hiprof", "--"])
        .arg(workload("churn"))
        .args(["20000", "2"])
        .run()
        .ok();
    assert_round_trip(&site);
    assert_eq!(
        csv(
            &site,
            "t.hiprof",
            "SELECT count(*) FROM allocation WHERE size = 8192 AND kind = 'allocate' AND end_ts IS NULL"
        ),
        "100"
    );
    assert!(size(&site, "t.hiprof") * 5 < size(&site, "t.htrace"));
}

#[test]
fn samples_become_a_section_that_gives_the_same_stacks() {
    let site = Site::new();
    let mut record = site.hiprofiler(&["record", "-e", "cpu-clock:u", "-g", "-o", "t.hiprof", "--"]);
    record.arg(workload("spin")).arg("200").run().ok();
    convert(&site, "t.hiprof", "t.htrace");
    convert(&site, "t.htrace", "again.hiprof");
    convert(&site, "again.hiprof", "again.htrace");
    assert!(Trace::open(&site.path("again.htrace")).perf_data.is_some());
    assert_same_tables(&site, &["t.hiprof", "t.htrace", "again.hiprof", "again.htrace"]);
    let sql = "SELECT ts, tid, weight, function, source_file, line FROM samples JOIN stacks USING (stack_id) ORDER BY ts, depth";
    let [ours, theirs] = ["t.hiprof", "t.htrace"].map(|name| csv(&site, name, sql));
    assert!(ours.lines().count() > 100 && ours == theirs);
}

#[test]
fn the_first_releases_traces() {
    for name in ["workload", "sums", "killed"] {
        let site = Site::new();
        std::fs::copy(repository(&format!("tests/fixtures/release-0.1/{name}.htrace")), site.path("old")).unwrap();
        convert(&site, "old", "t.hiprof");
        assert_same_tables(&site, &["old", "t.hiprof"]);
    }
}

#[test]
fn a_flight_recorder_holds_columns_and_saves_either_format() {
    require_root!();
    let site = Site::new();
    let capture = site.record(&["--sched", "--keep-last", "600"]);
    site.command(workload("crowd")).arg("20000").run().ok();
    let (session, saved) = (site.sessions().remove(0), ["s.hiprof", "s.htrace"]);
    for name in saved {
        wait_until("a snapshot", || {
            site.hiprofiler(&["session", "snapshot", &session["id"].to_string(), "-o", name]).run().status.success()
        });
    }
    let whole = capture.stop();
    let sql = "SELECT count(DISTINCT next_comm) FROM ftrace_sched_switch WHERE next_comm GLOB 'crowd-*'";
    assert_eq!([saved[0], saved[1], whole.path.to_str().unwrap()].map(|name| csv(&site, name, sql)), ["256"; 3]);
    assert!(whole.envelopes().all(|record| record.name != "ftrace-plugin.events"));
    assert!(whole.plugin("ftrace-plugin").bytes * 4 < whole.header.payload_size);
}

#[test]
fn a_conversion_takes_no_filter_and_no_misleading_name() {
    let site = Site::new();
    let trace = repository("tests/fixtures/release-0.1/sums.htrace");
    let export =
        |arguments: &[&str]| site.hiprofiler(&["export", "--format", "hiprof"]).arg(&trace).args(arguments).run();
    export(&["-o", "t.hiprof", "--from", "1"]).fails_with("hold the whole trace");
    export(&["-o", "t.htrace"]).fails_with("named as the other format is");
    export(&["-o", "-"]).fails_with("needs an ordinary file");
}
