//! How reports put figures, names and tables on a terminal.

use std::io::{self, Write};

use hiprofiler_sql::grid::{Align, Grid};
use hiprofiler_text::{for_terminal, truncated};

const LONGEST_NAME: usize = 96;

pub fn duration(ns: i64) -> String {
    match ns {
        0 => "0".into(),
        ..1_000_000 => format!("{:.1} us", ns as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.2} ms", ns as f64 / 1e6),
        _ => format!("{:.3} s", ns as f64 / 1e9),
    }
}

/// A moment as `--from` and `--to` take it.
pub fn moment(ts: i64, trace_start: i64) -> String {
    format!("{:.6}", (ts - trace_start) as f64 / 1e9)
}

pub fn percent(part: i64, whole: i64) -> String {
    if whole > 0 { format!("{:.1}%", 100.0 * part as f64 / whole as f64) } else { "?".into() }
}

pub fn name(text: &str) -> String {
    let kept = truncated(text, LONGEST_NAME);
    format!("{}{}", for_terminal(kept), if kept.len() < text.len() { "..." } else { "" })
}

/// Writes a titled table, unless it has no rows. `header` has bars between its titles, and `>` before each one whose
/// column keeps to the right.
pub fn table(
    title: &str,
    header: &str,
    rows: impl IntoIterator<Item = Vec<String>>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let titles = header.split('|').map(|title| title.trim_start_matches('>').to_owned()).collect();
    let rows: Vec<Vec<String>> = [titles].into_iter().chain(rows).collect();
    if rows.len() == 1 {
        return Ok(());
    }
    let aligns = header.split('|').map(|title| if title.starts_with('>') { Align::Right } else { Align::Left });
    let grid = Grid::fitting(aligns, &rows);
    writeln!(out, "\n{title}")?;
    rows.iter().try_for_each(|row| grid.write("  ", row, out))
}

/// A title that says when only the first rows are shown.
pub fn titled(title: &str, shown: usize, count: usize) -> String {
    if shown < count { format!("{title} ({shown} of {count})") } else { title.into() }
}
