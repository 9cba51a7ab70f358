//! Events and sums in one form: what a stack gained and lost, and when.

use std::collections::BTreeMap;

use hiprofiler_import::{TimeRange, Trace, tables};

use super::amount::Amount;

/// A block that is released within this time is short-lived.
pub const SHORT_LIFE_NS: i64 = 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub ipid: usize,
    /// The thread that allocated. Sums have none.
    pub itid: Option<usize>,
    pub stack: Option<i64>,
    pub is_mapping: bool,
}

pub struct Change {
    pub ts: i64,
    pub key: Key,
    pub gained: Amount,
    pub lost: Amount,
    pub ends_short_life: bool,
}

pub struct Changes<'a> {
    trace: &'a Trace,
    range: TimeRange,
    /// Zero when every block was recorded.
    pub sample_interval: u64,
}

/// The plugins that recorded allocations.
pub fn recorders(trace: &Trace) -> Vec<&str> {
    let tables::AllocationSource { plugin } = trace.table();
    (0..trace.rows::<tables::AllocationSource>()).filter_map(|row| plugin.text(row)).collect()
}

/// A number in the config that the heap was recorded with, unless it is zero.
pub fn setting(trace: &Trace, field: &str) -> Option<u64> {
    let tables::Config { plugin, json } = trace.table();
    let row = (0..trace.rows::<tables::Config>())
        .find(|&row| plugin.text(row).is_some_and(|it| recorders(trace).contains(&it)))?;
    serde_json::from_str::<serde_json::Value>(json.text(row)?).ok()?[field].as_u64().filter(|&number| number > 0)
}

impl<'a> Changes<'a> {
    pub fn new(trace: &'a Trace, range: TimeRange) -> Self {
        let sample_interval = setting(trace, "sample_interval").filter(|&bytes| bytes > 1);
        Self { trace, range, sample_interval: sample_interval.unwrap_or(0) }
    }

    fn scale(&self, key: Key, size: f64) -> f64 {
        if key.is_mapping { 1.0 } else { stands_for(size, self.sample_interval as f64) }
    }

    /// False when the trace has only sums.
    pub fn has_events(&self) -> bool {
        self.trace.rows::<tables::Allocation>() > 0
    }

    /// In time order, as a trace has events or sums, and not both.
    pub fn iter(&self) -> impl Iterator<Item = Change> {
        self.events().chain(self.sums())
    }

    fn events(&self) -> impl Iterator<Item = Change> {
        let tables::Allocation {
            ts: start,
            end_ts: end,
            ipid,
            itid,
            stack_id: stack,
            kind,
            size,
            allocation_id: origin,
            ..
        } = self.trace.table();
        let rows = start.rows_within(self.range.from..=self.range.to);
        let first = rows.start;
        rows.filter_map(move |row| {
            let allocation =
                Some(origin.int(row).map_or(row, |origin| origin as usize)).filter(|&origin| origin >= first)?;
            let is_mapping = kind.text(allocation) == Some("map");
            let [ipid, itid] = [ipid, itid].map(|column| column.word(allocation) as usize);
            let key = Key { ipid, itid: Some(itid), stack: stack.int(allocation), is_mapping };
            let (ts, bytes) = (start.word(row), size.word(row) as f64);
            let scale = self.scale(key, bytes);
            // A mapping that is released in parts counts once, at its end.
            let is_whole = allocation == row || end.int(allocation) == Some(ts);
            let amount = Amount { bytes: bytes * scale, count: if is_whole { scale } else { 0.0 } };
            let (gained, lost) =
                if allocation == row { (amount, Amount::default()) } else { (Amount::default(), amount) };
            Some(Change { ts, key, gained, lost, ends_short_life: ts - start.word(allocation) < SHORT_LIFE_NS })
        })
    }

    fn sums(&self) -> impl Iterator<Item = Change> {
        let it: tables::NativeHookStatistic = self.trace.table();
        let (ts, ipid, chain, kind) = (it.ts, it.ipid, it.callchain_id, it.r#type);
        let sums = [it.apply_size, it.apply_count, it.release_size, it.release_count];
        let estimates =
            [it.estimated_apply_size, it.estimated_apply_count, it.estimated_release_size, it.estimated_release_count];
        let mut earlier = BTreeMap::new();
        // The other types are not memory that the process allocated.
        let rows = ts.rows_within(0..=self.range.to);
        rows.filter_map(move |row| {
            let is_mapping = [false, true].get(kind.word(row) as usize).copied()?;
            let key = Key { ipid: ipid.word(row) as usize, itid: None, stack: chain.int(row), is_mapping };
            let has_estimates = estimates[0].int(row).is_some();
            let [applied, applications, released, releases] =
                if has_estimates { &estimates } else { &sums }.each_ref().map(|column| column.word(row) as f64);
            // Where the recorder gave no estimates, each block can only be taken to have had the mean size.
            let scaled = |bytes: f64, count: f64| {
                let scale = if has_estimates { 1.0 } else { self.scale(key, bytes / count) };
                Amount { bytes: bytes * scale, count: count * scale }
            };
            let gained = scaled(applied, applications);
            let now = (gained, gained - scaled(applied - released, applications - releases));
            let before = earlier.insert(key, now).unwrap_or_default();
            let change = Change {
                ts: ts.word(row),
                key,
                gained: now.0 - before.0,
                lost: now.1 - before.1,
                ends_short_life: false,
            };
            (change.ts >= self.range.from).then_some(change)
        })
    }
}

/// How many blocks of this size one stands for, when about one is sampled in each interval of bytes.
pub fn stands_for(size: f64, sample_interval: f64) -> f64 {
    let share = size.max(1.0) / sample_interval;
    if share < 1.0 { -1.0 / (-share).exp_m1() } else { 1.0 }
}
