//! The probe against the real kernel.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::sync::Mutex;

use hiprofiler_access::{Access, ErrorKind, Guest};
use hiprofiler_ftrace_format::{EventFormat, Merger, PageLayout};
use hiprofiler_ftrace_probe::{Options, Tracefs, Tracer, list_events};
use hiprofiler_manifest::Capabilities;
use hiprofiler_skip::require_root;
use rustix::event::{PollFd, PollFlags, Timespec};

const GETPPID: &str = "syscalls/sys_enter_getppid";
const KILL: &str = "syscalls/sys_enter_kill";

/// Held by the test that counts the calls of this process's children, and by the one that has many.
static CHILDREN: Mutex<()> = Mutex::new(());

fn access(grant: &str) -> Access {
    Access { granted: Capabilities::from_toml(grant).unwrap(), guest: None }
}

fn started(grant: &str, event: &str, buffer_kib: u32) -> (Tracer, EventFormat) {
    let options = Options { buffer_kib, ..Options::default() };
    let mut tracer = Tracer::open(&access(&format!("tracepoints = ['*/*']\n{grant}")), options).unwrap();
    let format = EventFormat::parse(&tracer.enable(event).unwrap(), 8).unwrap();
    tracer.start().unwrap();
    (tracer, format)
}

fn this_process() -> String {
    format!("processes = ['pid:{}']", std::process::id())
}

struct Event {
    tid: i32,
    data: Vec<u8>,
}

/// The events that are left, and the count of those that were lost.
fn drain(tracer: &mut Tracer) -> (Vec<Event>, u64) {
    let layout = PageLayout::parse(&tracer.page_header().unwrap()).unwrap();
    let (mut merger, mut events, mut lost, mut latest_ns) = (Merger::default(), vec![], 0, 0);
    tracer.stop().unwrap();
    while !tracer.is_drained() {
        let batch = tracer.read().unwrap();
        let (pages, mut at) = (Rc::new(batch.bytes), 0);
        for span in batch.pages {
            merger.push(span.cpu as u16, layout, &pages, at..at + span.length as usize).unwrap();
            at += span.length as usize;
        }
        let faults = merger.drain(batch.complete_until_ns, |_, record| {
            assert!(record.timestamp_ns >= std::mem::replace(&mut latest_ns, record.timestamp_ns));
            events.push(Event { tid: record.common.tid, data: record.data.to_vec() });
        });
        assert_eq!(faults, 0);
        lost += batch.lost_events;
    }
    assert_eq!(tracer.deadline(), None);
    (events, lost)
}

