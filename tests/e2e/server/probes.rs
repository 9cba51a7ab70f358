//! `record --probe`.

use super::*;

#[test]
#[ignore = "another test could keep a fast call off the CPU for longer than the slow one takes"]
fn every_call_is_counted_as_by_bpftrace_and_the_slowest_has_its_arguments() {
    require_root!();
    require_program!("bpftrace");
    let site = site();
    run(&site, "record --probe uprobe:./app:handle --probe-stacks --probe-string 1 -- ./app serve 300");
    let section = latency(&site, "probe time");
    let (row, slowest) = (&section["rows"][0], &section["slowest"][0]);
    assert_eq!((&row["name"], number(&row["count"]), &row["is_exact"]), (&"handle".into(), 300, &true.into()));
    assert!((1_000_000..2_000_000).contains(&number(&row["p50_ns"])) && number(&row["max_ns"]) >= 50_000_000, "{row}");
    assert_eq!(slowest["arguments"], r#"arg0=42 arg1="/search" result=-42"#);
    assert!(path(&slowest["stack"]).starts_with("handle<serve<main<"), "{slowest}");
    assert_contains(&run(&site, "report").stdout, r#"with     arg0=42 arg1="/search""#);
    assert_eq!(rows(&site, "SELECT median(dur) FROM track_slices").len(), 1);
    assert_eq!(
        rows(&site, "SELECT percentile(dur, 100) = max(dur), floor(log10(max(dur))) FROM track_slices"),
        ["1|7.0"]
    );

    let mut peer = site.command("unshare");
    peer.args(["-m", "bpftrace", "-e", "uprobe:./app:handle { @calls = count(); }", "-c", "./app serve 300"]);
    assert_contains(&peer.run().ok().stdout, "@calls: 300\n");

    run(&site, "record --probe uprobe:./app:h*dle --slower-than 40 -- ./app serve 300");
    assert_eq!(rows(&site, "SELECT substr(args, 1, 7) FROM track_slices"), ["arg0=42"]);
    assert_eq!(latency(&site, "probe time")["rows"][0]["count"], 300);
}

#[test]
fn recursion_and_tail_calls_pair_and_what_a_longjmp_leaves_is_counted() {
    require_root!();
    let site = site();
    let probes = "--probe uprobe:./app:descend --probe uprobe:./app:relay --probe uprobe:./app:escape";
    assert_contains(
        &run(&site, &format!("record {probes} -- ./app tangled")).stderr,
        "lost 3 calls: they never returned",
    );
    let descents = (0..10).map(|level| format!("descend|{}|arg0={} result={}", level + 1, 9 - level, 10 - level));
    let escapes = vec!["escape|0|arg0=0 result=5".to_owned(); 7];
    let expected = Vec::from_iter(["relay|0|arg0=9 result=10".into()].into_iter().chain(descents).chain(escapes));
    assert_eq!(rows(&site, "SELECT name, depth, args FROM track_slices ORDER BY ts"), expected);
}

#[test]
fn exceptions_are_still_caught_and_go_still_moves_its_stacks() {
    require_root!();
    require_program!("go");
    let site = Site::new();
    site.command("c++").args(["-O2", "-g", "-o", "throws"]).arg(repository("tests/workloads/throws.cpp")).run().ok();
    let output = run(&site, "record --probe uprobe:./throws:shop::price -- ./throws");
    assert_eq!(output.stdout, "caught 3\n");
    assert_contains(&output.stderr, "lost 3 calls");
    let expected = Vec::from_iter((3..10).map(|item| format!("shop::price|arg0={item} result=10{item}")));
    assert_eq!(rows(&site, "SELECT name, args FROM track_slices ORDER BY ts"), expected);

    site.command("go").args(["build", "-o", "grows"]).arg(repository("tests/workloads/grows.go")).run().ok();
    let output = run(&site, "record --probe uprobe:./grows:main.descend -- ./grows");
    assert_eq!(output.stdout, "800\n");
    assert_contains(&output.stderr, "nothing lost");
    // Every call has the sleep of the innermost inside it, and returns its argument.
    let sql = "SELECT count(*), min(dur) >= 1000000, sum(args LIKE 'arg0=200 %result=200') FROM track_slices";
    assert_eq!(rows(&site, sql), ["804|1|4"]);
}

#[test]
fn usdt_tracepoints_and_libraries_give_their_values_and_only_the_targets() {
    require_root!();
    let site = site();
    let [mut target, mut other] = [(); 2].map(|()| held(&mut site.command("./app"), "serve 20"));
    let probes =
        "--probe usdt:./app:shop:request --probe uprobe:libc:usleep --probe tracepoint:sched:sched_process_exit";
    let mut record = begin(&site, &format!("{probes} --probe-stacks -p {}", target.0.pid()));
    other.play();
    target.play();
    record.wait().ok();
    assert_eq!(rows(&site, "SELECT DISTINCT pid FROM track_slices"), [target.0.pid().to_string()]);
    // The program passes the probe by while its semaphore is zero.
    let expected = Vec::from_iter((0..20).map(|request| format!("arg0={request} arg1=-7")));
    assert_eq!(rows(&site, "SELECT args FROM track_slices WHERE name = 'shop:request' ORDER BY ts"), expected);
    assert_eq!(
        rows(&site, "SELECT count(*) FROM track_slices WHERE name = 'usleep' AND args LIKE 'arg0=200 %'"),
        ["20"]
    );
    let exit = entry(&latency(&site, "probe time")["slowest"], "name", "sched:sched_process_exit");
    assert_contains(exit["arguments"].as_str().unwrap(), &format!(r#"comm="app" pid={}"#, target.0.pid()));
    assert_contains(&path(&exit["stack"]), "exit");
}

#[test]
fn a_probe_over_its_budget_is_switched_off_and_the_receipt_says_so() {
    require_root!();
    let site = site();
    // With the probe left on, this would take a quarter of an hour.
    let output =
        run(&site, "record --probe uprobe:./app:tiny --probe-budget 100 --slower-than 1000 -- ./app hot 200000000");
    assert_contains(&output.stderr, "its budget is 100: probe less");
    assert_contains(&run(&site, "report").stdout, "1 probe: it fired too often, and was switched off");
}

#[test]
fn a_wrong_name_gets_the_nearest_and_the_command_is_not_run() {
    require_root!();
    let site = site();
    for (probe, message) in [
        ("uprobe:./app:handel", "did you mean `handle`"),
        ("uprobe:./ap:handle", &format!("did you mean `{}`", site.path("app").display())),
        ("usdt:./app:shop:reqest", "did you mean `shop:request`"),
        ("tracepoint:sched:sched_swich", "did you mean `sched:sched_switch`"),
        ("uretprobe:./app:handle", "write uprobe:./app:handle"),
    ] {
        let output = hiprofiler(&site, &format!("record --probe {probe} -- ./app serve 1")).run().fails_with(message);
        assert_eq!(output.stdout, "");
    }
    assert_eq!(run(&site, "list probes app *e*q*").stdout, "usdt:./app:shop:request\n");
    assert_eq!(run(&site, "list probes ./app re*").stdout, "uprobe:./app:rebuild_index\nuprobe:./app:relay\n");
    assert_eq!(run(&site, "list probes libc usleep").stdout, "uprobe:libc:usleep\n");
    hiprofiler(&site, "list probes ./app handel").run().fails_with("did you mean `handle`");
}

#[test]
fn probes_stay_in_a_process_that_outlives_its_parent_and_fit_a_function_that_begins_with_a_lock() {
    require_root!();
    let site = site();
    // Whether the kernel has swapped the events is a matter of chance.
    run(&site, "record --probe uprobe:app:tiny -- ./app daemon");
    assert_eq!(rows(&site, "SELECT count(*) FROM track_slices"), ["100"]);
    let script = "for run in 1 2 3 4 5 6 7 8; do ./app daemon & done; wait";
    hiprofiler(&site, "record --probe uprobe:./app:tiny -- sh -c").arg(script).run().ok();
    assert_eq!(rows(&site, "SELECT count(*), count(DISTINCT pid) FROM track_slices"), ["800|8"]);

    run(&site, "record --probe uprobe:./app:hold -- ./app tangled");
    assert_eq!(
        rows(
            &site,
            "SELECT name, command_line FROM (SELECT name, pid FROM track_slices) JOIN (SELECT pid, command_line FROM process_detail) USING (pid)"
        ),
        ["hold|./app tangled"]
    );
    hiprofiler(&site, "record --probe uprobe:./app:hold --probe uprobe:./app:ho* -- ./app tangled")
        .run()
        .fails_with("count twice");
}
