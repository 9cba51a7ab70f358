//! Takes samples, and hands them over unwound and in order of time.

mod attach;
mod observer;
mod plan;
mod queue;
mod record;
mod ring;
mod types;
mod visibility;

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use hiprofiler_access::{Access, ErrorKind, ProbeError};
use hiprofiler_stacks::{Detail, FileId, FileInfo, Location, Name};
use rustc_hash::FxHashSet;
use rustix::time::ClockId;

use crate::{Result, Target, target};
use attach::Attachments;
use observer::Observer;
pub(crate) use plan::ask_for_user_stack;
use plan::{Channel, Plan};
use queue::{Queue, now_ns};
use record::{Body, Record};
pub use types::*;

/// How long a record may take from its timestamp to its ring. Younger ones wait, so that the order holds.
const SETTLING: Duration = Duration::from_millis(10);
const READ_INTERVAL: Duration = Duration::from_millis(200);
/// How often /proc is searched for the target, before and after the first process has been found.
const SEARCH_INTERVALS: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(500)];
/// Processes that take longer than this to read at the start are read at their first sample.
const DESCRIBING_PATIENCE: Duration = Duration::from_secs(1);
const BATCH_RECORDS: usize = 1024;
const BATCH_BYTES: usize = 2 << 20;
const MOST_NAMES: usize = 1024;

/// Samples from the moment that it is opened. It must be dropped before the thread that opened it ends.
pub struct Sampler {
    access: Access,
    plan: Plan,
    attachments: Attachments,
    queue: Queue,
    observer: Observer,
    pending: VecDeque<Record>,
    /// The processes that a search has found, whether or not they could be attached to.
    searched: FxHashSet<u32>,
    next_search: Option<Instant>,
    next_read: Option<Instant>,
    /// Records up to this time are handed over without waiting.
    flushed_ns: u64,
    is_stopped: bool,
}

impl Sampler {
    /// Fails when nothing could be sampled. What it had to change is in the warnings.
    pub fn open(access: &Access, options: Options) -> Result<Self> {
        let mut warnings = Vec::new();
        let plan = Plan::new(access, options, &mut warnings)?;
        let mut sampler = Self {
            access: access.clone(),
            attachments: Attachments::default(),
            queue: Queue::open(&plan, &mut warnings)?,
            observer: Observer::new(access, &plan, warnings),
            plan,
            pending: VecDeque::new(),
            searched: FxHashSet::default(),
            next_search: None,
            next_read: Some(Instant::now()),
            flushed_ns: 0,
            is_stopped: false,
        };
        sampler.attach()?;
        Ok(sampler)
    }

    fn attach(&mut self) -> Result<()> {
        let target = &self.plan.options.target;
        if self.plan.is_system_wide {
            self.attachments.attach_system(&self.plan, &self.queue)?;
            self.begin(target::numbers_in("/proc"));
        } else if matches!(target, Target::All | Target::Named(_)) {
            self.search()?;
        } else {
            let found = target.find(&self.access)?;
            found.iter().try_for_each(|process| self.attachments.attach_process(&self.plan, &self.queue, process))?;
            if matches!(target, Target::Threads(_)) {
                found.iter().try_for_each(|it| self.attachments.attach_bystanders(&self.plan, &self.queue, it))?;
            }
            match *target {
                Target::Launch(pid) => self.observer.expect(pid),
                _ => self.begin(found.iter().map(|process| process.pid).collect()),
            }
        }
        Ok(())
    }

    /// Changes are followed before the mappings are read, so that none falls between the two.
    fn begin(&mut self, pids: Vec<u32>) {
        let (began, time_ns) = (Instant::now(), now_ns(ClockId::Boottime));
        self.attachments.set_enabled(true, |channel| channel == Channel::Tasks || !self.plan.is_system_wide);
        for pid in pids.into_iter().take_while(|_| began.elapsed() < DESCRIBING_PATIENCE) {
            self.observer.meet(pid, time_ns);
        }
        self.attachments.set_enabled(true, |_| true);
    }

    /// Attaches to the processes that have appeared, unless they inherited the events.
    fn search(&mut self) -> Result<()> {
        let (began, mut new) = (Instant::now(), Vec::new());
        let found = self.plan.options.target.find(&self.access)?;
        for process in found.iter().filter(|process| !self.searched.contains(&process.pid)) {
            if self.observer.is_showing(process.pid) {
                continue;
            }
            match self.attachments.attach_process(&self.plan, &self.queue, process) {
                Ok(()) => new.push(process.pid),
                Err(error) => self.observer.warnings.push(error.message),
            }
        }
        self.searched = found.iter().map(|process| process.pid).collect();
        self.attachments.close_ended(|pid| !self.searched.contains(&pid));
        // However many processes there are, searching takes no more than a fifth of the time.
        let interval = SEARCH_INTERVALS[usize::from(!found.is_empty())].max(4 * began.elapsed());
        self.next_search = Some(Instant::now() + interval);
        if !new.is_empty() {
            new.iter().for_each(|&pid| self.observer.reconsider(pid));
            self.begin(new);
        }
        Ok(())
    }

