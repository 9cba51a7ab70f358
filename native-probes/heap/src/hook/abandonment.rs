//! Tests of what becomes of a process whose tracer dies in the middle of its calls.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use super::calls::Call;
use super::modules::Module;
use super::remote::Remote;
use super::stopped::Stopped;
use super::threads::{Purpose, sleeping_call};
use super::tracee::{PATIENCE, on_tracer_thread, pauses};
use crate::target::Target;

fn wait_until(what: &str, is_so: impl Fn() -> bool) {
    let (began, mut pause) = (Instant::now(), pauses());
    while !is_so() {
        assert!(began.elapsed() < 4 * PATIENCE, "waited in vain for {what}");
        pause();
    }
}

/// `None` if its thread stopped where it cannot be borrowed.
fn abandon<T: Send>(target: &Target, work: impl FnOnce(&mut Remote) -> T + Send) -> Option<T> {
    let mask = || target.status("status", "SigBlk");
    let (memory, original_mask) = (target.memory().unwrap(), mask());
    let outcome = on_tracer_thread(|| {
        let stopped = Stopped::all(target, Purpose::Hook).unwrap();
        let mut remote = Remote::new(&stopped, &memory, &Module::all(&memory, &target.areas())).ok()?;
        let outcome = work(&mut remote);
        assert_ne!(mask(), original_mask);
        // To the kernel, the end of this thread is the same as the daemon's death.
        std::mem::forget(remote);
        std::mem::forget(stopped);
        Some(outcome)
    });
    wait_until("its mask of signals to come back", || mask() == original_mask);
    outcome
}

fn start(command: &mut Command) -> (Target, Child) {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    (Target::open(child.id()).unwrap(), child)
}

fn with_cat(test: impl FnOnce(&Target)) {
    let (target, mut cat) = start(&mut Command::new("cat"));
    let is_reading = |(call, arguments): (Call, Vec<u64>)| call == Call::read && arguments[0] == 0;
    wait_until("it to read", || sleeping_call(&target, target.pid).is_some_and(is_reading));
    test(&target);
    let mut echo = [0; 5];
    cat.stdin.as_ref().unwrap().write_all(b"alive").unwrap();
    cat.stdout.take().unwrap().read_exact(&mut echo).unwrap();
    assert!(&echo == b"alive" && cat.wait().unwrap().success());
}

fn ask_pid(remote: &mut Remote) -> u32 {
    remote.call(Call::getpid, [1, 2, 3, 4, 5, 6]).unwrap() as u32
}

#[test]
fn a_thread_that_is_abandoned_in_the_middle_of_our_calls_goes_on_where_it_was() {
    with_cat(|cat| assert_eq!(abandon(cat, ask_pid), Some(cat.pid)));
}

#[test]
fn a_copy_that_is_abandoned_exits() {
    with_cat(|cat| {
        let copy = abandon(cat, |remote| Target::open(remote.fork().unwrap().0.0).unwrap()).unwrap();
        wait_until("the copy to exit, rather than go on as a second `cat`", || !copy.is_alive());
    });
}

#[test]
#[cfg(target_arch = "aarch64")]
#[ignore = "it needs arm_hazards on the PATH, as in `cargo xtask arm-check`"]
fn a_thread_that_computes_keeps_its_registers() {
    use std::io::{BufRead, BufReader};

    let (target, mut child) = start(Command::new("arm_hazards").args(["narrow-registers", "abandoned"]));
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
    assert_eq!(lines.next().unwrap(), "ready");
    let (mut borrowed, mut pause) = (0, pauses());
    while borrowed < 20 {
        borrowed += abandon(&target, ask_pid).into_iter().count();
        pause();
    }
    std::fs::write("abandoned", "").unwrap();
    assert!(child.wait().unwrap().success() && lines.next().unwrap() == "done");
    std::fs::remove_file("abandoned").unwrap();
}
