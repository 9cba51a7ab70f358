//! Finds the moment at which the processes that were alive held most.

use std::collections::{BTreeMap, BTreeSet};

use hiprofiler_import::{TimeRange, Trace, tables};

use super::changes::Changes;

pub struct Peak {
    /// Of the change that reached it.
    pub index: usize,
    pub ts: i64,
    /// The processes that had gone by then.
    pub exited: BTreeSet<usize>,
}

impl Peak {
    pub fn of(trace: &Trace, changes: &Changes<'_>, range: TimeRange) -> Self {
        let exits = exits(trace, changes);
        let (mut held, mut total, mut gone) = (BTreeMap::<usize, f64>::new(), 0.0, 0);
        let (mut most, mut peak) = (0.0, (0, range.from, 0));
        let (mut rest, has_events) = (changes.iter().enumerate().peekable(), changes.has_events());
        while let Some((index, change)) = rest.next() {
            while let Some((_, ipid)) = exits.get(gone).filter(|(ts, _)| *ts < change.ts) {
                total -= held.remove(ipid).unwrap_or(0.0);
                gone += 1;
            }
            let bytes = change.gained.bytes - change.lost.bytes;
            *held.entry(change.key.ipid).or_default() += bytes;
            total += bytes;
            // The sums of one moment come in any order, and only all together were ever held.
            if total > most && (has_events || rest.peek().is_none_or(|(_, next)| next.ts != change.ts)) {
                (most, peak) = (total, (index, change.ts, gone));
            }
        }
        Self { index: peak.0, ts: peak.1, exited: exits[..peak.2].iter().map(|&(_, ipid)| ipid).collect() }
    }
}

/// In order of time. A process lived at least until its last change.
fn exits(trace: &Trace, changes: &Changes<'_>) -> Vec<(i64, usize)> {
    let tables::NativeHookExit { ts, ipid } = trace.table();
    let rows = 0..trace.rows::<tables::NativeHookExit>();
    let mut exits: BTreeMap<usize, i64> = rows.map(|row| (ipid.word(row) as usize, ts.word(row))).collect();
    if !exits.is_empty() {
        for change in changes.iter() {
            exits.entry(change.key.ipid).and_modify(|ts| *ts = change.ts.max(*ts));
        }
    }
    let mut exits: Vec<_> = exits.into_iter().map(|(ipid, ts)| (ts, ipid)).collect();
    exits.sort_unstable();
    exits
}
