//! `hiprofiler query` itself.

use super::{FRAMES, Input, text_trace};
use crate::support::{CommandExt, assert_contains};

#[test]
fn text_from_a_trace_stays_text_in_each_format() {
    let input = Input::new(text_trace("1 0 a-1 B|1|=cmd(\"x\")\n 2 0 a-1 B|1|界\x1b[2J\u{202e}"));
    let output =
        |format| input.run("query", &["SELECT name, -depth AS n, dur FROM slices", "--format", format]).ok().stdout;
    let table = [
        r"name                  n  dur",
        r"-------------------  --  ----",
        r#"=cmd("x")             0  NULL"#,
        r"界\u{1b}[2J\u{202e}  -1  NULL",
    ];
    assert_eq!(output("table").lines().collect::<Vec<_>>(), table);
    assert_eq!(output("csv"), "name,n,dur\n\"'=cmd(\"\"x\"\")\",0,\n界\\u{1b}[2J\\u{202e},-1,\n");
    assert_contains(&output("json"), r#"{"name":"界\u001b[2J\u202e","n":-1,"dur":null}]"#);
    for arguments in [
        &["report"][..],
        &["report", "--frame-slice", "界", "--budget", "0"],
        &["export", "--format", "systrace", "-o", "-"],
    ] {
        let run = input.run(arguments[0], &arguments[1..]);
        assert!(!(run.stdout + &run.stderr).contains(['\x1b', '\u{202e}']));
    }
}

#[test]
fn a_query_cannot_write_or_reach_a_file() {
    let input = Input::new(text_trace(FRAMES));
    for sql in [
        "DELETE FROM thread",
        "DROP VIEW slices",
        "ATTACH 'new.db' AS a",
        "VACUUM INTO 'new.db'",
        "PRAGMA query_only = 0",
    ] {
        input.run("query", &[sql]).fails_with("a trace is read-only");
    }
    input.run("query", &["SELECT load_extension('new.db')"]).fails_with("error: ");
    assert!(!input.0.path("new.db").exists());
}

#[test]
fn a_mistake_gets_the_nearest_name_and_a_script_may_come_on_standard_input() {
    let input = Input::new(text_trace(FRAMES));
    input.run("query", &["SELECT * FROM slice"]).fails_with("no such table: slice (try slices)");
    input.run("query", &["SELECT c.durr FROM callstack c"]).fails_with("(try dur)");
    input.run("query", &["SELECT 1; SELECT 2"]).fails_with("one statement at a time");
    input.run("query", &[" -- nothing"]).fails_with("the query is empty");
    let script = "\u{feff}-- twice\r\nSELECT 1 AS a, 2 AS a;\r\n";
    assert_eq!(
        input.command("query", &["-", "--format", "json"]).input(script).run().ok().stdout,
        "[{\"a\":1,\"a_2\":2}]\n"
    );
    input.expect("SELECT 1 WHERE 0", &[]);
}

/// `NOT NOT` hides a constraint from the table, so that SQLite alone applies it.
#[test]
fn a_narrowed_scan_gives_the_same_rows_as_a_full_one() {
    let lines =
        (0..300).map(|n| format!("{} 0 t-{} switch {} t-{}\n", n / 2, n % 7 + 1, ["S", "D"][n % 2], (n + 1) % 7 + 1));
    let input = Input::new(text_trace(&lines.collect::<String>()));
    let conditions = [
        "ts >= 5000000",
        "ts > 5000000",
        "ts < 4999999.5",
        "ts <= '5000000'",
        "ts = 5e6",
        "ts < 'x'",
        "id = 7",
        "id = '7'",
        "itid = 3",
        "itid = 3.0",
        "tid = '3'",
        "state = 'D'",
        "state = 'd' COLLATE NOCASE",
        "itid IN (2, 3)",
        "cpu IS NULL",
    ];
    let checks = conditions.map(|condition| {
        let ids = |condition: &str, order| format!("(SELECT group_concat(ts) FROM (SELECT ts FROM thread_state WHERE {condition} ORDER BY {order} DESC LIMIT 1000))");
        format!("{} = {}", ids(condition, "ts"), ids(&format!("NOT NOT ({condition})"), "+ts"))
    });
    input.expect(&format!("SELECT {}", checks.join(", ")), &[&["1"; 15].join("|")]);
    input.expect("SELECT count(*) FROM thread_state WHERE itid = 3 AND ts BETWEEN 7e6 AND 139999999", &["76"]);
}

#[test]
fn csv_holds_no_formula_where_the_separator_is_a_semicolon() {
    let query = Input::new("# tracer: nop\n").run("query", &["SELECT 'x;=1+1;y' AS a", "--format", "csv"]);
    assert_eq!(query.ok().stdout, "a\nx;'=1+1;y\n");
}
