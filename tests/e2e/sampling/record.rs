//! What `hiprofiler record` samples.

use super::*;

/// Of spin's samples in its own work: the shares of its three functions, and of the stacks that reach `main`.
fn assert_spins_truth(profile: &Profile) {
    let total = profile.count("burn") as f64;
    assert!(total >= 1000.0, "{total} samples");
    for (function, percent) in [("heavy", 50.0), ("medium", 30.0), ("light", 20.0)] {
        let found = 100.0 * profile.count(function) as f64 / total;
        assert!((found - percent).abs() <= 3.0, "{function} has {found:.1}%");
    }
    let reaching_main = profile.count("main") as f64 / profile.samples.len() as f64;
    assert!(reaching_main >= 0.99, "{reaching_main} of the stacks reach main");
}

#[test]
fn dwarf_stacks_give_spins_shares_in_a_fortieth_of_perfs_bytes() {
    require_root!();
    require_program!("perf");
    let (site, spin) = (Site::new(), workload("spin"));
    let trace = record_command(&site, &["-g", "-e", "cpu-clock"], &spin, &["1000"]);
    let profile = Profile::of(&trace);
    assert_spins_truth(&profile);
    assert_eq!(profile.files[spin.to_str().unwrap()].build_id.len(), 40);

    let perf = ["record", "-N", "-F", "4000", "-e", "cpu-clock", "--call-graph", "dwarf", "-m", "1024", "-o", "theirs"];
    let said = site.linux_perf().args(perf).arg(&spin).arg("1000").run().ok().stderr;
    // For each sample, since a busy machine makes perf lose some.
    let samples: f64 = said.rsplit('(').next().unwrap().split(' ').next().unwrap().parse().unwrap();
    let theirs = site.path("theirs").metadata().unwrap().len() as f64 / samples;
    let ours = trace.path.metadata().unwrap().len() as f64 / profile.samples.len() as f64;
    assert!(theirs / ours >= 40.0, "{ours:.0} bytes a sample against {theirs:.0}");
}

#[test]
fn an_ordinary_user_gets_user_stacks_and_is_told_what_is_missing() {
    require_root!();
    let paranoia = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    require!(paranoia.trim() == "2", "it needs kernel.perf_event_paranoid to be 2");
    let site = Site::of_user(41_001);
    let trace =
        record_command(&site, &["-g", "--trace-offcpu", "-e", "cpu-clock"], &site.share(&workload("spin")), &["200"]);
    let profile = Profile::of(&trace);
    assert!(profile.count("heavy") > 0 && profile.count("main") >= profile.count("burn"));
    assert!(profile.samples.iter().flat_map(|sample| &sample.stack).all(|name| !name.ends_with("[k]")));
    assert_contains(&trace.stderr, "only user space is sampled");
    assert_contains(&trace.stderr, "time off the CPU will have no stacks");
    site.hiprofiler(&["record", "-a", "--duration", "1"]).run().fails_with("perf_event_paranoid from 2 to 0");
    let limited = format!("ulimit -l 64; exec {} record -g -- true", site.program("hiprofiler").display());
    assert_contains(&site.command("sh").args(["-c", &limited]).run().ok().stderr, "buffer has shrunk");
}

#[test]
fn nap_is_asleep_in_rest_for_three_quarters_of_its_time() {
    require_root!();
    let trace = record_command(&Site::new(), &["--trace-offcpu", "-e", "cpu-clock"], &workload("nap"), &["60"]);
    let profile = Profile::of(&trace);
    let resting = || profile.samples.iter().filter(|sample| sample.has("rest") && sample.asleep_ns > 0);
    assert!(resting().all(|sample| sample.has("main") && sample.has("do_nanosleep[k]")));
    // On a busy machine a woken thread waits for the CPU too, so the shorter naps stand for all.
    let mut naps: Vec<u64> = resting().map(|sample| sample.asleep_ns).collect();
    naps.sort_unstable();
    assert_eq!(naps.len(), 60);
    let asleep = (60 * naps[15]) as f64;
    let working = profile.samples.iter().filter(|sample| sample.event == "cpu-clock" && sample.has("work"));
    let percent = 100.0 * asleep / (asleep + working.map(|sample| sample.period).sum::<u64>() as f64);
    assert!((percent - 75.0).abs() <= 5.0, "{percent:.1}% asleep");
}

