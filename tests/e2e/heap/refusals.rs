//! What cannot be hooked safely is left untouched, with the reason.

use super::*;

#[track_caller]
fn assert_refused(site: &Site, hazard: Hazard, reason: &str) {
    site.hiprofiler(&["record", "--heap", "-p", &hazard.process.pid().to_string()]).run().fails_with(reason);
    assert!(!hazard.maps().contains("hiprofiler"));
    hazard.ends_well();
}

#[test]
fn a_static_program_is_refused_and_still_runs_when_launched() {
    require_root!();
    let site = Site::new();
    let program = compile(&site, "cc", "churn.c", &["-static"]);
    let launched = site.hiprofiler(&["record", "--heap", "--", text(&program), "5"]).run();
    assert_eq!(launched.fails_with("statically linked").stdout, "done\n");
    let churn = held_churn(&site, &program, "5", "1");
    site.hiprofiler(&["record", "--heap", "-p", &churn.pid().to_string()]).run().fails_with("statically linked");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_is_refused() {
    require_root!();
    let site = Site::new();
    // It calls pause.
    std::fs::write(site.path("small.s"), ".globl _start\n_start: mov $29, %eax\nint $0x80\n").unwrap();
    site.command("cc").args(["-m32", "-nostdlib", "-static", "-o", "small", "small.s"]).run().ok();
    let Ok(mut child) = site.command(site.path("small")).spawn() else {
        return hiprofiler_skip::skipped("the kernel runs no 32-bit programs");
    };
    let finished = site.hiprofiler(&["record", "--heap", "-p", &child.id().to_string()]).run();
    child.kill().and_then(|()| child.wait()).unwrap();
    finished.fails_with("32-bit program for x86");
}

#[test]
fn a_filter_that_would_kill_is_refused_and_one_that_comes_later_ends_the_recording() {
    require_root!();
    let site = Site::new();
    assert_refused(&site, Hazard::plain(&site, "strict-filter"), "could kill it for calling process_vm_readv");
    for hazard in ["strict-filter", "confines-all"] {
        let trace = launch(&site, &["--heap"], &[text(&workload("heap_hazards")), hazard]);
        assert_eq!(trace.stdout, "ready\ndone\n");
        assert_contains(&trace.stderr, "set a seccomp filter");
    }
}

#[test]
fn the_hook_leaves_after_a_filter_that_was_set_without_libc() {
    require_root!();
    let site = Site::new();
    let hazard = Hazard::plain(&site, "confines-unseen");
    let capture = attach(&site, hazard.process.pid());
    std::fs::write(site.path("confine"), "").unwrap();
    let has_left = || String::from_utf8_lossy(&std::fs::read(&capture.path).unwrap()).contains("set a seccomp filter");
    wait_until("a receipt", has_left);
    std::fs::write(site.path("left"), "").unwrap();
    hazard.ends_well();
}

#[test]
fn a_sleeper_whose_filter_forbids_the_resuming_of_a_sleep_survives_being_stopped() {
    require_root!();
    let site = Site::new();
    for filter in ["restart-filter", "denied-restart-filter"] {
        let hazard = Hazard::plain(&site, filter);
        (0..5).for_each(|_| drop(attach(&site, hazard.process.pid()).stop()));
        hazard.ends_well();
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn syscall_user_dispatch_is_refused_and_ends_a_recording_that_has_begun() {
    require_root!();
    let site = Site::new();
    let hazard = Hazard::plain(&site, "dispatches");
    wait_until("dispatch to be on", || site.path("locked").exists());
    assert_refused(&site, hazard, "it uses syscall user dispatch");
    let trace = launch(&site, &["--heap"], &[text(&workload("heap_hazards")), "dispatches"]);
    assert_eq!(trace.stdout, "ready\ndone\n", "{}", trace.stderr);
    let losses = trace.plugin(PLUGIN).losses;
    assert!(losses.iter().any(|loss| loss.cause.contains("the hook left") && loss.count == 1), "{losses:?}");
}

#[test]
fn a_process_with_no_thread_that_is_safe_to_borrow_is_refused() {
    require_root!();
    let site = Site::new();
    for (scene, reason) in [("alone", "a stop could cut short"), ("stream", "cut short"), ("strict", "strict mode")] {
        assert_refused(&site, Hazard::start(&site, &mut site.command(workload("heap_waits")), scene, ""), reason);
    }
}

#[test]
fn a_frozen_process_is_refused() {
    require_root!();
    /// Thaws and removes a cgroup.
    struct Group(PathBuf, &'static str, &'static str);
    impl Drop for Group {
        fn drop(&mut self) {
            let _ = std::fs::write(self.0.join(self.1), self.2);
            wait_until("the cgroup to be empty", || std::fs::remove_dir(&self.0).is_ok());
        }
    }
    let (site, mounts) = (Site::new(), std::fs::read_to_string("/proc/self/mounts").unwrap());
    let (own_groups, mut tried) = (std::fs::read_to_string("/proc/self/cgroup").unwrap(), 0);
    for mount in mounts.lines().map(|line| Vec::from_iter(line.split(' '))) {
        let (switch, on, off, state, frozen) = match mount[2] {
            "cgroup2" => ("cgroup.freeze", "1", "0", "cgroup.events", "frozen 1"),
            "cgroup" if mount[3].contains("freezer") => {
                ("freezer.state", "FROZEN", "THAWED", "freezer.state", "FROZEN")
            }
            _ => continue,
        };
        let hierarchy = if mount[2] == "cgroup2" { "0::/" } else { ":freezer:/" };
        let Some((_, own)) = own_groups.lines().find_map(|line| line.split_once(hierarchy)) else { continue };
        let folder = Path::new(mount[1]).join(own).join(format!("hiprofiler-test-{}", std::process::id()));
        let Ok(group) = std::fs::create_dir(&folder).map(|()| Group(folder.clone(), switch, off)) else { continue };
        let hazard = Hazard::plain(&site, "busy");
        let pid = hazard.process.pid().to_string();
        std::fs::write(folder.join("cgroup.procs"), &pid)
            .and_then(|()| std::fs::write(folder.join(switch), on))
            .unwrap();
        wait_until("it to freeze", || std::fs::read_to_string(folder.join(state)).unwrap().contains(frozen));
        let finished = site.hiprofiler(&["record", "--heap", "--duration", "0.1", "-p", &pid]).run();
        std::fs::write(group.0.join(switch), off).unwrap();
        finished.fails_with("it is frozen");
        assert!(!hazard.maps().contains("hiprofiler"));
        hazard.ends_well();
        tried += 1;
    }
    require!(tried > 0, "it needs a cgroup of its own to freeze");
}

#[test]
fn a_process_that_is_traced_or_being_recorded_is_refused() {
    require_root!();
    let site = Site::new();
    let hazard = Hazard::plain(&site, "sleeps");
    let (pid, capture) = (hazard.process.pid(), attach(&site, hazard.process.pid()));
    let mut again = site.hiprofiler(&["record", "--heap", "-p", &pid.to_string()]);
    again.run().fails_with("another capture is recording its heap");
    capture.stop();
    let trace = move || {
        // SAFETY: the request takes no pointer. The end of this thread detaches.
        assert_eq!(unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid, 0usize, 0usize) }, 0);
        again.run().fails_with("already traced")
    };
    std::thread::spawn(trace).join().unwrap();
    hazard.ends_well();
}

#[test]
fn an_ordinary_user_can_launch_but_cannot_hook_another_users_process() {
    require_root!();
    let (site, roots) = (Site::of_user(4243), Site::new());
    Blocks::of(&launch(&site, &["--heap"], &[text(&site.share(&workload("churn"))), "20"])).assert_churn(20);
    let (privileged, _) = renamed(&site, &workload("churn"));
    std::fs::set_permissions(&privileged, std::os::unix::fs::PermissionsExt::from_mode(0o2755)).unwrap();
    site.hiprofiler(&["record", "--heap", "--", text(&privileged)]).run().fails_with("would lose those rights");
    assert_refused(&site, Hazard::plain(&roots, "sleeps"), "needs the right to ptrace it");
}

#[test]
fn a_missing_process_is_an_error() {
    let config = plugin_config(PLUGIN, 0, "pid: 2147483647");
    Site::new()
        .hiprofiler_cmd(&["-c", "-", "-t", "1", "-o", "t"])
        .input(config)
        .run()
        .fails_with("there is no process");
}

#[test]
fn a_client_with_no_token_never_hooks_a_process() {
    let site = Site::new();
    let (daemon, hazard) = (site.daemon(&["--no-auth"]), Hazard::plain(&site, "sleeps"));
    let mut grpc = grpc::Grpc::new(&site, &daemon);
    grpc.token = None;
    let config = plugin_config(PLUGIN, 0, &format!("pid: {}", hazard.process.pid()));
    let session = grpc.create(&format!("session_config {{ session_mode: ONLINE }} {config}")).unwrap();
    assert_contains(grpc.start(session).unwrap_err().message(), "a client with no token may not hook a process");
    assert!(!hazard.maps().contains("hiprofiler"));
    hazard.ends_well();
}
