use std::fs;

use serde_json::json;

use super::{Control, site_with_showcase};
use crate::page::{browse, require_browser};
use crate::support::*;

fn puppet_config() -> String {
    plugin_config("puppet", 10, "tag: 'a'")
}

#[test]
fn a_capture_has_live_counters_and_outlasts_a_restart_until_it_is_deleted() {
    let site = site_with_showcase();
    let control = Control::start(&site);
    assert_eq!(control.get("daemon", &[])["is_private"], true);
    let id = control.record(&[("name", "../Cold start")], &(puppet_config() + &meminfo_config()));

    let counters = |filter| control.get(&format!("captures/{id}/counters"), &[("filter", filter)])["counters"].take();
    // The first is that of the preamble.
    let counter = wait_for("three points", || Some(counters("SEQ")[1].take()).filter(|it| it["points"][2].is_array()));
    assert_eq!(counter["track"], json!({"source": "puppet", "name": "a sequence", "unit": "steps", "owner": ""}));
    let values: Vec<f64> = entries(&counter["points"]).iter().map(|point| point[1].as_f64().unwrap()).collect();
    assert!(values.is_sorted_by(|a, b| a < b), "{values:?}");
    let total = wait_for("the total", || counters("sys.mem.total")[0]["points"][0][1].as_f64());
    assert_eq!(total as u64, proc_counter(&read_proc("meminfo"), "MemTotal"));

    control.refuses(&format!("DELETE captures/{id}"), &[], "", "stop it first");
    assert_eq!(control.get("sessions", &[]), json!([]));
    control.ok(&format!("POST captures/{id}/stop"), &[], "");
    let records = puppet::assert_complete(&control.trace(&id), "puppet").len() as u64;
    assert!(values[values.len() - 1] as u64 <= records);
    control.interrupt();

    let control = Control::start(&site);
    let capture = control.finished(&id);
    assert_eq!(capture["about"]["name"], "../Cold start");
    // One more is its preamble.
    assert_eq!(capture["about"]["tally"]["plugins"][0]["records"], records + 1);
    let downloaded = control.send(&format!("GET captures/{id}/download"), &[("file", "Cold-start.hiprof")], "");
    assert_eq!(downloaded.bytes, fs::read(capture["path"].as_str().unwrap()).unwrap());
    control.refuses(&format!("GET captures/{id}/download"), &[("file", "../about.json")], "", "cannot name a file");
    assert_eq!(control.get(&format!("captures/{id}/config"), &[]), puppet_config() + &meminfo_config());
    assert_eq!(control.ok(&format!("POST captures/{id}/open"), &[], ""), 1);
    control.refuses("DELETE captures/%2e%2e", &[], "", "cannot name a file");
    let cached = || fs::read_dir(site.home().join("cache/analyzer")).unwrap().count();
    let before = cached();
    control.ok(&format!("DELETE captures/{id}"), &[], "");
    assert_eq!(cached(), before - 1);
    assert_eq!(control.0.call("GET", "traces/1", None).status, 404);
    assert_eq!(fs::read_dir(site.home().join("captures")).unwrap().count(), 0);
}

#[test]
fn a_side_file_stays_with_its_capture_wherever_the_config_puts_it() {
    require_root!();
    let site = Site::new();
    let (control, elsewhere) = (Control::start(&site), site.path("elsewhere/perf.data"));
    let busy = std::process::Command::new(workload("steps")).arg("100000").start();
    let settings = format!("outfile_name: '{}' record_args: '-p {}'", elsewhere.display(), busy.pid());
    let id = control.record(&[], &plugin_config("hiperf-plugin", 100, &settings));
    control.ok(&format!("POST captures/{id}/stop"), &[], "");
    control.finished(&id);
    let downloaded = control.send(&format!("GET captures/{id}/download"), &[("file", "perf.data")], "");
    assert!(downloaded.bytes.starts_with(b"PERFILE2") && !elsewhere.exists());
}

