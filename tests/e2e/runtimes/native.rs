//! Native stacks that a copy of 64 KiB, or unwind tables alone, would lose.

use super::*;

/// Most stacks must be whole with these parts, and none may have the wrong one of two callers.
#[track_caller]
fn check(site: &Site, mode: &str, outer: &str, inner: &str) {
    eprintln!("{mode}");
    record_running(site, &started(site.command("./app").args(["endless", mode])), 1500);
    let folded = Folded::of(site, &[]);
    for (caller, other) in [("left", "right"), ("right", "left")] {
        folded.expect(&[outer, &format!(";take_turns;{caller};"), inner, &format!(";for_{caller};")], 30.0..=60.0);
        folded.expect(&[&format!(";{caller};"), &format!(";for_{other};")], 0.0..=0.0);
    }
    let is_honest = |(stack, _): &(String, u64)| {
        stack.contains("[truncated]") || !stack.contains(";for_") || stack.contains(";take_turns;")
    };
    assert!(folded.0.iter().all(is_honest));
}

#[test]
fn frames_beyond_the_kernels_copy_are_those_of_the_sample_and_not_of_a_later_moment() {
    require_root!();
    let site = Site::new();
    build(&site, "cc -O2 -g $W/hard_stacks.c -o app");
    check(&site, "array", ";_start;", ";with_array;");
    check(&site, "signal-stack", ";_start;", ";handler;");
    check(&site, "deep", ";_start;", &format!(";deep;{}for_", "recurse;".repeat(801)));
}

#[test]
fn a_fiber_is_whole_and_moved_code_has_its_names() {
    require_root!();
    let site = Site::new();
    build(&site, "cc -O2 -g $W/hard_stacks.c -o app");
    check(&site, "fiber", ";in_fiber;", ";plain;");
    Folded::of(&site, &[]).expect(&["[truncated]"], 0.0..=1.0);
    check(&site, "moved", ";_start;", ";padded;");
}

#[test]
fn musl_is_crossed_with_no_unwind_tables_and_no_caller_is_dropped() {
    require_root!();
    require_program!("musl-gcc");
    let site = Site::new();
    build(&site, "musl-gcc -O2 -g $W/hard_stacks.c -o app");
    for (mode, outer, inner) in [
        ("thread", ";libc.so", ";plain;"),
        ("signal", ";main;", ";signalled;raise;"),
        ("sorting", ";main;", ";sorting;qsort"),
    ] {
        check(&site, mode, outer, inner);
        Folded::of(&site, &[]).expect(&["[truncated]"], 0.0..=5.0);
    }
}

#[test]
fn the_command_fetches_names_from_debuginfod() {
    require_root!();
    require_program!("python3");
    let site = Site::new();
    build(
        &site,
        "cc -O2 -g -Wl,--build-id=0xfeed0123 $W/chain.c -o app; mkdir -p served/buildid/feed0123; objcopy --only-keep-debug app served/buildid/feed0123/debuginfo; strip app",
    );
    let mut server =
        site.command("python3").args(["-um", "http.server", "--bind", "127.0.0.1", "-d", "served", "0"]).start();
    server.wait_for_text("/) ...");
    let url = server.stdout().split(['(', ')']).nth(1).unwrap().to_owned();
    site.hiprofiler(&RECORD).arg("./app").run().ok();
    let report = |urls: &str| {
        site.hiprofiler(&["report", "trace.hiprof", "--children"])
            .env("DEBUGINFOD_URLS", urls)
            .env("NO_PROXY", "*")
            .run()
            .ok()
    };
    assert!(!report("").stdout.contains("middle"));
    assert_contains(&report(&url).stdout, "middle");
    drop(server);
    assert_contains(&report(&url).stdout, "middle");
    std::fs::remove_dir_all(site.home().join("cache/debuginfod")).unwrap();
    assert_contains(&report(&url).stderr, "cannot fetch the debuginfo of");
}
