//! Readings as a table, as JSON and as CSV.

use hiprofiler_text::for_terminal;

use super::request::{Reading, Row, Spread};

pub fn json_lines(reading: &Reading) -> String {
    let line = |row: &Row| {
        let mut object = serde_json::json!(row);
        object["seconds"] = reading.seconds.into();
        format!("{object}\n")
    };
    reading.rows.iter().map(line).collect()
}

pub fn csv(Reading { seconds, rows, spread, .. }: &Reading, has_heading: bool) -> String {
    fn cell(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    // A thread chooses its own name, and a spreadsheet would run one that looks like a formula.
    let text = |text: &str| {
        let guard = if text.starts_with(|first: char| !first.is_alphanumeric()) { "'" } else { "" };
        format!("\"{guard}{}\"", for_terminal(text).replace('"', "\"\""))
    };
    let line = |row: &Row| {
        let (cpu, tid, thread) = (cell(row.cpu), cell(row.tid), cell(row.thread.as_deref().map(text)));
        let (event, count, state, coverage) = (text(&row.event), cell(row.count), text(&row.state), cell(row.coverage));
        let (runs, deviation) = (cell(row.spread.map(|it| it.runs)), cell(row.spread.and_then(|it| it.deviation)));
        let more = cell(spread.map(|_| format!(",{runs},{deviation}")));
        format!("{event},{count},{state},{coverage},{seconds},{cpu},{tid},{thread}{more}\n")
    };
    let heading = has_heading.then(|| {
        format!("event,count,state,coverage,seconds,cpu,tid,thread{}\n", cell(spread.map(|_| ",runs,deviation")))
    });
    heading.into_iter().chain(rows.iter().map(line)).collect()
}

pub fn text(&Reading { seconds, ref rows, spread, .. }: &Reading) -> String {
    let width = rows.iter().map(|row| row.event.len()).max().unwrap_or(0);
    let runs = spread.map_or(String::new(), |it| format!(" (the mean of {} runs, +- the standard deviation)", it.runs));
    let mut text = format!("Performance counter statistics{runs}:\n\n");
    let relative = |spread: Option<Spread>, mean: f64| {
        spread
            .and_then(|it| it.deviation)
            .filter(|_| mean > 0.0)
            .map_or(String::new(), |it| format!("  +- {:5.2}%", 100.0 * it / mean))
    };
    for place in rows.chunk_by(|one, next| (one.cpu, one.tid) == (next.cpu, next.tid)) {
        text.extend(place[0].cpu.map(|cpu| format!("CPU {cpu}\n")));
        let thread = place[0].tid.zip(place[0].thread.as_deref());
        text.extend(thread.map(|(tid, name)| format!("Thread {tid} ({})\n", for_terminal(name))));
        for row in place {
            let value = match row.count {
                None => format!("<{}>", for_terminal(&row.state)),
                Some(ns) if is_clock(row) => format!("{:.3} ms", ns as f64 / 1e6),
                Some(value) => grouped(value),
            };
            let mut line = format!("{value:>20}  {:width$}", for_terminal(&row.event));
            line += &relative(row.spread, row.count.unwrap_or(0) as f64);
            line.extend(comment(row, place, seconds).map(|comment| format!("  # {comment}")));
            if let Some(coverage) = row.coverage.filter(|&coverage| coverage < 0.9995) {
                line += &format!("  (scaled from {:.1}% of the time)", 100.0 * coverage);
            }
            text += &format!("{}\n", line.trim_end());
        }
    }
    text + &format!("\nTotal test time: {seconds:.6} seconds.{}\n", relative(spread, seconds))
}

/// The name without hiperf's prefix, and its modifiers.
fn parts(row: &Row) -> (&str, &str) {
    let name = ["hw-", "sw-"].iter().find_map(|prefix| row.event.strip_prefix(prefix)).unwrap_or(&row.event);
    name.split_once(':').unwrap_or((name, ""))
}

fn is_clock(row: &Row) -> bool {
    matches!(parts(row).0, "task-clock" | "cpu-clock")
}

fn comment(row: &Row, all: &[Row], seconds: f64) -> Option<String> {
    let ((name, modifiers), value) = (parts(row), row.count? as f64);
    let per = |names: &[&str]| {
        let other = all.iter().find(|other| names.contains(&parts(other).0) && parts(other).1 == modifiers)?;
        other.count.filter(|&other| other > 0).map(|other| value / other as f64)
    };
    let ratio = match name {
        _ if is_clock(row) => Some(format!("{:.3} CPUs used", value / 1e9 / seconds)),
        "cpu-cycles" | "cycles" => per(&["task-clock", "cpu-clock"]).map(|ratio| format!("{ratio:.3} GHz")),
        "instructions" => per(&["cpu-cycles", "cycles"]).map(|ratio| format!("{ratio:.2} for each cycle")),
        "branch-misses" => {
            per(&["branch-instructions", "branches"]).map(|it| format!("{:.2}% of branches", 100.0 * it))
        }
        "cache-misses" => per(&["cache-references"]).map(|it| format!("{:.2}% of references", 100.0 * it)),
        _ => None,
    };
    Some(ratio.unwrap_or_else(|| format!("{} a second", grouped((value / seconds).round() as u64))))
}

fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}

#[test]
fn a_scaled_count_says_so_and_a_missing_one_is_no_number() {
    let row = |event: &str, count, coverage| Row { event: event.into(), count, coverage, ..Row::default() };
    let missing = Row { state: "not counted".into(), ..row("r1", None, None) };
    let rows =
        vec![row("cycles", Some(2_000_000), Some(1.0)), row("instructions", Some(3_000_000), Some(0.5)), missing];
    let text = text(&Reading { seconds: 2.0, rows, ..Reading::default() });
    let lines: Vec<String> = text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    assert_eq!(
        lines[2..5],
        [
            "2,000,000 cycles # 1,000,000 a second",
            "3,000,000 instructions # 1.50 for each cycle (scaled from 50.0% of the time)",
            "<not counted> r1"
        ]
    );
}

#[test]
fn a_threads_name_stays_text_in_a_spreadsheet() {
    let rows = vec![Row { event: "cs".into(), tid: Some(7), thread: Some("=1,\"2".into()), ..Row::default() }];
    assert_eq!(csv(&Reading { seconds: 1.0, rows, ..Reading::default() }, false), "\"cs\",,\"\",,1,,7,\"'=1,\"\"2\"\n");
}
