//! The checks of heap profiling.

use anyhow::{Result, ensure};

use super::Check;
use super::rig::{Rig, Stacks, expect};
use crate::cross::{self, Arch};

pub const CHECKS: &[Check] = &[
    ("heap-launch", |rig| churn(rig, "launch", "record launch --heap -- churn 300 8", 2400)),
    ("heap-attach", |rig| {
        churn(rig, "attach", "held churn 300 8; begin attach --heap -p $target; kill -CONT $target; finish", 2400)
    }),
    ("heap-fp", |rig| {
        churn(rig, "frames", "record frames --heap --plugin 'nativehook:fp_unwind: true' -- churn_fp 300", 300)
    }),
    ("heap-no-tables", |rig| churn(rig, "bare", "record bare --heap -- churn_fp 300", 300)),
    ("heap-musl", |rig| churn(rig, "musl", "record musl --heap -- churn_musl 300", 300)),
    ("heap-tags", |rig| churn(rig, "tags", "export LD_PRELOAD=/bin/heap_tags; record tags --heap -- churn 300", 300)),
    ("heap-exceptions", exceptions),
    ("heap-statistics", statistics),
    ("heap-children", children),
    ("hazard-forks", |rig| hazard(rig, "forks", "last_leak", 4242)),
    ("hazard-loads", |rig| hazard(rig, "loads", "library_work", 80 * 777)),
    ("hazard-closes", |rig| hazard(rig, "closes", "last_leak", 4242)),
    ("hazard-signals", |rig| hazard(rig, "signals", "in_handler", 80 * 2222)),
    ("hazard-threads", |rig| hazard(rig, "threads", "in_destructor", 80 * 3333)),
    ("hazard-sleeps", |rig| hazard(rig, "sleeps", "last_leak", 4242)),
    ("hazard-filters", filters),
    ("hazard-apps", apps),
    ("hazard-restart", restart),
    ("hazard-transfers", transfers),
    ("hazard-stuck", |rig| attached(rig, "heap_hazards lingers", "await $target test -e locked")),
    ("hazard-leaderless", |rig| {
        attached(rig, "heap_hazards leaderless", "until grep -q zombie /proc/$target/status; do sleep 0.1; done")
    }),
    ("hazard-scribbles", scribbles),
    ("hazard-registers", |rig| rounds(rig, "arm_hazards registers")),
    ("hazard-sequences", |rig| rounds(rig, "heap_sequence spins")),
    ("hazard-waits", waits),
    ("hazard-death", death),
    ("hazard-rounds", |rig| rounds(rig, "heap_hazards busy")),
];

const LARGE_BLOCKS: &str = "--heap --plugin 'nativehook:filter_size: 500'";
const JEMALLOC: &str = "libjemalloc.so.2";
const MAKE_USER: &str = "echo user:x:4242:4242::/tmp:/bin/sh >/etc/passwd; rm -rf home; mkdir -m 700 home
    cp -a /var/lib/hiprofiler/cache /var/lib/hiprofiler/settings.toml home; chown -R 4242:4242 home";

fn churn(rig: &mut Rig, trace: &str, script: &str, pairs: u64) -> Result<String> {
    rig.guest.run(script)?;
    rig.check_origin(trace, "nativehook")?;
    let leaked = rig.stacks(trace, "leaked")?;
    let leaks = ["main;leak_malloc", "main;leak_calloc", "main;leak_mmap", "pair"].map(|calls| leaked.ending_in(calls));
    expect("the leaks", leaks, [819_200, 655_360, 1 << 20, 0])?;
    let whole_stack = format!("churn;{}pair", "descend;".repeat(9));
    expect("allocations with whole stacks", rig.stacks(trace, "allocations")?.ending_in(&whole_stack), pairs)?;
    Ok(format!("three leaks to the byte, and {pairs} allocations with whole stacks"))
}

