//! When the reader must come. Each visit wakes four processes, so it comes only for what cannot wait.
//!
//! A process's files and labels must be read while it lives. Usually that is done for every process. Where samples are
//! sparse most processes never get one, so it is done only at a process's first sample, and then at once.

use std::path::PathBuf;

use rustc_hash::{FxHashMap, FxHashSet};

use super::plan::Plan;
use super::record::{Body, Record};
use super::{Happening, READ_INTERVAL, SETTLING};

/// A process that has had no sample for this long may have been forgotten by whoever labels it.
const FAMILIAR_NS: u64 = 10_000_000_000;

/// The records up to a time are to be handed over by another.
#[derive(Debug, Clone, Copy)]
struct Deadline {
    through_ns: u64,
    due_ns: u64,
}

/// A process that an unwinder knows.
#[derive(Clone, Copy)]
struct Runtime {
    since_ns: u64,
    /// Its frames are missing from the samples that come before its watch.
    is_watched: bool,
}

#[derive(Default)]
pub struct Urgency {
    is_sparse: bool,
    /// Whether records may be handed over unsettled. What a sample needs has always been written before it, but
    /// switches and hits are paired across CPUs.
    may_hurry: bool,
    deadlines: Vec<Deadline>,
    /// The earliest of them.
    pub due_ns: Option<u64>,
    /// The time of each process's last sample, unless it has gained code since.
    sampled_ns: FxHashMap<u32, u64>,
    runtimes: FxHashMap<u32, Runtime>,
    watched_files: FxHashSet<PathBuf>,
}

impl Urgency {
    pub fn new(plan: &Plan) -> Self {
        Self { is_sparse: plan.is_sparse, may_hurry: plan.only_samples(), ..Self::default() }
    }

    /// `watched_file` is the runtime's, if it needs a watch.
    pub fn add_runtime(&mut self, pid: u32, since_ns: u64, watched_file: Option<PathBuf>) {
        self.runtimes.entry(pid).or_insert(Runtime { since_ns, is_watched: watched_file.is_some() });
        self.watched_files.extend(watched_file);
    }

    /// Takes each record, in order of time.
    pub fn note(&mut self, record: &Record) {
        let Some(patience_ns) = self.patience_ns(record) else { return };
        let patience_ns = if self.may_hurry { patience_ns } else { patience_ns.max(SETTLING.as_nanos() as u64) };
        self.add(Deadline { through_ns: record.time_ns, due_ns: record.time_ns + patience_ns });
    }

    fn add(&mut self, deadline: Deadline) {
        self.due_ns = Some(self.due_ns.unwrap_or(u64::MAX).min(deadline.due_ns));
        self.deadlines.push(deadline);
    }

    fn patience_ns(&mut self, &Record { pid, time_ns, ref body, .. }: &Record) -> Option<u64> {
        let settled = Some(SETTLING.as_nanos() as u64);
        let usual = settled.filter(|_| !self.is_sparse);
        match *body {
            Body::Sample(_) if self.is_sparse && self.is_stranger(pid, time_ns) => Some(0),
            // Its functions' names go with it, and the young are the likeliest to go.
            Body::Sample(_) => {
                let age_ns = time_ns.saturating_sub(self.runtimes.get(&pid)?.since_ns);
                Some((age_ns / 4).min(READ_INTERVAL.as_nanos() as u64))
            }
            Body::Mapped(ref mapping) if mapping.is_anonymous() => usual,
            Body::Mapped(ref mapping) => {
                self.sampled_ns.remove(&pid);
                if self.watched_files.contains(mapping.original_path()) { settled } else { usual }
            }
            Body::Task { pid, tid, ref what } if pid == tid && !matches!(what, Happening::Named(_)) => {
                _ = (self.sampled_ns.remove(&pid), self.runtimes.remove(&pid));
                let Happening::Forked(parent) = what else { return usual };
                if !self.runtimes.get(&parent.pid).is_some_and(|it| it.is_watched) {
                    return usual;
                }
                self.runtimes.insert(pid, Runtime { since_ns: time_ns, is_watched: true });
                Some(0)
            }
            _ => None,
        }
    }

    fn is_stranger(&mut self, pid: u32, time_ns: u64) -> bool {
        self.sampled_ns.insert(pid, time_ns).is_none_or(|last_ns| last_ns + FAMILIAR_NS < time_ns)
    }

    /// The process has gone. A thread is still sampled for a moment after its exit is reported.
    pub fn forget(&mut self, pid: u32) {
        _ = (self.sampled_ns.remove(&pid), self.runtimes.remove(&pid));
    }

    /// Has the reader come now, for what has settled.
    pub fn call_now(&mut self) {
        self.add(Deadline { through_ns: 0, due_ns: 1 });
    }

    /// For a reader that has come: the time up to which it is to take records.
    pub fn take(&mut self, now_ns: u64) -> u64 {
        let overdue = self.deadlines.iter().filter(|it| it.due_ns <= now_ns).map(|it| it.through_ns);
        let through_ns = overdue.fold(now_ns.saturating_sub(SETTLING.as_nanos() as u64), u64::max);
        self.deadlines.retain(|it| it.through_ns > through_ns);
        self.due_ns = self.deadlines.iter().map(|it| it.due_ns).min();
        through_ns
    }
}
