//! Unwinders as plugins.

use super::*;

const TOY: &str = "plugins-wasm/examples/toy-unwinder";

/// With these more symbols.
fn toy(site: &Site, symbols: &str) -> Running {
    build(
        site,
        &format!("echo '{symbols}' >more.c; cc -O2 -rdynamic {}/toy.c more.c -o toy", repository(TOY).display()),
    );
    site.command("./toy").start()
}

#[test]
fn a_strangers_unwinder_gives_its_interpreters_frames_within_its_grant() {
    require_root!();
    let site = Site::new();
    let toy = toy(&site, "");
    site.install(&built_plugin(TOY), &[]);
    assert_contains(&record_running(&site, &toy, 1000).stderr, "toy-unwinder");
    let folded = Folded::of(&site, &[]);
    folded.expect(&[";main;", ";cook;chop;"], 65.0..=85.0);
    folded.expect(&[";main;", ";cook;stir;"], 15.0..=35.0);

    for narrowing in [["--processes", "name:other"], ["--deny", "memory"]] {
        site.install(&built_plugin(TOY), &narrowing);
        record_running(&site, &toy, 200);
        Folded::of(&site, &[]).expect(&[";cook;"], 0.0..=0.0);
    }
    site.hiprofiler(&["record", "--plugin", "toy-unwinder", "--duration", "1"]).run().fails_with("is an unwinder");
}

#[test]
fn an_unwinder_that_misbehaves_is_stopped_and_costs_no_sample() {
    require_root!();
    let site = Site::new();
    site.install(&built_plugin("tests/plugins/bad-unwinder"), &[]);
    for (order, failure) in [
        ("loop", "more than its limit of 500 ms"),
        ("trap", "as ordered"),
        ("pry", "the memory of process 1"),
        ("probe", "may only read memory"),
        ("invent", "do not fit"),
    ] {
        record_running(&site, &toy(&site, &format!("int make_it_{order};")), 400);
        let trace = Trace::open(&site.path("trace.hiprof"));
        assert_contains(&trace.plugin("bad-unwinder").failure, failure);
        let samples = crate::analyzer::rows(&site, "trace.hiprof".as_ref(), "SELECT count(*) FROM stack_sample")[0]
            .parse::<u64>()
            .unwrap();
        let marked: u64 = trace.plugin("bad-unwinder").losses.iter().map(|it| it.count).sum();
        assert!(
            trace.plugin("hiperf-plugin").losses.is_empty() && samples > 150 && marked == samples,
            "{order}: {marked} of {samples}"
        );
        Folded::of(&site, &[]).expect(&[";[truncated];_start;", ";main;"], 100.0..=100.0);
    }
    let unknown = record_running(&site, &toy(&site, ""), 200);
    assert_eq!(
        unknown.stderr.matches("toy gets only native stacks: it is of version 0").count(),
        1,
        "{}",
        unknown.stderr
    );
    let report = site.hiprofiler(&["report", "trace.hiprof"]).run().ok().stdout;
    assert_contains(&report, "toy gets only native stacks: it is of version 0");
    Folded::of(&site, &[]).expect(&["[truncated]"], 0.0..=0.0);
}

#[test]
fn a_removed_unwinder_comes_back_by_upload_to_a_running_daemon() {
    require_root!();
    require_program!("python3");
    let site = Site::with_unwinders();
    let (_daemon, script) = (site.daemon(&[]), repository("tests/workloads/split.py"));
    let python = started(site.command("python3").arg(script).arg("1000"));
    site.hiprofiler(&["plugin", "remove", "cpython-unwinder"]).run().ok();
    record_running(&site, &python, 200);
    Folded::of(&site, &[]).expect(&[";spin;"], 0.0..=0.0);
    assert_contains(
        &site.install(&repository("plugins-wasm/dist/cpython-unwinder.wasm"), &[]).stdout,
        "READ ALL THE MEMORY",
    );
    record_running(&site, &python, 200);
    Folded::of(&site, &[]).expect(&[";split;", ";spin;"], 90.0..=100.0);
}

#[test]
fn unwinders_replay_from_cassettes_and_survive_random_memory() {
    require_root!();
    require_program!("python3");
    require_program!("node");
    require_program!("javac");
    let site = Site::new();
    build(&site, "javac --release 17 -d . $W/Split.java; cp $W/split.js $W/split.py .");
    for (name, command) in
        [("cpython", "python3 split.py 1000"), ("v8", "node split.js 1000"), ("hotspot", "java Split 1000 20000")]
    {
        let process = started(site.command("sh").args(["-c", &format!("exec {command}")]));
        let test = |options: &[&str]| {
            site.hiprofiler(&["plugin", "test", &format!("{name}-unwinder")]).args(options).run().ok()
        };
        let live = test(&["-p", &process.pid().to_string(), "--duration", "0.5", "--record", "cassette"]);
        drop(process);
        assert_contains(&live.stdout, "spin\"");
        assert_eq!(test(&["--replay", "cassette"]).stdout, live.stdout);
        assert_contains(&test(&["--replay", "cassette", "--scramble", "1"]).stderr, "It survived");
    }
}
