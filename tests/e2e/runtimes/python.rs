//! What is particular to CPython.

use std::collections::BTreeSet;

use super::*;

fn running(site: &Site, python: &std::path::Path, mode: &str) -> Running {
    started(site.command(python).arg(repository("tests/workloads/split.py")).args(["1000", mode]))
}

#[test]
fn c_between_python_frames_threads_and_coroutines_are_in_their_places() {
    require_root!();
    require_program!("python3");
    let site = Site::with_unwinders();
    let cases: [(&str, &[&str]); 3] = [
        ("through-c", &[";main;", ";through_c;", "qsort", ";compare;", ";spin;"]),
        ("threads", &[";start_thread;", "_bootstrap;", "run;", ";split;", ";spin;"]),
        ("coroutines", &[";coroutines;", "run_forever;", ";größer;", ";split;", ";spin;"]),
    ];
    for (python, (mode, stack)) in versions_of("python3").iter().flat_map(|it| cases.map(|case| (it, case))) {
        eprintln!("{python:?}");
        record_running(&site, &running(&site, python, mode), 600);
        Folded::of(&site, &[]).expect(stack, 65.0..=100.0);
    }
}

#[test]
fn a_stack_with_too_many_frames_keeps_its_innermost_and_the_report_says_why() {
    require_root!();
    require_program!("python3");
    let site = Site::with_unwinders();
    for python in versions_of("python3") {
        record_running(&site, &running(&site, &python, "deep"), 400);
        Folded::of(&site, &[]).expect(&["[truncated]", ";deep;", ";split;", ";spin;"], 60.0..=100.0);
    }
    assert_contains(&site.hiprofiler(&["report", "trace.hiprof"]).run().ok().stdout, "more than 250 Python frames");
}

#[test]
fn sleeps_probes_and_the_stacks_command_have_python_frames() {
    require_root!();
    require_program!("python3");
    let site = Site::with_unwinders();
    let sleeper = running(&site, "python3".as_ref(), "sleep");
    let record = |options: &[&str]| {
        site.hiprofiler(&["record", "-o", "trace.hiprof", "--duration", "1", "-p", &sleeper.pid().to_string()])
            .args(options)
            .run()
            .ok()
    };
    record(&["-g", "-e", "cpu-clock", "--trace-offcpu"]);
    let folded = Folded::of(&site, &["--weight", "off-cpu"]);
    [";nap;", ";doze;"].iter().for_each(|name| folded.expect(&[";main;", ";sleep;", name], 25.0..=75.0));
    record(&["--probe", "uprobe:libc:*nanosleep", "--probe", "uprobe:libc:select", "--probe-stacks"]);
    Folded::of(&site, &[]).expect(&[";main;", ";sleep;", ";nap;"], 25.0..=75.0);

    let script = "import threading, time\ndef first(): time.sleep(1000)\ndef second(): time.sleep(1000)\n\
                  for it in first, second: threading.Thread(target=it, daemon=True).start()\nprint('ready', flush=True)\nfirst()";
    for python in versions_of("python3") {
        let idle = started(site.command(&python).args(["-c", script]));
        let stacks = site.hiprofiler(&["stacks", "-p", &idle.pid().to_string()]).run().ok().stdout;
        let counts = ["first  (<string>:2)", "second  (<string>:3)", "<module>  (<string>:6)"]
            .map(|it| stacks.matches(it).count());
        assert_eq!(counts, [2, 1, 1], "{python:?}: {stacks}");
    }
}

#[test]
fn a_function_whose_place_was_reused_is_never_shown_under_a_wrong_name() {
    require_root!();
    require_program!("python3");
    let site = Site::with_unwinders();
    // Each is compiled anew, at the address of the last, and says by its callee which it is.
    let script = "def for_left():\n for _ in range(20000): pass\ndef for_right():\n for _ in range(20000): pass\nprint('ready', flush=True)\n\
                  while True:\n for it in 'left', 'right': exec(f'def in_{it}(): for_{it}()\\nin_{it}()\\ndel in_{it}')";
    let finished = record_running(&site, &started(site.command("python3").args(["-c", script])), 2000);
    let folded = Folded::of(&site, &[]);
    [[";in_left;", ";for_right;"], [";in_right;", ";for_left;"]]
        .iter()
        .for_each(|wrong| folded.expect(wrong, 0.0..=0.0));
    assert!(folded.percent(&[";for_"]) > 50.0 || finished.stderr.contains("the program changed its runtime's frames"));
}

#[test]
fn functions_and_lines_agree_with_py_spy() {
    require_root!();
    require_program!("python3");
    require_program!("py-spy");
    let site = Site::with_unwinders();
    for python in versions_of("python3") {
        let process = running(&site, &python, "split");
        record_running(&site, &process, 500);
        let sql = "SELECT function || ' (split.py:' || line || ')' FROM stack_sample JOIN stacks USING (stack_id) \
                   WHERE source_file LIKE '%/split.py' GROUP BY 1 HAVING count(*) > 9";
        let ours = BTreeSet::from_iter(crate::analyzer::rows(&site, "trace.hiprof".as_ref(), sql));
        site.command("py-spy")
            .args(["record", "-f", "raw", "-o", "spy.txt", "-d", "2", "-r", "200", "-p", &process.pid().to_string()])
            .run()
            .ok();
        let spied = std::fs::read_to_string(site.path("spy.txt")).unwrap();
        let theirs = BTreeSet::from_iter(
            spied.lines().flat_map(|line| line.rsplit_once(' ').unwrap().0.split(';')).map(String::from),
        );
        assert!(ours.len() >= 9 && ours.is_subset(&theirs), "{python:?}: {ours:?} and {theirs:?}");
    }
}

#[test]
fn a_child_that_ends_before_it_is_read_is_marked() {
    require_root!();
    require_program!("python3");
    let site = Site::with_unwinders();
    let script =
        "import os\nfor _ in range(100):\n if not os.fork():\n  for _ in range(50000): pass\n  os._exit(0)\n os.wait()";
    site.hiprofiler(&RECORD).args(["python3", "-c", script]).run().ok();
    let folded = Folded::of(&site, &[]);
    let is_bare = |stack: &str| {
        stack.contains("_PyEval_EvalFrameDefault;") && !stack.contains("<module>") && !stack.contains("[truncated]")
    };
    let bare: u64 = folded.0.iter().filter(|it| is_bare(&it.0)).map(|it| it.1).sum();
    assert!(50 * bare <= folded.0.iter().map(|it| it.1).sum(), "{:#?}", &folded.0[..3]);
}

#[test]
fn a_process_in_its_own_namespaces_has_python_frames() {
    require_root!();
    require_program!("python3");
    let (site, script) = (Site::with_unwinders(), repository("tests/workloads/split.py"));
    let outer = started(
        site.command("unshare")
            .args(["--pid", "--fork", "--kill-child", "--mount-proc", "python3"])
            .arg(script)
            .arg("1000"),
    );
    site.hiprofiler(&RECORD).args(["--duration", "1", "-p", &outer.children()[0].to_string()]).run().ok();
    Folded::of(&site, &[]).expect(&[";main;", ";split;", ";spin;"], 90.0..=100.0);
}