#[test]
fn later_threads_children_and_programs_are_followed_and_named() {
    require_root!();
    for call_graph in [&["-g"][..], &["--call-graph", "fp"], &[]] {
        let profile = Profile::of(&record_command(&Site::new(), call_graph, &workload("sampled"), &["family"]));
        let [thread, child, program] = ["in_thread", "in_child", "after_exec"].map(|function| {
            assert!(profile.count(function) >= 20, "{function} with {call_graph:?}");
            profile.samples.iter().find(|sample| sample.has(function)).unwrap()
        });
        assert_eq!([&thread.thread, &child.thread, &program.thread], ["later-thread", "sampled", "sampled"]);
        assert!(child.pid == program.pid && child.pid != thread.pid);
        let sources = profile.sources.files.iter().flat_map(|file| &file.sources);
        let functions = sources.map(|source| Vec::from_iter(source.frames.iter().map(|frame| frame.function.as_str())));
        assert!(functions.into_iter().any(|functions| functions == ["inlined_burn", "in_child"]));
    }
}

#[test]
fn a_command_is_sampled_from_its_first_instruction_and_not_before() {
    require_root!();
    let trace = record_command(&Site::new(), &["-g", "-e", "page-faults:u", "-c", "1"], &workload("spin"), &["1"]);
    let profile = Profile::of(&trace);
    // The first fault is at the loader's entry, which nothing has called.
    assert_eq!(profile.samples[0].stack.iter().filter(|name| *name != "[truncated]").count(), 1);
    assert!(profile.samples.iter().all(|sample| sample.thread == "spin"));
}

#[test]
fn a_stack_is_whole_up_to_the_size_that_was_asked_for_and_marked_beyond_it() {
    require_root!();
    for (kib, root) in [("50", "_start"), ("100", "[truncated]")] {
        let trace = record_command(
            &Site::new(),
            &["--call-graph", "dwarf,64000", "-f", "500"],
            &workload("sampled"),
            &["deep", kib],
        );
        let profile = Profile::of(&trace);
        let roots: Vec<_> =
            profile.samples.iter().filter(|it| it.has("at_depth")).map(|it| it.stack.last().unwrap()).collect();
        assert!(roots.len() > 10 && roots.iter().all(|found| *found == root), "{roots:?}");
        assert!(kib == "50" || trace.stderr.contains("are truncated"), "{}", trace.stderr);
    }
}

#[test]
fn an_app_is_waited_for_and_its_exit_ends_the_recording() {
    require_root!();
    let (site, name) = (Site::new(), format!("late {}", std::process::id()));
    std::fs::copy(workload("spin"), site.path(&name)).unwrap();
    let mut capture = site.record(&["-g", "-f", "500", "--app", &name]);
    capture.process.wait_for_text("Waiting for");
    let app = spinner(&site.path(&name));
    let started = capture.path.metadata().unwrap().len();
    wait_until("samples", || capture.path.metadata().unwrap().len() > started + 10_000);
    let pid = app.pid();
    drop(app);
    let profile = Profile::of(&capture.finish());
    assert!(profile.count("heavy") > 0 && profile.samples.iter().all(|sample| sample.pid == pid));
}

#[test]
fn an_app_that_has_exited_gives_its_descriptors_back() {
    require_root!();
    let (site, name) = (Site::new(), format!("brief{}", std::process::id()));
    std::fs::copy(workload("spin"), site.path(&name)).unwrap();
    let daemon = site.daemon(&[]);
    let events = || {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", daemon.process.pid())).unwrap().flatten();
        descriptors.filter(|it| it.path().read_link().is_ok_and(|to| to.ends_with("anon_inode:[perf_event]"))).count()
    };
    let capture = site.capture(&hiperf_config(&format!("--app {name} -f 100"), ""));
    let before = events();
    let app = spinner(&site.path(&name));
    wait_until("the app to be found", || events() > before + 2);
    drop(app);
    wait_until("its events to be closed", || events() == before);
    capture.stop();
}

#[test]
fn two_programs_that_had_one_path_each_keep_their_own_names() {
    require_root!();
    let site = Site::new();
    // The pause lets a busy machine open the first file while it still exists.
    let script = "cp \"$0\" app; ./app 100; sleep 2; cp \"$1\" new; mv new app; ./app deep 1";
    let [spin, sampled] = ["spin", "sampled"].map(|name| workload(name).display().to_string());
    let profile =
        Profile::of(&record_command(&site, &["-g", "-f", "500"], Path::new("sh"), &["-c", script, &spin, &sampled]));
    let pids = |function| {
        std::collections::BTreeSet::from_iter(profile.samples.iter().filter(|it| it.has(function)).map(|it| it.pid))
    };
    let (first, second) = (pids("burn"), pids("at_depth"));
    assert!(first.len() == 1 && second.len() == 1 && first != second, "{first:?} {second:?}");
    let [old, new] = ["app", "app (2)"].map(|name| &profile.files[site.path(name).to_str().unwrap()].build_id);
    assert_ne!(old, new);
}

