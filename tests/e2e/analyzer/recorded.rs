//! Real recordings.

use serde_json::Value;

use super::exports::{assert_perfetto_agrees, has_perfetto};
use super::rows;
use crate::support::markers::demo;
use crate::support::{CommandExt, Site, built_plugin, plugin_config, require, require_root};

/// Each frame that is made late: its number, how, its series, its cause, and the slice that takes the time.
const LATE: [(u64, &str, &str, &str, &str); 5] = [
    (2, "compute", "OnVsyncEvent", "running", "ListLayoutAlgorithm::MeasureListItem"),
    (4, "sleep", "OnVsyncEvent", "sleeping", "CustomNode:BuildItem"),
    (6, "lock", "OnVsyncEvent", "blocked_on_thread", "FrameNode::RenderTask"),
    (8, "starve", "OnVsyncEvent", "waiting_for_cpu", "Layout"),
    (10, "compose", "RSMainThread::DoComposition", "running", "Redraw"),
];

/// The demo runs at real-time priority, against a budget far above what its other frames take, so that a busy machine
/// makes none of those late. Other tests' demos are in the trace too, so it is picked out by pid.
#[test]
fn the_frames_that_the_demo_made_late_are_named_with_their_causes() {
    require_root!();
    let (site, demo) = (Site::new(), demo());
    let late = LATE.map(|(frame, how, ..)| format!("--late={frame}:{how}:300"));
    let mut arguments =
        vec!["--sched", "--markers", "--", demo.to_str().unwrap(), "--frames=12", "--realtime", "--truth"];
    arguments.extend(late.iter().map(String::as_str));
    let trace = site.record(&arguments).finish();
    let pids: Value =
        serde_json::from_str(trace.stdout.lines().find(|line| line.contains("\"processes\"")).unwrap()).unwrap();
    let is_ours = |item: &&Value| [&pids["app"], &pids["render_service"]].contains(&&item["thread"]["id"]);

    let report =
        site.hiprofiler(&["report", "--frames", "--budget=200", "--top=1000", "--json"]).arg(&trace.path).run().ok();
    let report = &serde_json::from_str::<Value>(&report.stdout).unwrap()["frames"];
    let series: Vec<_> =
        report["series"].as_array().unwrap().iter().filter(is_ours).map(|series| &series["frames"]).collect();
    assert_eq!(series, [12, 12]);
    let frames: Vec<_> = report["late_frames"].as_array().unwrap().iter().filter(is_ours).collect();
    let found = frames.iter().map(|frame| {
        let [name, cause, slice] =
            [&frame["name"], &frame["cause"], &frame["slices"][0]["name"]].map(|text| text.as_str().unwrap());
        (frame["number"].as_u64().unwrap(), name, cause, slice)
    });
    assert_eq!(
        found.collect::<Vec<_>>(),
        LATE.map(|(number, _, name, cause, slice)| (number, name, cause, slice)),
        "{frames:#?}"
    );
    assert_eq!(
        [&frames[2]["waits"][0]["waker"]["name"], &frames[2]["waits"][0]["waker_slice"]],
        ["ImageDecoder", "DecodeImage"]
    );
    assert_eq!(frames[3]["rivals"][0]["thread"]["name"], "FileIndexer");

    let app = &pids["app"];
    let names = rows(&site, &trace.path, &format!("SELECT thread, count(*) FROM threads WHERE pid = {app} GROUP BY 1"));
    assert_eq!(names, ["FileIndexer|6", "ImageDecoder|1", "ImageLoader|1", "frames_demo|1"]);
    let loads = format!("SELECT name, count(dur) FROM slices WHERE is_async AND pid = {app}");
    assert_eq!(rows(&site, &trace.path, &loads), ["LoadImage|2"]);
}

#[test]
fn a_recording_is_the_same_in_perfetto() {
    require_root!();
    require!(has_perfetto(), "the Python package perfetto");
    let site = Site::new();
    let trace = site.record(&["--sched", "--markers", "--", demo().to_str().unwrap(), "--frames=3"]).finish();
    assert!(assert_perfetto_agrees(&site, &trace.path) > 60);
}

#[test]
fn an_installed_plugin_gets_tables_and_tracks_on_a_machine_that_never_saw_it() {
    require!(std::fs::read("/proc/pressure/cpu").is_ok(), "this kernel has no pressure stall information");
    let (site, elsewhere) = (Site::new(), Site::uncached());
    site.install(&built_plugin("plugins-wasm/examples/psi"), &[]);
    let capture = site.capture(&plugin_config("psi", 20, ""));
    capture.wait_for_records("psi", 3);
    let trace = capture.stop();
    let samples = trace.records("psi").len();
    let lines = "SELECT count(*) FROM plugin_psi_pressures WHERE resource = 'cpu' AND kind = 'some'";
    assert_eq!(rows(&elsewhere, &trace.path, lines), [samples.to_string()]);
    let track = "SELECT count(*), unit FROM counters WHERE name = '/ cpu some stalled'";
    assert_eq!(rows(&elsewhere, &trace.path, track), [format!("{}|us/s", samples - 1)]);
}
