//! What the recorder said of its own work: configs, receipts and gaps.

use std::collections::BTreeMap;

use hiprofiler_columns::{NULL, Word};
use hiprofiler_htrace::Header;
use hiprofiler_protos::record_name::{CONFIG_SUFFIX, WHOLE_FILE};
use hiprofiler_protos::v1::plugin_receipt::State;
use hiprofiler_protos::v1::{Gap, PluginReceipt, Receipt};
use hiprofiler_reader::json::Decoded;
use prost::Message;
use prost_reflect::DynamicMessage;

use super::Output;
use crate::declare::begin;
use crate::ledger::{Dating, Ledger};
use crate::tables;
use crate::time::TimeRange;

#[derive(Debug, Default)]
pub struct Receipts {
    /// The final receipt of each capture in the trace, and then perhaps the latest of one that has none.
    kept: Vec<Receipt>,
    is_expected: bool,
    /// Whether the present file's writer ended it, as it does a snapshot or a part, which have no final receipt.
    pub is_ended: bool,
    /// Whether the last of `kept` is of the present file. A capture that is started again goes on counting.
    is_continued: bool,
    gaps: Vec<Gap>,
    /// As JSON, by plugin.
    configs: BTreeMap<String, Word>,
}

impl Receipts {
    pub fn begin_file(&mut self, header: &Header) {
        (self.is_ended, self.is_continued) = (header.duration_ns != 0, false);
    }

    pub fn expect_one(&mut self) {
        self.is_expected = true;
    }

    pub fn has_one(&self) -> bool {
        !self.kept.is_empty()
    }

    pub fn is_final(&self) -> bool {
        self.kept.last().is_some_and(|receipt| receipt.is_final)
    }

    pub fn receipt(&mut self, data: &[u8], ledger: &mut Ledger) -> Option<()> {
        let receipt = Receipt::decode(data).ok()?;
        date_losses(self.kept.last(), &receipt, ledger);
        let earlier = self.kept.pop_if(|last| self.is_continued || !last.is_final);
        // The header's duration is then that of the earlier run.
        self.is_ended &= !earlier.is_some_and(|earlier| earlier.is_final);
        self.is_continued = true;
        self.kept.push(receipt);
        Some(())
    }

    pub fn gap(&mut self, data: &[u8]) -> Option<&Gap> {
        Some(self.gaps.push_mut(Gap::decode(data).ok()?))
    }

    /// The plugins that stopped early.
    pub fn failed(&self) -> impl Iterator<Item = &str> {
        let plugins = self.kept.iter().flat_map(|receipt| &receipt.plugins);
        plugins.filter(|plugin| plugin.state() == State::Failed).map(|plugin| &*plugin.plugin)
    }

    pub fn config(&mut self, record: &str, config: Option<&DynamicMessage>, out: &Output) {
        let json = config.and_then(|config| serde_json::to_string(&Decoded(config)).ok());
        let plugin = record.strip_suffix(CONFIG_SUFFIX).unwrap_or(record);
        self.configs.insert(plugin.into(), json.map_or(NULL, |json| out.writer.text(json)));
    }

