//! A filter holds for all that a command shows, or is refused.

use serde_json::json;

use super::reports::each;
use super::{FRAMES, Input, MS, plugin_with_tracks, text_trace};

#[test]
fn a_choice_of_threads_holds_for_scheduling_frames_and_the_overview() {
    let input = Input::new(text_trace(FRAMES));
    let hog = &input.report(&["--sched", "--pids", "20"])["sched"];
    assert_eq!(each(&hog["processes"], "/process/name"), json!(["hog"]));
    assert_eq!([&hog["busy_ns"], &hog["worst_delays"]], [&json!({"0": 40 * MS, "1": 0}), &json!([])]);
    for filter in [["--comms", "decoder"], ["--tids", "11"]] {
        let decoder = &input.report(&[&["--sched"], &filter[..]].concat())["sched"];
        assert_eq!(each(&decoder["processes"], "/running_ns"), json!([600 * MS]));
        let overview = &input.report(&filter)["overview"];
        assert_eq!(each(&overview["slices"], "/name"), json!(["DecodeImage #"]));
        assert_eq!([&overview["frames"], &overview["counters"]], [&json!(null), &json!([])]);
    }
    let frames = &input.report(&["--frames", "--comms", "ui"])["frames"];
    assert_eq!(each(&frames["slices"], "/name"), json!(["OnVsyncEvent", "Measure", "FlushVsync"]));

    let overview = &plugin_with_tracks().input().report(&["--pids", "7"])["overview"];
    assert_eq!([&overview["slice_tracks"]["requests"]["count"], &overview["counters"]], [&json!(3), &json!([])]);
}

#[test]
fn a_filter_that_matches_nothing_or_cannot_hold_is_an_error() {
    let input = Input::new(text_trace(FRAMES));
    for (command, message) in [
        ("report --sched --pids 10,21", "no process has the pid 21; the nearest are hog (20), ui (10)"),
        ("report --sched --pids 11", "11 is a thread of ui (10): give it to --tids"),
        ("report --frames --tids 12", "no thread has the tid 12; the nearest are decoder (11)"),
        ("report --comms decodr", "no thread is called `decodr`; did you mean `decoder`?"),
        ("report --sched --pids 20 --comms ui", "no thread passes all of"),
        ("report --frames --pids 20", "none of those threads has frames; ui (10) has"),
        ("report --frames --from 0.55", "no frame begins in that range"),
        ("report --sched --symbols main", "--frames and --latency choose threads"),
        ("report --frame-slice Mesure", "did you mean `Measure`?"),
        ("view --frame-slice Nope", "no slice's name begins with \"Nope\"; there are `OnVsyncEvent`"),
        ("export --format systrace -o - --pids 10", "that format holds the whole trace"),
    ] {
        let words: Vec<_> = command.split(' ').collect();
        input.run(words[0], &words[1..]).fails_with(message);
    }
}
