//! The budgets of frames, and SmartPerf's tables of them.

use serde_json::json;

use super::reports::each;
use super::{Htrace, Input, MS, text_trace};
use crate::support::assert_contains;

#[test]
fn a_frame_is_late_by_the_rate_that_the_display_had_at_its_time() {
    let (mut text, mut vsync_us) = (String::new(), 1_000_000);
    for (period_us, usual_us) in [(8333, 3000), (16_667, 12_000), (11_111, 4000)] {
        for number in 0..40 {
            let took_us = if number == 20 { period_us + 1000 } else { usual_us };
            for (us, marker) in [(vsync_us, "B|1|Choreographer#doFrame 7"), (vsync_us + took_us, "E|1")] {
                text += &format!("ui-1 [000] {}.{:06}: tracing_mark_write: {marker}\n", us / 1_000_000, us % 1_000_000);
            }
            vsync_us += (took_us / period_us + 1) * period_us + if number == 30 { 500_000 } else { 0 };
        }
    }
    let input = Input::new(text);
    let late = &input.report(&["--frames"])["frames"]["late_frames"];
    assert_eq!(each(late, "/number"), json!([20, 60, 100]));
    assert_eq!(each(late, "/budget_ns"), json!([8_300_000, 16_600_000, 11_100_000]));
    assert_contains(&input.run("report", &[]).ok().stdout, "Frames, against budgets from 8.30 ms to 16.60 ms");
    assert_eq!(each(&input.report(&["--budget", "16"])["frames"]["late_frames"], "/number"), json!([60]));
}

/// An app's frame that is composed, one that is late and composed out of step, and one that draws nothing.
const VSYNCS: &str = "
    1001 0 app-10/10 B|10|H:ReceiveVsync dataCount:24bytes now:1000000000 expectedEnd:1010000000 vsyncId:1
    1001 0 app-10/10 B|10|H:OnVsyncEvent now:1000000000
    1002 0 app-10/10 B|10|H:MarshRSTransactionData cmdCount:2 transactionFlag:[10,1] isUni:1
    1002 0 app-10/10 E|10
    1003 0 app-10/10 E|10
    1004 0 app-10/10 E|10
    1011 1 rs-20/20 B|20|H:ReceiveVsync dataCount:24bytes now:1010000000 expectedEnd:1020000000 vsyncId:2
    1011 1 rs-20/20 B|20|H:RSMainThread::DoComposition
    1011 1 rs-20/20 B|20|H:RSMainThread::ProcessCommandUni [10,1]
    1011 1 rs-20/20 E|20
    1012 1 rs-20/20 S|20|H:M: Frame queued 5
    1012 1 rs-20/20 E|20
    1013 1 rs-20/20 E|20
    1016 1 rs-20/20 F|20|H:M: Frame queued 5
    1021 0 app-10/10 B|10|H:ReceiveVsync dataCount:24bytes now:1020000000 expectedEnd:1030000000 vsyncId:3
    1021 0 app-10/10 B|10|H:OnVsyncEvent now:1020000000
    1032 0 app-10/10 B|10|H:MarshRSTransactionData cmdCount:2 transactionFlag:[10,2] isUni:1
    1032 0 app-10/10 E|10
    1033 0 app-10/10 E|10
    1033 0 app-10/10 E|10
    1041 1 rs-20/20 B|20|H:ReceiveVsync dataCount:24bytes now:1040000000 expectedEnd:1050000000 vsyncId:5
    1041 1 rs-20/20 B|20|H:RSMainThread::DoComposition
    1041 1 rs-20/20 B|20|H:RSMainThread::ProcessCommandUni [10,2]
    1041 1 rs-20/20 E|20
    1042 1 rs-20/20 E|20
    1042 1 rs-20/20 E|20
    1051 0 app-10/10 B|10|H:ReceiveVsync dataCount:24bytes now:1050000000 expectedEnd:1060000000 vsyncId:6
    1052 0 app-10/10 E|10
";

#[test]
fn vsyncs_fill_smartperfs_tables_and_state_the_budget() {
    let input = Input::new(text_trace(VSYNCS));
    input.expect(
        "SELECT f.id, ms(ts), ms(dur), vsync, pid, type_desc, flag, src, dst
         FROM frame_slice f JOIN process USING (ipid) ORDER BY f.id",
        &[
            "0|1001|2|1|10|actural|0||2",
            "1|1000|10|1|10|expect|null||3",
            "2|1011|5|2|20|actural|0|0|null",
            "3|1010|10|2|20|expect|null|1|null",
            "4|1021|12|3|10|actural|1||6",
            "5|1020|10|3|10|expect|null||7",
            "6|1041|1|5|20|actural|3|4|null",
            "7|1040|10|5|20|expect|null|5|null",
            "8|1051|1|6|10|actural|2||null",
            "9|1050|10|6|10|expect|2||null",
        ],
    );
    input.expect("SELECT * FROM frame_maps", &["0|0|2", "1|1|3", "2|4|6", "3|5|7"]);
    input.expect("SELECT frame_row, ms(dur) FROM gpu_slice", &["2|4"]);
    let late = &input.report(&["--frames"])["frames"]["late_frames"];
    assert_eq!([each(late, "/dur_ns"), each(late, "/budget_ns")], [json!([12 * MS]), json!([10 * MS])]);
}

#[test]
fn a_vsyncs_monotonic_times_are_brought_onto_the_timeline() {
    let vsync =
        "print_format { buf: 'B|7|H:ReceiveVsync dataCount:24bytes now:900000000 expectedEnd:910000000 vsyncId:1' }";
    let input = Htrace::new().events("", &[(1001, 7, vsync)]).input();
    input.expect("SELECT ms(ts), ms(dur) FROM frame_slice WHERE type = 1", &["1000|10"]);
}
