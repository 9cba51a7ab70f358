//! `record --syscalls` and `--io`, and the stretches between waits.

use super::*;

#[test]
fn system_calls_and_disk_requests_are_counted_and_the_slow_ones_have_their_file_and_stack() {
    require_root!();
    let (site, folder) = (site(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let file = folder.path().canonicalize().unwrap().join("log");
    let output = hiprofiler(&site, "record --syscalls --io -- ./app disk").arg(&file).run().ok();
    assert_contains(&output.stderr, "nothing lost");
    let calls = latency(&site, "syscall time");
    assert_eq!(["pwrite64", "fdatasync"].map(|name| number(&entry(&calls["rows"], "name", name)["count"])), [20, 20]);
    assert_eq!(entries(&calls["rows"]).last().unwrap()["name"], "clock_nanosleep");
    let flush = slowest_of(&calls, "fdatasync");
    assert_eq!(flush["arguments"], format!("fd=3 result=0 file={file:?}"));
    assert_contains(&path(&flush["stack"]), "fdatasync<flush_log<");

    hiprofiler(&site, "record --io --slower-than 0 -- ./app disk").arg(&file).run().ok();
    let sql = "SELECT count(*), process FROM track_slices WHERE name LIKE '% write' AND args LIKE 'bytes=65536 %'";
    assert_eq!(rows(&site, sql), ["20|app"]);
}

#[test]
#[ignore = "another test could keep a short stretch off the CPU for longer than the long one takes"]
fn the_longest_stretch_between_waits_is_found_and_named_from_any_recording_with_stacks() {
    require_root!();
    let site = site();
    for (flags, section, stack) in [
        ("--syscalls", "busy time", "stack"),
        ("--trace-offcpu", "sampled busy time", "sampled_stack"),
        ("-g --sched", "sampled busy time", "sampled_stack"),
    ] {
        run(&site, &format!("record {flags} -- ./app serve 100"));
        let slowest = &latency(&site, section)["slowest"][0];
        assert!((45_000_000..70_000_000).contains(&number(&slowest["dur_ns"])), "{flags}: {slowest}");
        assert_contains(&path(&slowest[stack]), "rebuild_index<handle<serve");
    }
    assert!(number(&entry(&latency(&site, "waits for a CPU")["rows"], "name", "app")["count"]) >= 100);
}

#[test]
fn counts_hold_under_a_filter_are_marked_in_a_range_and_include_a_call_that_never_ends() {
    require_root!();
    let site = site();
    std::fs::copy(site.path("app"), site.path("other")).unwrap();
    hiprofiler(&site, "record --syscalls -- sh -c")
        .arg("./app syscalls 500; ./other syscalls 300; sleep 0.2")
        .run()
        .ok();
    let getppid = |filter: &str| {
        let sections = report(&site, &format!("--latency {filter}"))["latency"]["sections"].take();
        let row = entry(&entry(&sections, "name", "syscall time")["rows"], "name", "getppid");
        (number(&row["count"]), row["is_count_exact"] == true)
    };
    assert_eq!(
        ["--comms app", "--comms other", "--comms app --from 0.0001"].map(getppid),
        [(500, true), (300, true), (500, false)]
    );

    let mut stuck = held(&mut site.command("./app"), "deadlock");
    let record = begin(&site, &format!("--syscalls -p {}", stuck.0.pid()));
    std::io::Write::write_all(stuck.0.child.stdin.as_mut().unwrap(), b"x").unwrap();
    stuck.0.wait_for_text("stuck");
    wait_until("the deadlock", || {
        run(&site, &format!("stacks -p {}", stuck.0.pid())).stdout.matches("pthread_mutex_lock  (").count() == 2
    });
    end(record);
    let calls = latency(&site, "syscall time");
    assert_eq!(entry(&calls["rows"], "name", "futex, until the end")["count"], 2);
    assert_contains(&path(&slowest_of(&calls, "futex, until the end")["stack"]), "pthread_mutex_lock<");
}
