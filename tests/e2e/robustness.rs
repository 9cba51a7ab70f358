//! A daemon that stays on: many captures, stuck clients, kills, and leaks.

use std::fs;

use hiprofiler_protos::v1::plugin_receipt::State;

use crate::support::grpc::{self, Grpc};
use crate::support::*;

fn number(pid: u32, key: &str) -> u64 {
    proc_status(pid, key).unwrap().parse().unwrap()
}

/// Runs a script in tracefs's `instances`, mounted where only it can see.
fn in_instances(site: &Site, script: &str) -> String {
    fs::create_dir_all(site.path("tracefs")).unwrap();
    let script = format!("mount -t tracefs nodev tracefs && cd tracefs/instances && {script}");
    site.command("unshare").args(["-m", "sh", "-c", &script]).run().ok().stdout
}

fn instances_of(site: &Site, daemon: u32) -> usize {
    in_instances(site, "ls").lines().filter(|name| name.starts_with(&format!("hiprofiler-{daemon}-"))).count()
}

fn ftrace_config(event: &str) -> String {
    plugin_config("ftrace-plugin", 0, &format!("ftrace_events: '{event}' buffer_size_kb: 1024"))
}

#[test]
fn eight_captures_of_the_same_plugins_each_get_their_own_data() {
    require_root!();
    let site = puppet::site();
    let _daemon = site.daemon(&[]);
    let counters = ["MEM_TOTAL", "MEM_FREE", "BUFFERS", "CACHED", "ACTIVE", "INACTIVE", "DIRTY", "SLAB"];
    let events = ["task_rename", "oom_score_adj_update"];
    let start = |(index, counter): (usize, &&str)| {
        let memory = format!("report_sysmem_mem_info: true sys_meminfo_counters: PMEM_{counter}");
        let polled =
            plugin_config("puppet", 200, &format!("tag: '{counter}'")) + &plugin_config("memory-plugin", 500, &memory);
        site.capture(&(polled + &ftrace_config(&format!("{}/{}", ["task", "oom"][index % 2], events[index % 2]))))
    };
    let captures: Vec<_> = counters.iter().enumerate().map(start).collect();
    assert_eq!(site.sessions().len(), 8);
    let mut child = site.command("sh").args(["-c", "echo 900 > /proc/$$/oom_score_adj"]).start();
    child.wait().ok();

    let traces: Vec<_> = captures.into_iter().map(Capture::stop).collect();
    for (index, trace) in traces.into_iter().enumerate() {
        assert!(puppet::assert_complete(&trace, "puppet").iter().all(|record| record.tag == counters[index]));
        for sample in trace.records("memory-plugin") {
            assert_eq!(sample["meminfo"].as_array().unwrap().len(), 1);
            assert_eq!(sample["meminfo"][0]["key"], format!("PMEM_{}", counters[index]));
        }
        let kernel = serde_json::to_string(&trace.records("ftrace-plugin")).unwrap();
        assert!(kernel.contains(events[index % 2]) && !kernel.contains(events[1 - index % 2]));
        assert!([',', '}'].iter().any(|end| kernel.contains(&format!("pid\":{}{end}", child.pid()))));
    }
}

#[test]
fn a_client_that_stops_reading_costs_bounded_memory_and_only_its_own_records() {
    let site = puppet::site();
    let daemon = site.daemon(&[]);
    let other = site.capture(&plugin_config("puppet", 10, ""));
    let stuck = site.capture(&format!(
        "session_config {{ buffers {{ pages: 1024 }} }} {}",
        plugin_config("puppet", 4, "padding: 200000")
    ));
    stuck.wait_for_records("puppet", 2);
    stuck.process.signal(Signal::STOP);
    let before = number(daemon.process.pid(), "RssAnon");
    let written = || site.sessions()[1]["bytes"].as_u64().unwrap();
    let target = written() + (100 << 20);
    wait_until("far more than the buffer holds", || written() > target);
    let grown_kb = number(daemon.process.pid(), "RssAnon").saturating_sub(before);
    assert!(grown_kb < 16 << 10, "it grew by {grown_kb} kB");
    stuck.process.signal(Signal::CONT);

    let trace = stuck.stop();
    let (records, receipt) = (puppet::records(&trace, "puppet"), trace.plugin("puppet"));
    puppet::assert_whole_segments(&records);
    let marked: u64 = trace.gaps().iter().map(|gap| gap.records).sum();
    assert!(marked > 400 && marked + records.len() as u64 + 1 == receipt.records, "{marked} of {receipt:?}");
    assert_eq!(receipt.losses.iter().find(|loss| loss.unit == "records").unwrap().count, marked);
    assert_contains(&trace.stderr, "the reader fell behind");
    puppet::assert_complete(&other.stop(), "puppet");
}

