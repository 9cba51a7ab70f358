//! One plugin's running receipt. It outlives a run, so a capture that is started again goes on counting.

use std::sync::Mutex;

use hiprofiler_protos::v1::log_line::Level;
use hiprofiler_protos::v1::plugin_receipt::State;
use hiprofiler_protos::v1::{LogLine, Loss, PluginReceipt};
use hiprofiler_sandbox::Failure;
use hiprofiler_seam::MAX_TEXT_BYTES;
use hiprofiler_text::truncated;

use crate::catalog::Plugin;
use crate::{Limits, clock, lock};

/// What a line costs beyond its text, so that empty lines are not free.
const LINE_OVERHEAD_BYTES: usize = 32;
const MAX_PLUGIN_CAUSES: usize = 32;
const MAX_CAUSE_BYTES: usize = 200;

#[derive(Debug)]
pub struct Ledger(Mutex<Entries>);

#[derive(Debug)]
struct Entries {
    receipt: PluginReceipt,
    log_bytes_left: usize,
}

impl Ledger {
    pub fn new(plugin: &Plugin, limits: &Limits) -> Self {
        let receipt = PluginReceipt {
            plugin: plugin.name().to_owned(),
            version: plugin.package.manifest.version.clone(),
            digest: plugin.package.digest.clone(),
            grants: plugin.granted.in_words(),
            signer: plugin.signed.as_ref().map(|signed| signed.name.clone()).unwrap_or_default(),
            signer_key: plugin.signed.as_ref().map(|signed| signed.fingerprint.clone()).unwrap_or_default(),
            source: plugin.source.clone(),
            ..PluginReceipt::default()
        };
        Self::with_receipt(receipt, limits)
    }

    pub(super) fn with_receipt(receipt: PluginReceipt, limits: &Limits) -> Self {
        Self(Mutex::new(Entries { receipt, log_bytes_left: (limits.log_kib.get() as usize) << 10 }))
    }

    pub fn receipt(&self) -> PluginReceipt {
        lock(&self.0).receipt.clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut PluginReceipt)) {
        change(&mut lock(&self.0).receipt);
    }

    pub fn set_outcome(&self, outcome: Result<State, Failure>) {
        let (state, failure) =
            outcome.map_or_else(|failure| (State::Failed, failure), |state| (state, String::new().into()));
        self.update(|receipt| {
            receipt.set_state(state);
            (receipt.failure, receipt.backtrace) = (failure.message, failure.backtrace);
        });
    }

    pub fn count_record(&self, bytes: usize) {
        self.update(|receipt| {
            receipt.records += 1;
            receipt.bytes += bytes as u64;
        });
    }

    pub fn log(&self, level: Level, text: &str) {
        let text = truncated(text, MAX_TEXT_BYTES);
        let mut entries = lock(&self.0);
        let Some(left) = entries.log_bytes_left.checked_sub(text.len() + LINE_OVERHEAD_BYTES) else {
            drop(entries);
            return self.count_loss("the log was full", "log lines", 1);
        };
        entries.log_bytes_left = left;
        entries.receipt.log.push(LogLine { time_ns: clock::boot_ns(), level: level.into(), text: text.to_owned() });
    }

    pub fn count_loss(&self, cause: &str, unit: &str, count: u64) {
        self.update(|receipt| add_loss(&mut receipt.losses, cause, unit, count));
    }

    /// As [`count_loss`](Self::count_loss), for words that the plugin chose and that must not grow without bound.
    pub fn count_plugin_loss(&self, cause: &str, unit: &str, count: u64) {
        let (cause, unit) = (truncated(cause, MAX_CAUSE_BYTES), truncated(unit, MAX_CAUSE_BYTES));
        self.update(|PluginReceipt { losses, .. }| {
            if losses.len() < MAX_PLUGIN_CAUSES || losses.iter().any(|loss| loss.cause == cause && loss.unit == unit) {
                add_loss(losses, cause, unit, count);
            } else {
                add_loss(losses, "other causes", "items", count);
            }
        });
    }
}

fn add_loss(losses: &mut Vec<Loss>, cause: &str, unit: &str, count: u64) {
    match losses.iter_mut().find(|loss| loss.cause == cause && loss.unit == unit) {
        Some(loss) => loss.count = loss.count.saturating_add(count),
        None if count > 0 => losses.push(Loss { cause: cause.to_owned(), unit: unit.to_owned(), count }),
        None => {}
    }
}
