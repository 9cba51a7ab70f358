//! Markers, from an app to the trace.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::process::CommandExt as _;
use std::process::Command;

use serde_json::Value;

use crate::support::markers::*;
use crate::support::*;

const PLUGIN: &str = "ftrace-plugin";
/// Needs no account.
const OTHER_USER: u32 = 61_005;

fn config(text: &str) -> String {
    plugin_config(PLUGIN, 1000, text)
}

/// A program of this site, run by another user.
fn as_other_user(site: &Site, program: &std::path::Path) -> Command {
    let mut command = site.command(site.share(program));
    command.uid(OTHER_USER).gid(OTHER_USER);
    command
}

/// By its path in the site, which no other test's process has.
fn only(site: &Site, program: &std::path::Path) -> String {
    format!("hitrace_apps: {:?} ", site.share(program))
}

fn number(line: &Value, key: &str) -> u64 {
    line[key].as_u64().unwrap()
}

/// Asserts that the trace has exactly these markers of the demo's: each on its thread, in order, and at its time.
#[track_caller]
fn assert_markers_are(events: &[(u32, Event)], expected: &[Value]) {
    assert!(!expected.is_empty());
    let mut by_thread: BTreeMap<u64, Vec<&Value>> = BTreeMap::new();
    expected.iter().for_each(|marker| by_thread.entry(number(marker, "tid")).or_default().push(marker));
    for (tid, expected) in by_thread {
        let found = events.iter().map(|(_, event)| event).filter(|event| u64::from(event.tid()) == tid);
        let found: Vec<&Event> = found.filter(|event| event.marker().is_some()).collect();
        assert_eq!(found.len(), expected.len(), "thread {tid}");
        for (event, marker) in found.into_iter().zip(expected) {
            let (pid, name) = (number(marker, "pid"), marker["name"].as_str().unwrap());
            let text = match marker["phase"].as_str().unwrap() {
                "B" => format!("B|{pid}|H:{name}"),
                "E" => format!("E|{pid}|"),
                phase => format!("{phase}|{pid}|H:{name}|{}", marker["value"]),
            };
            assert_eq!((event.marker(), event.tgid.into()), (Some(text.as_str()), pid));
            assert!((number(marker, "before_ns")..=number(marker, "after_ns")).contains(&event.time_ns), "{marker}");
        }
    }
}

fn lost(trace: &Trace, words: &str) -> u64 {
    trace.plugin(PLUGIN).losses.iter().filter(|loss| loss.cause.contains(words)).map(|loss| loss.count).sum()
}

#[test]
fn every_marker_of_another_users_demo_is_on_its_thread_while_that_runs() {
    require_root!();
    let site = Site::new();
    let late = ["2:compute", "4:sleep", "6:lock", "8:starve", "10:compose"].map(|late| format!("--late={late}"));
    let mut app = Held::demo(as_other_user(&site, &demo()).args(["--frames", "21"]).args(late));
    let capture = site.record(&["--markers", "--sched"]);
    let expected = truth(&app.play().stdout, "marker");
    let events = events(&capture.stop());
    assert_markers_are(&events, &expected);
    for phase in ["B", "S", "F", "C"] {
        assert!(expected.iter().any(|marker| marker["phase"] == phase), "{phase}");
    }

    let pids: Vec<u64> = expected.iter().map(|marker| number(marker, "pid")).collect();
    let (mut running, mut names, mut on_another_cpu) = (HashMap::new(), BTreeMap::new(), 0);
    for (index, (cpu, event)) in events.iter().enumerate() {
        if let Some(switch) = &event.switch {
            running.insert(cpu, switch.next_tid);
        } else if pids.contains(&event.tgid.into()) {
            // Some kernels record no switch away from certain tasks. The CPU's next switch then says who was running.
            let mut later = events[index..].iter().filter(|(other, _)| other == cpu);
            if let Some(next) = later.find_map(|(_, later)| later.switch.as_ref()) {
                running.insert(cpu, next.prev_tid);
            }
            assert!(running.values().any(|tid| *tid == event.tid()), "{event:?} is outside its thread's time on a CPU");
            // A thread may be moved between its looks at the clock and at the CPU.
            on_another_cpu += usize::from(running.get(cpu) != Some(&event.tid()));
            names.insert(event.comm.as_str(), ());
        }
    }
    assert!(on_another_cpu < 10);
    assert!(names.into_keys().eq(["ImageDecoder", "ImageLoader", "frames_demo", "render_service"]));
}

