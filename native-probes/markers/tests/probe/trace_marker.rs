//! Markers from the top-level `trace_marker`, each test on both kinds of kernel.

use std::io::Write;

use hiprofiler_ftrace_probe::{self as ftrace, Instance, Tracefs};
use hiprofiler_marker_format::tags;
use hiprofiler_markers_probe::{Batch, Clock, MarkerProbe, Options};
use hiprofiler_skip::require_root;
use rustix::fs::OFlags;
use rustix::time::ClockId;

use crate::support::*;

/// The top-level buffer's text has microseconds, and its clock is measured against ours.
const TOLERANCE_NS: u64 = 20_000;

fn capture_self(without_copy: bool, clock: Clock) -> MarkerProbe {
    let options = Options { tags: tags::by_name("ace").unwrap(), apps: Vec::new(), clock };
    MarkerProbe::open_with(&access(&format!("pid:{}", std::process::id()), None), options, without_copy).unwrap()
}

fn write(marker: impl AsRef<[u8]>) {
    Tracefs::open().unwrap().open_file("trace_marker", OFlags::WRONLY).unwrap().write_all(marker.as_ref()).unwrap();
}

fn of_this_thread(mut batch: Batch) -> Batch {
    batch.markers.retain(|marker| marker.tid as i32 == rustix::thread::gettid().as_raw_pid());
    batch
}

#[test]
fn each_spelling_arrives_once_as_written_and_a_dangerous_one_is_made_safe() {
    require_root!();
    let kept = ["B|1|H:old ", "B|1|H:new|I39|a=1", "E|1|I39", "S|1|H:x 3", "G|1|track|y|4", "two\nlines: 1.5: z", "E"];
    for without_copy in [false, true] {
        write("B|1|before the capture");
        let mut probe = capture_self(without_copy, Clock::Boot);
        kept.iter().for_each(write);
        probe.flush();
        let mut batch = probe.read();
        [&b"B|1|H:another category|I38"[..], b"B|1", b"C|1|\xff|2"].iter().for_each(write);
        batch.append(finish(probe));
        let batch = of_this_thread(batch);
        assert_eq!(texts(&batch), [&kept[..], &["B|1|?", "C|1|\u{fffd}|2"]].concat(), "{without_copy}");
        assert!(batch.markers.iter().all(|marker| marker.tgid == std::process::id() && !marker.comm.is_empty()));
    }
}

#[test]
fn times_are_on_the_clock_that_was_asked_for() {
    require_root!();
    let local = Instance::create(&Tracefs::open().unwrap(), ftrace::Clock::Local).unwrap();
    let now = |clock| match clock {
        Clock::Boot => now_ns(ClockId::Boottime),
        Clock::Monotonic => now_ns(ClockId::Monotonic),
        _ => hiprofiler_ftrace_format::tables::CpuStatistics::parse(&local.read("per_cpu/cpu0/stats").unwrap()).now_ns,
    };
    for (without_copy, clock) in [(false, Clock::Monotonic), (false, Clock::Local), (true, Clock::Boot)] {
        let probe = capture_self(without_copy, clock);
        let before_ns = now(clock);
        write("I|1|now");
        let span = before_ns - TOLERANCE_NS..now(clock) + TOLERANCE_NS;
        let markers = of_this_thread(finish(probe)).markers;
        assert!(matches!(&markers[..], [marker] if span.contains(&marker.time_ns)), "{clock:?} {span:?} {markers:?}");
    }
}

#[test]
fn other_tracers_keep_every_marker_and_their_settings() {
    require_root!();
    let tracefs = Tracefs::open().unwrap();
    let settings =
        || ["tracing_on", "trace_clock", "trace_options", "set_event"].map(|file| tracefs.read(file).unwrap());
    // Older than the capture's instance, so that it is served after it.
    let other = Instance::create(&tracefs, ftrace::Clock::Boot).unwrap();
    other.set_tracing(true).unwrap();
    let other_copies = other.set_option("copy_trace_marker", true).unwrap();
    for without_copy in [false, true] {
        let (before, name) = (settings(), unique_name());
        let mark = |moment: &str| write(format!("I|1|{name} {moment}"));
        mark("before");
        let mut probe = capture_self(without_copy, Clock::Boot);
        mark("during");
        probe.stop();
        mark("stopped");
        assert_eq!(texts(&of_this_thread(finish(probe))), [format!("I|1|{name} during")]);
        mark("after");
        assert_eq!(tracefs.read("trace").unwrap().matches(&format!("{name} ")).count(), 4);
        assert_eq!(other.read("trace").unwrap().matches(&format!("{name} ")).count(), if other_copies { 4 } else { 0 });
        assert_eq!(settings(), before);
    }
}

#[test]
fn a_writer_outside_the_grant_is_not_seen_whatever_pid_it_names() {
    require_root!();
    let granted = App::ready(&unique_name(), "count", 0);
    let options = Options { tags: tags::ALL, ..Options::default() };
    let probe = MarkerProbe::open(&access(&format!("pid:{}", granted.pid()), None), options).unwrap();
    write(format!("B|{}|borrowed", granted.pid()));
    assert_eq!(finish(probe).markers, []);
}

#[test]
fn a_writer_that_exits_unseen_keeps_its_name() {
    require_root!();
    let (name, probe) = (unique_name(), capture(Options::default()));
    let marker = format!("I|1|{name}");
    let writer = std::thread::Builder::new().name(name.clone()).spawn(move || {
        write(marker);
        rustix::thread::gettid().as_raw_pid() as u32
    });
    let tid = writer.unwrap().join().unwrap();
    while std::fs::exists(format!("/proc/self/task/{tid}")).unwrap() {
        std::thread::yield_now();
    }
    let marker = finish(probe).markers.into_iter().find(|marker| marker.tid == tid).unwrap();
    assert_eq!((marker.comm, marker.tgid), (name, std::process::id()));
}

#[test]
fn a_brief_process_that_took_a_wanted_name_is_seen() {
    require_root!();
    let name = unique_name();
    let scope = access(&format!("name:{name}"), None);
    let probes = [capture(options(&name)), MarkerProbe::open(&scope, Options::default()).unwrap()];
    for name in [&name, "other"] {
        let marker = Tracefs::open().unwrap().open_file("trace_marker", OFlags::WRONLY).unwrap();
        let script = format!("printf {name} >/proc/self/comm; echo 'I|1|{name}'");
        assert!(std::process::Command::new("sh").args(["-c", &script]).stdout(marker).status().unwrap().success());
    }
    for batch in probes.map(finish) {
        assert_eq!((texts(&batch), &batch.markers[0].comm), (vec![&*format!("I|1|{name}")], &name));
    }
}