    /// Writes the tables `config`, `receipt`, `meta`, `process_detail` and `record_gap`, and enters the losses in the ledger.
    pub fn finish(mut self, out: &mut Output) {
        let (writer, ledger) = (&out.writer, &mut out.facts.ledger);
        let mut configs = begin::<tables::Config>(writer);
        self.configs.iter().for_each(|(plugin, json)| _ = configs.push(&[writer.text(plugin), *json]));

        let mut table = begin::<tables::Receipt>(writer);
        for plugin in self.kept.iter().flat_map(|receipt| &receipt.plugins) {
            let counts = [plugin.records, plugin.bytes, plugin.cpu_ns, plugin.peak_memory_bytes].map(u64::cast_signed);
            table.push(&[&texts_of(plugin).map(|text| writer.text(text))[..], &counts].concat());
            plugin
                .losses
                .iter()
                .for_each(|loss| ledger.lose(&plugin.plugin, Some(loss.count), &loss.unit, &loss.cause));
            if plugin.state() == State::Failed {
                ledger.lose(&plugin.plugin, None, "records", &failure_of(plugin));
            }
        }
        if self.kept.last().map_or(self.is_expected, |last| !last.is_final && !self.is_ended) {
            let cause = "no final receipt: the file was cut short, or is still being written";
            ledger.lose("capture", None, "records", cause);
        }

        let mut meta = begin::<tables::Meta>(writer);
        if out.clocks.boot != 0 && out.clocks.real > out.clocks.boot {
            meta.push(&[writer.text("booted_at_ns"), writer.text((out.clocks.real - out.clocks.boot).to_string())]);
        }
        if let Some(last) = self.kept.last() {
            let machine = [("recorder", &last.daemon_version), ("kernel", &last.kernel_release)];
            let command = Some(("command", &last.command)).filter(|(_, command)| !command.is_empty());
            let warnings = command.into_iter().chain(last.warnings.iter().map(|warning| ("warning", warning)));
            for (name, value) in machine.into_iter().chain([("architecture", &last.architecture)]).chain(warnings) {
                meta.push(&[writer.text(name), writer.text(value)]);
            }
            let expired = last.plugins.iter().fold(0_u64, |sum, plugin| sum.saturating_add(plugin.expired_records));
            if expired > 0 {
                meta.push(&[writer.text("expired_records"), writer.text(expired.to_string())]);
            }
        }

        let mut table = begin::<tables::ProcessDetail>(writer);
        for it in self.kept.iter().flat_map(|receipt| &receipt.processes) {
            let (cgroup, cgroups) = (it.cgroups.first().cloned().unwrap_or_default(), it.cgroups.join("\n"));
            let texts = [&it.name, &it.command_line, &cgroup, &cgroups, &it.unit, &it.container];
            let numbers = [it.pid.into(), it.start_ns.cast_signed(), it.own_pid.into()];
            table.push_parts(&numbers, &texts.map(|text| if text.is_empty() { NULL } else { writer.text(text) }));
        }

        self.gaps.retain(|gap| gap.plugin != WHOLE_FILE);
        self.gaps.sort_by_key(|gap| gap.from_ns);
        let mut table = begin::<tables::RecordGap>(writer);
        for gap in &self.gaps {
            let [ts, dur, records, bytes] =
                [gap.from_ns, gap.to_ns.saturating_sub(gap.from_ns), gap.records, gap.bytes].map(u64::cast_signed);
            table.push(&[ts, dur, writer.text(&gap.plugin), writer.text(&gap.cause), records, bytes]);
            ledger.date(&gap.plugin, &gap.cause, Dating::Records, TimeRange { from: ts, to: ts.saturating_add(dur) });
            if self.kept.is_empty() {
                ledger.lose(&gap.plugin, Some(gap.records), "records", &gap.cause);
            }
        }
    }
}

/// What a receipt has more of than the one before it was lost between the two.
fn date_losses(earlier: Option<&Receipt>, receipt: &Receipt, ledger: &mut Ledger) {
    let [from, to] = [earlier.map_or(0, |earlier| earlier.time_ns), receipt.time_ns].map(u64::cast_signed);
    let before: BTreeMap<_, _> = earlier.iter().flat_map(|it| &it.plugins).flat_map(losses_of).collect();
    for (key, count) in receipt.plugins.iter().flat_map(losses_of) {
        if before.get(&key) != Some(&count) {
            ledger.date(key.0, &key.2, Dating::Receipts, TimeRange { from, to });
        }
    }
}

/// Each count, by plugin, unit and cause.
fn losses_of(plugin: &PluginReceipt) -> impl Iterator<Item = ((&str, &str, String), u64)> {
    let counted = plugin.losses.iter().map(|loss| ((&*plugin.plugin, &*loss.unit, loss.cause.clone()), loss.count));
    counted.chain((plugin.state() == State::Failed).then(|| ((&*plugin.plugin, "", failure_of(plugin)), 0)))
}

fn failure_of(plugin: &PluginReceipt) -> String {
    format!("it failed: {}", plugin.failure)
}

fn texts_of(plugin: &PluginReceipt) -> [String; 7] {
    let state = plugin.state().as_str_name().trim_start_matches("STATE_").to_lowercase();
    let log: Vec<&str> = plugin.log.iter().map(|line| &*line.text).collect();
    let [name, version, digest, failure] =
        [&plugin.plugin, &plugin.version, &plugin.digest, &plugin.failure].map(String::clone);
    [name, version, digest, state, failure, plugin.grants.join("\n"), log.join("\n")]
}
