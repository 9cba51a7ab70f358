//! The roles that make a plugin's own fields names, log lines, histograms, stacks and allocations.

use serde_json::json;

use super::{Htrace, Input, MS, REAL_AT_BOOT};
use crate::support::assert_contains;

/// `<X>` in the source stands for the option that gives `ROLE_X`. Each record has its time in milliseconds.
fn plugin(source: &str, records: &[(u64, &str)]) -> Input {
    let source = source.replace('<', "[(hiprofiler.v1.role) = ROLE_").replace('>', "]");
    let add = |trace: Htrace, &(ms, text): &(u64, &str)| trace.record("own", ms, "Result", text);
    records.iter().fold(Htrace::new().schema("own", &source), add).input()
}

fn folded(input: &Input, arguments: &[&str]) -> String {
    input.run("export", &[&["--format=folded", "-o-"], arguments].concat()).ok().stdout
}

#[test]
fn names_reach_the_tables_of_threads_and_processes() {
    let source = "
        message Worker { int32 tid = 1 <TID>; string name = 2 <THREAD_NAME>; }
        message Result { int32 pid = 1 <PID>; string name = 2 <PROCESS_NAME>; repeated Worker workers = 3; }";
    let first = "pid: 7 name: 'server' workers { tid: 8 name: 'old' } workers { tid: 9 name: 'io' }";
    let input = plugin(source, &[(1, first), (2, "pid: 7 workers { tid: 8 name: 'new' } workers { tid: 9 }")]);
    input.expect(
        "SELECT tid, thread, pid, process FROM threads WHERE tid > 0 ORDER BY tid",
        &["7|server|7|server", "8|new|7|server", "9|io|7|server"],
    );
}

#[test]
fn lines_reach_the_log_with_a_level_in_any_spelling() {
    let source = "
        enum Gravity { GRAVITY_UNSPECIFIED = 0; GRAVITY_ERROR = 1; }
        message Line {
          string text = 1 <LOG_TEXT>; string tag = 2 <LOG_TAG>; string word = 3 <LOG_LEVEL>;
          optional Gravity level = 4 <LOG_LEVEL>; optional int32 priority = 5 <LOG_LEVEL>;
        }
        message Result { int32 pid = 1 <PID>; repeated Line lines = 2; }";
    let records = [
        (1, "pid: 7 lines { text: 'a' tag: 'db' word: 'warning' } lines { tag: 'no text' }"),
        (2, "lines { text: 'b' level: GRAVITY_ERROR }"),
        (3, "lines { text: 'c' priority: 2 }"),
        (4, "lines { text: 'd' }"),
    ];
    let input = plugin(source, &records);
    input.expect(
        "SELECT ms(ts), pid, level, tag, context FROM log",
        &["1|7|W|db|a", "2|0|E|own|b", "3|0|F|own|c", "4|0|I|own|d"],
    );
    input.expect("SELECT min(origints) FROM log", &[&(REAL_AT_BOOT + 1 + MS).to_string()]);
    assert_eq!(input.report(&[])["overview"]["log_errors"], json!(["b", "c"]));
}

#[test]
fn buckets_give_a_table_percentiles_and_tracks() {
    let source = "
        message Bucket { uint64 below = 1 <BOUND>; uint64 n = 2 [(hiprofiler.v1.histogram) = {name: 'wait', unit: 'us'}]; }
        message Result { string disk = 1 <KEY>; repeated Bucket buckets = 2; }";
    let first = "disk: 'sda' buckets { below: 8 n: 49 } buckets { below: 2 n: 50 } buckets { below: 64 n: 1 } buckets { below: 128 }";
    let input = plugin(source, &[(1, first), (2, "disk: 'sda' buckets { below: 8 n: 100 }")]);
    input.expect(
        "SELECT ms(ts), name, bound, count FROM histogram ORDER BY ts, bound",
        &["1|sda wait|2.0|50", "1|sda wait|8.0|49", "1|sda wait|64.0|1", "2|sda wait|8.0|100"],
    );
    input.expect(
        "SELECT ms(ts), name, value, unit FROM counters ORDER BY ts, name",
        &["1|sda wait p50|2.0|us", "1|sda wait p99|8.0|us", "2|sda wait p50|8.0|us", "2|sda wait p99|8.0|us"],
    );
    let all = &input.report(&[])["overview"]["histograms"][0];
    assert_eq!(json!([all["count"], all["p50"], all["p99"], all["max"]]), json!([200, 8.0, 8.0, 64.0]));
    let text = input.run("report", &[]).ok().stdout;
    assert_contains(&text.split_whitespace().collect::<Vec<_>>().join(" "), "200 8 us 8 us 64 us sda wait");
}

