//! `record --keep-last`, and its snapshots.

use crate::support::*;

fn snapshot(site: &Site, name: &str) -> Finished {
    let id = site.sessions()[0]["id"].to_string();
    site.hiprofiler(&["session", "snapshot", &id, "-o", name]).run()
}

fn wait_for_session(site: &Site, key: &str, at_least: u64) {
    wait_until(key, || site.sessions()[0][key].as_u64() >= Some(at_least));
}

/// Asserts that the file stands alone, and has one unbroken run of records.
#[track_caller]
fn assert_self_contained(trace: &Trace) -> Vec<puppet::Record> {
    let records = puppet::records(trace, "puppet");
    assert!(records[0].begins_segment && records.windows(2).all(|pair| pair[1].sequence == pair[0].sequence + 1));
    assert_eq!((trace.records("puppet.side").len(), trace.records("puppet_config").len()), (1, 1));
    assert!(trace.gaps().is_empty());
    records
}

#[test]
fn a_snapshot_holds_the_last_seconds_and_recording_goes_on() {
    let site = puppet::site();
    site.settings("[limits]\nsnapshot_interval_ms = 3600000");
    let capture = site.record(&["--plugin", "puppet", "--keep-last", "1"]);
    wait_for_session(&site, "elapsed_ms", 3000);
    assert_eq!(Trace::count_records(&capture.path, "puppet"), 0);
    snapshot(&site, "first").ok();
    snapshot(&site, "second").fails_with("too recent");
    assert!(!site.path("second").exists());

    let first = Trace::open(&site.path("first"));
    let records = assert_self_contained(&first);
    assert_contains(&site.hiprofiler(&["info", "first"]).run().ok().stdout, "Capture    complete");
    assert!(!site.hiprofiler(&["report", "first"]).run().ok().stdout.contains("unknown number"));
    assert_eq!(records[0].sequence - 1, first.plugin("puppet").expired_records);
    let stamps: Vec<u64> = first
        .envelopes()
        .filter(|record| record.name == "puppet")
        .map(|record| record.stamp.unwrap().time_ns)
        .collect();
    // By its own stamps: it reaches back a second, less one step between two records, and little further.
    let longest_step = stamps.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap().max(100_000_000);
    let span = stamps.last().unwrap() - stamps[0];
    assert!(
        records[0].sequence > 1 && span + 2 * longest_step >= 1_000_000_000 && span < 1_200_000_000 + 4 * longest_step,
        "{span}"
    );
    assert!(first.header.clocks.real.abs_diff(stamps[0]) < longest_step);

    wait_for_session(&site, "bytes", first.plugin("puppet").bytes + 200);
    let last = capture.stop();
    assert_eq!(assert_self_contained(&last).last().unwrap().sequence + 1, last.plugin("puppet").records);
    assert!(last.plugin("puppet").losses.iter().all(|loss| loss.unit != "records"));
}

#[test]
fn a_limit_in_megabytes_keeps_memory_constant_and_spares_a_quiet_plugin() {
    let site = puppet::site();
    let daemon = site.daemon(&[]);
    let quiet = "memory-plugin:report_sysmem_mem_info: true sys_meminfo_counters: PMEM_MEM_TOTAL";
    let capture = site.record(&[
        "--plugin",
        "puppet:padding: 100000",
        "--plugin",
        quiet,
        "--interval",
        "2",
        "--keep-last-mb",
        "4",
    ]);
    let resident_kb_after = |bytes| {
        wait_for_session(&site, "bytes", bytes);
        proc_status(daemon.process.pid(), "RssAnon").unwrap().parse::<u64>().unwrap()
    };
    let (early, late) = (resident_kb_after(20 << 20), resident_kb_after(100 << 20));
    assert!(late < early + 4096, "from {early} to {late} kB");
    snapshot(&site, "t").ok();
    drop(capture.stop());
    let trace = Trace::open(&site.path("t"));
    assert_self_contained(&trace);
    assert!((3 << 20..(4 << 20) + 200_000).contains(&trace.header.payload_size), "{}", trace.header.payload_size);
    assert_eq!(trace.plugin("memory-plugin").expired_records, 0);
}

#[test]
fn the_time_asked_for_is_kept_past_a_buffers_size() {
    let site = puppet::site();
    let capture =
        site.record(&["--plugin", "puppet:padding: 200000 records: 360", "--interval", "4", "--keep-last", "600"]);
    let memory = site.sessions()[0]["keep_last"]["bytes"].as_u64().unwrap();
    require!(memory > 80 << 20, "it needs 800 MiB of available memory");
    wait_for_session(&site, "bytes", 360 * 200_000);
    assert_eq!(puppet::assert_complete(&capture.stop(), "puppet").len(), 360);
}

