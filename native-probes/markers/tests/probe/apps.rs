//! Markers from the library.

use hiprofiler_access::{Access, ErrorKind, Guest};
use hiprofiler_marker_format::tags;
use hiprofiler_markers_probe::{MarkerProbe, Options};
use hiprofiler_meter::Tag;
use hiprofiler_skip::{require, require_program, require_root};
use rustix::time::ClockId;

use crate::support::*;

#[test]
fn two_captures_each_get_their_tags_from_an_app_that_started_first() {
    let name = unique_name();
    let mut app = App::ready(&name, "kinds", 0);
    let [of_app, of_ace] =
        ["app", "ace"].map(|category| capture(Options { tags: tags::by_name(category).unwrap(), ..options(&name) }));
    let before_ns = now_ns(ClockId::Boottime);
    app.play();
    let (span, pid) = (before_ns..now_ns(ClockId::Boottime), app.pid());
    let (of_app, of_ace) = (finish(of_app), finish(of_ace));

    let (always, end) = (format!("C|{pid}|H:always|{}", i64::MIN), format!("E|{pid}|"));
    let [begin, start, finish] =
        ["B|{}|H:each_kind", "S|{}|H:a b E 1|-3", "F|{}|H:a b E 1|-3"].map(|text| text.replace("{}", &pid.to_string()));
    assert_eq!(texts(&of_app), [&begin, &start, &finish, &always, &end]);
    assert_eq!(texts(&of_ace), [&format!("B|{pid}|H:item 7"), &always, &end]);
    for marker in &of_app.markers {
        assert_eq!((marker.tid, marker.tgid, &marker.comm), (pid, pid, &name));
        assert!(span.contains(&marker.time_ns));
    }
}

#[test]
fn threads_that_race_to_the_first_marker_and_exit_unseen_lose_nothing() {
    let name = unique_name();
    let probe = capture(options(&name));
    let mut app = App::spawn(&name, "late", 0);
    app.play();
    let batch = finish(probe);
    assert_eq!(batch.markers.len(), 16, "{batch:?}");
    for marker in &batch.markers {
        assert_eq!(marker.text, format!("C|{}|H:tid|{}\n", app.pid(), marker.tid));
        assert_eq!(marker.comm, "brief");
    }
}

#[test]
fn a_forked_child_marks_as_itself() {
    let name = unique_name();
    let mut app = App::ready(&name, "fork", 0);
    let probe = capture(options(&name));
    app.play();
    let markers = finish(probe).markers;
    assert_eq!(markers.iter().map(|marker| marker.tgid == app.pid()).collect::<Vec<_>>(), [true, true, false]);
    assert!(markers.iter().all(|marker| marker.text == format!("C|{0}|H:pid|{0}\n", marker.tid)));
}

#[test]
fn processes_that_exit_while_they_are_met_lose_nothing_under_any_scope() {
    const COUNT: u32 = 1000;
    let name = unique_name();
    let user = if hiprofiler_skip::is_root() { NOBODY } else { rustix::process::getuid().as_raw() };
    let scopes = ["all".to_owned(), format!("name:{name}"), format!("uid:{user}")];
    let mut probes = scopes.map(|scope| (MarkerProbe::open(&access(&scope, None), options(&name)).unwrap(), 0));
    // In rounds, since each process leaves a ring of 1 MiB.
    for _ in 0..10 {
        App::spawn(&name, "brief", COUNT / 10).play();
        probes.iter_mut().for_each(|(probe, count)| *count += probe.read().markers.len());
    }
    assert_eq!(probes.map(|(probe, count)| count + finish(probe).markers.len()), [COUNT as usize; 3]);
}

#[test]
fn an_app_that_takes_its_name_after_setting_up_loses_nothing() {
    require_root!();
    let name = unique_name();
    let by_grant =
        MarkerProbe::open(&access(&format!("name:{name}"), None), Options { apps: Vec::new(), ..options("") });
    let probes = [capture(options(&name)), by_grant.unwrap()];
    App::spawn(&name, "rename", 5).play();
    assert_eq!(probes.map(|probe| finish(probe).markers.len()), [5, 5]);
}

