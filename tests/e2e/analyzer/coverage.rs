//! Outside the time that a source watched, and in its gaps, nothing is taken for known.

use hiprofiler_protos::v1::plugin_receipt::State;
use hiprofiler_protos::v1::{Gap, Loss, PluginReceipt, Receipt};
use prost::Message;
use serde_json::json;

use super::{Htrace, Input, MS, plugin_with_tracks, switch, text_trace};
use crate::support::assert_contains;

/// Memory is sampled from 0 to 1 s, and one thread has the CPU for all the 100 ms that the kernel is traced.
fn traced_for_a_tenth() -> Input {
    let memory = "meminfo { key: PMEM_MEM_FREE value: 1 }";
    let frame = "print_format { buf: 'B|7|FlushVsync' }";
    Htrace::new()
        .record("memory-plugin", 0, "MemoryData", memory)
        .events("cpu: 0", &[(200, 0, &switch(0, 0, 7)), (295, 7, frame), (300, 7, "print_format { buf: 'C|7|n|1' }")])
        .record("memory-plugin", 1000, "MemoryData", memory)
        .input()
}

#[test]
fn a_saturated_cpu_is_wholly_busy_whatever_else_was_recorded_around_it() {
    let input = traced_for_a_tenth();
    let report = input.run("report", &["--sched"]).ok().stdout;
    assert_contains(&report, "Scheduling was recorded from 0.200000 s to 0.300000 s.\nBusy: cpu0 100.0%\n");
    assert_contains(&report, "100.00 ms    100.0%");
    input.expect("SELECT ms(dur) FROM running UNION ALL SELECT ms(dur) FROM states", &["100", "100"]);
    input.run("report", &["--sched", "--from", "0.5"]).fails_with("was recorded from 0.200000 s to 0.300000 s");
}

#[test]
fn nothing_lasts_beyond_the_end_of_its_source() {
    let input = traced_for_a_tenth();
    assert_eq!(input.report(&[])["overview"]["frames"], json!(null));
    let later = input.run("export", &["--format", "systrace", "-o", "-", "--from", "0.5"]).ok().stdout;
    assert!(!later.contains("sched_switch") && later.contains("sys.mem.free"), "{later}");

    // The load is 0.1 for a second and then 0, in a trace of 8 s.
    for (state, mean) in [(State::Failed, 0.1), (State::Finished, 0.0125)] {
        let plugins = vec![PluginReceipt { plugin: "web-plugin".into(), state: state.into(), ..Default::default() }];
        let receipt = Receipt { is_final: true, plugins, ..Default::default() }.encode_to_vec();
        let trace =
            plugin_with_tracks().events("", &[(9000, 0, &switch(0, 0, 7))]).raw("hiprofiler.receipt", 0, &receipt);
        let counters = &trace.input().report(&[])["overview"]["counters"];
        let load = counters.as_array().unwrap().iter().find(|counter| counter["name"] == "load").unwrap();
        assert!((load["mean"].as_f64().unwrap() - mean).abs() < 1e-6, "{load}");
    }
}

#[test]
fn an_app_that_hangs_in_a_frame_is_late_though_its_markers_have_ceased() {
    let input = Htrace::new()
        .events("", &[(100, 7, "print_format { buf: 'B|7|FlushVsync' }")])
        .record("memory-plugin", 1000, "MemoryData", "meminfo { key: PMEM_MEM_FREE value: 1 }")
        .input();
    assert_eq!(input.report(&["--frames"])["frames"]["late_frames"][0]["dur_ns"], 900 * MS);
}

#[test]
fn a_cpu_ran_the_thread_that_its_first_switch_takes_off() {
    let input = Input::new(text_trace(
        "0 0 idle-0 switch R a-1\n 80 1 hog-2 switch S idle-0\n 90 2 idle-0 switch R b-3\n 100 0 a-1 switch S idle-0",
    ));
    let report = input.run("report", &["--sched"]).ok().stdout;
    assert_contains(&report, "\nBusy: cpu0 100.0%, cpu1 80.0%, cpu2 10.0%\n\n");
    assert_contains(&report, "80.00 ms     80.0%");
}

#[test]
fn a_cpu_that_lacks_switches_is_not_judged_by_their_absence() {
    let input = Input::new(text_trace("0 0 idle-0 switch R a-1\n 80 1 b-2 switch S c-3\n 100 1 d-4 switch S idle-0"));
    input.expect("SELECT * FROM sched_lead", &[]);
}

#[test]
fn records_that_were_dropped_are_a_gap_on_every_cpu() {
    let cause = "the reader was too slow".into();
    let gap = Gap { plugin: "ftrace-plugin".into(), cause, from_ns: 30 * MS, to_ns: 90 * MS, records: 2, bytes: 9 };
    let input = Htrace::new()
        .events("cpu: 0", &[(0, 0, &switch(0, 0, 7)), (10, 7, &switch(7, 2, 8)), (20, 8, &switch(8, 0, 9))])
        .events("cpu: 1", &[(0, 0, &switch(0, 0, 5))])
        .raw("hiprofiler.gap", 0, &gap.encode_to_vec())
        .events("cpu: 0", &[(80, 9, &switch(9, 0, 8)), (100, 8, &switch(8, 0, 7))])
        .input();
    input.expect("SELECT ms(ts), ms(dur), cpu FROM cpu_gap", &["0|100|1", "20|60|0"]);
    let loss = "2 records: the reader was too slow (between 0.000000 s and 0.100000 s)\n";
    assert_contains(&input.run("report", &[]).ok().stdout, loss);
    input.expect("SELECT ms(dur) FROM states WHERE state = 'D'", &["10"]);
    let report = input.run("report", &["--sched"]).ok().stdout;
    assert_contains(&report, "Busy: cpu0 100.0%, cpu1 ?\nUnknown, and in no share: cpu0 60.00 ms, cpu1 100.00 ms\n");
}

#[test]
fn a_ring_that_was_overwritten_says_nothing_of_a_cpu_before_its_first_event() {
    let events = text_trace("0 0 idle-0 switch R a-1\n 80 1 idle-0 switch R b-2\n 100 0 a-1 switch S idle-0");
    let input = Input::new(format!("# entries-in-buffer/entries-written: 3/900   #P:2\n{events}"));
    let report = input.run("report", &["--sched"]).ok().stdout;
    assert_contains(&report, "Busy: cpu0 100.0%, cpu1 100.0%");
    assert_contains(&report, "20.00 ms    100.0%");
    assert_contains(&report, "897 events: the kernel's buffer overflowed (between 0.000000 s and 0.080000 s)\n");
}

#[test]
fn a_loss_that_left_no_gap_is_dated_by_the_receipts_around_it() {
    let mut trace = Htrace::new().events("", &[(1000, 0, &switch(0, 0, 7)), (21_000, 7, &switch(7, 1, 0))]);
    for (seconds, count) in [(6, 0), (11, 3), (16, 3), (21, 3)] {
        let losses = vec![Loss { cause: "the ring was full".into(), unit: "markers".into(), count }];
        let losses = if count == 0 { Vec::new() } else { losses };
        let plugins = vec![PluginReceipt { plugin: "any".into(), losses, ..Default::default() }];
        let receipt = Receipt { time_ns: seconds * 1000 * MS, is_final: seconds == 21, plugins, ..Default::default() };
        trace = trace.raw("hiprofiler.receipt", 0, &receipt.encode_to_vec());
    }
    let report = trace.input().run("report", &[]).ok().stdout;
    assert_contains(&report, "any: 3 markers: the ring was full (between 5.000000 s and 10.000000 s)\n");
}