#[test]
fn a_launched_demo_is_recorded_from_its_first_marker() {
    let site = Site::new();
    let trace = site.record(&["--markers", "--", demo().to_str().unwrap(), "--frames", "3", "--truth"]).finish();
    assert_markers_are(&events(&trace), &truth(&trace.stdout, "marker"));
}

#[test]
fn two_users_daemons_record_one_app_each_with_its_own_categories() {
    require_root!();
    let (roots, users) = (Site::new(), Site::of_user(OTHER_USER));
    let mut app = Held::demo(users.command(users.share(&demo())).args(["--frames", "3"]));
    let of_root = roots.capture(&config(r#"hitrace_categories: "graphic" hitrace_categories: "grafic""#));
    let of_user = users.capture(&config(&(only(&users, &demo()) + r#"hitrace_categories: "ace""#)));
    let all = truth(&app.play().stdout, "marker");
    let (of_root, of_user) = (of_root.stop(), of_user.stop());
    for (trace, categories) in [(&of_root, &["graphic"][..]), (&of_user, &["ace", "app"])] {
        let (wanted, others): (Vec<Value>, Vec<Value>) =
            all.iter().cloned().partition(|marker| categories.iter().any(|category| marker["category"] == *category));
        assert_markers_are(&events(trace), &wanted);
        assert_eq!(markers_of(trace, number(&others[0], "pid") as u32), [""; 0]);
    }
    assert_contains(&of_root.stderr, "unknown hitrace_categories: grafic. The known ones are ability,");
    assert_contains(&of_user.stderr, "writes to trace_marker will be missing");
}

#[test]
fn the_cpp_macros_end_their_slices_with_their_scopes() {
    require_program!("c++");
    let site = Site::new();
    let capture = site.capture(&config(r#"hitrace_categories: "app""#));
    let mut app = site.command(marking_cpp()).start();
    app.wait().ok();
    let expected = [
        "B|#|H:string scope",
        "B|#|H:no arguments",
        "B|#|H:same line 2",
        "E|#|",
        "E|#|",
        "B|#|H:throw_from_scope",
        "E|#|",
        "C|#|H:string|0",
        "B|#|H:with limit",
        "S|#|H:string|7",
        "F|#|H:string|7",
        "E|#|",
        "E|#|",
    ];
    assert_eq!(markers_of(&capture.stop(), app.pid()), expected.map(|text| text.replace('#', &app.pid().to_string())));
}

#[test]
fn trace_marker_is_recorded_on_both_kinds_of_kernel_and_left_to_other_tracers() {
    require_root!();
    require_program!("unshare");
    let site = Site::new();
    let captures = ["0", "1"].map(|no_copy| {
        let path = site.path(&format!("no-copy-{no_copy}.htrace"));
        let mut record = site.hiprofiler(&["record", "--markers", "-o", path.to_str().unwrap()]);
        let mut process = record.env("HIPROFILER_NO_COPY_TRACE_MARKER", no_copy).start();
        process.wait_for_text("Recording as session");
        Capture { process, path }
    });
    let script = r#"set -e; mkdir tracefs; mount -t tracefs none tracefs
        for marker in "B|$$|H:old " "B|$$|H:new|I62" "B|$$" "C|$$|android|3"; do echo "$marker" > tracefs/trace_marker; done
        echo written; read -r _ || true; grep -c "tracing_mark_write: .|$$\b" tracefs/trace"#;
    let mut shell = Held::start(site.command("unshare").args(["--mount", "sh", "-c", script]), "written");
    let pid = shell.0.pid();
    for trace in captures.map(Capture::stop) {
        let expected = ["B|#|H:old ", "B|#|H:new|I62", "B|#|?", "C|#|android|3"];
        assert_eq!(
            markers_of(&trace, pid),
            expected.map(|text| text.replace('#', &pid.to_string())),
            "{:?}",
            trace.path
        );
    }
    assert_eq!(shell.play().stdout, "written\n4\n");
}

#[test]
fn a_forger_and_a_flooder_leave_their_neighbour_whole_and_are_counted() {
    const FLOOD: u64 = 100_000;
    require_root!();
    let site = Site::new();
    let start = |scene: &str, number: u64| {
        Held::start(as_other_user(&site, &marking()).args([scene, scene, &number.to_string()]), "ready")
    };
    let (mut flooder, mut quiet) = (start("count", FLOOD), start("count", 2000));
    let mut forger = start("forge", quiet.0.pid().into());
    let capture = site.capture(&config(&only(&site, &marking())));
    flooder.release();
    assert_contains(&forger.play().stdout, "sealed");
    quiet.play();
    flooder.play();
    let trace = capture.stop();

    let [flooder, quiet, forger] = [flooder, quiet, forger].map(|app| app.0.pid());
    let counted: Vec<String> = (0..2000).map(|value| format!("C|{quiet}|H:n|{value}")).collect();
    assert_eq!(markers_of(&trace, quiet), counted);
    assert_eq!(markers_of(&trace, forger), [format!("C|{forger}|H:honest|0")]);
    assert_eq!(lost(&trace, "named a thread"), 3);
    assert_eq!(markers_of(&trace, flooder).len() as u64 + lost(&trace, "an app wrote"), FLOOD);
}

#[test]
fn slow_slice_snapshots_the_late_frame_with_the_seconds_before_it() {
    const LATE: usize = 130;
    let site = Site::new();
    site.install(&built_plugin("plugins-wasm/examples/slow-slice"), &[]);
    let program = site.share(&demo());
    let mut app = Held::demo(site.command(&program).args(["--frames", "131", "--late", "130:sleep:1500"]));
    // Far above any delay that a busy machine causes.
    let watch = format!("slow-slice:slice: \"H:FlushVsync\" budget_ms: 1400 apps: {program:?}");
    let mut capture =
        site.record(&["--markers", "--app", program.to_str().unwrap(), "--keep-last", "200", "--plugin", &watch]);
    let output = app.play().stdout;
    capture.process.wait_for_text("(slow-slice: FlushVsync took ");
    let snapshot = Trace::open(&capture.path.with_extension("1.htrace"));
    capture.stop();

    let frames = truth(&output, "frame");
    let (begin_ns, duration_ns) = (number(&frames[LATE], "begin_ns"), number(&frames[LATE], "ui_ns"));
    let [report] = snapshot.records("slow-slice")[..] else { panic!("not one report") };
    let overrun = &report["overruns"][0];
    assert!((begin_ns..begin_ns + duration_ns).contains(&number(overrun, "begin_ns")));
    assert!((1_500_000_000..=duration_ns).contains(&number(overrun, "duration_ns")));

    let end_ns = number(overrun, "begin_ns") + number(overrun, "duration_ns");
    let (mut expected, mut events) = (truth(&output, "marker"), events(&snapshot));
    expected.retain(|marker| marker["tid"] == overrun["tid"] && number(marker, "before_ns") <= end_ns);
    events.retain(|(_, event)| event.time_ns <= end_ns);
    assert_markers_are(&events, &expected);
    assert!(begin_ns - number(&expected[0], "before_ns") > 2_000_000_000);
}