#[test]
fn an_app_whose_first_thread_has_exited_is_found() {
    let name = unique_name();
    let mut app = App::ready(&name, "leave", 5);
    let probe = capture(options(&name));
    app.play();
    assert_eq!(finish(probe).markers.iter().map(|marker| marker.tgid).collect::<Vec<_>>(), [app.pid(); 5]);
}

#[test]
fn an_app_whose_memory_does_not_arrive_is_counted() {
    let name = unique_name();
    let probe = capture(options(&name));
    let _app = App::ready(&name, "mute", 0);
    assert!(lost(&finish(probe), "could not hand") >= 1);
}

#[test]
fn a_child_in_a_seccomp_sandbox_runs_on_with_its_tags_off() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    require!(status.contains("Seccomp:\t0"), "it needs to start outside seccomp");
    let name = unique_name();
    let mut app = App::ready(&name, "sandbox", 0);
    let probe = capture(options(&name));
    app.play();
    assert_eq!(texts(&finish(probe)), [0, 1].map(|index| format!("C|{}|H:parent|{index}", app.pid())));
}

#[test]
fn an_app_that_reused_the_librarys_descriptors_is_found_and_unharmed() {
    require_root!();
    let name = unique_name();
    let mut app = App::ready(&name, "descriptors", 3);
    let probe = capture(options(&name));
    app.play();
    assert_eq!(finish(probe).markers.len(), 3);
}

#[test]
fn an_app_that_may_have_no_file_or_no_descriptor_runs_on() {
    for limit in [libc::RLIMIT_FSIZE, libc::RLIMIT_NOFILE] {
        App::spawn(&unique_name(), "limit", limit).play();
    }
}

#[test]
fn an_app_turns_its_tags_off_when_the_capture_has_gone() {
    let name = unique_name();
    let mut app = App::ready(&name, "off", 0);
    let probe = capture(options(&name));
    app.release();
    assert_eq!(app.line(), "on");
    // Dropping tells the app nothing, just as being killed would not.
    drop(probe);
    assert_eq!(app.play(), ["off"]);
}

#[test]
fn an_app_cannot_speak_for_another_process_of_its_own_user() {
    let name = unique_name();
    let victim = App::ready(&name, "count", 0);
    let mut forger = App::ready(&name, "forge", victim.pid());
    let probe = capture(options(&name));
    assert_eq!(forger.play(), ["sealed"]);
    let batch = finish(probe);
    assert!(batch.markers.iter().all(|marker| marker.tgid == forger.pid() && marker.tid != victim.pid()));
    if hiprofiler_skip::is_root() {
        assert_eq!(texts(&batch), [format!("C|{}|H:honest|0", forger.pid())]);
        assert_eq!(lost(&batch, "thread"), 3);
    }
}

#[test]
fn a_flood_costs_only_the_flooder_and_every_marker_is_counted() {
    const FLOOD: u32 = 300_000;
    let name = unique_name();
    let (mut flooder, mut quiet) = (App::ready(&name, "count", FLOOD), App::ready(&name, "count", 1000));
    let mut probe = capture(options(&name));
    flooder.release();
    quiet.play();
    let mut batch = probe.read();
    flooder.play();
    batch.append(finish(probe));
    let of = |app: &App| batch.markers.iter().filter(|marker| marker.tgid == app.pid()).count() as u64;
    assert_eq!((of(&quiet), of(&flooder) + lost(&batch, "an app wrote")), (1000, FLOOD.into()));
    assert!(batch.warnings.iter().any(|warning| warning.contains(&format!("process {} ", flooder.pid()))));
}

#[test]
fn markers_that_are_never_read_are_counted() {
    let name = unique_name();
    let mut app = App::ready(&name, "count", 50);
    let mut probe = MarkerProbe::open_with(&access("all", None), options(&name), true).unwrap();
    app.play();
    assert!(lost(&probe.abandon(), "unread") >= 50);
}

