//! The checks of dynamic probes, system calls, stacks and containers. Some build machines have no kprobes or no runc.

use anyhow::{Result, ensure};

use super::Check;
use super::rig::{Rig, expect};

pub const CHECKS: &[Check] = &[
    ("probes-user", uprobes),
    ("probes-kernel", kprobes),
    ("syscalls", syscalls),
    ("stacks", stacks),
    ("containers", containers),
];

fn count(rig: &Rig, trace: &str, condition: &str) -> Result<u64> {
    rig.number(trace, &format!("count(*) FROM track_slices WHERE {condition}"))
}

fn uprobes(rig: &mut Rig) -> Result<String> {
    let probes = "--probe uprobe:requests:handle --probe usdt:requests:shop:request --probe-string 1 --probe-stacks";
    rig.guest.run(&format!("record uprobes {probes} -- requests serve 60"))?;
    rig.check_origin("uprobes", "calls-plugin")?;
    expect("calls", count(rig, "uprobes", "name = 'handle'")?, 60)?;
    expect("hits", count(rig, "uprobes", "name = 'shop:request' AND args LIKE '% arg1=-7'")?, 60)?;
    expect(
        "slow ones",
        count(rig, "uprobes", r#"dur >= 50000000 AND args = 'arg0=42 arg1="/search" result=-42'"#)?,
        1,
    )?;
    let stacks = rig.stacks("uprobes", "probe")?;
    expect("time under main", stacks.ending_in("main;serve;handle"), stacks.weight(|_| true))?;
    let output = rig.guest.run(
        "record tangled --probe uprobe:requests:descend --probe uprobe:requests:relay \
        --probe uprobe:requests:escape -- requests tangled",
    )?;
    expect("paired calls", count(rig, "tangled", "args LIKE '%result=%'")?, 18)?;
    ensure!(output.contains("lost 3 calls"), "three calls end in a longjmp: {output}");
    let release = rig.guest.run("uname -r")?;
    let swaps_events = release.starts_with("5.") || release.starts_with("6.1.");
    for mode in ["daemon", "leaderless"] {
        let runs = format!("sh -c 'for run in $(seq 8); do requests {mode}; done'");
        let output = rig.guest.run(&format!("record {mode} --probe uprobe:requests:tiny -- {runs}"))?;
        expect(&format!("later calls in a {mode} process"), count(rig, mode, "args NOT LIKE '%result=0'")?, 800)?;
        ensure!(!swaps_events || output.contains("can be without its probes"), "no loss is counted: {output}");
    }
    Ok("60 calls with arguments and stacks, USDT, recursion, a tail call, longjmp, daemons and first threads".into())
}

fn kprobes(rig: &mut Rig) -> Result<String> {
    let left = rig.guest.run(
        "(while :; do cat /proc/uptime; sleep 0.2; done) >/dev/null & other=$!
        record kprobes --probe kprobe:vfs_read --probe-stacks -- dd if=/dev/zero of=/dev/null bs=777 count=50 >/dev/null 2>&1
        kill $other; cat /sys/kernel/tracing/dynamic_events",
    )?;
    expect("definitions that are left", left.trim(), "")?;
    expect("reads", count(rig, "kprobes", "name = 'vfs_read' AND args LIKE '% arg2=777 %result=777'")?, 50)?;
    expect("other programs' reads", count(rig, "kprobes", "name = 'vfs_read' AND thread != 'dd'")?, 0)?;
    let stacks = rig.stacks("kprobes", "probe")?;
    ensure!(
        stacks.weight(|it| it.contains("ksys_read")) == stacks.weight(|_| true),
        "not all are under ksys_read: {:?}",
        stacks.0
    );
    Ok("50 calls of vfs_read with arguments, results and stacks".into())
}

fn syscalls(rig: &mut Rig) -> Result<String> {
    rig.guest.run("record syscalls --syscalls -- dd if=/dev/zero of=/dev/null bs=777 count=50")?;
    expect("reads", rig.number("syscalls", "sum(count) FROM histogram WHERE slice = 'read'")?, 50)?;
    ensure!(count(rig, "syscalls", "name = 'read' AND args LIKE '%=777 result=777'")? > 0, "no read has its size");
    Ok("50 reads, with their arguments and results".into())
}

fn stacks(rig: &mut Rig) -> Result<String> {
    let text = rig.guest.run(
        "mkfifo input; requests deadlock <>input >stuck.log & target=$!
        await $target grep -q stuck stuck.log; sleep 1
        hiprofiler stacks -p $target; echo x >input; wait $target; cat stuck.log",
    )?;
    // musl's jumps to the one with a time limit.
    let is_in_lock = |stack: &str| stack.contains("pthread_mutex_lock") || stack.contains("pthread_mutex_timedlock");
    let is_locking = |function: &str| text.split("\n\n").any(|it| is_in_lock(it) && it.contains(function));
    let is_right = is_locking(" transfer ") && is_locking(" audit ") && text.contains("6 threads, sleeping");
    ensure!(is_right && text.ends_with("stuck\nread x\ndone\n"), "the deadlock is shown as:\n{text}");
    Ok("two threads in pthread_mutex_lock, and the process goes on".into())
}

fn containers(rig: &mut Rig) -> Result<String> {
    rig.guest.run(
        r#"mount -t cgroup2 none /sys/fs/cgroup; ln -sf /proc/self/fd /dev/fd
        for pair in shop:a bank:b; do
            name=${pair%:*}; mkdir -p $name/root; mount -t tmpfs none $name/root; cp /bin/$name $name/root/app; mkfifo $name/input
            cat >$name/config.json <<END
{"ociVersion": "1.0.2", "root": {"path": "root"}, "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"}],
 "process": {"args": ["/app", "serve", "50"], "env": ["HOLD=1"], "cwd": "/"},
 "linux": {"cgroupsPath": "/both/$(printf ${pair#*:}%063d 0)", "namespaces": [{"type": "pid"}, {"type": "mount"}]}}
END
            runc run --no-pivot --bundle $name $name <>$name/input >$name/log 2>&1 & runs="$runs $!"
            await $! grep -q ready $name/log || { cat $name/log; exit 1; }
        done
        begin containers --cgroup /both -g -e cpu-clock --probe uprobe:/app:handle
        echo >shop/input; echo >bank/input; wait $runs; stop"#,
    )?;
    for (id, slow, own, other) in
        [("a00", 42, "rebuild_index", "compact_store"), ("b00", 7, "compact_store", "rebuild_index")]
    {
        let inside = format!("pid IN (SELECT pid FROM process_detail WHERE own_pid = 1 AND container LIKE '{id}%')");
        expect("calls", count(rig, "containers", &inside)?, 50)?;
        expect(
            "slow ones",
            count(rig, "containers", &format!("{inside} AND dur >= 50000000 AND args LIKE 'arg0={slow} %'"))?,
            1,
        )?;
        let report =
            super::output_of(&mut rig.hiprofiler(&["report", "containers.htrace", "--children", "--container", id]))?;
        ensure!(report.contains(own) && !report.contains(other), "container {id} has:\n{report}");
    }
    Ok("two of runc's, each with pid 1 and its own /app, in probes and in samples".into())
}