#[test]
fn a_killed_daemon_leaves_a_readable_file_and_the_next_cleans_up_only_after_it() {
    require_root!();
    let (site, neighbours) = (puppet::site(), Site::new());
    let live_daemon = neighbours.daemon(&[]);
    let live = neighbours.capture(&ftrace_config("sched/sched_process_exit"));
    let mut daemon = site.daemon(&[]);
    let pid = daemon.process.pid();
    let mut capture = site.capture(&(ftrace_config("sched/sched_process_exit") + &plugin_config("puppet", 10, "")));
    // A worker that is busy does not notice that its socket has closed.
    let _looping = site.capture(&plugin_config("puppet", 10, "trick: LOOP"));
    capture.wait_for_records("puppet", 5);
    let workers = daemon.process.children();
    assert!(workers.len() >= 2 && instances_of(&site, pid) == 1);
    daemon.process.signal(Signal::KILL);
    daemon.process.wait();

    capture.process.wait().fails_with("holds what was recorded until then");
    let trace = Trace::open(&capture.path);
    assert!(puppet::records(&trace, "puppet").len() >= 5 && !trace.receipt().is_final);
    wait_until("the workers to die", || workers.iter().copied().all(is_gone));
    assert!(site.home().join("hiprofilerd.sock").exists());

    let foreign = format!("another-tracer-{pid}");
    in_instances(&site, &format!("mkdir {foreign}"));
    let _daemon = site.daemon(&[]);
    in_instances(&site, &format!("rmdir {foreign}"));
    assert_eq!((instances_of(&site, pid), instances_of(&site, live_daemon.process.pid())), (0, 1));
    site.capture(&meminfo_config()).stop();
    assert_eq!(live.stop().plugin("ftrace-plugin").state(), State::Finished);
}

#[test]
fn a_killed_command_leaves_no_session_worker_or_private_daemon() {
    let site = Site::new();
    let kill_one = || {
        let capture = site.capture(&meminfo_config());
        capture.wait_for_records("memory-plugin", 2);
        let children = capture.process.children();
        capture.process.signal(Signal::KILL);
        wait_until("the session to go", || site.sessions().is_empty());
        assert!(Trace::count_records(&capture.path, "memory-plugin") >= 2);
        children
    };
    let private = kill_one()[0];
    wait_until("the private daemon to exit", || is_gone(private));
    let daemon = site.daemon(&[]);
    kill_one();
    assert_eq!(daemon.process.children(), [0; 0]);
    site.capture(&meminfo_config()).stop();
}

#[test]
fn sigterm_finishes_every_file() {
    let site = puppet::site();
    let mut daemon = site.daemon(&[]);
    site.ours("hiprofilerd", &[]).run().fails_with("already running");
    let captures =
        [site.capture(&plugin_config("puppet", 10, "")), site.record(&["--plugin", "puppet", "--keep-last", "600"])];
    Grpc::new(&site, &daemon)
        .run(&format!("session_config {{ result_file: 't' }} {}", plugin_config("puppet", 10, "")));
    daemon.process.signal(Signal::TERM);
    daemon.process.wait().ok();
    for trace in captures.map(Capture::finish).iter().chain([&Trace::open(&site.home().join("output/t"))]) {
        puppet::assert_complete(trace, "puppet");
        assert!(trace.receipt().is_final);
        assert_contains(&trace.receipt().warnings[0], "the daemon was told to exit");
    }
    assert!(!site.home().join("hiprofilerd.sock").exists());
}

#[test]
fn five_hundred_captures_leak_no_descriptor_thread_process_or_memory() {
    require_root!();
    let site = puppet::site();
    let daemon = site.daemon(&[]);
    let (pid, grpc) = (daemon.process.pid(), Grpc::new(&site, &daemon));
    let session = |settings: &str| {
        grpc::request(&format!(
            "session_config {{ {settings} }} {}",
            plugin_config("puppet", 10, "read: '/proc/uptime'")
        ))
    };
    let requests = [session("result_file: 't'"), session("session_mode: ONLINE")];
    let capture = |round: usize| match round % 50 {
        0 => drop(site.capture(&(ftrace_config("sched/sched_process_exit") + &meminfo_config())).stop()),
        1 => drop(site.record(&["--plugin", "puppet:trick: PANIC"]).process.wait().fails_with("strings")),
        _ => {
            let id = grpc.create_session(requests[round % 2].clone()).unwrap().session_id;
            grpc.start(id).unwrap();
            grpc.destroy(id).unwrap();
        }
    };
    // A thread or a connection may still be on its way out.
    let settled_descriptors = || {
        wait_until("one thread", || number(pid, "Threads") == 1);
        fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
    };
    (0..52).for_each(capture);
    let (descriptors, resident_kb) = (settled_descriptors(), number(pid, "RssAnon"));
    (0..500).for_each(capture);
    wait_until("the descriptors to be closed", || settled_descriptors() <= descriptors);
    assert!(daemon.process.children().is_empty() && instances_of(&site, pid) == 0);
    let grown_kb = number(pid, "RssAnon").saturating_sub(resident_kb);
    assert!(grown_kb < 1024, "it grew by {grown_kb} kB from {resident_kb}");
}

#[test]
fn the_session_of_a_stuck_command_can_be_ended() {
    let site = Site::new();
    let _daemon = site.daemon(&[]);
    let mut stuck = site.capture(&meminfo_config());
    stuck.process.signal(Signal::STOP);
    site.hiprofiler(&["session", "stop", "1"]).run().fails_with("its command had stopped reading");
    assert!(site.sessions().is_empty());
    stuck.process.signal(Signal::CONT);
    stuck.process.wait();
    Trace::open(&stuck.path);
}

#[test]
fn a_signal_during_a_slow_start_gives_up_and_spares_the_old_file() {
    let site = puppet::site();
    site.settings("[limits]\ncall_cpu_ms = 600000\ncall_seconds = 600");
    let daemon = site.daemon(&[]);
    fs::write(site.path("t"), "precious").unwrap();
    let mut command = site.hiprofiler(&["record", "-o", "t", "--plugin", "puppet:trick: LOOP in: START"]).start();
    wait_until("the session", || !site.sessions().is_empty());
    command.signal(Signal::INT);
    command.wait().fails_with("interrupted before the capture had started");
    assert_eq!(fs::read(site.path("t")).unwrap(), b"precious");
    daemon.process.signal(Signal::KILL);
}