#[test]
fn a_grant_and_a_guests_rights_each_narrow_a_capture() {
    require_root!();
    let name = unique_name();
    let mut apps = [1, 2].map(|count| App::ready(&name, "count", count));
    let guest = |uid| Some(Guest { uid, gid: uid, may_trace_system: true });
    let first = format!("pid:{}", apps[0].pid());
    let accesses = [access(&first, None), access("uid:1", None), access("all", guest(NOBODY)), access("all", guest(1))];
    let probes = accesses.map(|access| MarkerProbe::open(&access, options(&name)).unwrap());
    apps.iter_mut().for_each(|app| drop(app.play()));
    assert_eq!(probes.map(|probe| finish(probe).markers.len()), [1, 0, 3, 0]);

    let ungranted = Access { granted: Default::default(), guest: None };
    assert_eq!(MarkerProbe::open(&ungranted, options(&name)).err().map(|error| error.kind), Some(ErrorKind::Denied));
}

#[test]
fn an_app_with_its_own_pids_and_clock_appears_with_ours() {
    require_root!();
    require_program!("unshare");
    let name = unique_name();
    let namespaces = ["--pid", "--time", "--boottime", "100000", "--kill-child"];
    let mut app = App::ready_in_namespaces(&namespaces, &name, "kinds");
    let children =
        std::fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let is_app = |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|comm| comm.trim() == name);
    let pid = children.into_iter().find(is_app).unwrap();
    let (probe, before_ns) = (capture(options(&name)), now_ns(ClockId::Boottime));
    app.play();
    let (span, batch) = (before_ns..now_ns(ClockId::Boottime), finish(probe));
    assert_eq!(texts(&batch)[0], format!("B|{pid}|H:each_kind"));
    assert!(batch.markers.iter().all(|marker| marker.tid == pid && span.contains(&marker.time_ns)));
}

#[test]
fn an_app_that_cannot_reach_the_socket_is_found_by_a_later_search() {
    require_root!();
    require_program!("unshare");
    let name = unique_name();
    let mut probe = capture(options(&name));
    let hidden = ["--mount", "sh", "-c", r#"mount -t tmpfs none /dev/shm && exec "$@""#, "sh"];
    let mut app = App::ready_in_namespaces(&hidden, &name, "beat");
    app.release();
    let mut batch = probe.read();
    let found = (0..2400).find_map(|_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        batch.append(probe.read());
        batch.markers.first().cloned()
    });
    let (tgid, text) = found.map(|marker| (marker.tgid, marker.text)).unwrap();
    assert_eq!((tgid, lost(&batch, "found late")), (app.pid(), u64::from(!text.ends_with("|0\n"))));
}

#[test]
fn the_socket_of_a_killed_capture_is_removed_by_the_next() {
    let stale = format!("/dev/shm/hiprofiler-markers.1.{}", unique_name());
    drop(std::os::unix::net::UnixListener::bind(&stale).unwrap());
    // Another test's child may hold the socket between its fork and its exec.
    let is_removed =
        |_| finish(capture(options(&unique_name()))).markers.is_empty() && !std::fs::exists(&stale).unwrap();
    assert!((0..20).any(is_removed));
}

#[test]
fn rust_guards_end_their_slices() {
    let pid = std::process::id();
    let probe =
        MarkerProbe::open(&access(&format!("pid:{pid}"), None), Options { tags: tags::APP, ..Options::default() });
    let long = "é".repeat(1000);
    {
        let _outer = Tag::APP.slice(format_args!("rust {}", 1));
        let download = Tag::APP.async_slice("rust download", 9);
        std::thread::spawn(move || drop(download)).join().unwrap();
        Tag::APP.count(&long, 5);
    }
    assert!(Tag::APP.is_enabled());
    let mut batch = finish(probe.unwrap());
    batch.markers.retain(|marker| marker.tags == tags::APP);
    let counter = format!("C|{pid}|H:{}|5", &long[..960]);
    let [start, finish] = ['S', 'F'].map(|phase| format!("{phase}|{pid}|H:rust download|9"));
    assert_eq!(texts(&batch), [format!("B|{pid}|H:rust 1"), start, finish, counter, format!("E|{pid}|")]);
}
