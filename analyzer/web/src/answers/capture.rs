//! What the recorder said of its own work.

use anyhow::Result;
use hiprofiler_columns::Column;
use hiprofiler_import::tables;
use serde::Serialize;
use ts_rs::TS;

use super::Nothing;
use crate::timeline::Timeline;

#[derive(Serialize, TS)]
pub struct Capture {
    receipts: Vec<Receipt>,
    losses: Vec<String>,
    /// Each fact's name and value.
    meta: Vec<(String, String)>,
    warnings: Vec<String>,
}

#[derive(Serialize, TS)]
struct Receipt {
    plugin: String,
    version: String,
    digest: String,
    state: String,
    failure: String,
    grants: String,
    log: String,
    config: String,
    records: i64,
    bytes: i64,
    cpu_ns: i64,
    peak_memory_bytes: i64,
}

pub fn capture(Timeline { trace, .. }: &Timeline, _: Nothing) -> Result<Capture> {
    let (of, configs, meta): (tables::Receipt, tables::Config, tables::Meta) =
        (trace.table(), trace.table(), trace.table());
    let text = |column: Column<'_>, row| column.text(row).unwrap_or_default().to_owned();
    let config_of = |plugin| (0..trace.rows::<tables::Config>()).find(|&row| configs.plugin.text(row) == plugin);
    let receipt = |row| Receipt {
        plugin: text(of.plugin, row),
        version: text(of.version, row),
        digest: text(of.digest, row),
        state: text(of.state, row),
        failure: text(of.failure, row),
        grants: text(of.grants, row),
        log: text(of.log, row),
        config: config_of(of.plugin.text(row)).map(|row| text(configs.json, row)).unwrap_or_default(),
        records: of.records.word(row),
        bytes: of.bytes.word(row),
        cpu_ns: of.cpu_ns.word(row),
        peak_memory_bytes: of.peak_memory_bytes.word(row),
    };
    Ok(Capture {
        receipts: (0..trace.rows::<tables::Receipt>()).map(receipt).collect(),
        losses: trace.losses().iter().map(ToString::to_string).collect(),
        meta: (0..trace.rows::<tables::Meta>()).map(|row| (text(meta.name, row), text(meta.value, row))).collect(),
        warnings: trace.warnings().map(String::from).collect(),
    })
}
