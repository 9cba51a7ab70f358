//! Targets that restart, or that the kernel takes its events off.

use std::os::unix::fs::PermissionsExt;

use super::*;

/// Runs an app twice, one instance after the other, and returns their pids.
fn run_twice(program: &Path, mut while_it_runs: impl FnMut(&Running)) -> [u32; 2] {
    [(); 2].map(|()| {
        let app = spinner(program);
        while_it_runs(&app);
        app.pid()
    })
}

#[test]
fn the_sampler_follows_an_app_that_restarts() {
    require_root!();
    let (site, name) = (Site::new(), format!("again{}", std::process::id()));
    std::fs::copy(workload("spin"), site.path(&name)).unwrap();
    let capture = site.capture(&hiperf_config(&format!("--app {name} -e cpu-clock -s dwarf"), ""));
    let pids = run_twice(&site.path(&name), |_| {
        let size = || capture.path.metadata().unwrap().len();
        // More than the last instance can have left unwritten.
        let before = size();
        wait_until("samples", || size() > before + 200_000);
    });
    let profile = Profile::of(&capture.stop());
    assert!(pids.iter().all(|&pid| profile.samples.iter().any(|sample| sample.pid == pid && sample.has("main"))));
}

#[test]
fn stat_for_a_duration_follows_an_app_that_restarts() {
    require_root!();
    let (site, name) = (Site::new(), format!("anew{}", std::process::id()));
    std::fs::copy(workload("spin"), site.path(&name)).unwrap();
    let options = ["stat", "--json", "--per-thread", "-e", "task-clock", "--interval", "50", "--duration", "600"];
    let mut stat = site.hiprofiler(&options).args(["--app", &name]).start();
    let pids = run_twice(&site.path(&name), |app| {
        stat.wait_for_text(&format!("\"tid\":{}", app.pid()));
        let_run(app, 100);
    });
    stat.signal(Signal::INT);
    let output = stat.wait().ok().stdout;
    let rows: Vec<serde_json::Value> = output.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for (row, pid) in rows[rows.len() - 2..].iter().zip(pids) {
        assert!(row["tid"] == pid && row["count"].as_u64().unwrap() >= 70_000_000, "{row}");
    }
}

#[test]
fn a_program_that_gains_privileges_is_sampled_again_by_root_and_is_a_loss_for_a_user() {
    require_root!();
    require_program!("setpriv");
    const USER: u32 = 41_003;
    let paranoia = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    require!(paranoia.trim() == "2", "it needs kernel.perf_event_paranoid to be 2");
    let (as_root, as_user) = (Site::new(), Site::of_user(USER));
    let program = as_user.path("privileged");
    std::fs::copy(workload("spin"), &program).unwrap();
    std::os::unix::fs::chown(&program, Some(USER + 1), None).unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o4755)).unwrap();
    let flags = rustix::fs::statvfs(&program).unwrap().f_flag;
    require!(!flags.contains(rustix::fs::StatVfsMountFlags::NOSUID), "it needs set-user-id programs in TMPDIR");

    for (site, is_root) in [(&as_root, true), (&as_user, false)] {
        let user = format!("--reuid={USER}");
        let capture = site.record(&["-g", "--", "setpriv", &user, program.to_str().unwrap(), "100000000"]);
        let is_lost = || {
            let receipts = Trace::so_far(&capture.path);
            receipts.envelopes().any(|it| String::from_utf8_lossy(it.data).contains("a process gained privileges"))
        };
        wait_until("the loss", is_lost);
        wait_until("samples", || !is_root || capture.path.metadata().unwrap().len() > 100_000);
        let trace = capture.stop();
        let profile = Profile::of(&trace);
        assert_eq!(profile.samples.iter().any(|it| it.has("heavy") && it.thread == "privileged"), is_root);
        assert_contains(&trace.stderr, if is_root { "unsampled for a moment" } else { "record as root" });
    }
}