    /// As they are really sampled.
    pub fn events(&self) -> &[Event] {
        &self.plan.events
    }

    /// The next batch.
    pub fn read(&mut self) -> Result<Vec<Entry>> {
        let settled_ns = now_ns(ClockId::Boottime).saturating_sub(SETTLING.as_nanos() as u64).max(self.flushed_ns);
        self.queue.collect(&mut self.pending, false);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_RECORDS
            && bytes < BATCH_BYTES
            && let Some(record) = self.pending.pop_front_if(|record| record.time_ns <= settled_ns)
        {
            bytes += record.size();
            if matches!(record.body, Body::Lost(..)) || !self.attachments.is_duplicate(&record) {
                if let Body::Task { tid, what: Happening::Forked { .. } | Happening::Exited { .. }, .. } = record.body {
                    self.attachments.forget_thread(tid);
                }
                batch.push(record);
            }
        }
        self.queue.release(bytes);
        self.observer.observe(&self.plan, &batch);

        let is_behind = self.pending.front().is_some_and(|record| record.time_ns <= settled_ns);
        if !is_behind && self.next_search.is_some_and(|due| due <= Instant::now()) {
            self.search()?;
        }
        let wait = match is_behind {
            true => Some(Duration::ZERO),
            false if self.is_stopped => None,
            false if self.pending.iter().any(|record| matches!(record.body, Body::Mapped(_))) => Some(SETTLING),
            false => Some(READ_INTERVAL),
        };
        self.next_read = wait.map(|wait| Instant::now() + wait);
        Ok(std::mem::take(&mut self.observer.entries))
    }

    /// Readable at the fill mark.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.queue.bell()
    }

    /// When to read, whatever the descriptor says.
    pub fn due(&self) -> Option<Instant> {
        self.next_read.into_iter().chain(self.next_search).min()
    }

    /// Makes it due until all that has been sampled by now has been read.
    pub fn flush(&mut self) {
        self.flushed_ns = self.flushed_ns.max(now_ns(ClockId::Boottime));
        self.next_read = Some(Instant::now());
    }

    /// Takes no more samples, and makes it due until it is empty.
    pub fn stop(&mut self) {
        if std::mem::replace(&mut self.is_stopped, true) {
            return;
        }
        self.attachments.set_enabled(false, |_| true);
        let lost = self.attachments.lost_samples();
        self.queue.collect(&mut self.pending, true);
        self.attachments.close();
        // The kernel reports a loss only in front of the next record.
        let mut shared = self.queue.lock();
        if let Some(unreported) = lost.checked_sub(shared.lost_samples).filter(|&count| count > 0) {
            let (time_ns, body) = (now_ns(ClockId::Boottime), Body::Lost(Channel::Samples, unreported));
            let record = Record { time_ns, pid: 0, tid: 0, cpu: 0, attachment: 0, body };
            shared.bytes += record.size();
            self.pending.push_back(record);
        }
        (self.flushed_ns, self.next_read, self.next_search) = (u64::MAX, Some(Instant::now()), None);
    }

    /// Stops, counts what is unread as lost, and returns the CPU time of its own thread and of the unwinder.
    pub fn close(&mut self) -> Duration {
        self.stop();
        for record in self.pending.drain(..) {
            let (cause, count) = match record.body {
                Body::Sample(_) => ("the plugin ended before it had read them", 1),
                Body::Lost(Channel::Samples, count) => (observer::OVERFLOW, count),
                _ => continue,
            };
            self.observer.losses.push(Loss { cause, unit: "samples", count });
        }
        self.queue.end() + self.observer.stacks.helper_cpu_time()
    }

    /// What a location's file is.
    pub fn file(&self, file: FileId) -> &FileInfo {
        self.observer.stacks.file(file)
    }

    /// One name for each location.
    pub fn names(&mut self, locations: &[Location], detail: Detail) -> Result<Vec<Name>> {
        if locations.len() > MOST_NAMES {
            return Err(ProbeError::new(ErrorKind::TooLarge, format!("ask for at most {MOST_NAMES} names at once")));
        } else if !self.plan.sees_kernel && locations.iter().any(|location| location.file == FileId::KERNEL) {
            return Err(ProbeError::denied("the plugin may not see kernel addresses"));
        }
        Ok(self.observer.stacks.names(locations, detail))
    }

    /// For the user. Each is given once.
    pub fn take_warnings(&mut self) -> Vec<String> {
        [std::mem::take(&mut self.observer.warnings), self.observer.stacks.take_warnings()].concat()
    }

    /// For the receipt. Each is given once.
    pub fn take_losses(&mut self) -> Vec<Loss> {
        std::mem::take(&mut self.observer.losses)
    }
}
