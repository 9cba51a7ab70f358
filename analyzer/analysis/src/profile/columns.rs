//! Lines up a table whose rows have other text between them.

use hiprofiler_text::for_terminal;
use unicode_width::UnicodeWidthStr;

/// The header's line and then each row's. A title that begins with `>` keeps its column to the right.
pub(crate) fn lines(titles: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Vec<String> {
    let header = titles.iter().map(|title| title.trim_start_matches('>').into()).collect();
    let safe = |row: Vec<String>| row.iter().map(|cell| for_terminal(cell).into_owned()).collect::<Vec<_>>();
    let rows: Vec<_> = [header].into_iter().chain(rows).map(safe).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..titles.len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(titles).zip(&widths).map(|((cell, title), width)| {
            let padding = " ".repeat(width - cell.width());
            if title.starts_with('>') { format!("  {padding}{cell}") } else { format!("  {cell}{padding}") }
        });
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
