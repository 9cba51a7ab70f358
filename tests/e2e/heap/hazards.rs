//! The target never hangs, crashes or changes its output. Every wait here is under the harness's watchdog.

use super::*;

/// Runs a hazard under a launch, and then through three attaches. Returns the blocks of the launch.
fn survives(hazard: &str) -> Blocks {
    let site = Site::new();
    let (program, library) = (workload("heap_hazards"), compile(&site, "cc", "heap_library.c", &["-shared", "-fPIC"]));
    let filter = "nativehook:filter_size: 500";
    let trace = launch(&site, &["--heap", "--plugin", filter], &[text(&program), hazard, "", text(&library)]);
    assert_eq!(trace.stdout, "ready\ndone\n", "{}", trace.stderr);
    assert!(!trace.stderr.contains("The command ended"), "{}", trace.stderr);
    let running = Hazard::start(&site, &mut site.command(program), hazard, text(&library));
    (0..2).for_each(|_| drop(attach(&site, running.process.pid()).stop()));
    let capture = site.record(&["--heap", "--plugin", filter, "-p", &running.process.pid().to_string()]);
    running.ends_well();
    assert_eq!(Blocks::of(&capture.finish()).leaked_by("last_leak"), 4242);
    Blocks::of(&trace)
}

#[test]
fn forks_spawns_and_execs_from_many_threads_and_each_child_is_recorded() {
    require_root!();
    assert_eq!(survives("forks").0.iter().filter(|block| block.left == 9999).count(), 80);
}

#[test]
fn libraries_come_and_go_and_are_recorded_from_their_constructors_on() {
    require_root!();
    let blocks = survives("loads");
    assert_eq!(blocks.leaked_by("library_work"), 80 * 777);
    assert!(blocks.leaked_by("library_constructor") >= 555);
}

#[test]
fn every_descriptor_is_closed() {
    require_root!();
    assert_eq!(survives("closes").leaked_by("last_leak"), 4242);
}

#[test]
fn signal_handlers_allocate_and_their_stacks_reach_the_interrupted_code() {
    require_root!();
    let blocks = survives("signals");
    assert_eq!(blocks.leaked_by("in_handler"), 80 * 2222);
    assert!(blocks.from("in_handler").all(|block| block.functions.contains(&"repeat".into())));
}

#[test]
fn thread_destructors_allocate() {
    require_root!();
    assert_eq!(survives("threads").leaked_by("in_destructor"), 80 * 3333);
}

#[test]
fn system_calls_see_no_interruption() {
    require_root!();
    assert_eq!(survives("sleeps").leaked_by("last_leak"), 4242);
}

#[test]
fn a_thread_holds_the_allocators_lock_while_we_attach_and_detach() {
    require_root!();
    let site = Site::new();
    let hazard = Hazard::plain(&site, "locks");
    wait_until("the lock to be held", || site.path("locked").exists());
    attach(&site, hazard.process.pid()).stop();
    let capture = attach(&site, hazard.process.pid());
    hazard.ends_well();
    assert_eq!(Blocks::of(&capture.finish()).leaked_by("last_leak"), 4242);
}

/// Attaches and detaches twice, and then records the end.
fn assert_recorded_unharmed(site: &Site, hazard: Hazard) {
    for _ in 0..2 {
        let trace = site.record(&["--heap-sample", "1000000", "-p", &hazard.process.pid().to_string()]).stop();
        assert!(!trace.stderr.contains("warning"), "{}", trace.stderr);
    }
    let filter = "nativehook:filter_size: 2000";
    let capture = site.record(&["--heap", "--plugin", filter, "-p", &hazard.process.pid().to_string()]);
    hazard.ends_well();
    assert_eq!(Blocks::of(&capture.finish()).leaked_by("last_leak"), 4242);
}

#[test]
fn threads_that_cannot_be_stopped_are_not_waited_for() {
    require_root!();
    let site = Site::new();
    // They stay so until the program is told to end, which is after the attach.
    let hazard = Hazard::plain(&site, "lingers");
    wait_until("the children", || hazard.process.children().len() == 4);
    assert_recorded_unharmed(&site, hazard);
}

