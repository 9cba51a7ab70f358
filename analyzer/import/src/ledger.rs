//! Counts what was lost while recording and what was skipped while importing.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use hiprofiler_columns::{NULL, Word, Writer};
use hiprofiler_reader::limits::DAMAGE_REPORTS;
use hiprofiler_text::for_terminal;

use crate::declare::begin;
use crate::tables;
use crate::time::TimeRange;

/// Beyond this many different names, skipped things are counted together.
const MOST_SOURCES: usize = 1000;

/// Why the import passed over something. These are SmartPerf's values of `stat.stat_type`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    Invalid,
    Unsupported,
    /// An end with no beginning, as every trace has at its start. Counted, but not a loss.
    Unmatched,
}

/// How the time of a loss is known. The later is the more exact.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dating {
    /// Its count grew between two receipts.
    Receipts,
    /// Its records were dropped, and a gap says when they were written.
    Records,
    /// From what came before it to what came after.
    Neighbours,
}

#[derive(Debug, Default)]
pub struct Ledger {
    /// By source, unit and cause.
    lost: BTreeMap<(String, String, String), Option<u64>>,
    /// By source and cause.
    times: BTreeMap<(String, String), (Dating, TimeRange)>,
    skipped: BTreeMap<(String, Skip, &'static str, &'static str), u64>,
    received: Vec<(String, u64)>,
    warnings: Vec<String>,
    unshown_warnings: u64,
}

impl Ledger {
    /// Notes something that is not in the trace. `count` is `None` when nobody knows how much.
    pub fn lose(&mut self, source: &str, count: Option<u64>, unit: &str, cause: &str) {
        if count != Some(0) {
            let total = self.lost.entry((source.into(), unit.into(), cause.into())).or_insert(Some(0));
            *total = total.zip(count).map(|(total, count)| total.saturating_add(count));
        }
    }

    /// Notes a time in which a source lost something for a cause.
    pub fn date(&mut self, source: &str, cause: &str, dating: Dating, time: TimeRange) {
        let known = self.times.entry((source.into(), cause.into())).or_insert((dating, time));
        *known = match dating.cmp(&known.0) {
            Ordering::Less => *known,
            Ordering::Equal => (dating, known.1.joined(time)),
            Ordering::Greater => (dating, time),
        };
    }

    /// Notes something that is in the trace, and will not be in the tables.
    pub fn skip(&mut self, source: &str, why: Skip, count: u64, unit: &'static str, cause: &'static str) {
        if count > 0 {
            let source = if self.skipped.len() < MOST_SOURCES { source } else { "others" };
            *self.skipped.entry((source.into(), why, unit, cause)).or_default() += count;
        }
    }

    pub fn unmatched(&mut self, source: &str) {
        self.skip(source, Skip::Unmatched, 1, "events", "");
    }

    pub fn receive(&mut self, source: &str, count: u64) {
        self.received.push((source.into(), count));
    }

    pub fn warn(&mut self, warning: String) {
        if self.warnings.len() >= DAMAGE_REPORTS {
            self.unshown_warnings += 1;
        } else if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Writes the tables `stat`, `loss` and `import_warning`.
    pub fn write(mut self, writer: &Writer, span: TimeRange) {
        let word = |count: u64| Word::try_from(count).unwrap_or(Word::MAX);
        let mut stat = begin::<tables::Stat>(writer);
        let mut note = |name: &str, kind: &str, count, severity: &str| {
            stat.push(&[writer.text(name), writer.text(kind), word(count), writer.text(severity)]);
        };
        self.received.iter().for_each(|(name, count)| note(name, "received", *count, "info"));
        for ((source, ..), count) in &self.lost {
            count.iter().for_each(|count| note(source, "data_lost", *count, "error"));
        }
        if self.unshown_warnings > 0 {
            self.warnings.push(format!("{} more warnings are not shown", self.unshown_warnings));
        }
        for ((source, why, unit, cause), count) in std::mem::take(&mut self.skipped) {
            note(&source, ["invalid_data", "not_supported", "not_match"][why as usize], count, "warn");
            if why != Skip::Unmatched {
                self.warnings.push(format!("{}: {unit} skipped because {cause}: {count}", for_terminal(&source)));
                self.lose(&source, Some(count), unit, &format!("skipped because {cause}"));
            }
        }

        let mut loss = begin::<tables::Loss>(writer);
        for ((source, unit, cause), count) in self.lost {
            let [source_word, unit, cause_word] = [&source, &unit, &cause].map(|text| writer.text(text));
            let time = self.times.get(&(source, cause)).and_then(|&(dating, time)| {
                time.shared(span).filter(|&time| dating != Dating::Receipts || time != span)
            });
            let [from, to] = time.map_or([NULL; 2], |time| [time.from, time.to]);
            loss.push(&[source_word, count.map_or(NULL, word), unit, cause_word, from, to]);
        }
        let mut table = begin::<tables::ImportWarning>(writer);
        self.warnings.iter().for_each(|warning| _ = table.push(&[writer.text(warning)]));
    }
}
