//! Traces with lost, cut or malformed events give no false figure.

use serde_json::json;

use super::{Input, MS, text_trace};
use crate::support::assert_contains;

fn with_gap(before: &str, after: &str) -> Input {
    Input::new(format!("{}CPU:0 [LOST 900 EVENTS]\n{}", text_trace(before), text_trace(after)))
}

#[test]
fn a_frame_across_a_gap_is_counted_and_not_late() {
    let input = with_gap(
        "0 0 a-1 B|1|OnVsyncEvent\n 20 0 a-1 E|1\n 30 0 a-1 B|1|OnVsyncEvent",
        "2030 0 a-1 E|1\n 2030 0 a-1 B|1|OnVsyncEvent\n 2031 0 a-1 E|1",
    );
    let report = &input.report(&["--frames"])["frames"];
    let series = &report["series"][0];
    assert_eq!([&series["frames"], &series["max_ns"], &report["frames_in_gaps"]], [2, 20 * MS, 1]);
    assert_eq!([&report["slices"][0]["max_ns"], &report["slices"][0]["in_gaps"]], [20 * MS, 1]);
    let only = with_gap("0 0 a-1 B|1|OnVsyncEvent", "2000 0 a-1 E|1");
    assert_contains(&only.run("report", &["--frames"]).ok().stdout, "events were lost during them: 1");
}

#[test]
fn a_wake_up_before_a_gap_is_counted_and_not_the_worst_delay() {
    let input = with_gap(
        "0 0 a-1 wakeup b-2\n 1 0 a-1 C|1|x|1",
        "2000 0 a-1 wakeup c-3\n 2003 0 a-1 switch S c-3\n 2004 0 c-3 switch S b-2",
    );
    input.expect("SELECT ms(dur) FROM states WHERE tid = 2 AND state = 'R'", &["1"]);
    input.expect("SELECT thread, delay / 1000000 FROM wakeups", &["b|null", "c|3"]);
    let report = &input.report(&["--sched"])["sched"];
    assert_eq!([&report["worst_delays"][0]["delay_ns"], &report["delays_in_gaps"]], [3 * MS, 1]);
    assert_eq!(report["worst_delays"][1], json!(null));
}

#[test]
fn a_frame_that_is_mostly_unseen_has_no_cause() {
    let input =
        Input::new(text_trace("0 0 a-1 B|1|FlushVsync\n 90 0 a-1 switch S b-2\n 92 0 b-2 switch S a-1\n 93 0 a-1 E|1"));
    assert_eq!(input.report(&["--frames"])["frames"]["late_frames"][0]["cause"], "unknown");
}

#[test]
fn an_async_slice_is_refused_as_a_frame_with_the_reason() {
    let input = Input::new(text_trace("0 0 a-1 S|1|load|1\n 30 0 a-1 F|1|load|1"));
    input.run("report", &["--frame-slice", "load"]).fails_with("only async slices begin with \"load\"");
}

#[test]
fn a_last_event_with_no_line_ending_gets_a_warning() {
    let whole = text_trace("0 0 a-1 C|1|x|12345");
    Input::new(&whole).expect("SELECT * FROM import_warning", &[]);
    let cut = Input::new(&whole[..whole.len() - 3]).run("query", &["SELECT 1"]);
    assert_contains(&cut.ok().stderr, "line 3 of trace has no line ending");
}

#[test]
fn malformed_markers_are_counted_and_end_no_other_slice() {
    let input = Input::new(text_trace(
        "0 0 a-1 B|1|outer\n 1 0 a-1 B|1|\n 2 0 a-1 B|1|inner\n 3 0 a-1 E|1\n 4 0 a-1 E|1
         5 0 a-1 C|1|x|1.5\n 6 0 a-1 S|1|x|abc\n 7 0 a-1 I|tag|a log line\n 9 0 a-1 E|1",
    ));
    input.expect("SELECT name, ms(dur) FROM slices", &["outer|9", "inner|1"]);
    input.expect("SELECT count, unit FROM loss", &["3|markers"]);
}
