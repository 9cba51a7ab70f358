//! The threads that a report is about.

use anyhow::{Result, bail, ensure};
use hiprofiler_import::{Thread, Trace};
use hiprofiler_text::none_called;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Filter;
use crate::reports::Task;
use crate::selection::is_named;

const MOST_LISTED: usize = 5;

/// A choice among the threads of one trace. The default is all of them.
#[derive(Debug, Clone, Default)]
pub struct Chosen {
    /// By itid.
    threads: Option<Vec<bool>>,
    /// The ipids of the processes that were chosen as a whole.
    processes: FxHashSet<usize>,
}

impl Chosen {
    /// The threads that are in each list that is not empty. Fails when an entry matches nothing.
    pub fn new(trace: &Trace, Filter { pids, tids, commands: names, members, .. }: &Filter) -> Result<Self> {
        if pids.is_empty() && tids.is_empty() && names.is_empty() && members.is_empty() {
            return Ok(Self::default());
        }
        let (threads, processes) = (trace.threads(), trace.processes());
        if let Some(&pid) = pids.iter().find(|&&pid| !threads.iter().any(|thread| thread.pid == pid)) {
            match threads.iter().find(|thread| thread.tid == pid) {
                Some(thread) => bail!("{pid} is a thread of {}: give it to --tids", processes[thread.ipid]),
                None => bail!("no process has the pid {pid}; {}", nearest(pid, processes.iter().map(|&it| it.into()))),
            }
        }
        if let Some(&tid) = tids.iter().find(|&&tid| !threads.iter().any(|thread| thread.tid == tid)) {
            bail!("no thread has the tid {tid}; {}", nearest(tid, threads.iter().map(|&it| it.into())));
        }
        if let Some(name) = names.iter().find(|&name| !threads.iter().any(|thread| is_named(thread.name, name))) {
            bail!(none_called("thread", name, threads.iter().map(|thread| thread.name)));
        }
        let passes = |thread: &Thread<'_>| {
            (pids.is_empty() || pids.contains(&thread.pid))
                && (tids.is_empty() || tids.contains(&thread.tid))
                && (names.is_empty() || names.iter().any(|name| is_named(thread.name, name)))
                && (members.is_empty() || members.contains(&thread.pid))
        };
        ensure!(threads.iter().any(passes), "no thread passes all of these filters: leave one out");
        let whole = threads.iter().filter(|thread| passes(thread) && tids.is_empty() && names.is_empty());
        Ok(Self {
            processes: whole.map(|thread| thread.ipid).collect(),
            threads: Some(threads.iter().map(passes).collect()),
        })
    }

    /// Whether no choice was made.
    pub fn is_all(&self) -> bool {
        self.threads.is_none()
    }

    pub(crate) fn has(&self, itid: usize) -> bool {
        self.threads.as_ref().is_none_or(|threads| threads[itid])
    }

    /// Whether what belongs to a thread, or else to a process, or else to the system, counts.
    pub(crate) fn owns(&self, itid: Option<usize>, ipid: Option<usize>) -> bool {
        let has_process = || ipid.is_some_and(|ipid| self.processes.contains(&ipid));
        self.is_all() || itid.map_or_else(has_process, |itid| self.has(itid))
    }

    /// The same by a pid and a tid.
    pub(crate) fn by_ids(&self, trace: &Trace) -> impl Fn(i64, i64) -> bool {
        let (mut itids, mut ipids) = (FxHashMap::default(), FxHashMap::default());
        for (itid, thread) in trace.threads().iter().enumerate() {
            itids.insert((thread.pid, thread.tid), itid);
            ipids.insert(thread.pid, thread.ipid);
        }
        move |pid, tid| self.owns(itids.get(&(pid, tid)).copied(), ipids.get(&pid).copied())
    }
}

fn nearest(id: i64, tasks: impl Iterator<Item = Task>) -> String {
    let mut tasks: Vec<Task> = tasks.filter(|task| task.id != 0).collect();
    tasks.sort_by_key(|task| task.id.abs_diff(id));
    let listed: Vec<_> = tasks.iter().take(MOST_LISTED).map(Task::to_string).collect();
    if listed.is_empty() { "the trace has none".into() } else { format!("the nearest are {}", listed.join(", ")) }
}
