//! `hiprofiler export`, read back by other people's readers.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use super::{FRAMES, Htrace, Input, plugin_with_tracks, rows, switch, text_trace};
use crate::support::{CommandExt, Site, assert_contains, repository, require, require_program, workload};

pub fn has_perfetto() -> bool {
    let imported =
        Command::new("python3").args(["-c", "import perfetto.protos.perfetto.trace.perfetto_trace_pb2"]).output();
    imported.is_ok_and(|imported| imported.status.success())
}

/// What Perfetto's own protos find in the export, as sorted lines.
fn in_perfetto(site: &Site, trace: &Path, range: &[&str]) -> Vec<String> {
    site.hiprofiler(&["export", "--format", "perfetto", "-o", "out/trace.pftrace"]).arg(trace).args(range).run().ok();
    let read =
        site.command("python3").arg(repository("tests/e2e/analyzer/read_perfetto.py")).arg("out/trace.pftrace").run();
    sorted(read.ok().stdout.lines().map(String::from).collect())
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

/// Asserts that the export holds what the tables do, and returns how many things that is.
#[track_caller]
pub fn assert_perfetto_agrees(site: &Site, trace: &Path) -> usize {
    let sql = "
        SELECT 'switch', ts, cpu, next_pid, NULL, NULL FROM ftrace_sched_switch
        UNION ALL SELECT 'slice', ts, dur, name, iif(is_async, 'process ' || pid, 'thread ' || tid), iif(is_async, 0, depth) FROM slices
        UNION ALL SELECT 'slice', ts, dur, name, 'process ' || pid, 0 FROM track_slices
        UNION ALL SELECT 'counter', ts, k.name, value * 1.0, ifnull('process ' || pid, k.source), NULL
                  FROM counters JOIN track k ON k.id = track_id
        UNION ALL SELECT 'thread', tid, pid, name, NULL, NULL FROM thread WHERE tid > 0";
    let has_switches = !rows(site, trace, "SELECT 1 FROM sched_slice LIMIT 1").is_empty();
    let sql = if has_switches { sql } else { sql.split_once("UNION ALL").unwrap().1 };
    let expected = sorted(rows(site, trace, sql));
    let mut found = in_perfetto(site, trace, &[]);
    found.retain(|line| !line.contains("|Lost data|") && !line.starts_with("overflow|"));
    assert_eq!(found.iter().zip(&expected).find(|(found, expected)| found != expected), None);
    assert_eq!(found.len(), expected.len());
    found.len()
}

#[test]
fn perfetto_holds_the_same_switches_slices_counters_and_names() {
    require!(has_perfetto(), "the Python package perfetto");
    let same_moment =
        "1600 0 a-5 B|5|outer\n 1600 0 a-5 B|5|first\n 1600 0 a-5 E|5\n 1600 0 a-5 I|5|second\n 1600 0 a-5 E|5";
    let kernel = Input::new(text_trace(&format!("{FRAMES}{same_moment}")));
    assert_eq!(assert_perfetto_agrees(&kernel.0, Path::new("trace")), 30);
    assert_eq!(assert_perfetto_agrees(&plugin_with_tracks().input().0, Path::new("trace")), 8);
}

#[test]
fn a_range_in_perfetto_begins_with_what_was_running_and_cuts_slices() {
    require!(has_perfetto(), "the Python package perfetto");
    let input = Input::new(text_trace(FRAMES));
    let found = in_perfetto(&input.0, Path::new("trace"), &["--from", "0.31", "--to", "0.32"]);
    let expected = [
        "counter|1310000000|H:Dirty|3.0|process 10|null",
        "slice|1310000000|10000000|Load|process 10|0",
        "slice|1310000000|10000000|OnVsyncEvent now:4|thread 10|0",
        "switch|1310000000|0|20|null|null",
        "switch|1310000000|1|11|null|null",
    ];
    assert_eq!(found[..5], expected);
}

#[test]
fn perfetto_gets_system_calls_and_the_log_and_systrace_says_what_it_leaves_out() {
    require!(has_perfetto(), "the Python package perfetto");
    let calls = [
        (1, 7, "sys_enter_format { id: 1 args: [2, 0, 18446744073709551615] }"),
        (2, 7, "sys_exit_format { id: 1 ret: 5 }"),
    ];
    let input = Htrace::new()
        .events("cpu: 0", &calls)
        .record("hilog-plugin", 3, "HilogInfo", "info { detail { level: 87 tag: 'disk' } context: 'slow' }")
        .record("hiprofiler.receipt", 4, "hiprofiler.v1.Receipt", "is_final: true architecture: 'aarch64'")
        .input();
    let logged = &input.rows("SELECT ts FROM log")[0];
    let expected = [
        "enter|aarch64|7|1|[2, 0, 18446744073709551615]|null",
        "exit|aarch64|7|1|5|null",
        &format!("log|{logged}|5|disk|slow|null"),
    ];
    assert_eq!(in_perfetto(&input.0, Path::new("trace"), &[])[..3], expected);

    let systrace = input.run("export", &["--format", "systrace", "-o", "-"]).ok();
    assert_contains(&systrace.stdout, "sys_enter: NR 1 (2, 0, ffffffffffffffff)\n");
    assert_contains(&systrace.stderr, "no place for the trace's log");
}

#[test]
fn perfetto_is_told_what_was_lost_and_when() {
    require!(has_perfetto(), "the Python package perfetto");
    let [before, after] = ["0 1 a-1 switch S b-2", "2000 1 c-3 switch S a-1"].map(text_trace);
    let input = Input::new(format!("{before}CPU:1 [LOST 900 EVENTS]\n{after}"));
    let found = in_perfetto(&input.0, Path::new("trace"), &[]).join("\n");
    assert_contains(&found, "overflow|1|");
    assert_contains(&found, "slice|0|2000000000|text on CPU 1: the kernel's buffer overflowed|Lost data|0");
    assert!(found.lines().any(|line| line.starts_with("instant|") && line.contains("900 events")), "{found}");
}

#[test]
fn a_heap_in_perfetto_has_its_stacks_and_its_size() {
    require!(has_perfetto(), "the Python package perfetto");
    let site = Site::new();
    let trace = site.record(&["--heap", "--", workload("churn").to_str().unwrap(), "10"]).finish();
    let mapped = |line: &String| line.starts_with("counter|") && line.contains("|Mapped|1048576.0|process ");
    assert!(in_perfetto(&site, &trace.path, &[]).iter().any(mapped));
    let reader = repository("tests/e2e/profiles/read_perfetto_samples.py");
    let stacks = site.command("python3").arg(reader).arg("out/trace.pftrace").run().ok().stdout;
    assert_contains(&stacks, ";main;leak_malloc 819200 100 819200 100\n");
    assert_contains(&stacks, ";pair 205 10 0 0\n");
}

#[test]
fn systrace_imports_to_the_same_tables() {
    let sql = "SELECT ts, dur, state, thread FROM states UNION ALL SELECT ts, dur, name, tid FROM slices
        UNION ALL SELECT ts, by_irq, waker, tid FROM wakeups UNION ALL SELECT ts, dur, name, value FROM counters
        UNION ALL SELECT ts, dur, name, cat FROM irq UNION ALL SELECT start_ts, tid, name, pid FROM thread";
    let binary = Htrace::new().events(
        "cpu: 2",
        &[
            (1, 7, "task_newtask_format { pid: 8 comm: 't8' clone_flags: 65536 }"),
            (2, 7, &switch(7, 130, 8)),
            (3, 8, "softirq_entry_format { vec: 1 }"),
            (4, 8, "softirq_exit_format { vec: 1 }"),
            (5, 8, "cpu_frequency_limits_format { min_freq: 3 max_freq: 4 }"),
            (6, 8, "binder_transaction_format { debug_id: 5 flags: 17 }"),
            (7, 8, "sched_wakeup_format { pid: 7 }"),
            (8, 8, "print_format { buf: 'B|7|H:draw|I62\\n' }"),
        ],
    );
    for input in [Input::new(text_trace(FRAMES)), binary.input()] {
        input.run("export", &["--format", "systrace", "-o", "again"]).ok();
        assert_eq!(rows(&input.0, Path::new("again"), sql), input.rows(sql));
    }
}

#[test]
fn systrace_has_the_tracks_of_plugins_and_reopens_slices_at_the_start_of_a_range() {
    let plugin = plugin_with_tracks().input().run("export", &["--format", "systrace", "-o", "-"]).ok().stdout;
    for part in [
        "1.100000: tracing_mark_write: S|7|/a|0\n",
        "1.300000: tracing_mark_write: F|7|/a|0\n",
        "C|0|sda written|1000\n",
    ] {
        assert_contains(&plugin, part);
    }
    let input = Input::new(text_trace(FRAMES));
    input.run("export", &["--format", "systrace", "-o", "part", "--from", "0.31", "--to", "0.35"]).ok();
    let slices = rows(&input.0, Path::new("part"), "SELECT ms(ts), ms(dur), name FROM slices");
    assert_eq!(slices, ["1310|null|Load", "1310|32|OnVsyncEvent now:4"]);
}

#[test]
fn the_manuals_python_script_reads_the_sqlite_export() {
    require_program!("python3");
    let manual = fs::read_to_string(repository("docs/analyzer.md")).unwrap();
    let script = manual.split("```python\n").nth(1).unwrap().split("```").next().unwrap();
    let input = Input::new(text_trace(FRAMES));
    let run = |range: &[&str]| {
        input.command("export", &["--format", "sqlite", "-o", "trace.db"]).args(range).run().ok();
        input.0.command("python3").args(["-", "trace.db"]).input(script).run().ok().stdout
    };
    assert_eq!(run(&[]), "   600.0 ms  decoder (11)\n   378.0 ms  ui (10)\n    40.0 ms  hog (20)\n");
    assert!(!run(&["--from", "0.4"]).contains("hog"));
}

#[test]
fn the_sqlite_export_has_every_row_of_every_table_and_view() {
    require_program!("python3");
    let script = "import sqlite3\nfor row in sqlite3.connect('trace.db').execute(input()): print(*row, sep='|')";
    for input in [Input::new(text_trace(FRAMES)), plugin_with_tracks().input()] {
        input.run("export", &["--format", "sqlite", "-o", "trace.db"]).ok();
        let tables = input.rows("SELECT t.name, group_concat('quote(\"' || c.name || '\")', ' || ') FROM sqlite_schema t, pragma_table_info(t.name) c GROUP BY 1");
        let selects = tables
            .iter()
            .map(|table| table.split_once('|').unwrap())
            .map(|(name, row)| format!("SELECT '{name}', {row} FROM {name}"));
        let sql = selects.collect::<Vec<_>>().join(" UNION ALL ");
        let exported = input.0.command("python3").args(["-c", script]).input(&sql).run().ok().stdout;
        assert_eq!(sorted(exported.lines().map(String::from).collect()), sorted(input.rows(&sql)));
    }
}

#[test]
fn an_export_that_cannot_be_made_destroys_nothing() {
    let input = Input::new(text_trace(FRAMES));
    fs::write(input.0.path("old"), "kept").unwrap();
    input.run("export", &["--format", "sqlite", "-o", "./trace"]).fails_with("is the trace itself");
    input.run("export", &["--format", "sqlite", "-o", "old", "--from", "9"]).fails_with("outside the trace");
    input.run("export", &["--format", "sqlite", "-o", "-"]).fails_with("needs an ordinary file");
    input.run("export", &["--format", "systrace", "-o", "old/new"]).fails_with("cannot write old/new");
    assert_eq!(fs::read_to_string(input.0.path("old")).unwrap(), "kept");
}

#[test]
fn an_export_is_private_and_adds_to_a_redirected_output() {
    let input = Input::new(text_trace(FRAMES));
    for format in ["sqlite", "systrace"] {
        input.run("export", &["--format", format, "-o", format]).ok();
        assert_eq!(input.0.path(format).metadata().unwrap().mode() & 0o777, 0o600);
    }
    let script = "echo kept > log; \"$0\" export trace --format systrace -o /dev/stdout >> log";
    input.0.command("sh").args(["-c", script]).arg(input.0.program("hiprofiler")).run().ok();
    let read = |name| fs::read_to_string(input.0.path(name)).unwrap();
    assert_eq!(read("log"), format!("kept\n{}", read("systrace")));
}
