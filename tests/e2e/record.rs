//! `hiprofiler record`: its targets, and the command that it launches.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::support::*;

fn sampled_pids(trace: &Trace) -> Vec<u64> {
    let samples = trace.records("memory-plugin");
    let processes = samples.iter().flat_map(|sample| sample["processesinfo"].as_array().into_iter().flatten());
    let mut pids: Vec<_> = processes.map(|process| process["pid"].as_u64().unwrap()).collect();
    pids.dedup();
    pids
}

#[test]
fn a_command_runs_once_the_plugins_are_armed_and_its_exit_ends_the_capture() {
    let site = Site::new();
    let script = "test -s t && echo $$; sleep 0.2; exit 3";
    let finished =
        site.hiprofiler(&["record", "--memory", "--interval", "10", "-o", "t", "--", "sh", "-c", script]).run();
    assert_eq!(finished.status.code(), Some(3));
    assert_contains(&finished.stderr, "The command ended with exit status: 3");
    assert!(sampled_pids(&Trace::open(&site.path("t"))).contains(&finished.stdout.trim().parse().unwrap()));
}

#[test]
fn a_command_that_crashes_fails_the_recording_and_leaves_a_complete_trace() {
    let site = Site::new();
    let finished = site.hiprofiler(&["record", "--memory", "-o", "t", "--", "sh", "-c", "kill -SEGV $$"]).run();
    assert_eq!(finished.status.code(), Some(128 + 11), "{}", finished.stderr);
    assert!(Trace::open(&site.path("t")).receipt().is_final);
}

#[test]
fn a_command_never_runs_when_the_capture_cannot_start_and_a_typo_costs_no_file() {
    let site = Site::new();
    fs::write(site.path("t"), "precious").unwrap();
    let record = |arguments: &[&str]| site.hiprofiler(&["record", "-o", "t"]).args(arguments).output().unwrap();
    // `output` also waits for the held process, which has the same pipes.
    assert!(!record(&["--plugin", "absent", "--", "touch", "ran"]).status.success());
    assert_contains(
        &String::from_utf8_lossy(&record(&["--memory", "--", "tuoch"]).stderr),
        "cannot run tuoch: it is not on the PATH",
    );
    assert!(!site.path("ran").exists() && fs::read(site.path("t")).unwrap() == b"precious");
}

#[test]
fn under_sudo_the_command_and_the_file_are_the_users() {
    require_root!();
    let site = Site::new();
    let mut record = site.hiprofiler(&["record", "--memory", "-o", "t", "--", "sh", "-c", "id -u; id -G"]);
    assert_eq!(record.env("SUDO_UID", "40010").env("SUDO_GID", "40011").run().ok().stdout, "40010\n40011\n");
    let file = site.path("t").metadata().unwrap();
    assert_eq!((file.uid(), file.gid(), file.mode() & 0o777), (40_010, 40_011, 0o600));
}

#[test]
fn a_command_that_outlives_the_duration_is_terminated() {
    let finished =
        Site::new().hiprofiler(&["record", "--memory", "--duration", "100ms", "--", "sleep", "600"]).run().ok();
    assert_contains(&finished.stderr, "SIGTERM");
}

#[test]
fn a_process_is_found_by_pid_or_name_and_its_exit_ends_the_capture() {
    let site = Site::new();
    let name = format!("sleeper{}", std::process::id());
    let mut sleep = site.command("sleep");
    let sleeper = std::os::unix::process::CommandExt::arg0(&mut sleep, format!("/opt/{name}")).arg("600").start();
    let pid = sleeper.pid();
    assert_eq!(sampled_pids(&site.record(&["--memory", "--app", &name]).stop()), [u64::from(pid)]);
    let capture = site.record(&["--memory", "-p", &pid.to_string()]);
    capture.wait_for_records("memory-plugin", 1);
    drop(sleeper);
    assert_eq!(sampled_pids(&capture.finish()), [u64::from(pid)]);
    site.hiprofiler(&["record", "--memory", "-p", "2147483647"]).run().fails_with("there is no process 2147483647");
}

#[test]
fn a_capture_begins_again_when_the_daemon_that_it_reached_ends() {
    let site = Site::new();
    let socket = site.home().join("hiprofilerd.sock");
    let mut upstream = site.hiprofiler_cmd(&["-c", "-", "-o", "t", "-t", "0.1"]);
    upstream.input(meminfo_config());
    for mut command in [upstream, site.hiprofiler(&["record", "--memory", "-o", "t", "true"])] {
        let ending = std::os::unix::net::UnixListener::bind(&socket).unwrap();
        let mut capture = command.start();
        let connection = ending.accept().unwrap();
        std::fs::remove_file(&socket).unwrap();
        drop(connection);
        capture.wait().ok();
        assert!(Trace::open(&site.path("t")).receipt().is_final);
    }
}

#[test]
fn a_trace_that_was_changed_is_warned_of() {
    let site = Site::new();
    let path = site.record(&["--memory", "--", "true"]).finish().path;
    let said = |command: &[&str]| site.hiprofiler(&command[..1]).arg(&path).args(&command[1..]).run().ok().stderr;
    assert_eq!(said(&["report"]), "");
    // A letter in the last receipt, which still decodes.
    let mut bytes = std::fs::read(&path).unwrap();
    let at = bytes.windows(13).rposition(|text| text == b"memory-plugin").unwrap();
    bytes[at] = b'M';
    std::fs::write(&path, bytes).unwrap();
    for command in [&["report"][..], &["query", "SELECT 1"]] {
        assert_contains(&said(command), "digest is wrong");
    }
}
