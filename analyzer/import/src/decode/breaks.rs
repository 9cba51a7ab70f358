//! Finds where each CPU's events resume after some were lost.

use std::collections::BTreeMap;

use hiprofiler_columns::Word;

use crate::queue::{Item, Queue};

pub const OVERFLOW: &str = "the kernel's buffer overflowed";

/// The texts of a loss's source and cause.
type Why = [Word; 2];

/// A loss is learned of in file order, and its end is the time of the CPU's next event.
#[derive(Debug, Default)]
pub struct Breaks {
    /// For each CPU that has had an event or a loss, a loss that no event has followed yet.
    cpus: BTreeMap<Word, Option<Why>>,
    /// The same for all the others.
    of_new_cpus: Option<Why>,
    /// The CPU of the latest event, unless a loss has come since. Most events follow one of the same CPU.
    settled: Option<Word>,
    /// The time of the latest event since the last loss.
    resumed_ts: Option<i64>,
}

impl Breaks {
    pub fn on_cpu(&mut self, cpu: Word, why: Why) {
        self.cpus.insert(cpu, Some(why));
        (self.settled, self.resumed_ts) = (None, None);
    }

    pub fn on_all_cpus(&mut self, why: Why) {
        self.cpus.values_mut().for_each(|pending| *pending = Some(why));
        (self.of_new_cpus, self.settled, self.resumed_ts) = (Some(why), None, None);
    }

    /// Call this before an event is queued.
    #[inline]
    pub fn before_event(&mut self, cpu: Word, ts: i64, queue: &mut Queue) {
        self.resumed_ts = self.resumed_ts.max(Some(ts));
        if self.settled.replace(cpu) != Some(cpu)
            && let Some([source, cause]) = self.cpus.entry(cpu).or_insert(self.of_new_cpus).take()
        {
            queue.push(ts, Item::Lost { cpu, source, cause });
        }
    }

    /// A CPU that never resumed is unknown for as long as the others went on.
    pub fn finish(&self, queue: &mut Queue) {
        for (&cpu, &pending) in &self.cpus {
            if let Some((ts, [source, cause])) = self.resumed_ts.zip(pending) {
                queue.push(ts, Item::Lost { cpu, source, cause });
            }
        }
    }
}