#[test]
fn blocked_transfers_are_not_cut_short_and_a_timeout_does_not_begin_again() {
    require_root!();
    let site = Site::new();
    assert_recorded_unharmed(&site, Hazard::start(&site, &mut site.command(workload("heap_waits")), "all", ""));
}

#[test]
fn a_process_whose_first_thread_has_exited_is_recorded() {
    require_root!();
    let site = Site::new();
    let hazard = Hazard::plain(&site, "leaderless");
    wait_until("the first thread to exit", || proc_status(hazard.process.pid(), "State").unwrap().starts_with('Z'));
    assert_recorded_unharmed(&site, hazard);
    let trace = launch(&site, &["--heap"], &[text(&workload("heap_hazards")), "leaderless"]);
    assert_eq!(Blocks::of(&trace).leaked_by("last_leak"), 4242);
}

#[test]
fn a_suspended_process_stays_so() {
    require_root!();
    let site = Site::new();
    let hazard = Hazard::plain(&site, "busy");
    let is_suspended = || proc_status(hazard.process.pid(), "State").unwrap().starts_with('T');
    hazard.process.signal(Signal::STOP);
    wait_until("it to stop", is_suspended);
    attach(&site, hazard.process.pid()).stop();
    wait_until("it to be stopped still", is_suspended);
    hazard.process.signal(Signal::CONT);
    hazard.ends_well();
}

#[test]
fn a_daemon_that_is_stopped_in_the_middle_of_an_attach_does_not_hold_the_target() {
    require_root!();
    let site = Site::new();
    // The loader, which the daemon steps through, waits for a writer to this file.
    let (daemon, fifo) = (site.daemon(&[]), site.path("fifo"));
    site.command("mkfifo").arg(&fifo).run().ok();
    let (preload, churn) = (format!("LD_PRELOAD={}", text(&fifo)), workload("churn"));
    let mut record = site.hiprofiler(&["record", "--heap", "--", "env", &preload, text(&churn), "5"]).start();
    wait_until("the loader to wait", || {
        let read = |pid, file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let is_opening = |pid| read(pid, "syscall").starts_with(&format!("{} ", libc::SYS_openat));
        let is_held = |pid| read(pid, "comm") == "churn\n" && proc_status(pid, "TracerPid").unwrap() != "0";
        record.children().into_iter().any(|pid| is_held(pid) && is_opening(pid) && read(pid, "stat").contains(") S"))
    });
    daemon.process.signal(Signal::STOP);
    std::fs::write(fifo, "").unwrap();
    record.wait_for_text("done\n");
}

#[test]
fn exceptions_pass_with_glibc_and_with_jemallocs_own_operators() {
    require_root!();
    require_program!("c++");
    require!(jemalloc().is_some(), "it needs libjemalloc2");
    let site = Site::new();
    let program = compile(&site, "c++", "heap_throws.cpp", &[]);
    for preloaded in ["", text(&jemalloc().unwrap())] {
        let trace = launch(&site, &["--heap"], &["env", &format!("LD_PRELOAD={preloaded}"), text(&program)]);
        assert_eq!(trace.stdout, "caught 200\n", "{}", trace.stderr);
        let blocks = Blocks::of(&trace).0;
        let leaks = blocks.iter().filter(|block| block.functions.iter().any(|name| name.starts_with("leak_new")));
        assert_eq!(Vec::from_iter(leaks.map(|block| block.left)), [4000]);
        assert_eq!(blocks.iter().filter(|block| [64, 256].contains(&block.size) && block.left > 0).count(), 0);
    }
}