#[test]
fn a_signal_ends_running_captures_with_complete_files_and_leaves_no_daemon() {
    let site = puppet::site();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let mut control = Control::start(&site);
        control.get("daemon", &[]);
        let ids = [(); 2].map(|()| control.record(&[], &puppet_config()));
        let daemons = control.0.process.children();
        assert_eq!(daemons.len(), 3);
        control.0.process.signal(signal);
        control.0.process.wait().ok();
        assert!(daemons.into_iter().all(is_gone));

        let control = Control::start(&site);
        for id in ids {
            assert!(control.finished(&id)["about"]["has_ended"] == true && control.trace(&id).receipt().is_final);
            puppet::assert_complete(&control.trace(&id), "puppet");
        }
    }
}

#[test]
fn a_second_page_leaves_a_running_capture_alone_and_lists_it_once_its_own_is_killed() {
    let site = puppet::site();
    let (mut first, second) = (Control::start(&site), Control::start(&site));
    let id = first.record(&[], &puppet_config());
    assert_eq!(second.get("captures", &[]), json!({"running": [], "finished": []}));
    assert_eq!(entries(&second.get("sessions", &[])).len(), 1);
    second.refuses(&format!("DELETE captures/{id}"), &[], "", "still being written");

    first.0.process.signal(Signal::KILL);
    first.0.process.wait();
    assert_eq!(second.finished(&id)["about"]["has_ended"], false);
    second.ok(&format!("POST captures/{id}/open"), &[], "");
}

#[test]
fn the_captures_of_commands_are_listed_snapshotted_and_stopped_on_private_and_shared_daemons() {
    let site = puppet::site();
    let control = Control::start(&site);
    for is_shared in [false, true] {
        let _daemon = is_shared.then(|| site.daemon(&[]));
        assert_eq!(control.get("daemon", &[])["is_private"], !is_shared);
        let command = site.record(&["--plugin", "puppet", "--keep-last", "600"]);
        let has_records = |session: &serde_json::Value| session["tally"]["plugins"][0]["records"].as_u64() > Some(3);
        let session = wait_for("records", || Some(control.get("sessions", &[])[0].take()).filter(has_records));
        assert_eq!((&session["output"], &session["is_flight_recorder"]), (&json!(command.path), &json!(true)));

        let (daemon, id) = (session["daemon"].to_string(), session["session"].to_string());
        let which = [("daemon", &*daemon), ("session", &*id)];
        let snapshot = control.ok("POST sessions/snapshot", &which, "");
        assert!(puppet::records(&control.trace(snapshot.as_str().unwrap()), "puppet").len() >= 3);
        control.ok("POST sessions/stop", &which, "");
        puppet::assert_complete(&command.finish(), "puppet");
        assert_eq!(control.get("sessions", &[]), json!([]));
    }
}

#[test]
fn the_pages_own_flight_recorder_gives_a_snapshot_and_goes_on() {
    let site = puppet::site();
    let control = Control::start(&site);
    let id = control.record(&[("keep_last_ms", "600000")], &puppet_config());
    let running = control.get("captures", &[])["running"][0].take();
    let (daemon, session) = (running["daemon"].to_string(), running["session"].to_string());
    let snapshot = control.ok("POST sessions/snapshot", &[("daemon", &daemon), ("session", &session)], "");
    let saved = puppet::records(&control.trace(snapshot.as_str().unwrap()), "puppet").len();
    assert!(saved >= 3);

    let written = || control.get("captures", &[])["running"][0]["about"]["tally"]["plugins"][0]["records"].as_u64();
    wait_until("later records", || written() > Some(saved as u64 + 3));
    control.ok(&format!("POST captures/{id}/stop"), &[], "");
    assert!(puppet::assert_complete(&control.trace(&id), "puppet").len() > saved);
}

