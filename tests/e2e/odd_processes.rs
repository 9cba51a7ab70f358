//! The plugins that walk /proc, among processes with hostile names, short lives and great numbers.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt as _;

use crate::support::*;

const WALKERS: [(&str, &str); 2] =
    [("memory-plugin", "report_process_tree: true"), ("process-plugin", "report_cpu: true report_diskio: true")];

/// The machine may have a process whose `io` is denied even to root.
#[track_caller]
fn assert_no_file_failed(trace: &Trace, plugin: &str) {
    let receipt = trace.plugin(plugin);
    let is_denied_io = |cause: &str| plugin == "process-plugin" && cause == "permission denied";
    let failed = receipt.losses.iter().any(|loss| loss.unit == "files" && !is_denied_io(&loss.cause));
    assert!(receipt.failure.is_empty() && !failed, "{receipt:?}");
}

#[test]
fn any_name_is_kept_and_shifts_no_figure() {
    let site = Site::new();
    let names: [&[u8]; 5] = [b" two  words ", b"a) Z 1 (b", b"x\nVmRSS:\t9\\n", b"\xff\xfe caf\xc3\xa9", b"))) 0 0"];
    let start = |name: &[u8], argv0: &[u8]| {
        let mut loads = Loads::from(site.command(workload("loads")).arg0(OsStr::from_bytes(argv0)));
        loads.rename(name);
        wait_for_state(loads.pid(), 'S');
        loads
    };
    // With no argv[0], the name comes from `stat` and `status`.
    let mut named: Vec<(&[u8], Loads)> = names.map(|name| (name, start(name, b""))).into();
    named.extend(names.map(|name| (name, start(b"other", name))));
    // Too long for the kernel's name. Unchanged, it would make the file unreadable in SmartPerf.
    named.push((b"MarkPositionJSON-_", start(b"other", b"MarkPositionJSON->")));
    named[1].1.run("zombie");
    let (parent, zombie) = (named[1].1.pid(), named[1].1.process.children()[0]);
    wait_for_state(parent, 'S');
    let cpu = format!("pid: {parent}");
    let trace = sample_around(&site, &[WALKERS[0], WALKERS[1], ("cpu-plugin", &cpu)], || ());
    let of = |plugin, pid| entry(&trace.records(plugin)[0]["processesinfo"], "pid", pid);

    for (name, loads) in &named {
        let (memory, process) = (of("memory-plugin", loads.pid()), of("process-plugin", loads.pid()));
        assert_eq!([&memory["name"], &process["name"]], [&*String::from_utf8_lossy(name); 2]);
        assert_eq!(memory["vm_rss_kb"], proc_counter(&read_proc(&format!("{}/status", loads.pid())), "VmRSS"));
        assert_eq!([&process["ppid"], &process["cpuinfo"]["thread_sum"]], [std::process::id(), 1]);
    }
    let thread = entry(&trace.records("cpu-plugin")[0]["thread_info"], "tid", parent);
    assert_eq!([&thread["thread_name"], &thread["thread_state"]], ["a) Z 1 (b", "THREAD_SLEEPING"]);
    assert_eq!(
        (&of("memory-plugin", zombie)["name"], &of("process-plugin", zombie)["ppid"]),
        (&thread["thread_name"], &parent.into())
    );
    assert_eq!(number(&of("memory-plugin", zombie)["vm_size_kb"]), 0);
}

#[test]
fn processes_that_exit_in_mid_read_are_left_out_whole_and_are_no_loss() {
    require_root!();
    let site = Site::new();
    let mut loads = Loads::from(site.command(workload("loads")).arg0("short-lived"));
    loads.run("churn");
    let churner = loads.process.children()[0];
    let capture = site.capture(&String::from_iter(WALKERS.map(|(name, config)| plugin_config(name, 10, config))));
    WALKERS.iter().for_each(|(name, _)| capture.wait_for_records(name, 8));
    let trace = capture.stop();
    drop(loads);

    let mut short_lived = BTreeSet::new();
    for (name, _) in WALKERS {
        assert_no_file_failed(&trace, name);
        for record in trace.records(name) {
            let processes = entries(&record["processesinfo"]);
            assert!(processes.is_sorted_by(|a, b| 0 < number(&a["pid"]) && number(&a["pid"]) < number(&b["pid"])));
            for process in processes.iter().filter(|process| process["ppid"] == churner) {
                assert!(process["name"].is_string() && process["diskinfo"].is_object(), "{process}");
                assert_eq!(process["cpuinfo"]["thread_sum"], 1);
                short_lived.insert(number(&process["pid"]));
            }
        }
    }
    assert!(!short_lived.is_empty());
}

