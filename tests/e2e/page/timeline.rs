//! What the server says of traces whose answers are known.

use serde_json::{Value, json};

use super::Viewer;
use super::traces::{FAR_START_NS, MS, WAKERS, far_trace, frames_trace, lossy_trace, open, sampled_trace};
use crate::analyzer::plugin_with_tracks;
use crate::support::{CommandExt, Site, assert_contains, plugin_config, proc_status};

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn ms(value: &Value) -> i64 {
    value.as_i64().unwrap() / MS
}

impl Viewer {
    #[track_caller]
    fn lane(&self, kind: &str, name: &str) -> usize {
        let outline = self.get("traces/1");
        let found = list(&outline["lanes"]).iter().position(|lane| lane["kind"] == kind && lane["name"] == name);
        found.unwrap_or_else(|| panic!("no {kind} lane {name} in {outline:#}"))
    }

    /// For each line, each mark as `START+DURATION LABEL` in milliseconds, and then its count if that is not 1.
    fn marks(&self, lane: impl std::fmt::Display, query: &str) -> Vec<Vec<String>> {
        let window = self.get(&format!("traces/1/window?lanes={lane}&{query}"));
        let show = |mark: &Value| {
            let label = window["labels"][mark[2].as_u64().unwrap() as usize][0].as_str().unwrap();
            let count = if mark[4] == 1 { String::new() } else { format!(" x{}", mark[4]) };
            format!("{}+{} {label}{count}", ms(&mark[0]), ms(&mark[1]))
        };
        list(&window["lanes"][0]["lines"]).iter().map(|line| list(line).iter().map(show).collect()).collect()
    }

    fn details(&self, item: &Value) -> Value {
        self.get(&format!("traces/1/details?lane={}&depth={}&row={}", item["lane"], item["depth"], item["row"]))
    }

    /// The details of what holds on a lane's first line at a time.
    fn details_at(&self, lane: usize, time_ms: i64) -> Value {
        let window = self.get(&format!("traces/1/window?lanes={lane}&from={0}&to={0}&step=1", time_ms * MS + 1));
        self.details(&json!({ "lane": lane, "depth": 0, "row": window["lanes"][0]["lines"][0][0][3] }))
    }

    fn sql(&self, sql: &str) -> super::viewer::Answer {
        self.call("POST", "traces/1/sql", Some(&json!({ "sql": sql })))
    }
}

/// The query for a window of milliseconds with a step of `step_ms`.
fn window(from_ms: i64, to_ms: i64, step_ms: i64) -> String {
    format!("from={}&to={}&step={}", from_ms * MS, to_ms * MS, step_ms * MS)
}

#[test]
fn lanes_are_grouped_with_the_late_process_first() {
    let (_site, viewer) = open(frames_trace(), &["--budget=10"]);
    let outline = viewer.get("traces/1");
    let show = |lane: &Value| {
        let group = &outline["groups"][lane["group"].as_u64().unwrap() as usize];
        [&group["name"], &lane["kind"], &lane["name"]].map(|text| text.as_str().unwrap()).join("|")
    };
    let expected = [
        "CPUs|cpu|CPU 0",
        "CPUs|cpu|CPU 1",
        "ui|activity|",
        "ui|frames|Frames",
        "ui|state|ui",
        "ui|slices|ui",
        "ui|state|decoder",
        "ui|slices|decoder",
        "ui|async|Load",
        "ui|counter|Dirty",
        "hog|activity|",
        "hog|state|hog",
    ];
    assert_eq!(list(&outline["lanes"]).iter().map(show).collect::<Vec<_>>(), expected);
    assert_eq!((ms(&outline["duration"]), &outline["late_frames"]), (600, &json!(5)));
}

