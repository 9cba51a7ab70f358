//! A third party's plugin on the perf probe, and what its grant keeps from it.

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
    // The space is escaped in the config, so the plugin asks for a text that is not there.
    let [plain, escaped] = ["symbols", "more symbols"].map(|name| {
        std::fs::create_dir(site.path(name)).unwrap();
        site.path(name)
    });
    let record = |folder: &Path| site.hiprofiler(&["record", "--symfs"]).arg(folder).args(["--", "true"]).run();
    record(&escaped).ok();
    site.install(&repository("plugins-wasm/dist/hiperf-plugin.wasm"), &["--replace-built-in"]);
    record(&plain).ok();
    record(&escaped).fails_with("its config does not name");
}
