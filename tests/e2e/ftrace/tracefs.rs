//! A capture leaves tracefs as it found it.

use hiprofiler_ftrace_probe::Tracefs;

use super::*;

/// What other tracers rely on.
const SHARED_FILES: &str = "tracing_on current_tracer set_event set_event_pid trace_clock trace_options buffer_size_kb \
                            buffer_percent tracing_cpumask saved_cmdlines_size";

fn shared_state(tracefs: &Tracefs) -> Vec<String> {
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap();
    let mounts = mounts.lines().filter(|mount| mount.contains(" tracefs ")).map(str::to_owned);
    SHARED_FILES.split(' ').map(|file| tracefs.read(file).unwrap()).chain(mounts).collect()
}

fn instances_of(daemon: &Daemon, tracefs: &Tracefs) -> Vec<String> {
    let prefix = format!("hiprofiler-{}-", daemon.process.pid());
    tracefs.list("instances").unwrap().into_iter().filter(|name| name.starts_with(&prefix)).collect()
}

#[test]
fn each_capture_has_an_instance_of_its_own_and_changes_nothing_else() {
    require_root!();
    let (site, tracefs) = (Site::new(), Tracefs::open().unwrap());
    let (before, daemon) = (shared_state(&tracefs), site.daemon(&[]));
    let captures =
        [("sched/sched_process_exec", "clock: 'mono'"), ("sched/sched_process_exit", "buffer_size_kb: 2048")]
            .map(|(event, rest)| site.capture(&config(&[event], rest)));
    assert_eq!((instances_of(&daemon, &tracefs).len(), &shared_state(&tracefs)), (2, &before));
    Command::new("true").run().ok();

    for (capture, body) in captures.into_iter().zip(["sched_process_exec_format", "sched_process_exit_format"]) {
        let events = events::events(&capture.stop());
        assert!(!events.is_empty() && events.iter().all(|(_, event)| events::in_full(event).get(body).is_some()));
    }
    assert_eq!((instances_of(&daemon, &tracefs), shared_state(&tracefs)), (vec![], before));
}

#[test]
fn a_killed_daemon_stops_tracing_and_the_next_removes_its_instance() {
    require_root!();
    let (site, tracefs) = (Site::new(), Tracefs::open().unwrap());
    let mut daemon = site.daemon(&[]);
    let _capture = site.capture(&config(&["sched/sched_process_exec"], ""));
    let switch = format!("instances/{}/tracing_on", instances_of(&daemon, &tracefs)[0]);
    assert_eq!(tracefs.read(&switch).unwrap(), "1\n");
    daemon.process.signal(Signal::KILL);
    daemon.process.wait();
    // Another test's daemon may have removed it already.
    wait_until("tracing to stop", || tracefs.read(&switch).map_or(true, |on| on == "0\n"));
    let _next = site.daemon(&[]);
    assert_eq!(instances_of(&daemon, &tracefs), [""; 0]);
}
