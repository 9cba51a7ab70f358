//! Checks that the thread a marker names belongs to the app that wrote it, on the kernel's word alone.

use std::collections::HashMap;

use crate::process::{self, Status};

/// After this, a thread is looked up again: it may have been renamed, or have exited and left its id to another.
const FRESH_NS: u64 = 250_000_000;
const FORGET_NS: u64 = 60_000_000_000;
const MAX_THREADS: usize = 1 << 16;
const MAX_ANCESTORS: usize = 64;

/// The thread that created a thread, if the kernel told us.
pub type CreatorOf<'a> = dyn FnMut(u32) -> Option<u32> + 'a;

pub struct Thread {
    /// In our namespace.
    pub tid: u32,
    /// Read at its first marker, since threads are named after they start. `None` if it had exited by then.
    pub comm: Option<String>,
    checked_ns: u64,
    /// If so, it wrote nothing after `checked_ns`.
    has_exited: bool,
}

pub struct Threads {
    pid: u32,
    /// The process's id for itself, if it is in another pid namespace.
    inner_pid: Option<u32>,
    is_trusted: bool,
    /// By the id that the app knows.
    known: HashMap<u32, Thread>,
    listed_ns: u64,
}

impl Threads {
    pub fn new(pid: u32, inner_pid: Option<u32>, is_trusted: bool, now_ns: u64) -> Self {
        let mut threads = Self { pid, inner_pid, is_trusted, known: HashMap::new(), listed_ns: 0 };
        threads.list(now_ns);
        threads
    }

    /// The thread that could have written a marker at `time_ns`. `now_ns` is after the marker was written.
    pub fn find(&mut self, claimed: u32, time_ns: u64, now_ns: u64, creator_of: &mut CreatorOf) -> Option<&Thread> {
        let is_current = |thread: &Thread| match thread.has_exited {
            true => time_ns <= thread.checked_ns,
            false => thread.comm.is_some() && now_ns.saturating_sub(thread.checked_ns) < FRESH_NS,
        };
        if !self.known.get(&claimed).is_some_and(is_current) {
            self.look_up(claimed, now_ns, creator_of);
        }
        self.known.get(&claimed).filter(|thread| is_current(thread))
    }

    pub fn forget_old(&mut self, now_ns: u64) {
        let before = self.known.len();
        self.known.retain(|_, thread| now_ns.saturating_sub(thread.checked_ns) < FORGET_NS);
        if self.known.len() < before {
            self.list(now_ns);
        }
    }

    fn look_up(&mut self, claimed: u32, now_ns: u64, creator_of: &mut CreatorOf) {
        if self.inner_pid.is_some() && !self.known.contains_key(&claimed) && self.listed_ns != now_ns {
            self.list(now_ns);
        }
        let tid = match (self.known.get(&claimed), self.inner_pid) {
            (Some(thread), _) => thread.tid,
            (None, None) => claimed,
            (None, Some(inner_pid)) if inner_pid == claimed => self.pid,
            (None, Some(_)) => return,
        };
        if let Some(comm) = self.comm(tid) {
            return self.insert(claimed, Thread { tid, comm: Some(comm), checked_ns: now_ns, has_exited: false });
        }
        match self.known.get_mut(&claimed).filter(|thread| !thread.has_exited) {
            Some(thread) => (thread.checked_ns, thread.has_exited) = (now_ns, true),
            None => {
                // One that is known to have exited cannot come back on the strength of its old birth.
                let is_new = !self.known.contains_key(&claimed);
                if self.is_trusted || tid == self.pid || is_new && self.descends(tid, creator_of) {
                    self.insert(claimed, Thread { tid, comm: None, checked_ns: now_ns, has_exited: true });
                }
            }
        }
        // A thread that lives on in another process was never this one's, or is no longer.
        if tid != self.pid && Status::read(tid).is_some_and(|status| status.tgid != self.pid) {
            self.known.remove(&claimed);
        }
    }

    /// Whether a thread of this process created it.
    fn descends(&self, tid: u32, creator_of: &mut CreatorOf) -> bool {
        let is_ours = |tid| tid == self.pid || self.known.contains_key(&tid) || self.comm(tid).is_some();
        let mut ancestor = tid;
        let ancestors = std::iter::from_fn(|| creator_of(ancestor).inspect(|&creator| ancestor = creator));
        ancestors.take(MAX_ANCESTORS).any(is_ours)
    }

    fn list(&mut self, now_ns: u64) {
        self.listed_ns = now_ns;
        for tid in process::numbers_in(&format!("/proc/{}/task", self.pid)).take(MAX_THREADS) {
            let inner = |_| Status::read(format_args!("{}/task/{tid}", self.pid))?.ids.pop();
            if let Some(claimed) = self.inner_pid.map_or(Some(tid), inner) {
                self.insert(claimed, Thread { tid, comm: None, checked_ns: now_ns, has_exited: false });
            }
        }
    }

    fn insert(&mut self, claimed: u32, thread: Thread) {
        if self.known.len() >= MAX_THREADS {
            self.known.clear();
        }
        self.known.insert(claimed, thread);
    }

    fn comm(&self, tid: u32) -> Option<String> {
        process::comm(format_args!("{}/task/{tid}", self.pid))
    }
}