#[test]
fn a_timed_and_a_split_capture_end_by_themselves_and_open() {
    let site = puppet::site();
    let control = Control::start(&site);
    let timed =
        control.ok("POST captures", &[], "session_config { sample_duration: 200 }".to_owned() + &puppet_config());
    assert!(control.trace(timed.as_str().unwrap()).receipt().is_final);

    let session = "session_config { split_file: true split_file_max_size_mb: 1 }".to_owned();
    let split = control.record(&[], &(session + &plugin_config("puppet", 10, "padding: 300000 records: 12")));
    let files = site.home().join("captures").join(&split).join("files");
    wait_until("a second part", || {
        fs::read_dir(&files).unwrap().flatten().filter(|it| !it.file_name().to_string_lossy().starts_with('.')).count()
            > 1
    });
    control.get(&format!("captures/{split}/counters"), &[]);
    control.ok(&format!("POST captures/{split}/stop"), &[], "");
    let capture = control.finished(&split);
    assert!(entries(&capture["files"]).len() > 1 && capture["path"] == json!(files), "{capture}");
    control.ok(&format!("POST captures/{split}/open"), &[], "");
}

#[test]
fn failures_have_their_cause_and_a_capture_that_never_started_leaves_nothing() {
    let site = puppet::site();
    let control = Control::start(&site);
    control.refuses("POST captures", &[], "plugin_configs {", "line 1, column");
    control.refuses("POST captures", &[], "session_config {}", "nothing to record");
    control.refuses("POST captures", &[], plugin_config("absent", 10, ""), "absent");
    control.refuses("POST captures", &[], plugin_config("puppet", 10, "trick: FAIL in: START"), "puppet");
    assert_eq!(control.get("captures", &[]), json!({"running": [], "finished": []}));

    let id = control.ok("POST captures", &[], plugin_config("puppet", 10, "trick: TRAP"));
    let about = control.finished(id.as_str().unwrap())["about"].take();
    assert_contains(about["error"].as_str().unwrap(), "every plugin failed");
    assert_contains(about["tally"]["plugins"][0]["failure"].as_str().unwrap(), "unreachable");
}

#[test]
fn a_trace_is_imported_or_opened_in_place_and_other_files_are_refused() {
    let site = Site::new();
    let config = plugin_config("memory-plugin", 20, "");
    site.hiprofiler_cmd(&["-c", "-", "-t", "0.1", "-o", "my trace"]).input(config).run().ok();
    let control = Control::start(&site);
    control.refuses("POST import", &[("file", "notes.txt")], vec![b'x'; 5 << 20], "notes.txt is not a trace");
    control.refuses("POST open", &[("file", "absent")], "", "No such file");
    control.refuses("POST open", &[("file", "/dev/null")], "", "pipe, socket or device");
    assert_eq!(control.ok("POST open", &[("file", &format!(" '{}' ", site.path("my trace").display()))], ""), 1);
    assert_eq!(control.get("captures", &[])["finished"], json!([]));

    let bytes = fs::read(site.path("my trace")).unwrap();
    assert_eq!(control.ok("POST import", &[("file", "../../x.htrace")], &bytes), 2);
    let imported = control.get("captures", &[])["finished"][0].take();
    assert_eq!(imported["files"], json!([{"name": "x.htrace", "bytes": bytes.len()}]));
}

#[test]
fn a_flight_recorders_row_has_the_figures_of_its_file() {
    let site = puppet::site();
    let control = Control::start(&site);
    let id = control.record(&[("keep_last_ms", "100")], &puppet_config());
    let running = || control.get("captures", &[])["running"][0]["about"].take();
    wait_until("many times what is kept", || running()["elapsed_ms"].as_u64() > Some(2500));
    let written = running()["tally"]["plugins"][0]["records"].as_u64().unwrap();
    control.ok(&format!("POST captures/{id}/stop"), &[], "");

    let (about, trace) = (control.finished(&id)["about"].take(), control.trace(&id));
    let kept = (trace.records("puppet").len() + trace.records("puppet.side").len()) as u64;
    assert!(kept < written, "{kept} of {written}");
    assert_eq!(about["tally"]["plugins"][0]["records"], kept);
    let length = crate::analyzer::rows(&site, &trace.path, "SELECT (end_ts - start_ts) / 1000000 FROM trace_range");
    assert_eq!([about["elapsed_ms"].to_string()], length[..]);
    require_browser!();
    browse("control-recorder", &control.0.url, &json!({"ms": about["elapsed_ms"], "records": kept}));
}