#[test]
fn kept_and_lost_samples_add_up_when_the_daemon_stalls() {
    require_root!();
    const CALLS: u64 = 20_000;
    let (site, mut caller) = (Site::new(), caller(CALLS));
    let daemon = site.daemon(&[]);
    let capture = site.capture(&hiperf_config(&format!("-p {} -e {GETPPID} -m 8", caller.pid()), ""));
    daemon.process.signal(Signal::STOP);
    wait_until("the stop", || proc_status(daemon.process.pid(), "State").is_some_and(|state| state.starts_with('T')));
    caller.signal(Signal::USR1);
    caller.wait().ok();
    daemon.process.signal(Signal::CONT);
    let trace = capture.stop();
    let profile = Profile::of(&trace);
    assert!(profile.lost > 0 && !profile.samples.is_empty());
    assert_eq!((profile.samples.len() as u64 + profile.lost, lost_samples(&trace)), (CALLS, profile.lost));
}

#[test]
fn a_period_thins_the_events_and_exclusions_and_limits_hold() {
    require_root!();
    let site = Site::new();
    let samples = |more: &str| {
        let mut caller = caller(1000);
        let capture = site.capture(&hiperf_config(&format!("-t {} -e {GETPPID} {more}", caller.pid()), ""));
        caller.signal(Signal::USR1);
        caller.wait().ok();
        Profile::of(&capture.stop()).samples.len()
    };
    // Each CPU counts towards its own next sample.
    assert!((90..=100).contains(&samples("--period 10")));
    assert_eq!(samples("--exclude-thread sampled"), 0);
    assert!((50..=150).contains(&samples("--data-limit 8K")));
}

#[test]
fn frames_takes_scheduling_markers_and_both_kinds_of_stack() {
    require_root!();
    let trace = record_command(&Site::new(), &["--frames", "-f", "1000"], &workload("nap"), &["5"]);
    let profile = Profile::of(&trace);
    assert!(profile.count("work") > 0 && profile.count("rest") >= 5);
    let config = trace.envelopes().find(|record| record.name == "ftrace-plugin_config").unwrap();
    for event in ["sched/sched_switch", "ftrace/print"] {
        assert_contains(&String::from_utf8_lossy(config.data), event);
    }
    assert!(trace.plugin("ftrace-plugin").records > 0);
}

#[test]
fn mistakes_are_named() {
    let site = Site::new();
    site.hiprofiler(&["record", "-e", "cycels", "--", "true"]).run().fails_with("\"cycels\" is no event");
    site.hiprofiler(&["record", "--call-graph", "lbr"]).run().fails_with("write fp, dwarf");
    let config = hiperf_config("-a -p 1", "");
    site.hiprofiler_cmd(&["-c", "-", "-o", "t", "-t", "1"]).input(config).run().fails_with("two targets");
}

#[test]
fn a_process_whose_main_thread_has_ended_has_names_and_stacks() {
    require_root!();
    let mut process = Command::new(workload("sampled")).arg("leaderless").start();
    process.wait_for_text("ready");
    let site = Site::new();
    let capture = site.record(&["-g", "-f", "500", "-p", &process.pid().to_string()]);
    let_run(&process, 200);
    let profile = Profile::of(&capture.stop());
    let is_unwound = |sample: &&profile::Sample| sample.has("after_main") && !sample.has("[truncated]");
    assert!(profile.samples.iter().filter(is_unwound).count() >= 20);
}

#[test]
fn a_tracepoint_that_carries_nanoseconds_adds_up_to_the_time_that_ran() {
    require_root!();
    for period in [&[][..], &["-c", "1000"]] {
        let options = [&["-e", "sched:sched_stat_runtime"], period].concat();
        let profile = Profile::of(&record_command(&Site::new(), &options, &workload("sampled"), &["family"]));
        // Three parts burn 100 ms each.
        let ms = profile.samples.iter().map(|sample| sample.period).sum::<u64>() / 1_000_000;
        assert!((290..400).contains(&ms), "{ms} ms with {period:?}");
    }
}

#[test]
fn a_clocks_period_is_raised_to_the_kernels_shortest() {
    require_root!();
    let trace = record_command(&Site::new(), &["-e", "cpu-clock", "-c", "1000"], &workload("spin"), &["1"]);
    assert_contains(&trace.stderr, "every 10000 ns");
    let samples = Profile::of(&trace).samples;
    assert!(!samples.is_empty() && samples.iter().all(|sample| sample.period == 10_000));
}