/// A shell that opens a file for each line that it reads.
fn waiting_shell(name: &str) -> Child {
    let script = format!("printf {name} >/proc/self/comm; echo; while read line; do : </dev/null; done");
    let mut shell =
        Command::new("sh").args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    std::io::Read::read_exact(shell.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    shell
}

fn run_to_its_end(mut shell: Child) -> i32 {
    std::io::Write::write_all(&mut shell.stdin.take().unwrap(), b"\n\n\n").unwrap();
    shell.wait().unwrap();
    shell.id() as i32
}

#[test]
fn every_format_of_this_kernel_parses() {
    require_root!();
    let tracefs = Tracefs::open().unwrap();
    for event in tracefs.events().unwrap() {
        let format = EventFormat::parse(&tracefs.read(&format!("events/{event}/format")).unwrap(), 8);
        assert_eq!(format.map(|format| format.name).as_deref(), Ok(event.split_once('/').unwrap().1));
    }
}

#[test]
fn a_full_buffer_wakes_the_reader_and_its_losses_add_up() {
    require_root!();
    const CALLS: u64 = 100_000;
    let _alone = CHILDREN.lock();
    let (mut tracer, _) = started(&this_process(), GETPPID, 256);
    for _ in 0..CALLS {
        _ = rustix::process::getppid();
    }
    let mut pipes: Vec<_> = tracer.descriptors().map(|pipe| PollFd::from_borrowed_fd(pipe, PollFlags::IN)).collect();
    assert!(pipes.is_empty() || rustix::event::poll(&mut pipes, Some(&Timespec::default())).unwrap() > 0);
    let (events, lost) = drain(&mut tracer);
    assert!(lost > 0 && !events.is_empty());
    // The shells of the other tests are our children, and each asks for its parent once.
    let others = events.iter().filter(|event| event.tid != rustix::thread::gettid().as_raw_pid()).count() as u64;
    assert!((CALLS + others..CALLS + 8).contains(&(events.len() as u64 + lost)), "{} + {lost}", events.len());
}

#[test]
fn a_scope_hides_the_events_and_names_of_other_processes() {
    require_root!();
    let name = format!("in{}", std::process::id());
    let (inside, outside) = (waiting_shell(&name), waiting_shell("outside"));
    let (mut tracer, _) = started(&format!("processes = ['name:{name}']"), "syscalls/sys_enter_openat", 0);
    let named = tracer.find_threads(&[inside.id() as i32, outside.id() as i32]).unwrap();
    assert_eq!(named.iter().map(|thread| &thread.name).collect::<Vec<_>>(), [name.as_bytes()]);
    assert_eq!(tracer.living_threads().unwrap(), named);
    run_to_its_end(outside);
    let inside = run_to_its_end(inside);
    assert_eq!(drain(&mut tracer).0.iter().map(|event| event.tid).collect::<Vec<_>>(), [inside; 3]);
}

fn gaps(tracer: &mut Tracer) -> u64 {
    tracer.take_gaps().into_iter().map(|(_, _, count)| count).sum()
}

/// Reads until a process is in scope.
fn await_scope(tracer: &mut Tracer) {
    while tracer.living_threads().unwrap().is_empty() {
        std::thread::sleep(tracer.deadline().unwrap().saturating_duration_since(std::time::Instant::now()));
        tracer.read().unwrap();
    }
}

#[test]
fn a_process_is_traced_from_the_moment_that_it_takes_the_name_and_so_are_its_children() {
    require_root!();
    let _alone = CHILDREN.lock();
    let name = format!("late{}", std::process::id());
    let (mut tracer, format) = started(&format!("processes = ['name:{name}']"), KILL, 0);
    let script = format!(
        "kill -0 $PPID; printf {name} >/proc/self/comm; kill -0 $$; sh -c 'kill -0 $PPID'; exec sh -c 'kill -0 $$'"
    );
    let run = |_| {
        let mut shell = Command::new("sh").args(["-c", &script]).spawn().unwrap();
        assert!(shell.wait().unwrap().success());
        [i64::from(shell.id()); 3]
    };
    let expected: Vec<i64> = (0..20).flat_map(run).collect();
    // A thread's name is not its process's.
    let decoy =
        std::thread::Builder::new().name(name).spawn(|| rustix::process::test_kill_process(rustix::process::getpid()));
    decoy.unwrap().join().unwrap().unwrap();
    let (events, lost) = drain(&mut tracer);
    let targets = events.iter().map(|event| format.field("pid").unwrap().integer(&event.data).unwrap());
    assert_eq!((targets.collect(), lost, gaps(&mut tracer)), (expected, 0, 0));
}

#[test]
fn a_scope_by_name_has_both_ends_of_each_switch() {
    require_root!();
    let name = format!("ends{}", std::process::id());
    let shell = waiting_shell(&name);
    let (mut tracer, format) = started(&format!("processes = ['name:{name}']"), "sched/sched_switch", 0);
    let pid = run_to_its_end(shell);
    let ends = |event: &Event| [event.tid, format.field("next_pid").unwrap().integer(&event.data).unwrap() as i32];
    let switches: Vec<[i32; 2]> = drain(&mut tracer).0.iter().map(ends).collect();
    assert!(switches.iter().all(|ends| ends.contains(&pid)) && switches.iter().any(|ends| ends[1] == pid));
}

#[test]
fn a_noisy_process_outside_is_muted_and_is_counted_if_it_comes_in() {
    require_root!();
    let name = format!("noisy{}", std::process::id());
    let mut shell = Command::new("sh").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut run = |script: &str| {
        std::io::Write::write_all(shell.stdin.as_mut().unwrap(), format!("{script}; echo\n").as_bytes()).unwrap();
        std::io::Read::read_exact(shell.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    };
    let (mut tracer, _) = started(&format!("processes = ['name:{name}']"), KILL, 0);
    let written =
        |tracer: &Tracer| tracer.statistics().unwrap().iter().map(|cpu| cpu.entries + cpu.read_events).sum::<u64>();
    let is_muted = |_| {
        let before = written(&tracer);
        run("n=0; while [ $((n += 1)) -le 30000 ]; do kill -0 $$; done");
        while !tracer.read().unwrap().caught_up {}
        written(&tracer) - before < 30_000
    };
    // A scan in the middle of a round halves its count.
    assert!((0..8).any(is_muted));
    run(&format!("printf {name} >/proc/self/comm"));
    await_scope(&mut tracer);
    run("kill -0 $$");
    assert_eq!((drain(&mut tracer).0.len(), gaps(&mut tracer)), (1, 1));
    shell.wait().unwrap();
}

#[test]
fn a_scope_by_user_that_matches_nobody_records_nothing_and_counts_who_comes_late() {
    require_root!();
    let uid = 1_000_000 + std::process::id();
    let (mut tracer, _) = started(&format!("processes = ['uid:{uid}']"), KILL, 0);
    rustix::process::test_kill_process(rustix::process::getpid()).unwrap();
    assert_eq!(tracer.unread_events().unwrap(), 0);
    let mut shell = Command::new("sh");
    let shell =
        shell.args(["-c", "while read line; do kill -0 $$; done"]).uid(uid).stdin(Stdio::piped()).spawn().unwrap();
    await_scope(&mut tracer);
    let late = run_to_its_end(shell);
    assert_eq!(drain(&mut tracer).0.iter().map(|event| event.tid).collect::<Vec<_>>(), [late; 3]);
    assert_eq!(gaps(&mut tracer), 1);
}

#[test]
fn a_thread_is_still_named_after_it_has_exited() {
    require_root!();
    let (mut tracer, _) = started("processes = ['all']", "sched/sched_switch", 0);
    let tid = run_to_its_end(waiting_shell("brief"));
    let found = tracer.find_threads(&[tid]).unwrap();
    assert_eq!((found[0].tgid, found[0].name.as_slice()), (tid, &b"brief"[..]));
}

#[test]
fn kernel_addresses_need_their_grant() {
    require_root!();
    for granted in [true, false] {
        let (mut tracer, format) =
            started(&format!("{}\nkernel_addresses = {granted}", this_process()), "kmem/kmalloc", 0);
        drop(std::io::pipe());
        let events = drain(&mut tracer).0;
        assert!(!events.is_empty());
        for event in events {
            // Declared as a plain number, where `ptr` is a pointer.
            assert_eq!(format.field("call_site").unwrap().integer(&event.data).unwrap() < 0, granted);
            assert!(granted || format.field("ptr").unwrap().integer(&event.data).unwrap() >= 0);
        }
        assert!(tracer.constant_strings().unwrap().iter().all(|it| (it.address >> 63 == 1) == granted));
    }
}

#[test]
fn a_guest_who_may_trace_the_system_sees_the_kernel_addresses_that_were_granted() {
    require_root!();
    for granted in [true, false] {
        let mut access = access(&format!("processes = ['all']\nkernel_addresses = {granted}"));
        access.guest = Some(Guest { uid: 1000, gid: 1000, may_trace_system: true });
        let constants = Tracer::open(&access, Options::default()).unwrap().constant_strings().unwrap();
        assert_eq!(constants.iter().any(|it| it.address >> 63 == 1), granted);
    }
}

#[test]
fn an_event_needs_the_grant_the_callers_right_and_the_kernel() {
    require_root!();
    let mut narrow = access("tracepoints = ['sched/sched_wak*', 'none/*', 'printk/*']\nprocesses = ['all']");
    let listed = list_events(&narrow).unwrap();
    assert!(listed.iter().all(|event| event.starts_with("sched/sched_wak")) && listed.len() >= 3, "{listed:?}");
    let mut tracer = Tracer::open(&narrow, Options::default()).unwrap();
    for (event, outcome) in [
        ("sched/sched_waking", Ok(())),
        ("sched/sched_switch", Err(ErrorKind::Denied)),
        ("printk/console", Err(ErrorKind::Denied)),
        ("none/such", Err(ErrorKind::NotFound)),
        ("none/..", Err(ErrorKind::Invalid)),
    ] {
        assert_eq!(tracer.enable(event).map(drop).map_err(|error| error.kind), outcome, "{event}");
    }
    narrow.guest = Some(Guest { uid: 1000, gid: 1000, may_trace_system: false });
    for refused in [narrow, access("tracepoints = ['*/*']")] {
        assert_eq!(Tracer::open(&refused, Options::default()).unwrap_err().kind, ErrorKind::Denied);
    }
}
