//! The options that choose threads and events, and the limits that they meet.

use std::collections::BTreeSet;

use super::*;

/// Two threads that burn CPU time in `in_left` and `in_right`, with their ids.
pub fn pair() -> (Running, [String; 2]) {
    let mut pair = Command::new(workload("sampled")).arg("pair").start();
    pair.wait_for_text("ready");
    let tids = [0, 1].map(|index| pair.stdout().lines().nth(index).unwrap().to_owned());
    (pair, tids)
}

#[test]
fn one_thread_is_sampled_alone_and_its_end_ends_the_recording() {
    require_root!();
    let (site, (pair, [left, _])) = (Site::new(), pair());
    let capture = site.record(&["-f", "500", "-t", &left]);
    let_run(&pair, 200);
    // Only that thread ends.
    pair.signal(Signal::USR1);
    let profile = Profile::of(&capture.finish());
    assert!(profile.count("in_left") > 0 && profile.samples.iter().all(|sample| sample.thread == "left"));
    site.hiprofiler(&["record", "-t", &left]).run().fails_with("there is no thread");
}

#[test]
fn no_inherit_leaves_out_later_threads_and_children() {
    require_root!();
    let options = ["--no-inherit", "-e", "page-faults", "-c", "1"];
    let threads = |options: &[&str]| {
        let profile = Profile::of(&record_command(&Site::new(), options, &workload("sampled"), &["family"]));
        BTreeSet::from_iter(profile.samples.into_iter().map(|sample| (sample.pid, sample.thread))).len()
    };
    assert_eq!(threads(&options), 1);
    assert!(threads(&options[1..]) > 1);
}

#[test]
fn the_modifiers_part_the_kernel_from_user_space() {
    require_root!();
    let (options, work) = (["-e", "cpu-clock:k,cpu-clock:u"], ["if=/dev/zero", "of=/dev/null", "count=200000"]);
    let profile = Profile::of(&record_command(&Site::new(), &options, Path::new("dd"), &work));
    let kinds = profile.samples.iter().map(|sample| (sample.event.as_str(), sample.stack[0].ends_with("[k]")));
    assert_eq!(BTreeSet::from_iter(kinds), [("cpu-clock:k", true), ("cpu-clock:u", false)].into());
}

#[test]
fn the_profilers_own_programs_are_left_out_on_request() {
    require_root!();
    let (site, options) = (Site::new(), ["--exclude-perf", "-e", "page-faults:u", "-c", "1"]);
    let [ours, other] = [site.program("hiprofiler"), workload("spin")].map(|path| path.display().to_string());
    let threads = |options: &[&str]| {
        let trace =
            record_command(&site, options, Path::new("sh"), &["-c", "\"$0\" --version; \"$1\" 1", &ours, &other]);
        Vec::from_iter(BTreeSet::from_iter(Profile::of(&trace).samples.into_iter().map(|sample| sample.thread)))
    };
    assert_eq!(threads(&options), ["sh", "spin"]);
    assert_eq!(threads(&options[1..]), ["hiprofiler", "sh", "spin"]);
}

/// The profile of a caller from its signal to its end.
fn sample_caller(calls: u64, record_args: &str) -> Profile {
    let (site, mut caller) = (Site::new(), caller(calls));
    let _daemon = site.daemon(&[]);
    let capture = site.capture(&hiperf_config(&format!("-p {} {record_args}", caller.pid()), ""));
    caller.signal(Signal::USR1);
    caller.wait().ok();
    Profile::of(&capture.stop())
}

#[test]
fn callchain_useronly_leaves_the_kernels_frames_out_of_its_samples() {
    require_root!();
    for (option, has_kernel_frames) in [("", true), ("--callchain-useronly", false)] {
        let profile = sample_caller(2_000_000, &format!("-e cpu-clock:k -s dwarf -f 500 {option}"));
        let mut frames = profile.samples.iter().filter(|sample| sample.has("main")).flat_map(|sample| &sample.stack);
        assert!(profile.count("main") > 0);
        assert_eq!(frames.any(|name| name.ends_with("[k]")), has_kernel_frames, "{:?}", profile.samples);
    }
}