#[test]
fn a_window_has_each_span_when_near_and_summaries_when_far() {
    let (_site, viewer) = open(frames_trace(), &["--budget=10"]);
    let (slices, cpu) = (viewer.lane("slices", "ui"), viewer.lane("cpu", "CPU 0"));
    let inner = ["100+10 Measure[List][self:4][parent:1]", "110+8 Measure[Text][self:5][parent:4]"];
    assert_eq!(viewer.marks(slices, &window(105, 150, 1)), [&["100+20 OnVsyncEvent now:2"][..], &inner]);
    assert_eq!(viewer.marks(format!("{slices}:1-9"), &window(105, 150, 1)), [inner]);
    assert_eq!(viewer.marks(slices, &window(0, 600, 250))[0][0], "0+232 OnVsyncEvent now:3 x3");
    assert_eq!(viewer.marks(viewer.lane("async", "Load"), &window(0, 600, 1)), [["2+148 Load"], ["3+597 Load"]]);
    assert_eq!(
        viewer.marks(viewer.lane("frames", "Frames"), &window(0, 110, 1)),
        [["0+2 Frame 0", "100+20 Frame 1, late"]]
    );

    assert_eq!(viewer.marks(cpu, &window(250, 350, 1)), [["231+70 ui 10", "301+40 hog 20", "341+60 ui 10"]]);
    assert_eq!(viewer.marks(cpu, &(window(250, 350, 1) + "&only=20")), [["301+40 hog 20"]]);
    let states = ["201+29 Sleeping", "230+1 Runnable", "231+70 Running", "301+40 Runnable (preempted)"];
    assert_eq!(viewer.marks(viewer.lane("state", "ui"), &window(210, 310, 1)), [states]);

    let counter =
        viewer.get(&format!("traces/1/window?lanes={}&{}", viewer.lane("counter", "Dirty"), window(300, 600, 1)));
    assert_eq!(counter["lanes"][0]["swings"], json!([[MS, 3.0, 3.0, 3.0], [550 * MS, 5.0, 5.0, 5.0]]));
}

#[test]
fn woken_by_leads_to_when_the_waker_ran_and_from_there_further_back() {
    let (_site, viewer) = open(crate::analyzer::text_trace(WAKERS), &[]);
    let mut details = viewer.details_at(viewer.lane("state", "first"), 25);
    for (waker, time_ms) in [("second (11)", 20), ("first (10)", 10)] {
        assert_eq!((&details["wakeup"]["waker"], ms(&details["wakeup"]["time"])), (&json!(waker), time_ms));
        details = viewer.details(&details["wakeup"]["waker_state"]);
        assert_eq!(details["is_running"], true);
    }
}

#[test]
fn a_sleep_its_wait_and_its_turn_all_name_the_waker() {
    let (_site, viewer) = open(frames_trace(), &[]);
    let (state, cpu) = (viewer.lane("state", "ui"), viewer.lane("cpu", "CPU 0"));
    for (lane, time_ms) in [(state, 210), (state, 230), (state, 240), (cpu, 240)] {
        let wakeup = &viewer.details_at(lane, time_ms)["wakeup"];
        assert_eq!((&wakeup["waker"], ms(&wakeup["time"]), ms(&wakeup["delay"])), (&json!("decoder (11)"), 230, 1));
        assert_eq!(wakeup["waker_state"]["lane"], viewer.lane("state", "decoder"));
    }
    let by_interrupt = &viewer.details_at(state, 410)["wakeup"];
    assert_eq!((&by_interrupt["waker"], ms(&by_interrupt["delay"])), (&Value::Null, 3));
    assert_eq!(viewer.details_at(state, 350)["wakeup"], Value::Null, "a preempted thread is not woken");
}