#[test]
fn running_totals_in_lists_count_their_growth() {
    let source = "message Result {
        repeated double bounds = 1 <BOUND>; repeated uint64 sizes = 2 [(hiprofiler.v1.histogram) = {cumulative: true}]; }";
    let readings =
        ["[9, 9, 0]", "[10, 12, 2]", "[0, 1, 0]", "[4, 1, 0]"].map(|it| format!("bounds: [0.5, 1] sizes: {it}"));
    let input = plugin(source, &Vec::from_iter((1..).zip(readings.iter().map(String::as_str))));
    input.expect(
        "SELECT ms(ts), min(bound, 99), count FROM histogram ORDER BY ts, bound",
        &["2|0.5|1", "2|1.0|3", "2|99|2", "4|0.5|4"],
    );
    assert_contains(&input.run("report", &[]).ok().stdout, "no bound");
}

#[test]
fn a_stack_with_weights_is_a_profile() {
    let source = "
        message Call { string name = 1 <FUNCTION>; string path = 2 <FILE>; uint32 line = 3 <LINE>; }
        message Query {
          int32 tid = 1 <TID>; repeated string names = 2 <STACK>; repeated Call calls = 3 <STACK>;
          uint64 rows = 4 [(hiprofiler.v1.weight) = {}]; uint64 ns = 5 [(hiprofiler.v1.weight) = {name: 'took', unit: 'ns'}];
        }
        message Worker { int32 tid = 1 <TID>; string name = 2 <THREAD_NAME>; }
        message Result { int32 pid = 1 <PID>; repeated Query queries = 2; repeated Worker workers = 3; }";
    let first = "pid: 7 queries { tid: 8 names: ['scan', 'main'] rows: 5 ns: 70 } workers { tid: 8 name: 'reader' }";
    let second = "pid: 7 queries { tid: 9 calls { name: 'sort' path: 'a.py' line: 3 } calls { name: 'main' } rows: 2 }
        queries { tid: 8 names: ['scan', 'main'] rows: 1 }";
    let input = plugin(source, &[(1, first), (2, second)]);
    assert_eq!(folded(&input, &["--weight=rows"]), "main;scan 6\nmain;sort 2\n");
    assert_eq!(folded(&input, &["--weight=rows", "--comms=reader"]), "main;scan 6\n");
    assert_eq!(folded(&input, &["--weight=took"]), "main;scan 70\n");
    input.expect("SELECT source_file, line FROM stack_frame WHERE function = 'sort'", &["a.py|3"]);
}

#[test]
fn blocks_are_matched_with_their_releases() {
    let source = "message Result {
        int32 pid = 1 <PID>; repeated string stack = 2 <STACK>;
        uint64 size = 3 <ALLOCATED_BYTES>; uint64 at = 4 <ADDRESS>; uint64 freed = 5 <RELEASED_ADDRESS>; }";
    let records = [
        (1, "pid: 7 stack: ['new', 'main'] size: 10 at: 16"),
        (2, "pid: 7 stack: ['new', 'main'] size: 20 at: 32"),
        (3, "pid: 7 stack: ['grow', 'main'] size: 40 at: 16 freed: 16"),
        (4, "pid: 7 freed: 32"),
        (5, "pid: 7 size: 1"),
    ];
    let input = plugin(source, &records);
    input.expect(
        "SELECT size, lifetime / 1000000 FROM allocation WHERE kind = 'allocate' AND end_ts IS NOT NULL ORDER BY ts",
        &["10|2", "20|2"],
    );
    assert_eq!(folded(&input, &[]), "main;grow 40\n");
    input.expect("SELECT count, unit FROM loss WHERE source = 'own'", &["1|allocations"]);
}

#[test]
fn a_mark_on_a_field_that_cannot_have_it_is_named() {
    let input = plugin("message Result { string stack = 1 <STACK>; }", &[(1, "stack: 'a;b'")]);
    let said = input.run("query", &["SELECT 1"]).ok().stderr;
    assert_contains(&said, "Result.stack is marked as having a role, but is not a list of strings or messages");
}
