//! Text in aligned columns.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

/// One long cell does not widen its whole column beyond this.
const WIDEST_COLUMN: usize = 100;

/// Which side of its column a cell keeps to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the two sides")]
pub enum Align {
    Left,
    Right,
}

/// The widths and alignments of some columns. Cells must already be safe for a terminal.
#[derive(Debug)]
pub struct Grid(Vec<(usize, Align)>);

impl Grid {
    /// Makes room for these rows.
    pub fn fitting(aligns: impl IntoIterator<Item = Align>, rows: &[Vec<String>]) -> Self {
        let width = |at: usize| rows.iter().filter_map(|row| row.get(at)).map(|cell| cell.width()).max();
        Self(
            aligns
                .into_iter()
                .enumerate()
                .map(|(at, align)| (width(at).unwrap_or(0).min(WIDEST_COLUMN), align))
                .collect(),
        )
    }

    /// A row of dashes.
    pub fn rule(&self) -> Vec<String> {
        self.0.iter().map(|(width, _)| "-".repeat(*width)).collect()
    }

    /// Writes one row.
    pub fn write(&self, indent: &str, row: &[String], out: &mut dyn Write) -> io::Result<()> {
        let cells = row.iter().zip(&self.0).map(|(cell, (width, align))| {
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if *align == Align::Right { padding + cell } else { cell.clone() + &padding }
        });
        writeln!(out, "{indent}{}", cells.collect::<Vec<_>>().join("  ").trim_end())
    }
}
