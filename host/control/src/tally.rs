//! A receipt, cut down to what the page shows of a capture.

use std::collections::BTreeMap;
use std::path::Path;

use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::log_line::Level;
use hiprofiler_protos::v1::{PluginReceipt, Receipt};
use hiprofiler_reader::{Damage, Record, Visitor};
use prost::Message;
use serde::{Deserialize, Serialize};
use ts_rs::TS;

#[derive(Clone, Default, Serialize, Deserialize, TS)]
#[serde(default)]
pub struct Tally {
    plugins: Vec<OfPlugin>,
    warnings: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize, TS)]
#[ts(rename = "PluginTally")]
#[serde(default)]
struct OfPlugin {
    name: String,
    records: u64,
    bytes: u64,
    cpu_ns: u64,
    losses: Vec<Loss>,
    /// Empty unless it has failed.
    failure: String,
    warnings: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize, TS)]
struct Loss {
    count: u64,
    unit: String,
    cause: String,
}

impl From<Receipt> for Tally {
    fn from(receipt: Receipt) -> Self {
        let of_plugin = |PluginReceipt { plugin, records, bytes, cpu_ns, losses, failure, log, .. }| {
            let logged = log.into_iter().filter(|line| line.level() >= Level::Warning && line.text != failure);
            let warnings = logged.map(|line| line.text).collect();
            let losses =
                losses.into_iter().map(|it| Loss { count: it.count, unit: it.unit, cause: it.cause }).collect();
            OfPlugin { name: plugin, records, bytes, cpu_ns, losses, failure, warnings }
        };
        Self { plugins: receipt.plugins.into_iter().map(of_plugin).collect(), warnings: receipt.warnings }
    }
}

impl Tally {
    /// From the last receipt in a trace, however that was cut short, with the records that the trace itself has.
    pub fn of_trace(path: &Path) -> Self {
        let mut read = Counted::default();
        let _ = hiprofiler_reader::read(path, &mut read, &|_| {});
        for plugin in &mut read.receipt.plugins {
            (plugin.records, plugin.bytes) = read.by_plugin.get(&plugin.plugin).copied().unwrap_or_default();
        }
        read.receipt.into()
    }
}

#[derive(Default)]
struct Counted {
    receipt: Receipt,
    /// Records and bytes.
    by_plugin: BTreeMap<String, (u64, u64)>,
}

impl Visitor for Counted {
    fn record(&mut self, Record { envelope, .. }: Record<'_>) -> anyhow::Result<()> {
        if envelope.name == record_name::RECEIPT {
            self.receipt = Receipt::decode(envelope.data)?;
        }
        let plugin = envelope.name.split_once('.').map_or(envelope.name, |(plugin, _)| plugin);
        let (records, bytes) = self.by_plugin.entry(plugin.into()).or_default();
        (*records, *bytes) = (*records + 1, *bytes + envelope.data.len() as u64);
        Ok(())
    }

    fn damage(&mut self, _damage: Damage<'_>) {}
}
