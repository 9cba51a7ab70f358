//! `hiprofiler report`, on traces whose every figure is known.

use serde_json::{Value, json};

use super::{FRAMES, Input, MS, plugin_with_tracks, text_trace};
use crate::support::assert_contains;

pub fn each(list: &Value, pointer: &str) -> Value {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[test]
fn each_late_frame_gets_its_cause() {
    let report = &Input::new(text_trace(FRAMES)).report(&["--budget", "10"])["frames"];
    let series = &report["series"][0];
    assert_eq!(each(&report["series"], "/name"), json!(["OnVsyncEvent"]));
    assert_eq!([&series["frames"], &series["late"], &series["p50_ns"], &series["p90_ns"]], [6, 5, 32 * MS, 100 * MS]);
    let late = &report["late_frames"];
    assert_eq!(each(late, "/number"), json!([1, 2, 3, 4, 5]));
    assert_eq!(
        each(late, "/cause"),
        json!(["running", "blocked_on_thread", "waiting_for_cpu", "sleeping", "blocked_in_kernel"])
    );
    assert_eq!(each(late, "/is_finished"), json!([true, true, true, true, false]));
}

#[test]
fn the_frame_report_reads_as_an_explanation() {
    let report = Input::new(text_trace(FRAMES))
        .run("report", &["--frames", "--from", "50ms", "--to", "@1350000000"])
        .ok()
        .stdout;
    let expected = "
Frame 1 of OnVsyncEvent on ui (10), at 0.100000 s, took 20.00 ms
  cause    running: too much work
  thread   20.00 ms running
  slice    18.00 ms in Measure x2: measuring a node
  slice    2.00 ms in OnVsyncEvent: the vsync starts a frame

Frame 2 of OnVsyncEvent on ui (10), at 0.200000 s, took 32.00 ms
  cause    blocked on decoder (11)
  thread   2.00 ms running, 1.00 ms waiting for a CPU, 29.00 ms sleeping
  slice    32.00 ms in OnVsyncEvent: the vsync starts a frame
  waited   29.00 ms for decoder (11), which was in DecodeImage #

Frame 3 of OnVsyncEvent on ui (10), at 0.300000 s, took 42.00 ms
  cause    waiting for a CPU
  thread   2.00 ms running, 40.00 ms waiting for a CPU
  slice    42.00 ms in OnVsyncEvent: the vsync starts a frame
  lost CPU 40.00 ms to hog (20)

Slices by name
      Self     Total  Count   Longest  Name
  76.00 ms  94.00 ms      3  42.00 ms  OnVsyncEvent   the vsync starts a frame
  39.00 ms  39.00 ms      1  39.00 ms  DecodeImage #
  18.00 ms  18.00 ms      2  10.00 ms  Measure        measuring a node
";
    assert_contains(&report, expected);
}

#[test]
fn a_user_may_name_the_frames_slice_and_is_told_which_there_are() {
    let input = Input::new(text_trace("0 0 a-1 B|1|H:tick 1\n 30 0 a-1 E|1\n 40 0 a-1 B|1|H:tick 2\n 41 0 a-1 E|1"));
    input.run("report", &["--frames"]).fails_with("`--frame-slice`, such as one of tick #");
    input.run("report", &["--sched"]).fails_with("the trace has no scheduling");
    input.run("report", &["--from", "5"]).fails_with("outside the trace, which lasts 0.041000 s");
    let late = &input.report(&["--frame-slice", "H:tick"])["frames"]["late_frames"];
    assert_eq!((each(late, "/number"), each(late, "/cause")), (json!([0]), json!(["unknown"])));
}

#[test]
fn a_frame_whose_end_was_lost_hides_no_later_one() {
    let input = Input::new(text_trace("0 0 a-1 B|1|FlushVsync\n 40 0 a-1 B|1|FlushVsync\n 70 0 a-1 E|1"));
    assert_eq!(each(&input.report(&["--frames"])["frames"]["late_frames"], "/dur_ns"), json!([30 * MS]));
}

#[test]
fn scheduling_is_totalled_by_thread_and_process_within_the_range() {
    let input = Input::new(text_trace(FRAMES));
    let report = &input.report(&["--sched"])["sched"];
    assert_eq!(each(&report["threads"], "/thread/name"), json!(["decoder", "ui", "hog"]));
    let ui = ["running_ns", "runnable_ns", "sleeping_ns", "blocked_ns"].map(|name| &report["threads"][1][name]);
    assert_eq!(ui, [378 * MS, 44 * MS, 79 * MS, 99 * MS]);
    assert_eq!(each(&report["processes"], "/running_ns"), json!([978 * MS, 40 * MS]));
    assert_eq!(report["busy_ns"], json!({"0": 418 * MS, "1": 600 * MS}));
    assert_eq!(each(&report["worst_delays"], "/delay_ns"), json!([3 * MS, MS]));
    assert_eq!(each(&report["worst_delays"], "/waker/name"), json!([null, "decoder"]));

    let part = &input.report(&["--sched", "--from", "0.31", "--to", "0.32"])["sched"];
    assert_eq!(each(&part["threads"], "/runnable_ns"), json!([0, 0, 10 * MS]));
    assert_contains(&input.run("report", &["--sched"]).ok().stdout, "  1.00 ms  0.230000  ui (10)  decoder (11)\n");
}

#[test]
fn a_switch_that_is_missing_is_reported_and_charges_no_thread() {
    let input = Input::new(text_trace("0 0 idle-0 switch R a-1\n 2 0 a-1 B|1|x\n 9 0 b-2 switch S idle-0"));
    assert_contains(&input.run("report", &["--sched"]).ok().stdout, "Missing switches: at least 1.");
    input.expect("SELECT thread, ms(dur) FROM running", &["a|2"]);
}

#[test]
fn a_frame_whose_switch_in_is_missing_is_not_blamed_on_the_scheduler() {
    let events = "0 0 a-1 switch R b-2\n 1 0 a-1 B|1|FlushVsync\n 41 0 a-1 E|1\n 42 0 a-1 switch S idle-0";
    let late = &Input::new(text_trace(events)).report(&["--frames"])["frames"]["late_frames"];
    assert_eq!(each(late, "/cause"), json!(["running"]));
}

#[test]
fn the_overview_has_a_little_of_whatever_is_there() {
    let kernel = Input::new(text_trace(FRAMES)).run("report", &[]).ok().stdout;
    for part in [
        "Losses: none reported\n",
        "The longest took 100.00 ms (blocked in the kernel",
        "CPU time by process",
        "  Dirty  ui (10)",
    ] {
        assert_contains(&kernel, part);
    }
    let plugin = plugin_with_tracks().input().run("report", &[]).ok().stdout;
    for part in
        ["no final receipt", "510.00 ms      3  300.00 ms  requests", "1000 B/s  sda written", "5  plugin_web_disks"]
    {
        assert_contains(&plugin, part);
    }
    assert_contains(&Input::new("# tracer: nop\n").run("report", &[]).ok().stdout, "The trace holds no events");
}