#[test]
fn late_frames_are_listed_and_explained() {
    let (_site, viewer) = open(frames_trace(), &["--budget=35"]);
    let late = viewer.get("traces/1/frames");
    let show = |frame: &Value| {
        format!("{} {} {}", frame["number"], ms(&frame["item"]["dur"]), frame["cause"].as_str().unwrap())
    };
    let expected = ["5 100 blocked in the kernel, as for a disk", "4 55 sleeping", "3 42 waiting for a CPU"];
    assert_eq!(list(&late["frames"]).iter().map(show).collect::<Vec<_>>(), expected);
    let frame = &viewer.details(&late["frames"][2]["item"])["frame"];
    assert_eq!((&frame["rivals"][0]["thread"]["name"], ms(&frame["runnable_ns"])), (&json!("hog"), 40));
    assert_eq!(viewer.get("traces/1/frames?only=20")["total"], 0);
}

#[test]
fn a_range_counts_only_its_own_time_and_threads() {
    let (_site, viewer) = open(frames_trace(), &[]);
    let rows = |question: &str, (from_ms, to_ms): (i64, i64), scope: &str, [name, first, second]: [&str; 3]| {
        let answer = viewer.get(&format!("traces/1/{question}?from={}&to={}&{scope}", from_ms * MS, to_ms * MS));
        let show = |row: &Value| format!("{} {} {}", row[name].as_str().unwrap(), ms(&row[first]), ms(&row[second]));
        list(&answer["rows"]).iter().map(show).collect::<Vec<_>>()
    };
    let threads = |scope| rows("threads", (290, 320), scope, ["thread", "running_ns", "runnable_ns"]);
    assert_eq!(threads(""), ["decoder 30 0", "hog 19 0", "ui 11 19"]);
    assert_eq!(threads("pids=20&tids=10"), ["hog 19 0", "ui 11 19"]);
    let slices = |scope| rows("slices", (105, 195), scope, ["name", "self_ns", "total_ns"]);
    assert_eq!(slices(""), ["Measure 13 13", "DecodeImage # 5 5", "OnVsyncEvent 2 15", "async: Load 135 135"]);
    assert_eq!(slices("tids=11"), ["DecodeImage # 5 5"]);
    assert_contains(&viewer.call("GET", "traces/1/flame?from=0&to=1", None).body, "the trace has no samples");
}

#[test]
fn search_steps_through_matches_in_time_order() {
    let (_site, viewer) = open(frames_trace(), &[]);
    let found = |query: &str| {
        let found = viewer.get(&format!("traces/1/search?text=mEaSuRe&{query}"));
        (found["total"].as_u64().unwrap(), found["item"]["start"].as_i64().map(|start| start / MS))
    };
    assert_eq!(found("index=0"), (2, Some(100)));
    assert_eq!(found(&format!("near={}", 105 * MS)), (2, Some(110)));
    assert_eq!(found(&format!("near={}", 500 * MS)), (2, Some(100)));
    assert_eq!(found("only=20"), (0, None));
    let details = viewer.details(&viewer.get("traces/1/search?text=now:2")["item"]);
    assert_eq!(details["facts"][0], json!({ "name": "Self time", "value": 2 * MS }));
    assert_eq!((ms(&details["previous"]["start"]), ms(&details["next"]["start"])), (0, 200));
}

#[test]
fn async_slices_count_for_their_process_and_not_for_its_main_thread() {
    let (_site, viewer) = open(frames_trace(), &[]);
    let load = |scope: &str| {
        let totals = viewer.get(&format!("traces/1/slices?from=0&to={}&{scope}", 100 * MS));
        list(&totals["rows"]).iter().find(|row| row["name"] == "async: Load").map(|row| ms(&row["total_ns"]))
    };
    assert_eq!((load("pids=10"), load("tids=10")), (Some(98 + 97), None));
}

#[test]
fn a_plugin_gets_lanes_from_its_schema() {
    let (_site, viewer) = open(plugin_with_tracks().bytes(), &[]);
    let requests = viewer.marks(viewer.lane("plugin_slices", "requests"), &window(0, 1000, 1));
    assert_eq!(requests, [&["100+200 /a", "300+10 /c"][..], &["200+300 /b"]]);
    let written =
        viewer.get(&format!("traces/1/window?lanes={}&{}", viewer.lane("counter", "sda written"), window(0, 1000, 1)));
    assert_eq!(written["lanes"][0]["bounds"], json!([1000.0, 1000.0]));
    let totals = viewer.get(&format!("traces/1/slices?from=0&to={}", 250 * MS));
    assert_eq!((&totals["rows"][0]["name"], ms(&totals["rows"][0]["total_ns"])), (&json!("web-plugin: requests"), 200));
}

