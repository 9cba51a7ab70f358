//! Nothing is missing from a trace, or what is missing is counted.

use std::ffi::CString;
use std::process::Command;

use prost::Message;
use rustix::process::getppid;
use rustix::thread::{CpuSet, gettid, sched_getcpu, sched_setaffinity};

use super::events::{Name, Record, events, generic_events, records};
use super::*;

/// The events of the manual's scheduling example.
const MANUAL: [&str; 9] = [
    "sched/sched_switch",
    "power/suspend_resume",
    "sched/sched_wakeup",
    "sched/sched_wakeup_new",
    "sched/sched_waking",
    "sched/sched_process_exit",
    "sched/sched_process_free",
    "task/task_newtask",
    "task/task_rename",
];

/// Puts this thread and its children on one CPU. A workload that is run with `nice` then outruns the recorder on no
/// machine, however busy.
fn share_one_cpu() {
    let mut one = CpuSet::new();
    one.set(sched_getcpu());
    sched_setaffinity(None, &one).unwrap();
}

fn nice_pingpong(rounds: u32) -> Finished {
    Command::new("nice").arg(workload("pingpong")).arg(rounds.to_string()).run().ok()
}

#[test]
#[ignore = "other tests would fill its buffer and take its CPU, so scripts/test runs it afterwards"]
fn the_manuals_small_buffer_holds_every_switch_that_the_kernel_counted() {
    require_root!();
    let (_alone, site) = (alone(), Site::new());
    share_one_cpu();
    // The threads read their counts with this call.
    let wanted = [&MANUAL[..], &["syscalls/sys_enter_getrusage", "syscalls/sys_exit_getrusage"]].concat();
    let capture = site.capture(&config(&wanted, "buffer_size_kb: 2048 clock: 'mono' trace_period_ms: 200"));
    // About three times what the buffer holds.
    let output = nice_pingpong(25_000).stdout;
    let trace = capture.stop();
    assert_eq!(trace.plugin(PLUGIN).losses, []);

    let (events, calls) = (events(&trace), generic_events(&trace));
    for (name, tid, counted) in players(&output) {
        let own: Vec<_> = events.iter().map(|(head, _)| head).filter(|head| head.common.tid == tid).collect();
        let switches_before = |call: &serde_json::Value| {
            own.iter()
                .filter(|head| head.switch.is_some() && head.timestamp < call["timestamp"].as_u64().unwrap())
                .count()
        };
        let mut bounds: Vec<_> = calls.iter().filter(|call| call["tid"] == tid).map(switches_before).collect();
        bounds.sort();
        assert!(counted >= 24_000 && (bounds[0]..=bounds[1]).contains(&counted), "{name}: {counted}, {bounds:?}");

        let switches = events.iter().filter_map(|(head, _)| head.switch.as_ref());
        let own_switches = switches.filter(|switch| [switch.prev_pid, switch.next_pid].contains(&tid));
        let goes_in: Vec<_> = own_switches.map(|switch| switch.next_pid == tid).collect();
        // Not the converse: some kernels record no switch away from certain tasks, in their own text either.
        assert!(!goes_in.windows(2).any(|pair| pair == [true, true]), "{name} was switched in twice and never out");

        let mut names: Vec<_> = own.iter().map(|head| head.comm.as_str()).collect();
        names.dedup();
        assert_eq!(names, ["pingpong", name]);
    }
}

#[test]
fn under_overflow_what_was_kept_and_what_was_counted_as_lost_add_up() {
    require_root!();
    const ROUNDS: u32 = 25_000;
    let (_alone, site, mut pingpong) = (alone(), Site::new(), held_pingpong(ROUNDS));
    let daemon = site.daemon(&[]);
    narrow(&site, &["--processes", &format!("pid:{}", pingpong.pid())]);
    let wanted = ["syscalls/sys_enter_write", "syscalls/sys_exit_write", "task/task_newtask", "task/task_rename"];
    let capture = site.capture(&config(&wanted, "buffer_size_kb: 1024"));
    daemon.process.signal(Signal::STOP);
    release(&mut pingpong);
    pingpong.wait().ok();
    daemon.process.signal(Signal::CONT);
    let trace = capture.stop();

    let [loss] = &trace.plugin(PLUGIN).losses[..] else { panic!("{:?}", trace.plugin(PLUGIN).losses) };
    assert_eq!((loss.cause.as_str(), loss.unit.as_str()), ("the kernel's buffer overflowed", "events"));
    assert_contains(&trace.stderr, "the kernel's buffer overflowed");
    // Each round is two writes, and one more prints the counts. Two threads are born, and three are renamed.
    let caused = 2 * (2 * u64::from(ROUNDS) + 1) + 2 + 3;
    assert_eq!((events(&trace).len() + generic_events(&trace).len()) as u64 + loss.count, caused);
}