/// Runs a hazard under a launch, in which `function` leaks `bytes`, and then through three attaches.
fn hazard(rig: &mut Rig, name: &str, function: &str, bytes: u64) -> Result<String> {
    let output = rig.guest.run(&format!(
        "record {name} {LARGE_BLOCKS} -- heap_hazards {name} '' /bin/heap_library
        hazard heap_hazards {name} /bin/heap_library
        for round in 1 2; do begin {name}-attached {LARGE_BLOCKS} -p $target; stop; done
        begin {name}-attached {LARGE_BLOCKS} -p $target; ends_well; finish"
    ))?;
    ensure!(output.contains("ready\ndone\n") && !output.contains("The command ended"), output);
    let leaked = rig.stacks(name, "leaked")?;
    expect(function, leaked.ending_in(function), bytes)?;
    let through_signal = leaked.weight(|stack| stack.contains(";repeat;") && stack.ends_with(";in_handler"));
    expect("what handlers leaked with whole stacks", through_signal, leaked.ending_in("in_handler"))?;
    expect("last_leak when attached", last_leak(&rig.stacks(&format!("{name}-attached"), "leaked")?), 4242)?;
    Ok(format!("unharmed by a launch and three attaches, and {function} leaks {bytes} bytes"))
}

fn last_leak(leaked: &Stacks) -> u64 {
    leaked.ending_in("main;last_leak")
}

fn exceptions(rig: &mut Rig) -> Result<String> {
    for preloaded in ["", JEMALLOC] {
        let output = rig.guest.run(&format!("export LD_PRELOAD={preloaded}; record throws --heap -- heap_throws"))?;
        ensure!(output.contains("caught 200\n"), output);
        expect("leak_new", rig.stacks("throws", "leaked")?.weight(|stack| stack.contains(";main;leak_new")), 4000)?;
    }
    Ok("they pass, with glibc and with jemalloc".into())
}

/// The program only sleeps, so one of its threads is sent to ask.
fn statistics(rig: &mut Rig) -> Result<String> {
    for (preloaded, expected) in [("", "uordblks"), (JEMALLOC, "Begin jemalloc statistics")] {
        let output = rig.guest.run(&format!(
            "export LD_PRELOAD={preloaded}; hazard heap_hazards sleeps
            begin statistics --heap --plugin 'nativehook:dump_nmd: true' -p $target; stop; ends_well
            cat capture.log /data/local/tmp/nmd_*; rm /data/local/tmp/nmd_*"
        ))?;
        ensure!(output.contains(expected), "no {expected:?} in:\n{output}");
    }
    Ok("glibc's and jemalloc's, from a program that sleeps".into())
}

fn filters(rig: &mut Rig) -> Result<String> {
    let output = rig.guest.run(&format!(
        "hazard heap_hazards strict-filter; record strict --heap --duration 1 -p $target || true; ends_well
        hazard heap_hazards mild-filter; begin mild {LARGE_BLOCKS} -p $target; ends_well; finish"
    ))?;
    ensure!(output.contains("could kill it for calling process_vm_readv"), output);
    expect("last_leak", last_leak(&rig.stacks("mild", "leaked")?), 4242)?;
    Ok("a seccomp filter that could kill is refused, and a mild one is hooked".into())
}

/// An ordinary user cannot read a filter, and nor can root under OpenHarmony's kernel.
fn apps(rig: &mut Rig) -> Result<String> {
    let output = rig.guest.run(&format!(
        r#"{MAKE_USER}; echo 0 >/proc/sys/kernel/yama/ptrace_scope
        app() {{ hazard heap_hazards $1; await $target grep -q '^Threads:.6' /proc/$target/status; }}
        as_user() {{ su user -c "HIPROFILER_HOME=/tmp/home hiprofiler record -o home/app.htrace {LARGE_BLOCKS} -p $target"; }}
        for name in app-kills-read app-traps-read app-traps-clone; do app $name; as_user || true; ends_well; done
        app app-kills-another-call; as_user 2>capture.log & capture=$!
        await $capture grep -q 'Recording as session' capture.log || {{ cat capture.log; false; }}
        echo "children: $(grep -l "^PPid:.$target$" /proc/[0-9]*/status)."; ends_well; finish; cp home/app.htrace /share"#
    ))?;
    let counts =
        ["calling process_vm_readv", "calling clone", "children: ."].map(|words| output.matches(words).count());
    ensure!(counts == [2, 1, 1], output);
    expect("last_leak", last_leak(&rig.stacks("app", "leaked")?), 4242)?;
    Ok("under filters that cannot be read, one app is hooked and three are refused unharmed".into())
}

fn restart(rig: &mut Rig) -> Result<String> {
    for filter in ["restart-filter", "denied-restart-filter"] {
        attached(rig, &format!("heap_hazards {filter}"), "true")?;
    }
    Ok("sleepers whose seccomp filter forbids restart_syscall are unharmed".into())
}

