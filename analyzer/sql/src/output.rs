//! Writes a query's rows. Text from a trace stays text, in a terminal and in a spreadsheet.

use std::borrow::Cow;
use std::io::Write;
use std::str::FromStr;

use anyhow::Result;
use hiprofiler_reader::json;
use hiprofiler_text::for_terminal;
use rusqlite::types::ValueRef;
use rusqlite::{Row, Rows, Statement};

use crate::grid::{Align, Grid};

/// A table's columns are as wide as its first rows need. The rest are streamed.
const MEASURED_ROWS: usize = 1000;

/// How rows are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Aligned columns, for people.
    Table,
    /// Comma-separated values, with a header.
    Csv,
    /// An array with one object for each row.
    Json,
    /// A line of JSON with the columns, and then an array a line, in which every value keeps its type.
    Rows,
}

/// A name that is no format's.
#[derive(Debug, thiserror::Error)]
#[error("expected table, csv, json or rows")]
pub struct UnknownFormat;

impl FromStr for Format {
    type Err = UnknownFormat;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "table" => Ok(Self::Table),
            "csv" => Ok(Self::Csv),
            "json" => Ok(Self::Json),
            "rows" => Ok(Self::Rows),
            _ => Err(UnknownFormat),
        }
    }
}

pub fn write(statement: &mut Statement<'_>, format: Format, out: &mut dyn Write) -> Result<()> {
    let names: Vec<String> = statement.column_names().into_iter().map(String::from).collect();
    let types = Vec::from_iter(statement.columns().iter().map(|column| column.decl_type().map(String::from)));
    let rows = statement.query([])?;
    match format {
        Format::Table => write_table(&names, rows, out)?,
        Format::Csv => write_csv(&names, rows, out)?,
        Format::Json => write_json(&names, rows, out)?,
        Format::Rows => write_rows(&names, &types, rows, out)?,
    }
    Ok(out.flush()?)
}

fn cells<'a>(row: &'a Row<'_>) -> impl Iterator<Item = ValueRef<'a>> {
    (0..).map_while(|at| row.get_ref(at).ok())
}

fn plain(cell: ValueRef<'_>) -> Cow<'_, str> {
    match cell {
        ValueRef::Null => "".into(),
        ValueRef::Integer(number) => number.to_string().into(),
        ValueRef::Real(number) => format!("{number:?}").into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text),
        ValueRef::Blob(bytes) => hex::encode(bytes).into(),
    }
}

fn write_table(names: &[String], mut rows: Rows<'_>, out: &mut dyn Write) -> Result<()> {
    let shown = |row: &Row<'_>| {
        let show = |cell| if cell == ValueRef::Null { "NULL".into() } else { for_terminal(&plain(cell)).into_owned() };
        cells(row).map(show).collect::<Vec<String>>()
    };
    let mut measured = vec![names.iter().map(|name| for_terminal(name).into_owned()).collect()];
    let mut aligns = vec![Align::Left; names.len()];
    while measured.len() <= MEASURED_ROWS
        && let Some(row) = rows.next()?
    {
        let numbers =
            aligns.iter_mut().zip(cells(row)).filter(|(_, cell)| cell.as_i64().is_ok() || cell.as_f64().is_ok());
        numbers.for_each(|(align, _)| *align = Align::Right);
        measured.push(shown(row));
    }
    let grid = Grid::fitting(aligns, &measured);
    measured.insert(1, grid.rule());
    measured.iter().try_for_each(|row| grid.write("", row, out))?;
    while let Some(row) = rows.next()? {
        grid.write("", &shown(row), out)?;
    }
    Ok(())
}

fn write_csv(names: &[String], mut rows: Rows<'_>, out: &mut dyn Write) -> Result<()> {
    // As an `io::Error`, so that the command can tell a closed pipe.
    let unwrapped = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => std::io::Error::other(format!("{other:?}")),
    };
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(names.iter().map(|name| for_spreadsheet(name))).map_err(unwrapped)?;
    while let Some(row) = rows.next()? {
        let show = |cell| if let ValueRef::Text(_) = cell { for_spreadsheet(&plain(cell)) } else { plain(cell).into() };
        writer.write_record(cells(row).map(show)).map_err(unwrapped)?;
    }
    Ok(writer.flush()?)
}

/// Puts an apostrophe before what a spreadsheet would take for a formula. Where the separator is a semicolon, a cell
/// begins after each one, whatever the quotes.
fn for_spreadsheet(text: &str) -> String {
    let guarded = |cell: &str| {
        let start = cell.trim_start_matches(|letter: char| letter.is_whitespace() || letter == '"');
        let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        if is_formula { format!("'{cell}") } else { cell.to_owned() }
    };
    for_terminal(text).split_inclusive(';').map(guarded).collect()
}

/// A join often repeats a name, and an object would keep only one of the values.
fn distinct(names: &[String]) -> Vec<String> {
    let mut keys: Vec<String> = Vec::new();
    for name in names {
        let mut candidates = [name.clone()].into_iter().chain((2..).map(|number| format!("{name}_{number}")));
        keys.extend(candidates.find(|key| !keys.contains(key)));
    }
    keys
}

fn write_value(cell: ValueRef<'_>, out: &mut dyn Write) -> std::io::Result<()> {
    match cell {
        ValueRef::Null => json::write(&(), out),
        ValueRef::Integer(number) => json::write(&number, out),
        ValueRef::Real(number) => json::write(&number, out),
        ValueRef::Text(_) | ValueRef::Blob(_) => json::write(&plain(cell), out),
    }
}

fn write_rows(names: &[String], types: &[Option<String>], mut rows: Rows<'_>, out: &mut dyn Write) -> Result<()> {
    json::write(&Vec::from_iter(distinct(names).into_iter().zip(types)), out)?;
    while let Some(row) = rows.next()? {
        for (at, cell) in cells(row).enumerate() {
            write!(out, "{}", if at == 0 { "\n[" } else { "," })?;
            match cell {
                ValueRef::Blob(_) => write!(out, "{{\"hex\":\"{}\"}}", plain(cell))?,
                ValueRef::Real(number) if number.is_infinite() => write!(out, "{}e999", number.signum())?,
                _ => write_value(cell, out)?,
            }
        }
        write!(out, "]")?;
    }
    Ok(writeln!(out)?)
}

fn write_json(names: &[String], mut rows: Rows<'_>, out: &mut dyn Write) -> Result<()> {
    let keys = distinct(names);
    let mut separator = "[";
    while let Some(row) = rows.next()? {
        write!(out, "{}", std::mem::replace(&mut separator, ",\n "))?;
        for (at, (key, cell)) in keys.iter().zip(cells(row)).enumerate() {
            write!(out, "{}", if at == 0 { "{" } else { "," })?;
            json::write(key, out)?;
            write!(out, ":")?;
            write_value(cell, out)?;
        }
        write!(out, "}}")?;
    }
    Ok(writeln!(out, "{}]", if separator == "[" { "[" } else { "" })?)
}