#[test]
fn a_process_has_its_memory_as_a_counter_in_its_own_group() {
    let site = Site::new();
    let mut sleeper = site.command(crate::support::workload("sampled")).args(["threads", "0"]).start();
    sleeper.wait_for_text("ready");
    let config = plugin_config("memory-plugin", 20, &format!("pid: {} report_process_mem_info: true", sleeper.pid()));
    site.hiprofiler_cmd(&["-c", "-", "-t", "0.1", "-o", "trace"]).input(config).run().ok();
    let size_kib: f64 = proc_status(sleeper.pid(), "VmSize").unwrap().trim_end_matches(" kB").trim().parse().unwrap();

    let viewer = Viewer::start(&mut site.hiprofiler(&["view", "trace"]));
    let (outline, lane) = (viewer.get("traces/1"), viewer.lane("counter", "mem.vm.size"));
    assert_eq!(outline["groups"][outline["lanes"][lane]["group"].as_u64().unwrap() as usize]["pid"], sleeper.pid());
    let drawn = viewer.get(&format!("traces/1/window?lanes={lane}&{}", window(0, 60_000, 100)));
    assert_eq!(drawn["lanes"][0]["bounds"], json!([size_kib, size_kib]));
}

#[test]
fn losses_and_log_lines_lie_where_they_happened() {
    let (_site, viewer) = open(lossy_trace(), &[]);
    let lost = |name| viewer.marks(viewer.lane("loss", name), &window(0, 1000, 1));
    assert_eq!(lost("CPU 0 events"), [["100+200 Lost: the kernel's buffer overflowed"]]);
    assert_eq!(lost("hilog-plugin"), [["20+30 Lost: the buffer was full"]]);
    let log = viewer.lane("log", "Log");
    assert_eq!(viewer.marks(log, &window(0, 1000, 1)), [["60+0 disk it failed", "70+0 disk all is well"]]);
    assert_eq!(viewer.marks(log, &window(0, 1000, 500)), [["60+10 disk it failed x2"]]);
    let lines = viewer.get(&format!("traces/1/log?from={}&to={}", 65 * MS, 90 * MS));
    assert_eq!((&lines["total"], &lines["rows"][0]["text"]), (&json!(1), &json!("all is well")));
    assert_contains(&viewer.get("traces/1/capture")["losses"].to_string(), "the buffer was full");
}

#[test]
fn samples_alone_give_lanes_times_and_their_own_gaps() {
    let (_site, viewer) = open(sampled_trace(), &[]);
    assert_eq!(viewer.get("traces/1")["groups"][1], json!({ "name": "app", "pid": 7, "is_open": true }));
    assert_eq!(viewer.marks(viewer.lane("samples", "worker"), &window(0, 100, 1))[0].len(), 3);
    let lost = viewer.marks(viewer.lane("loss", "CPU 1 samples"), &window(0, 100, 1));
    assert_eq!(lost, [["10+40 Lost: the kernel's buffer overflowed"]]);
    let range = format!("from={}&to={}", 20 * MS, 70 * MS);
    let threads = viewer.get(&format!("traces/1/threads?{range}"));
    let show = |row: &Value| format!("{} {}", row["tid"], ms(&row["running_ns"]));
    assert_eq!(list(&threads["rows"]).iter().map(show).collect::<Vec<_>>(), ["8 2", "7 1"]);
    let totals =
        ["", "&tids=7", "&pids=9"].map(|scope| ms(&viewer.get(&format!("traces/1/flame?{range}{scope}"))["total"]));
    assert_eq!(totals, [3, 1, 0]);
}

