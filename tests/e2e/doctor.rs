//! `hiprofiler doctor`.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

/// A check's verdict, and all of its text.
#[track_caller]
fn finding<'a>(report: &'a str, check: &str) -> (&'a str, String) {
    let mut lines = report.lines().skip_while(|line| !line.get(8..).is_some_and(|rest| rest.starts_with(check)));
    let first = lines.next().unwrap_or_else(|| panic!("no {check} in:\n{report}"));
    (first[..8].trim(), [first].into_iter().chain(lines.take_while(|line| line.starts_with(' '))).collect())
}

#[test]
fn root_is_told_that_each_probe_works_and_of_the_running_daemon() {
    require_root!();
    let site = Site::new();
    let daemon = site.daemon(&[]);
    let report = site.hiprofiler(&["doctor"]).run().ok().stdout;
    let probes = ["CPU sampling", "heap profiling", "kernel events", "kernel log"];
    for check in ["home folder", "daemon", "seccomp", "plugins", "Rust plugin tools"].into_iter().chain(probes) {
        assert_eq!(finding(&report, check).0, "ok", "{report}");
    }
    assert_contains(&finding(&report, "daemon").1, &format!("process {} answers", daemon.process.pid()));
}

#[test]
fn an_ordinary_user_is_told_what_works_and_the_step_for_the_rest() {
    require_root!();
    let site = Site::of_user(61_102);
    let report = site.hiprofiler(&["doctor"]).env("PATH", "/nowhere").env("HOME", site.path("")).run().ok().stdout;
    let sudo = format!("sudo {} record", site.program("hiprofiler").display());
    for (check, verdict, remedy) in [
        ("plugins", "ok", ""),
        ("daemon", "ok", "none is running"),
        ("/proc and /sys", "partly", sudo.as_str()),
        ("heap profiling", "partly", &sudo),
        ("kernel events", "no", &sudo),
        ("markers", "partly", &sudo),
        ("C plugin tools", "no", "apt-get install"),
    ] {
        assert_eq!(finding(&report, check).0, verdict, "{report}");
        assert_contains(&finding(&report, check).1, remedy);
    }
    let paranoia: i32 = read_proc("sys/kernel/perf_event_paranoid").trim().parse().unwrap();
    let (verdict, sampling) = finding(&report, "CPU sampling");
    assert_eq!(verdict == "ok", paranoia <= 0, "{report}");
    if verdict == "no" {
        assert_contains(&sampling, "sudo sysctl kernel.perf_event_paranoid=2");
    }
    for level in [0, 1].into_iter().filter(|_| verdict == "partly") {
        let step = format!("sudo sysctl kernel.perf_event_paranoid={level}");
        assert_eq!(sampling.contains(&step), paranoia > level, "{report}");
    }
    let is_restricted = read_proc("sys/kernel/dmesg_restrict").trim() == "1";
    assert_eq!(finding(&report, "kernel log").1.contains("dmesg_restrict=0"), is_restricted, "{report}");
}

#[test]
fn a_home_that_cannot_be_used_fails_with_its_remedy() {
    let site = Site::new();
    std::fs::set_permissions(site.home(), PermissionsExt::from_mode(0o777)).unwrap();
    let report = site.hiprofiler(&["doctor"]).run().fails_with("home folder").stdout;
    assert_eq!(finding(&report, "home folder").0, "no");
    assert_contains(&finding(&report, "home folder").1, "chmod go-w");
}
