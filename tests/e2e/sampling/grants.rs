//! A third party's plugin on the perf probe, and what its grant keeps from it.

use std::io::Write;
use std::os::unix::process::CommandExt as _;
use std::process::Stdio;

use super::*;

#[test]
fn hot_functions_sees_only_the_process_that_it_was_granted() {
    require_root!();
    let plugin = built_plugin("plugins-wasm/examples/hot-functions");
    let (site, [granted, other]) = (Site::new(), [(); 2].map(|()| spinner(&workload("spin"))));
    let scope = format!("pid:{}", granted.pid());
    site.install(&plugin, &["--processes", &scope]);
    let capture = site.record(&["--plugin", "hot-functions", "--interval", "200"]);
    capture.wait_for_records("hot-functions", 2);
    let_run(&granted, 50);
    let trace = capture.stop();
    let reports = trace.records("hot-functions");
    let processes: Vec<_> = reports.iter().flat_map(|report| report["processes"].as_array().unwrap()).collect();
    assert!(
        processes.iter().all(|process| process["pid"] == granted.pid() && process["name"] == "spin"),
        "{reports:?}"
    );
    let last = processes.last().unwrap();
    assert_eq!(last["functions"][0]["name"], "burn");
    assert!(last["cpu_ns"].to_string().trim_matches('"').parse::<u64>().unwrap() >= 30_000_000, "{last}");

    let of_other = format!("hot-functions:pids: {}", other.pid());
    site.hiprofiler(&["record", "--plugin", &of_other]).run().fails_with("not among those that the plugin was granted");
    site.install(&plugin, &["--processes", &scope, "--deny", "samples"]);
    site.hiprofiler(&["record", "--plugin", "hot-functions"]).run().fails_with("not granted samples");
}

#[test]
fn a_narrow_grant_hides_children_and_the_kernel_and_can_refuse_stacks() {
    require_root!();
    let (site, plugin) = (Site::new(), repository("plugins-wasm/dist/hiperf-plugin.wasm"));
    let mut shell = Command::new("sh");
    let script = "read go < go; \"$0\" family; exec \"$0\" deep 1";
    let go = site.path("go");
    rustix::fs::mkfifoat(rustix::fs::CWD, &go, rustix::fs::Mode::RWXU).unwrap();
    let shell = shell.current_dir(site.path("")).args(["-c", script]).arg(workload("sampled")).start();
    let pid = shell.pid().to_string();
    site.install(&plugin, &["--replace-built-in", "--processes", &format!("pid:{pid}"), "--deny", "kernel-addresses"]);
    let capture = site.record(&["--trace-offcpu", "-p", &pid]);
    std::fs::write(&go, "\n").unwrap();
    let profile = Profile::of(&capture.finish());
    assert!(profile.count("at_depth") > 0 && profile.samples.iter().all(|sample| sample.pid == shell.pid()));
    assert!(profile.samples.iter().any(|sample| sample.event == "sched:sched_switch"));
    assert!(profile.samples.iter().flat_map(|sample| &sample.stack).all(|name| !name.ends_with("[k]")));

    site.install(&plugin, &["--replace-built-in", "--deny", "stacks"]);
    site.hiprofiler(&["record", "-g", "--", "true"]).run().fails_with("not granted stacks");
}

#[test]
fn an_installed_plugin_gets_only_the_symbol_folders_that_its_config_spells_out() {
    require_root!();
    let site = Site::new();
    let (folder, plugin) = (site.path("more symbols"), repository("plugins-wasm/dist/hiperf-plugin.wasm"));
    let record = |words: &str| {
        let config = format!("hiperf-plugin:record_args: {:?}", format!("-p {} {words}", std::process::id()));
        site.hiprofiler(&["record", "--duration", "0.1", "--plugin", &config]).run()
    };
    record("--symbol-dir usr").ok();
    site.install(&plugin, &["--replace-built-in"]);
    site.hiprofiler(&["record", "--symfs"]).arg(folder).args(["--", "true"]).run().ok();
    record("--symbol-dir usr").fails_with("its config does not name");
}

/// The daemon stands still while the shell's children live, so it finds them all gone.
#[test]
fn a_process_that_exits_before_it_is_checked_is_shown_if_the_grant_must_cover_it_and_else_counted() {
    require_root!();
    const USER: u32 = 41_002;
    let (site, plugin) = (Site::new(), repository("plugins-wasm/dist/hiperf-plugin.wasm"));
    let (daemon, program) = (site.daemon(&[]), site.share(&workload("spin")));
    let run = |uid: u32, scope: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", "read go; \"$0\" 1; read end"]).arg(&program).uid(uid).stdin(Stdio::piped());
        let mut shell = shell.start();
        let pid = shell.pid().to_string();
        site.install(&plugin, &["--replace-built-in", "--processes", &format!("pid:{pid},{scope}")]);
        let capture = site.record(&["-e", "page-faults", "-c", "1", "-p", &pid]);
        daemon.process.signal(Signal::STOP);
        wait_until("the stop", || proc_status(daemon.process.pid(), "State").is_some_and(|it| it.starts_with('T')));
        writeln!(shell.child.stdin.as_ref().unwrap()).unwrap();
        shell.wait_for_text("done");
        wait_until("the child to be gone", || shell.children().is_empty());
        daemon.process.signal(Signal::CONT);
        let trace = capture.stop();
        let spin = Profile::of(&trace).samples.iter().filter(|sample| sample.thread == "spin").count() as u64;
        (spin, lost_samples(&trace))
    };
    let (by_user, lost) = run(USER, &format!("uid:{USER}"));
    assert!(by_user > 20 && lost == 0, "{by_user} shown, {lost} lost");
    assert!(run(USER, "name:spin").0 > 20);
    // Root's child could have become anyone.
    let (shown, lost) = run(0, "uid:0");
    assert!(shown == 0 && lost > 20, "{shown} shown, {lost} lost");
    assert_eq!(run(USER, "pid:1"), (0, 0));
}
