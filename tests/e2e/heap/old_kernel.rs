//! Hooking where the kernel tells neither a seccomp filter nor a restartable sequence, as OpenHarmony's does not.

use std::os::unix::fs::PermissionsExt;

use super::*;

fn on_old_kernel(site: &Site, arguments: &[&str]) -> Command {
    let mut command = site.command(workload("old_kernel"));
    command.arg(site.hiprofiler(&[]).get_program()).args(arguments);
    command
}

fn record(site: &Site, hazard: &Hazard) -> Command {
    let pid = hazard.process.pid().to_string();
    on_old_kernel(site, &["record", "-o", "t.hiprof", "--heap", "--plugin", "nativehook:filter_size: 2000", "-p", &pid])
}

/// It becomes another user, who must see the file that ends it.
fn app(site: &Site, name: &str) -> Hazard {
    std::fs::set_permissions(site.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let app = Hazard::plain(site, name);
    wait_until("its threads", || proc_status(app.process.pid(), "Threads").as_deref() == Some("6"));
    app
}

fn record_to_the_end(site: &Site, hazard: Hazard, meanwhile: impl FnOnce(&Hazard)) -> Blocks {
    let mut capture = record(site, &hazard).start();
    capture.wait_for_text("Recording as session");
    meanwhile(&hazard);
    hazard.ends_well();
    capture.wait().ok();
    Blocks::of(&Trace::open(&site.path("t.hiprof")))
}

/// Even one that has ended, and was not reaped.
fn has_child(hazard: &Hazard) -> bool {
    !children_of(hazard.process.pid()).is_empty()
}

#[test]
fn an_app_whose_filter_spares_the_hook_is_recorded_and_the_copy_leaves_no_trace() {
    require_root!();
    let site = Site::new();
    for name in ["app-kills-another-call", "app-fails-read"] {
        let blocks = record_to_the_end(&site, app(&site, name), |app| assert!(!has_child(app)));
        assert_eq!(blocks.leaked_by("last_leak"), 4242, "{name}");
    }
}

#[test]
fn the_children_of_such_an_app_are_recorded() {
    require_root!();
    let site = Site::new();
    let wait = |_: &Hazard| std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(record_to_the_end(&site, app(&site, "app-forks"), wait).0.iter().any(|block| block.left == 9999));
}

#[test]
fn an_app_whose_filter_forbids_a_call_is_refused_unharmed() {
    require_root!();
    let site = Site::new();
    for (name, reason) in [
        ("app-kills-read", "could kill it for calling process_vm_readv"),
        ("app-traps-read", "could kill it for calling process_vm_readv"),
        ("app-traps-clone", "could kill it for calling clone"),
        ("app-fails-clone", "does not let it make a copy"),
    ] {
        let app = app(&site, name);
        record(&site, &app).run().fails_with(reason);
        assert!(!app.maps().contains("hiprofiler") && !has_child(&app), "{name}");
        app.ends_well();
    }
}

#[test]
fn a_process_that_has_confined_itself_makes_no_call_for_us_and_the_option_is_named() {
    require_root!();
    let site = Site::new();
    let hazard = Hazard::plain(&site, "strict-filter");
    record(&site, &hazard).run().fails_with("use a kernel with CONFIG_CHECKPOINT_RESTORE");
    hazard.ends_well();
    assert_contains(&on_old_kernel(&site, &["doctor"]).run().stdout, "use a kernel with CONFIG_CHECKPOINT_RESTORE");
}

#[test]
fn a_borrowed_thread_does_not_come_back_into_a_restartable_sequence() {
    require_root!();
    let site = Site::new();
    let hazard = Hazard::start(&site, &mut site.command(workload("heap_sequence")), "spins", "");
    for _ in 0..3 {
        record(&site, &hazard).args(["--duration", "0.1"]).run().ok();
        attach(&site, hazard.process.pid()).stop();
    }
    hazard.ends_well();
}
