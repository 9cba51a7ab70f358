//! The timeline in a browser.

use serde_json::{Value, json};

use super::traces::{WAKERS, frames_trace, lossy_trace, open};
use super::{Viewer, browse, require_browser, scripts};
use crate::analyzer::text_trace;
use crate::support::markers::demo;
use crate::support::{CommandExt, Site, require_root, workload};

#[test]
fn the_mouse_and_the_keys_move_select_search_and_pin() {
    require_browser!();
    let (_site, viewer) = open(frames_trace(), &["--budget=10"]);
    browse("timeline", &viewer.url, &json!({}));
}

#[test]
fn losses_are_hatched_over_the_lanes_that_they_hit() {
    require_browser!();
    let (_site, viewer) = open(lossy_trace(), &[]);
    browse("losses", &viewer.url, &json!({}));
}

#[test]
fn hostile_names_stay_text() {
    require_browser!();
    let name = "<img/src=x/onerror=alert(1)>\"'&amp;";
    let trace = frames_trace().replace("decoder", "<img/src=x>").replace("Dirty", name).replace("DecodeImage", name);
    let (_site, viewer) = open(trace, &[]);
    browse("names", &viewer.url, &json!({ "thread": "<img/src=x>", "name": name }));
}

/// The budget is far above what the demo's other frames take, so that a busy machine makes none of those late.
#[test]
fn the_slow_frame_of_the_demo_leads_to_its_function() {
    require_root!();
    require_browser!();
    let (site, demo) = (Site::new(), demo());
    let arguments = [
        "--frames",
        "-f",
        "500",
        "--",
        demo.to_str().unwrap(),
        "--frames=12",
        "--realtime",
        "--truth",
        "--late=6:compute:300",
    ];
    let trace = site.record(&arguments).finish();
    let pids: Value =
        serde_json::from_str(trace.stdout.lines().find(|line| line.contains("\"processes\"")).unwrap()).unwrap();
    let viewer = Viewer::start(site.hiprofiler(&["view", "--budget=200"]).arg(&trace.path));
    browse("slow-frame", &viewer.url, &json!({ "pid": pids["app"], "frame": 6, "culprit": "measure_long_text" }));
}

#[test]
fn a_range_of_the_heap_lane_gives_the_stacks_that_allocated_in_it() {
    require_browser!();
    let site = Site::new();
    let trace = site.record(&["--heap", "--", workload("churn").to_str().unwrap(), "10"]).finish();
    let viewer = Viewer::start(site.hiprofiler(&["view"]).arg(&trace.path));
    let total = |from: i64, to: &Value| {
        viewer.get(&format!("traces/1/flame?weight=allocated&from={from}&to={to}"))["total"].as_u64().unwrap()
    };
    let [end, middle] = ["max(start_ts)", "min(start_ts) FILTER (WHERE heap_size = 8192)"].map(|time| {
        let sql = json!({ "sql": format!("SELECT {time} - (SELECT start_ts FROM trace_range) FROM native_hook") });
        viewer.call("POST", "traces/1/sql", Some(&sql)).json()["rows"][0][0].take()
    });
    assert_eq!(total(middle.as_i64().unwrap(), &middle), 8192);
    assert!(total(0, &end) >= 819_200 + 655_360 + (1 << 20));
    browse("heap", &viewer.url, &json!({}));
}

#[test]
fn both_pages_lead_with_the_stack_that_keeps_growing() {
    require_root!();
    require_browser!();
    let site = Site::new();
    std::fs::write(site.path("go"), "").unwrap();
    let trace = site.record(&["--heap", "-g", "--", workload("leaky_server").to_str().unwrap(), "go", "1000"]).finish();
    browse("leak", &Viewer::start(site.hiprofiler(&["view"]).arg(&trace.path)).url, &json!("timeline"));
    site.hiprofiler(&["report", "--html", "leak.html"]).arg(&trace.path).run().ok();
    browse("leak", &format!("file://{}", site.path("leak.html").display()), &json!("report"));
}

#[test]
fn a_disk_request_is_found_in_the_latency_table_and_shown_in_its_lane() {
    require_root!();
    require_browser!();
    let (site, log) = (Site::new(), tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let [app, log] = [&workload("requests"), log.path()].map(|path| path.to_str().unwrap().to_owned());
    let trace = site.record(&["--io", "--slower-than=0", "--", &app, "disk", &log]).finish();
    browse("latency", &Viewer::start(site.hiprofiler(&["view"]).arg(&trace.path)).url, &json!("disk"));
}

#[test]
fn a_cause_or_a_row_of_sql_leads_to_its_lane_and_back_leads_back() {
    require_browser!();
    let (_site, viewer) = open(frames_trace(), &["--budget=10"]);
    browse("causes", &viewer.url, &json!({}));
}

#[test]
fn wakers_are_followed_backwards_apps_come_first_and_unknown_time_is_not_idle() {
    require_browser!();
    let turn = |ms| format!("{ms} 0 idle-0 switch R rcu_preempt-5\n{ms} 0 rcu_preempt-5/5 switch S idle-0\n");
    let trace = format!(
        "{WAKERS}\n{}1800 2 second-11/10 switch S first-10\n1850 2 first-10/10 switch S idle-0\n{}",
        String::from_iter((1100..1120).map(turn)),
        turn(2000)
    );
    let (_site, viewer) = open(text_trace(&trace), &[]);
    browse("wakers", &viewer.url, &json!({}));
}

#[test]
fn scripts_have_their_lines_services_and_cuts_and_two_ranges_are_compared() {
    require_browser!();
    let (_site, viewer) = open(scripts::trace(&[50, 150]), &[]);
    browse("scripts-timeline", &viewer.url, &json!({}));
}

#[test]
fn the_latency_table_of_both_pages_leads_to_the_slow_request() {
    require_root!();
    require_browser!();
    let (site, app) = (Site::new(), workload("requests").display().to_string());
    let sources = "--probe-stacks --probe-string=1 --syscalls --sched -g -e cpu-clock --trace-offcpu".split(' ');
    let probe = format!("--probe=uprobe:{app}:handle");
    let trace = site.record(&Vec::from_iter(sources.chain([&probe, "--", &app, "serve", "60"]))).finish();
    browse("latency", &Viewer::start(site.hiprofiler(&["view"]).arg(&trace.path)).url, &json!("timeline"));
    site.hiprofiler(&["report", "--html", "latency.html"]).arg(&trace.path).run().ok();
    browse("latency", &format!("file://{}", site.path("latency.html").display()), &json!("report"));
}