#[test]
fn five_thousand_processes_are_all_recorded_with_their_own_figures() {
    require_root!();
    const COUNT: usize = 5000;
    let site = Site::new();
    let mut loads = Loads::from(site.command(workload("loads")).arg0("one of the crowd"));
    loads.run(&format!("crowd {COUNT}"));
    let parent = loads.pid();
    let plugins = [WALKERS[0], WALKERS[1], ("cpu-plugin", "")];
    // The last sample is taken without them, so that the other tests do not have them for long.
    let trace = sample_around(&site, &plugins, || drop(loads));

    let processes = |plugin| entries(&trace.records(plugin)[0]["processesinfo"]).iter();
    let children = processes("process-plugin").filter(|process| process["ppid"] == parent);
    let children = children.inspect(|child| assert!(child["diskinfo"].is_object(), "{child}"));
    let children: BTreeSet<u64> = children.map(|process| number(&process["pid"])).collect();
    assert_eq!(children.len(), COUNT);
    let mut adjustments = [0; 1000];
    for child in processes("memory-plugin").filter(|process| children.contains(&number(&process["pid"]))) {
        assert!(child["name"] == "one of the crowd" && number(&child["vm_size_kb"]) > 0, "{child}");
        adjustments[number(&child["oom_score_adj"]) as usize] += 1;
    }
    assert_eq!(adjustments, [COUNT / 1000; 1000]);
    assert!(number(&trace.records("cpu-plugin")[0]["process_num"]) > COUNT as u64);
    for (name, _) in plugins {
        assert_no_file_failed(&trace, name);
    }
}

#[test]
fn a_process_whose_first_thread_has_exited_keeps_its_figures_and_its_names() {
    let site = Site::new();
    let name = format!("/opt/a-process-without-its-first-thread-{}", std::process::id());
    let mut loads = Loads::from(site.command(workload("loads")).arg0(&name));
    let pid = loads.pid();
    let plugins = [
        ("memory-plugin", format!("process_name: '{name}' report_smaps_mem_info: true")),
        ("process-plugin", "report_pss: true report_diskio: true".into()),
        ("cpu-plugin", format!("pid: {pid}")),
        ("network-plugin", format!("pid: {pid}")),
    ];
    let trace = sample_around(&site, &plugins.each_ref().map(|(name, config)| (*name, config.as_str())), || {
        ["leave", "hold 50", "spin 50"].into_iter().for_each(|command| loads.run(command));
        wait_for_state(pid, 'Z');
    });
    let last = |plugin, list: &str| entry(&trace.records(plugin)[1][list], "pid", pid);

    let (memory, process) = (last("memory-plugin", "processesinfo"), last("process-plugin", "processesinfo"));
    assert_eq!([&memory["name"], &process["name"]], [name.as_str(); 2]);
    let mapped_kb = entries(&memory["smapinfo"]).iter().map(|mapping| number(&mapping["rss"])).sum();
    for kb in [number(&memory["vm_rss_kb"]), mapped_kb, number(&process["pssinfo"]["pss_info"])] {
        assert!((50 << 10..60 << 10).contains(&kb), "{kb} kB");
    }
    assert!(process["diskinfo"].is_object() && !entries(&last("network-plugin", "networkinfo")["details"]).is_empty());
    assert!(number(&trace.records("cpu-plugin")[1]["cpu_usage_info"]["process_cpu_time_ms"]) >= 30);

    let capture = site.record(&["--memory", "--app", &name]);
    capture.wait_for_records("memory-plugin", 1);
    assert!(
        number(&entry(&capture.stop().records("memory-plugin")[0]["processesinfo"], "pid", pid)["vm_rss_kb"])
            > 50 << 10
    );
}