#[test]
fn time_that_did_not_fit_in_memory_is_a_loss_with_its_span() {
    let site = puppet::site();
    let arguments = ["--plugin", "puppet:padding: 50000 records: 50", "--keep-last", "600", "--keep-last-mb", "1"];
    let capture = site.record(&arguments);
    wait_for_session(&site, "bytes", 50 * 50_000);
    let said = snapshot(&site, "s").ok().stderr;
    let last = capture.stop();
    for (trace, said) in [(&Trace::open(&site.path("s")), &said), (&last, &last.stderr)] {
        assert_contains(said, "of puppet, and not the last 600 s: its 1.0 MiB are full");
        let (missing, gaps) = (puppet::records(trace, "puppet")[0].sequence - 1, trace.gaps());
        assert!(missing >= 29 && gaps.len() == 1 && gaps[0].records == missing && gaps[0].to_ns > gaps[0].from_ns);
        let report = site.hiprofiler(&["report"]).arg(&trace.path).run().ok().stdout;
        assert_contains(&report, &format!("puppet: {missing} records: the flight recorder's memory was full"));
    }
}

#[test]
fn a_plugin_with_the_grant_gets_numbered_snapshots_at_a_limited_rate() {
    let site = puppet::site();
    site.settings("[limits]\nsnapshot_interval_ms = 3600000");
    let arguments = ["--plugin", "puppet:snapshot_at: [5, 6] padding: 1000", "--keep-last", "600"];
    let mut capture = site.record(&arguments);
    capture.process.wait_for_text("Wrote the snapshot");
    wait_for_session(&site, "bytes", 7000);
    let whole = capture.stop();
    assert_contains(&whole.stderr, "trace0.1.htrace (puppet: record 5)");
    let records = assert_self_contained(&Trace::open(&site.path("trace0.1.htrace")));
    assert!(records[0].sequence == 1 && records.len() >= 5 && !site.path("trace0.2.htrace").exists());
    assert_eq!(whole.plugin("puppet").losses.iter().find(|loss| loss.unit == "snapshots").unwrap().count, 1);

    site.install(&puppet::file(), &["--deny", "snapshots"]);
    site.record(&arguments).process.wait().fails_with("not granted snapshots");
    assert!(!site.path("trace1.1.htrace").exists());
}

#[test]
fn an_ordinary_capture_has_no_snapshots() {
    let site = Site::new();
    let capture = site.capture(&meminfo_config());
    snapshot(&site, "t").fails_with("--keep-last");
    site.hiprofiler(&["session", "stop", &site.sessions()[0]["id"].to_string()]).run().ok();
    assert!(Trace::open(&capture.path).receipt().is_final);
    capture.finish();
}

#[test]
fn a_snapshot_of_scheduling_has_its_clocks_and_thread_names() {
    require_root!();
    let site = Site::new();
    let capture = site.record(&["--sched", "--keep-last", "30"]);
    let printed = site.command(workload("pingpong")).arg("200").run().ok().stdout;
    snapshot(&site, "t").ok();
    let (whole, trace) = (capture.stop(), Trace::open(&site.path("t")));
    let ping: u64 = printed.split("ping tid=").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    let results = trace.records("ftrace-plugin");
    assert!(results.iter().any(|result| result["clocks_detail"].is_array()));
    let list = |value: &serde_json::Value| value.as_array().cloned().unwrap_or_default();
    let events =
        results.iter().flat_map(|result| list(&result["ftrace_cpu_detail"])).flat_map(|detail| list(&detail["event"]));
    let own = events.filter(|event| event["sched_switch_format"]["prev_pid"] == ping && event["comm"] == "ping");
    assert!(own.count() >= 200);

    let names = |trace: &Trace, record| -> Vec<_> {
        trace.records(record).iter().map(|it| list(&it["comm_dict"])).filter(|names| !names.is_empty()).collect()
    };
    let has_ping = |names: &[Vec<serde_json::Value>]| names.concat().iter().any(|it| it["tid"] == ping);
    assert!(has_ping(&names(&trace, "ftrace-plugin.names")));
    // SmartPerf would decode two such records at once, into one map.
    let for_smartperf = names(&whole, "ftrace-plugin");
    assert!(for_smartperf.len() == 1 && has_ping(&for_smartperf));
}

#[test]
fn snapshots_by_plugins_are_limited_in_number_and_one_that_fails_does_not_end_the_recording() {
    let site = puppet::site();
    site.settings("[limits]\nsnapshot_interval_ms = 1\nsnapshots_by_plugins = 1");
    // The plugin's snapshot is larger than this command may make a file.
    let mut record = site.command("prlimit");
    record.args(["--fsize=1500000"]).arg(site.program("hiprofiler")).args(["record", "-o", "t", "--keep-last", "600"]);
    let mut record = record.args(["--plugin", "puppet:snapshot_at: [20, 25] records: 25 padding: 100000"]).start();
    record.wait_for_text("warning: a snapshot is incomplete");
    wait_for_session(&site, "bytes", 2_500_000);
    let id = site.sessions()[0]["id"].to_string();
    wait_until("a snapshot by hand", || {
        site.hiprofiler(&["session", "snapshot", &id, "-o", "s"]).run().status.success()
    });
    let trace = Trace::open(&site.path("s"));
    assert_eq!(assert_self_contained(&trace).len(), 25);
    assert!(trace.plugin("puppet").losses.iter().any(|loss| loss.cause.contains("snapshots_by_plugins")));
}