#[test]
fn times_too_large_for_javascript_stay_exact() {
    let (_site, viewer) = open(far_trace(), &[]);
    assert_eq!(viewer.get("traces/1")["start_ts"], FAR_START_NS.to_string());
    let details = viewer.details(&viewer.get("traces/1/search?text=second")["item"]);
    assert_eq!((&details["item"]["start"], &details["ts"]), (&json!(1002), &json!((FAR_START_NS + 1002).to_string())));
    let rows = viewer.sql("SELECT ts, dur FROM slices LIMIT 1").json();
    assert_eq!(rows["rows"], json!([[{ "integer": FAR_START_NS.to_string() }, 1001]]));
}

#[test]
fn sql_reads_the_trace_and_nothing_else_within_limits() {
    let (site, viewer) = open(frames_trace(), &[]);
    let answer = viewer.sql("SELECT waker, delay, NULL AS n FROM wakeups WHERE NOT by_irq").json();
    assert_eq!(answer, json!({ "columns": ["waker", "delay", "n"], "rows": [["decoder", MS, null]], "is_cut": false }));
    let copy = site.path("copy.db");
    let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";
    for (sql, reason) in [
        ("DELETE FROM thread".into(), "read-only"),
        ("CREATE TEMP TABLE t (x)".into(), "read-only"),
        (format!("ATTACH '{}' AS other", copy.display()), "read-only"),
        (format!("VACUUM INTO '{}'", copy.display()), "read-only"),
        (format!("SELECT load_extension('{}')", copy.display()), "read-only"),
        ("SELECT 1; SELECT 2".into(), "one statement at a time"),
        ("SELECT zeroblob(1e8)".into(), "too big"),
        ("SELECT * FROM slice".into(), "(try slices)"),
    ] {
        let answer = viewer.sql(&sql);
        assert_eq!(answer.status, 400, "{sql}");
        assert_contains(&answer.body, reason);
    }
    assert!(!copy.exists());
    let cut = viewer.sql(&format!("{endless} SELECT i FROM n")).json();
    assert_eq!((list(&cut["rows"]).len(), &cut["is_cut"]), (10_000, &json!(true)));
    assert_contains(&viewer.sql("SELECT 'a' LIKE printf('%.*c', 300, 'a')").body, "pattern too complex");
    let slow = json!({ "sql": format!("{endless} SELECT count(*) FROM n"), "seconds": 0.1 });
    assert_contains(&viewer.call("POST", "traces/1/sql", Some(&slow)).body, "stopped after 0.1 s");
}

#[test]
fn a_senseless_question_is_refused_with_its_reason() {
    let (_site, viewer) = open(frames_trace(), &[]);
    let (least, most) = (i64::MIN, i64::MAX);
    for (question, reason) in [
        ("window?from=0&to=9&step=0&lanes=0".into(), "a step above 0"),
        (format!("window?from={least}&to={most}&step=1&lanes=0"), "at most 16384 steps"),
        ("window?from=0&to=9&step=1&lanes=99".into(), "no lane 99"),
        ("window?from=0&to=9&step=1&lanes=0:x".into(), "lanes are written as"),
        ("details?lane=0&depth=3&row=0".into(), "no such line"),
        ("details?lane=0&depth=0&row=999".into(), "no such row"),
        ("threads?from=9&to=0".into(), "ends before it begins"),
        ("flame?from=0&to=9&weight=gold".into(), "no weight is called `gold`"),
    ] {
        let answer = viewer.call("GET", &format!("traces/1/{question}"), None);
        assert_eq!(answer.status, 400, "{question}");
        assert_contains(&answer.body, reason);
    }
    assert_eq!(viewer.marks(0, &format!("from={least}&to={most}&step={most}")), [["0+501 ui 10 x5"]]);
    assert_eq!(viewer.get(&format!("traces/1/threads?from={least}&to={most}"))["total"], 3);
}