/// The process and the name in each entry of memory-plugin.
fn sampled(trace: &Trace) -> BTreeSet<(u64, String)> {
    let processes = trace.records("memory-plugin").into_iter().flat_map(|sample| entries(&sample["processesinfo"]));
    processes.map(|process| (number(&process["pid"]), process["name"].as_str().unwrap().to_owned())).collect()
}

/// Returns when a sample has been taken that began after this call.
fn await_sample(capture: &Capture) {
    let name = "memory-plugin";
    capture.wait_for_records(name, Trace::count_records(&capture.path, name) + 50);
}

#[test]
fn the_memory_of_an_app_is_followed_through_a_restart() {
    let site = Site::new();
    let name = format!("service{}", std::process::id());
    let start = || Loads::from(site.command(workload("loads")).arg0(&name));
    let first = start();
    let capture = site.record(&["--memory", "--interval", "20", "--duration", "3600", "--app", &name]);
    await_sample(&capture);
    let first_pid = first.pid();
    drop(first);
    let second = start();
    await_sample(&capture);
    let pids: BTreeSet<u64> = sampled(&capture.stop()).into_iter().map(|(pid, _)| pid).collect();
    assert_eq!(pids, [first_pid, second.pid()].map(u64::from).into());

    let absent = site.record(&["--memory", "--duration", "50ms", "--app", "no-such-app"]).finish();
    assert_contains(&absent.stderr, "no sample found a process named \"no-such-app\"");
}

#[test]
fn the_memory_of_a_command_is_that_of_its_children_too_and_never_the_launchers() {
    let site = Site::new();
    let script = "sh -c 'cat gate; true'; true";
    assert!(site.command("mkfifo").arg("gate").status().unwrap().success());
    let capture = site.record(&["--memory", "--interval", "20", "--", "sh", "-c", script]);
    let gate = std::fs::File::create(site.path("gate")).unwrap();
    await_sample(&capture);
    drop(gate);
    let sampled = sampled(&capture.finish());
    assert_eq!(BTreeSet::from_iter(sampled.iter().map(|(pid, _)| pid)).len(), 3, "{sampled:?}");
    assert_eq!(BTreeSet::from_iter(sampled.iter().map(|(_, name)| name.as_str())), ["cat", "sh"].into());
}

#[test]
fn a_plugin_that_was_granted_a_name_may_watch_the_command_that_will_have_it() {
    let site = Site::new();
    let narrowing = ["--replace-built-in", "--processes", "name:cat"];
    site.install(&repository("plugins-wasm/dist/memory-plugin.wasm"), &narrowing);
    assert!(site.command("mkfifo").arg("gate").status().unwrap().success());
    let capture = site.record(&["--memory", "--interval", "20", "--", "cat", "gate"]);
    let gate = std::fs::File::create(site.path("gate")).unwrap();
    await_sample(&capture);
    drop(gate);
    assert_eq!(Vec::from_iter(sampled(&capture.finish()).into_iter().map(|(_, name)| name)), ["cat"]);
}

#[test]
fn a_recording_with_a_duration_outlasts_its_app_and_samples_the_next_instance() {
    require_root!();
    let site = Site::new();
    let name = format!("restarted{}", std::process::id());
    let start = || Loads::from(site.command(workload("loads")).arg0(&name));
    let first = start();
    let mut capture =
        site.record(&["-e", "task-clock", "--memory", "--interval", "20", "--duration", "3600", "--app", &name]);
    drop(first);
    await_sample(&capture);
    assert!(capture.process.child.try_wait().unwrap().is_none());
    let mut second = start();
    let sql = format!("SELECT count(*) > 0 FROM stack_sample WHERE pid = {}", second.pid());
    // A busy machine is searched less often.
    wait_until("a sample of the next instance", || {
        second.run("spin 50");
        let answer = site.hiprofiler(&["query", "--format", "csv"]).arg(&capture.path).arg(&sql).run().ok();
        answer.stdout.trim_end().ends_with('1')
    });
    capture.stop();
}
