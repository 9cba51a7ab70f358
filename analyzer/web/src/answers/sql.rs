//! The SQL box. The database is read-only and reaches no file; here it also gets limits of time and size.

use std::sync::Weak;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use hiprofiler_sql::{Database, Stopped};
use rusqlite::Statement;
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ts_rs::TS;

use crate::timeline::Timeline;

const MOST_SECONDS: f64 = 30.0;
const MOST_ROWS: usize = 10_000;
const MOST_BYTES: usize = 8 << 20;
/// The clock is read only between SQLite's steps, so no one value may be large enough to make a step slow.
const LARGEST_VALUE_BYTES: i32 = 64 << 10;
const LONGEST_PATTERN_BYTES: i32 = 256;
const STEPS_BETWEEN_CHECKS: i32 = 100;
/// Beyond this, a JavaScript number is not exact.
const LARGEST_EXACT: u64 = (1 << 53) - 1;

#[derive(Deserialize)]
pub struct Asked {
    sql: String,
    /// A shorter limit than the usual.
    seconds: Option<f64>,
}

#[derive(Serialize, TS)]
pub struct Rows {
    columns: Vec<String>,
    #[ts(type = "(string | number | null | { integer: string })[][]")]
    rows: Vec<Vec<Value>>,
    /// Whether there were more.
    is_cut: bool,
}

/// Gives up when nobody holds `listener` any more.
pub fn run(timeline: &Timeline, asked: &Asked, listener: Weak<()>) -> Result<Rows> {
    let seconds = asked.seconds.map_or(MOST_SECONDS, |seconds| seconds.min(MOST_SECONDS));
    let limit = Duration::try_from_secs_f64(seconds).context("the limit of time cannot be negative")?;
    let (database, deadline) = (Database::new(&timeline.trace)?, Instant::now() + limit);
    database.connection().set_limit(Limit::SQLITE_LIMIT_LENGTH, LARGEST_VALUE_BYTES)?;
    database.connection().set_limit(Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH, LONGEST_PATTERN_BYTES)?;
    let must_stop = move || Instant::now() >= deadline || listener.strong_count() == 0;
    database.connection().progress_handler(STEPS_BETWEEN_CHECKS, Some(must_stop));
    database.with_statement(&asked.sql, read).map_err(|error| match error.downcast_ref() {
        Some(Stopped::Interrupted) => {
            anyhow!("the query was stopped after {seconds} s: narrow it, or run it with `hiprofiler query`")
        }
        _ => error,
    })
}

fn read(statement: &mut Statement<'_>) -> Result<Rows> {
    let columns: Vec<String> = statement.column_names().into_iter().map(String::from).collect();
    let (mut found, mut rows, mut bytes) = (statement.query([])?, Vec::new(), 0);
    while let Some(row) = found.next()? {
        if rows.len() == MOST_ROWS || bytes > MOST_BYTES {
            return Ok(Rows { columns, rows, is_cut: true });
        }
        let cells = || (0..).map_while(|at| row.get_ref(at).ok());
        bytes += cells().map(|cell| 8 + cell.as_bytes().map_or(0, <[u8]>::len)).sum::<usize>();
        rows.push(cells().map(to_json).collect());
    }
    Ok(Rows { columns, rows, is_cut: false })
}

fn to_json(cell: ValueRef<'_>) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) if number.unsigned_abs() > LARGEST_EXACT => json!({ "integer": number.to_string() }),
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) if number.is_finite() => number.into(),
        ValueRef::Real(number) => number.to_string().into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => hex::encode(bytes).into(),
    }
}