#[test]
fn a_blocked_target_outlives_a_daemon_that_is_stopped_or_killed_and_can_be_hooked_again() {
    require_root!();
    let site = Site::new();
    for signal in [Signal::STOP, Signal::KILL] {
        let (daemon, hazard) = (site.daemon(&[]), Hazard::plain(&site, "busy"));
        let config =
            plugin_config(PLUGIN, 0, &format!("pid: {} smb_pages: 1 filter_size: 900 {EXACT}", hazard.process.pid()));
        let capture = site.capture(&config);
        capture.wait_for_records(PLUGIN, 1);
        daemon.process.signal(signal);
        if signal == Signal::KILL {
            drop(daemon);
            let again = ["record", "--heap", "--duration", "0.05", "-p", &hazard.process.pid().to_string()];
            wait_until("the dead daemon's hook to be taken over", || site.hiprofiler(&again).run().status.success());
            hazard.ends_well();
        } else {
            // Long enough to fill the ring.
            std::thread::sleep(std::time::Duration::from_secs(3));
            hazard.ends_well();
            daemon.process.signal(Signal::CONT);
            assert!(
                capture.stop().plugin(PLUGIN).losses.iter().any(|loss| loss.cause.contains("shared memory was full"))
            );
        }
    }
}

#[test]
fn garbage_in_the_shared_memory_is_counted_and_harms_nobody() {
    let trace = launch(&Site::new(), &["--heap"], &[text(&workload("heap_hazards")), "scribbles"]);
    assert_eq!(trace.stdout, "ready\ndone\n");
    assert!(trace.plugin(PLUGIN).losses.iter().any(|loss| loss.cause.contains("damaged its shared memory")));
}

#[test]
fn two_hundred_rounds_of_attach_and_detach_leave_a_busy_program_unharmed_and_unhooked() {
    require_root!();
    let site = Site::new();
    let (_daemon, hazard) = (site.daemon(&[]), Hazard::plain(&site, "busy"));
    let pid = hazard.process.pid();
    // The program's own table of the functions that it calls.
    let table = || {
        use std::os::unix::fs::FileExt;
        let maps = hazard.maps();
        let data = maps.lines().find(|line| line.contains(" rw-p ")).unwrap();
        let (mut bytes, start) = (vec![0; 4096], u64::from_str_radix(data.split('-').next().unwrap(), 16).unwrap());
        std::fs::File::open(format!("/proc/{pid}/mem")).unwrap().read_exact_at(&mut bytes, start).unwrap();
        let hook = maps.lines().find(|line| line.contains("heap-hook")).unwrap().split([' ', '-']);
        let hook: Vec<u64> = hook.take(2).map(|end| u64::from_str_radix(end, 16).unwrap()).collect();
        bytes.as_chunks().0.iter().filter(|&&word| (hook[0]..hook[1]).contains(&u64::from_le_bytes(word))).count()
    };
    for _ in 0..200 {
        let capture = site.record(&["--heap-interval", "1", "-p", &pid.to_string()]);
        assert!(table() > 0);
        std::fs::remove_file(capture.stop().path).unwrap();
        assert_eq!(table(), 0);
    }
    assert_eq!(["heap-hook", "heap-ring"].map(|name| hazard.maps().matches(name).count()), [1, 1]);
    hazard.ends_well();
}

#[test]
fn another_users_service_is_hooked_in_its_own_namespaces_with_a_private_tmp() {
    require_root!();
    require_program!("unshare");
    require_program!("setpriv");
    let site = Site::new();
    let script = "exec 3<\"$0\"; mount -t tmpfs none /tmp && cp /dev/fd/3 /tmp/service && \
        exec setpriv --reuid 4242 --regid 4242 --clear-groups /tmp/service mild-filter /tmp/stop";
    let mut container = site.command("unshare");
    container.args(["--mount", "--pid", "--net", "--mount-proc", "--kill-child", "sh", "-c", script]);
    let mut container = container.arg(workload("heap_hazards")).start();
    container.wait_for_text("ready");
    let pid = container.children()[0];
    let stop_file = format!("/proc/{pid}/root/tmp/stop").into();
    let capture = site.record(&["--heap", "--plugin", "nativehook:filter_size: 2000", "-p", &pid.to_string()]);
    std::fs::write::<PathBuf, _>(stop_file, "").unwrap();
    assert_eq!(container.wait().ok().stdout, "ready\ndone\n");
    assert_eq!(Blocks::of(&capture.finish()).leaked_by("last_leak"), 4242);
}