fn transfers(rig: &mut Rig) -> Result<String> {
    attached(rig, "heap_waits all", "true")?;
    let output =
        rig.guest.run("hazard heap_waits alone; record alone --heap --duration 1 -p $target || true; ends_well")?;
    ensure!(output.contains("a stop could cut short"), output);
    Ok("no blocked call is cut short, and a process that has no other thread is refused".into())
}

/// Attaches three times, once the command `prepare` has ended, and records the workload's end.
fn attached(rig: &mut Rig, workload: &str, prepare: &str) -> Result<String> {
    rig.guest.run(&format!(
        "rm -f locked; hazard {workload}; {prepare}
        for round in 1 2; do begin attached {LARGE_BLOCKS} -p $target; stop; done
        begin attached {LARGE_BLOCKS} -p $target; ends_well; finish"
    ))?;
    expect("last_leak", rig.stacks("attached", "leaked")?.ending_in("last_leak"), 4242)?;
    Ok(format!("`{workload}` is unharmed by three attaches"))
}

/// As root, and as a user whom Yama lets trace only descendants. BusyBox's `env` is static.
fn children(rig: &mut Rig) -> Result<String> {
    let command = "--heap -- /bin/env X=1 /bin/heap_family each /bin/heap_family 77";
    rig.guest.run(&format!(
        "record family {command}
        {MAKE_USER}; echo 1 >/proc/sys/kernel/yama/ptrace_scope
        su user -c 'HIPROFILER_HOME=/tmp/home hiprofiler record -o users.htrace {command}'
        cp users.htrace /share; rm -r home users.htrace; echo 0 >/proc/sys/kernel/yama/ptrace_scope"
    ))?;
    for trace in ["family", "users"] {
        expect(trace, rig.stacks(trace, "leaked")?.ending_in("leak_in_child"), 5 * 77)?;
    }
    Ok("each child is recorded, for root and for an ordinary user under Yama".into())
}

fn scribbles(rig: &mut Rig) -> Result<String> {
    let output = rig.guest.run("record scribbles --heap -- heap_hazards scribbles")?;
    ensure!(output.contains("ready\ndone\n") && output.contains("damaged its shared memory"), output);
    Ok("garbage in the ring is counted".into())
}

fn rounds(rig: &mut Rig, workload: &str) -> Result<String> {
    let rounds = rig.rounds;
    let maps = rig.guest.run(&format!(
        "hazard {workload}
        for round in $(seq {rounds}); do begin rounds --heap-sample 1000000 -p $target; stop; done
        cat /proc/$target/maps; ends_well"
    ))?;
    expect("mappings of the hook", maps.matches("heap-hook").count(), 1)?;
    Ok(format!("`{workload}` is unharmed by {rounds} rounds of attach and detach"))
}

/// The thread that is borrowed is the one that waits.
fn waits(rig: &mut Rig) -> Result<String> {
    let restart_syscall = if rig.machine.programs() == Arch::Armv7 { 0 } else { 128 };
    for scene in ["nanosleep", "pause", "epoll", "sigtimedwait", "read"] {
        // With restart_syscall a sleep keeps its deadline.
        let call = if scene == "nanosleep" { restart_syscall.to_string() } else { "$call".into() };
        rig.guest.run(&format!(
            "hazard arm_hazards {scene}; await $target grep -q '^State:.S' /proc/$target/status
            read call rest </proc/$target/syscall; begin waits --heap -p $target; stop
            await $target grep -qv running /proc/$target/syscall; grep \"^{call} \" /proc/$target/syscall
            kill -USR1 $target; ends_well"
        ))?;
    }
    Ok("five kinds of wait go on, and a signal still ends each".into())
}

fn death(rig: &mut Rig) -> Result<String> {
    std::fs::copy(
        cross::build_tests("hiprofiler-heap-probe", rig.machine.arch)?,
        rig.guest.folder.join("probe-tests"),
    )?;
    let output = rig.guest.run("mv /share/probe-tests .; ./probe-tests --include-ignored")?;
    ensure!(output.contains("abandoned_in_the_middle_of_our_calls_goes_on_where_it_was ... ok"), output);
    Ok("a thread whose tracer dies restores itself".into())
}