#[test]
fn a_tracepoints_sample_is_in_its_own_function_even_beside_another_listener() {
    require_root!();
    for more in [&[][..], &["-g"]] {
        let options = [&["--sched", "-e", "sched:sched_process_exec"], more].concat();
        let profile = Profile::of(&record_command(&Site::new(), &options, Path::new("env"), &["true"]));
        assert_eq!(profile.samples.len(), 2);
        for stack in profile.samples.iter().map(|sample| &sample.stack) {
            let first = stack.iter().find(|name| !name.starts_with("perf_trace_")).unwrap();
            assert!(first.starts_with("bprm_execve") || first.starts_with("exec_binprm"), "{stack:?}");
            assert_eq!(stack.len() == 1, more.is_empty(), "{stack:?}");
        }
    }
}

#[test]
fn raw_data_keeps_a_tracepoints_fields() {
    require_root!();
    let returned = |option: &str| {
        let profile = sample_caller(3, &format!("-e syscalls:sys_exit_getppid {option}"));
        let value = |raw: &[u8]| Some(u64::from_le_bytes(*raw.get(16..)?.first_chunk()?));
        Vec::from_iter(profile.samples.iter().map(|sample| value(&sample.raw)))
    };
    assert_eq!(returned("--raw-data"), [Some(std::process::id().into()); 3]);
    assert_eq!(returned(""), [None; 3]);
}

/// 0xc0 counts instructions on x86, and 8 does on Arm.
#[test]
fn a_raw_event_is_sampled_where_there_is_a_pmu_and_is_named_where_there_is_none() {
    require_root!();
    let (site, raw) = (Site::new(), if cfg!(target_arch = "x86_64") { "rc0" } else { "r8" });
    let trace = record_command(&site, &["-e", &format!("{raw},cpu-clock")], &workload("spin"), &["50"]);
    let has_pmu = site.hiprofiler(&["list", "hw"]).run().ok().stdout.contains("instructions");
    let events = BTreeSet::from_iter(Profile::of(&trace).samples.into_iter().map(|sample| sample.event));
    assert!(events.contains("cpu-clock"));
    let is_named = trace.stderr.contains(&format!("{raw} is not supported on this machine. It is left out"));
    assert_eq!((events.contains(raw), is_named), (has_pmu, !has_pmu), "{}", trace.stderr);
}

#[test]
fn each_member_of_a_group_is_sampled_from_the_exec_on() {
    require_root!();
    let (site, read) = (Site::new(), "syscalls:sys_exit_read");
    for group in [["--group", &format!("page-faults,{read}")], ["-e", &format!("{{page-faults,{read}}}")]] {
        let profile = Profile::of(&record_command(&site, &group, &workload("spin"), &["1"]));
        let seen = profile.samples.iter().map(|sample| (sample.event.as_str(), sample.thread.as_str()));
        assert_eq!(BTreeSet::from_iter(seen), [("page-faults", "spin"), (read, "spin")].into());
    }
    site.hiprofiler(&["record", "-e", "{cpu-clock,page-faults", "true"]).run().fails_with("braces of a group");
}

#[test]
fn an_event_in_two_groups_is_not_added_to_itself() {
    require_root!();
    let groups = ["--group", "page-faults,cpu-clock", "--group", "page-faults,task-clock", "-c", "1"];
    let profile = Profile::of(&record_command(&Site::new(), &groups, Path::new("true"), &[]));
    let count = |event: &str| profile.samples.iter().filter(|sample| sample.event == event).count();
    assert!(count("page-faults") > 0 && count("page-faults") == count("page-faults#2"));
}

#[test]
fn a_program_that_began_on_a_cpu_that_is_not_sampled_has_its_names() {
    require_root!();
    hiprofiler_skip::require!(std::thread::available_parallelism().unwrap().get() > 1, "it needs two CPUs");
    let sampled = workload("sampled");
    let arguments = ["-c", "1", sampled.to_str().unwrap(), "move"];
    let profile = Profile::of(&record_command(&Site::new(), &["-g", "--cpu", "0"], Path::new("taskset"), &arguments));
    assert!(profile.count("after_move") > 0 && profile.count("in_child") == 0);
}

