//! A SQLite file with the same tables and views as `hiprofiler query`.

use std::path::Path;

use anyhow::Result;
use hiprofiler_columns::{Column, Table};
use hiprofiler_import::{TimeRange, Trace};
use hiprofiler_sql::{VIEWS, declaration, quoted, sql_value};
use rusqlite::{Connection, OpenFlags, params_from_iter};

/// In these, `dur` is the time before `ts`.
const LOOKING_BACK: [&str; 4] = ["cpu_usage", "diskio", "network", "live_process"];

/// Fills the empty file at `to`. Of a table with times it keeps the rows that overlap `range`, as they are.
pub fn export(trace: &Trace, range: TimeRange, to: &Path) -> Result<()> {
    #[cfg(unix)]
    hiprofiler_sql::keep_a_reserve();
    let connection = Connection::open_with_flags(to, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")?;
    for table in trace.store().tables() {
        let columns: Vec<Column<'_>> = table.columns().collect();
        let key = columns
            .first()
            .filter(|first| first.is_row_number())
            .map(|first| format!("({} INTEGER", quoted(first.name())));
        let declaration = declaration(table);
        connection.execute(
            &key.map_or(declaration.clone(), |key| declaration.replacen(&key, &format!("{key} PRIMARY KEY"), 1)),
            [],
        )?;
        let places = vec!["?"; columns.len()].join(", ");
        let mut insert = connection.prepare(&format!("INSERT INTO {} VALUES ({places})", quoted(table.name())))?;
        for row in rows_in(trace, table, range) {
            insert.execute(params_from_iter(columns.iter().map(|column| sql_value(column.value(row)))))?;
        }
    }
    connection.execute("UPDATE trace_range SET start_ts = ?, end_ts = ?", [range.from, range.to])?;
    connection.execute_batch(VIEWS)?;
    connection.execute_batch("COMMIT")?;
    Ok(connection.close().map_err(|(_, error)| error)?)
}

fn rows_in<'a>(trace: &'a Trace, table: Table<'a>, range: TimeRange) -> Box<dyn Iterator<Item = usize> + 'a> {
    let Some(ts) = table.column("ts").filter(|_| range != trace.span()) else { return Box::new(0..table.rows()) };
    // A field of an event or of a plugin may be called `dur` and mean anything.
    let is_ours = !table.name().starts_with("ftrace_") && !table.name().starts_with("plugin_");
    if let Some(dur) = table.column("dur").filter(|_| is_ours && !LOOKING_BACK.contains(&table.name())) {
        Box::new(range.rows_of([ts, dur]))
    } else {
        Box::new(ts.rows_within(range.from..=range.to))
    }
}