#[test]
fn threads_that_are_gone_before_their_events_are_read_have_their_names_and_process() {
    require_root!();
    let site = Site::new();
    let capture = site.capture(&config(&["syscalls/sys_enter_getppid"], "trace_period_ms: 600000"));
    let live_briefly = |name: Vec<u8>| {
        let thread = std::thread::spawn(move || {
            for name in [b"first".to_vec(), name] {
                rustix::thread::set_name(&CString::new(name).unwrap()).unwrap();
                _ = getppid();
            }
            gettid().as_raw_pid()
        });
        thread.join().unwrap()
    };
    let mut names: Vec<Vec<u8>> = (0..200).map(|n| format!("brief {n}").into()).collect();
    names.extend([b"(a) b\nc".to_vec(), b"caf\xe9".to_vec(), "fifteen bytes \u{e9}".as_bytes()[..15].to_vec()]);
    let tids: Vec<_> = names.iter().cloned().map(live_briefly).collect();
    let trace = capture.stop();

    let (calls, dictionary) = (generic_events(&trace), Vec::from_iter(records(&trace).flat_map(|record| record.names)));
    for (tid, name) in tids.into_iter().zip(names) {
        let comm = String::from_utf8_lossy(&name).into_owned();
        let mut own: Vec<_> = calls.iter().filter(|call| call["tid"] == tid).collect();
        own.sort_by_key(|call| call["timestamp"].as_u64());
        assert_eq!(own.iter().map(|call| call["comm"].as_str().unwrap()).collect::<Vec<_>>(), ["first", &comm]);
        assert!(own.iter().all(|call| call["tgid"] == std::process::id()));
        assert!(dictionary.contains(&Name { tid, comm }));
    }
    assert!(dictionary.iter().any(|name| name.tid as u32 == std::process::id()), "the process has no name");
    assert_eq!(events(&trace).len(), 0, "the events that told of the threads were not asked for");
}

#[test]
fn each_part_of_a_split_capture_stands_alone() {
    require_root!();
    const ROUNDS: u32 = 20_000;
    let (_alone, site) = (alone(), Site::new());
    share_one_cpu();
    let session = "session_config { split_file: true split_file_max_size_mb: 1 split_file_max_num: 100 }\n";
    let mut capture = site.capture(&(session.to_owned() + &config(&["sched/sched_switch"], "clock: 'mono'")));
    let parts = || {
        let paths = std::fs::read_dir(site.path("")).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|it| it == "htrace")).collect::<Vec<_>>()
    };
    // A split takes in all that the kernel holds, which can be a whole run. So the one that is checked comes after.
    nice_pingpong(ROUNDS);
    wait_until("a second part", || parts().len() > 1);
    let output = nice_pingpong(ROUNDS).stdout;
    capture.process.signal(Signal::INT);
    capture.process.wait().ok();

    let ([(_, ping, counted), _], mut switches) = (players(&output), 0);

    for part in parts().iter().map(|path| Trace::open(path)) {
        let records: Vec<_> = records(&part).collect();
        assert_eq!((records[0].clocks.len(), records[1].statistics[0].trace_clock.as_str()), (6, "mono"));
        let of_names = part.envelopes().filter(|record| record.name == format!("{PLUGIN}.names"));
        let of_names: Vec<_> = of_names.map(|record| Record::decode(record.data).unwrap()).collect();
        let named: Vec<_> = records.iter().chain(&of_names).flat_map(|record| &record.names).map(|it| it.tid).collect();
        let own = events(&part).iter().filter(|(head, _)| head.common.tid == ping).count();
        assert!(own == 0 || named.contains(&ping));
        switches += own;
    }
    assert!((counted..counted + 100).contains(&switches), "{switches} and {counted}");
}
