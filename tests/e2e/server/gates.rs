//! `diff --fail-over` and `stat -r`.

use super::*;

#[test]
fn a_gate_fails_only_for_growth_over_its_limit_and_beyond_chance() {
    require_root!();
    let site = site();
    // One sample for each system call, besides up to some hundreds at the start.
    for (name, calls) in [("before", 2000), ("slower", 2610), ("few", 100), ("chance", 140)] {
        run(&site, &format!("record -e raw_syscalls:sys_ent* -o {name} -- ./app syscalls {calls}"));
    }
    let gate = |arguments: &str| hiprofiler(&site, &format!("diff --top 1 {arguments}")).run();
    gate("before slower --fail-over 25").fails_with("of the first total, which is over 25%, most of all in ");
    for passing in ["before slower --fail-over 31%", "slower before --fail-over 0", "few chance --fail-over 5"] {
        gate(passing).ok();
    }
    gate("before slower --fail-over nan").fails_with("write a number");
}

#[test]
fn repeated_counts_give_their_mean_and_spread_and_end_at_a_failure() {
    require_root!();
    let site = site();
    // The runs sleep 100, 200 and 300 times.
    let script = "echo >> runs; exec ./app serve $(($(wc -l < runs) * 100))";
    hiprofiler(&site, "stat -r 3 -e sched:sched_process_exec,raw_syscalls:sys_enter --json -o counts -- sh -c")
        .arg(script)
        .run()
        .ok();
    let counts = std::fs::read_to_string(site.path("counts")).unwrap();
    let [execs, calls] = [0, 1].map(|line| serde_json::from_str::<Value>(counts.lines().nth(line).unwrap()).unwrap());
    assert_eq!((&execs["count"], &execs["runs"], &execs["deviation"]), (&3.into(), &3.into(), &0.0.into()));
    assert!((calls["deviation"].as_f64().unwrap() - 100.0).abs() < 5.0, "{calls}");
    let failed = hiprofiler(&site, "stat -r 3 -e task-clock -- ./app nonsense").run().fails_with("run 1 of 3 failed");
    assert_eq!(failed.status.code(), Some(2));
}