#[test]
fn a_library_that_another_thread_loads_is_named_in_the_sampled_one() {
    require_root!();
    let (site, mut loader) = (Site::new(), Command::new(workload("sampled")).arg("loader").start());
    loader.wait_for_text("ready");
    let capture = site.record(&["-g", "-t", loader.stdout().lines().next().unwrap()]);
    loader.signal(Signal::USR1);
    let profile = Profile::of(&capture.finish());
    assert!(profile.count("adler32_z") > 0);
}

#[test]
fn sampling_stops_at_the_size_limit() {
    require_root!();
    let samples = |options: &[&str]| {
        let trace = record_command(&Site::new(), options, &workload("sampled"), &["family"]);
        (Profile::of(&trace).samples.len(), trace.stderr.contains("sampling has stopped at"))
    };
    let ((all, is_cut), (few, is_said)) = (samples(&["-f", "4000"]), samples(&["-f", "4000", "--size-limit", "4K"]));
    assert!(!is_cut && is_said && few > 0 && few < all / 4, "{few} of {all}");
}

#[test]
fn a_command_needs_no_dashes_and_keeps_its_own_options() {
    require_root!();
    let site = Site::new();
    let finished = site.hiprofiler(&["record", "--cpu", "0", "-m", "64", "echo", "-o", "elsewhere"]).run().ok();
    assert!(finished.stdout == "-o elsewhere\n" && site.path("hiprofiler_data.hiprof").exists());
    site.hiprofiler(&["record", "--cpu", "0,60000", "true"]).run().fails_with("CPU 60000 is not online");
}

#[test]
fn a_whole_system_recording_in_a_container_says_what_it_cannot_see() {
    require_root!();
    require_program!("unshare");
    let site = Site::new();
    let mut contained = site.command("unshare");
    contained.args(["--pid", "--fork", "--mount-proc"]).arg(site.program("hiprofiler"));
    let finished = contained.args(["record", "-a", "-f", "10", "--duration", "0.1"]).run().ok();
    assert_contains(&finished.stderr, "processes outside this container have pid 0");
}

#[test]
fn the_descriptor_limit_is_named() {
    require_root!();
    let mut crowd = Command::new(workload("sampled")).args(["threads", "300"]).start();
    crowd.wait_for_text("ready");
    let site = Site::new();
    for command in ["record", "stat"] {
        let script = format!("ulimit -n 256; exec \"$0\" {command} -p {} --duration 0.1", crowd.pid());
        let mut limited = site.command("sh");
        limited.args(["-c", &script]).arg(site.program("hiprofiler"));
        limited.run().fails_with("the limit is 256. Raise `ulimit -n`");
    }
}

#[test]
fn kept_and_lost_dwarf_samples_add_up_under_a_flood() {
    require_root!();
    const CALLS: u64 = 100_000;
    let (site, mut caller) = (Site::new(), caller(CALLS));
    // The ring holds three samples.
    let capture = site.record(&["-g", "-m", "64", "-e", GETPPID, "-p", &caller.pid().to_string()]);
    let daemon = capture.process.children()[0];
    signal(daemon, Signal::STOP);
    wait_until("the stop", || proc_status(daemon, "State").is_some_and(|state| state.starts_with('T')));
    caller.signal(Signal::USR1);
    // The flood is under way, or over, when the daemon goes on.
    wait_until("the calls to begin", || caller.stdout().contains("calling"));
    signal(daemon, Signal::CONT);
    caller.wait().ok();
    let trace = capture.finish();
    let profile = Profile::of(&trace);
    assert!(profile.lost > 0 && !profile.samples.is_empty());
    assert_contains(&trace.stderr, "to lose no samples, raise -m");
    assert_eq!((profile.samples.len() as u64 + profile.lost, lost_samples(&trace)), (CALLS, profile.lost));
    assert_eq!(profile.count("main"), profile.samples.len());
}
