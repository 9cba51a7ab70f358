//! What the recorder said of its own work.

use anyhow::Result;
use hiprofiler_columns::{Table, Value};
use hiprofiler_import::tables;
use serde_json::{Map, json};

use super::Nothing;
use crate::timeline::Timeline;

pub fn capture(timeline: &Timeline, _: Nothing) -> Result<serde_json::Value> {
    Ok(json!({
        "receipts": rows_of(timeline.trace.untyped::<tables::Receipt>()),
        "configs": rows_of(timeline.trace.untyped::<tables::Config>()),
        "losses": timeline.trace.losses().iter().map(ToString::to_string).collect::<Vec<_>>(),
        "meta": rows_of(timeline.trace.untyped::<tables::Meta>()),
        "warnings": timeline.trace.warnings().collect::<Vec<_>>(),
    }))
}

fn rows_of(table: Table<'_>) -> Vec<Map<String, serde_json::Value>> {
    let cell = |value| match value {
        Value::Null => json!(null),
        Value::Int(number) => json!(number),
        Value::Real(number) => json!(number),
        Value::Text(text) => json!(text),
    };
    let row = |row| table.columns().map(|column| (column.name().into(), cell(column.value(row)))).collect();
    (0..table.rows()).map(row).collect()
}
