//! Commands end, say why, and leave nothing behind, whatever happens to their daemon, their output or themselves.

use std::fs;

use crate::support::*;

fn names_in(site: &Site, folder: &str) -> Vec<String> {
    fs::read_dir(site.path(folder)).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn a_stopped_private_daemon_is_continued_at_the_end_and_the_trace_is_complete() {
    let site = Site::new();
    let capture = site.record(&["--memory"]);
    let daemon = capture.process.children()[0];
    signal(daemon, Signal::STOP);
    assert!(capture.stop().receipt().is_final && is_gone(daemon));
}

#[test]
fn every_command_names_a_stopped_shared_daemon_and_only_a_running_capture_outwaits_it() {
    let site = Site::new();
    let daemon = site.daemon(&[]);
    let [mut patient, mut stopping, mut interrupted] = [(); 3].map(|()| site.record(&["--memory"]));
    daemon.process.signal(Signal::STOP);
    let complaint = format!("the daemon does not answer: process {} is stopped", daemon.process.pid());
    stopping.process.signal(Signal::INT);
    interrupted.process.signal(Signal::INT);
    let others = [
        site.hiprofiler(&["session", "list"]).start(),
        site.hiprofiler(&["plugin", "list"]).start(),
        site.hiprofiler(&["record", "--memory", "true"]).start(),
        site.hiprofiler_cmd(&["stop"]).start(),
    ];
    interrupted.process.wait_for_text(&complaint);
    interrupted.process.signal(Signal::INT);
    interrupted.process.wait().fails_with("interrupted again");
    for mut command in others {
        command.wait().fails_with(&format!("error: {complaint}"));
    }
    stopping.process.wait().fails_with(&format!("error: {complaint}"));
    patient.process.wait_for_text(&complaint);
    daemon.process.signal(Signal::CONT);
    assert!(patient.stop().receipt().is_final);
}

#[test]
fn an_output_that_the_command_removes_is_put_back() {
    let site = Site::new();
    let finished = site.hiprofiler(&["record", "--memory", "-o", "out/t", "--", "rm", "-r", "out"]).run().ok();
    assert!(Trace::open(&site.path("out/t")).receipt().is_final && !finished.stderr.contains("(0 B)"));
}

#[test]
fn two_captures_never_share_an_output() {
    let site = Site::new();
    let first = site.record(&["--memory"]);
    let second = |path| site.hiprofiler(&["record", "--memory", "-o"]).arg(path).arg("true").run();
    second(first.path.clone()).fails_with("another capture is writing it");
    first.stop();

    let mut recorder = site.record(&["--memory", "--keep-last", "600"]);
    second(recorder.path.clone()).ok();
    let theirs = fs::read(&recorder.path).unwrap();
    recorder.process.signal(Signal::INT);
    recorder.process.wait().fails_with("trace1.1.htrace");
    assert!(fs::read(&recorder.path).unwrap() == theirs);
    assert!(Trace::open(&site.path("trace1.1.htrace")).receipt().is_final);
}

#[test]
fn a_flight_recorder_that_is_killed_leaves_the_previous_trace_and_nothing_else() {
    let site = Site::new();
    fs::create_dir(site.path("out")).unwrap();
    fs::write(site.path("out/t"), "precious").unwrap();
    for kills_the_daemon in [false, true] {
        let mut recorder = site.hiprofiler(&["record", "--memory", "--keep-last", "600", "-o", "out/t"]).start();
        recorder.wait_for_text("Recording as session");
        signal(if kills_the_daemon { recorder.children()[0] } else { recorder.pid() }, Signal::KILL);
        assert!(!recorder.wait().stderr.contains("holds what was recorded"));
        assert_eq!(
            (names_in(&site, "out"), fs::read(site.path("out/t")).unwrap()),
            (vec!["t".into()], "precious".into())
        );
    }
}

#[test]
fn an_export_or_a_count_that_is_killed_leaves_no_file() {
    let site = puppet::site();
    let trace = site.capture(&plugin_config("puppet", 1, "")).stop().path;
    fs::create_dir(site.path("out")).unwrap();
    let mut count =
        site.hiprofiler(&["stat", "-e", "cpu-clock", "-o", "out/counts", "--", "sh", "-c", "kill -KILL $PPID"]);
    assert!(!count.run().status.success());
    let is_writing = |pid: u32| {
        let files = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        files.filter_map(|file| fs::read_link(file.path()).ok()).any(|file| file.parent() == Some(&site.path("out")))
    };
    // An export that finishes before it is caught is tried again.
    wait_until("an export to be killed halfway", || {
        let mut export = site.hiprofiler(&["export", "--format", "sqlite", "-o", "out/db"]).arg(&trace).start();
        while !is_writing(export.pid()) && export.child.try_wait().unwrap().is_none() {
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        drop(export);
        fs::remove_file(site.path("out/db")).is_err()
    });
    wait_until("the draft to go", || names_in(&site, "out").is_empty());
}

#[test]
fn running_out_of_descriptors_is_named_as_such() {
    let site = Site::new();
    let mut failures = 0;
    for limit in (14..=50).step_by(3) {
        let mut record = site.command("prlimit");
        record.arg(format!("--nofile={limit}")).arg(site.program("hiprofiler"));
        let finished = record.args(["record", "-e", "cpu-clock", "-g", "--", "true"]).run();
        let error = finished.stderr.lines().find(|line| line.starts_with("error"));
        failures += usize::from(error.is_some());
        assert!(error.is_none_or(|it| it.contains("open files") || it.contains("ulimit -n")), "{limit}: {error:?}");
    }
    assert!(failures > 0);
}
