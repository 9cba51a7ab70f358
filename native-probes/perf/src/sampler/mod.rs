//! Takes samples, and hands them over unwound and in order of time.

mod anchors;
mod attach;
mod dispatchers;
mod equip;
mod follow;
mod held;
mod observer;
mod opened;
mod plan;
mod queue;
mod record;
mod sizes;
mod sleepers;
mod types;
mod urgency;
mod visibility;

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use hiprofiler_access::clock::boot_ns;
use hiprofiler_access::{Access, ErrorKind, ProbeError};
use hiprofiler_contract::perf::{Descriptor, Moment, Probes};
use hiprofiler_stacks::{Detail, FileId, FileInfo, FileKind, Location, Name, Placement};
use rustc_hash::FxHashSet;

use crate::Result;
use crate::cpus::Hotplug;
use crate::unwinding::{Names, Unwinder, Unwinding};
use attach::Attachments;
use equip::Equipment;
use observer::Observer;
use opened::Watch;
pub(crate) use plan::ask_for_user_stack;
use plan::{CHANNELS, Plan};
use queue::Queue;
use record::{Body, Record};
pub use types::*;

/// How long a record may take from its timestamp to its ring. Younger ones wait, so that the order holds.
const SETTLING: Duration = Duration::from_millis(10);
const READ_INTERVAL: Duration = Duration::from_millis(200);
const SPARSE_READ_INTERVAL: Duration = Duration::from_millis(700);
const CPU_CHECK_INTERVAL: Duration = Duration::from_millis(50);
const BATCH_RECORDS: usize = 1024;
const BATCH_BYTES: usize = 2 << 20;
/// Of names, stacks, threads or descriptors, in one call.
const MOST_ASKED: usize = 1024;
/// What a hit's descriptor leads to is soon out of date.
const PROBE_READ_INTERVAL: Duration = Duration::from_millis(25);

/// Samples from the moment that it is opened. It must be dropped before the thread that opened it ends.
pub struct Sampler {
    access: Access,
    /// In this order, since a probe's definition cannot be removed while its events are open.
    _watch: Watch,
    attachments: Attachments,
    plan: Plan,
    queue: Queue,
    observer: Observer,
    pending: VecDeque<Record>,
    unanchored: anchors::Unanchored,
    /// The processes that a search has found, whether or not they could be attached to.
    searched: FxHashSet<u32>,
    next_search: Option<Instant>,
    /// When the whole system is sampled.
    hotplug: Option<Hotplug>,
    /// Otherwise, the CPUs that have appeared and have no events.
    uncovered_cpus: FxHashSet<u32>,
    cpus_checked: Instant,
    /// When the target last gained code or a thread, which may soon need a watch.
    changed: Instant,
    opened_ns: u64,
    next_read: Option<Instant>,
    /// Records up to this time are handed over without waiting.
    flushed_ns: u64,
    is_stopped: bool,
}

impl Sampler {
    /// Fails when nothing could be sampled. What it had to change is in the warnings.
    pub fn open(access: &Access, options: Options, unwinders: Vec<Box<dyn Unwinder>>) -> Result<Self> {
        Self::open_with(access, options, unwinders, Placement::default())
    }

    fn open_with(
        access: &Access,
        options: Options,
        unwinders: Vec<Box<dyn Unwinder>>,
        helper: Placement,
    ) -> Result<Self> {
        let mut warnings = Vec::new();
        let mut stacks = observer::stacks_for(access, &options, helper);
        let (plan, mut attachments) = (Plan::new(access, options, &mut stacks, &mut warnings)?, Attachments::default());
        attachments.equipment = (plan.options.call_graph == CallGraph::Dwarf).then(Equipment::new);
        let mut unwinding =
            Unwinding { reaches_far: plan.options.stack_bytes == plan::MOST_STACK_BYTES, ..Unwinding::default() };
        unwinding.processes.unwinders = unwinders;
        let mut sampler = Self {
            access: access.clone(),
            _watch: Watch::start(&attachments.events, &plan.probes.budgets)?,
            attachments,
            queue: Queue::open(&plan, &mut warnings)?,
            observer: Observer::new(access, &plan, stacks, unwinding, warnings),
            plan,
            pending: VecDeque::new(),
            unanchored: anchors::Unanchored::default(),
            searched: FxHashSet::default(),
            next_search: None,
            hotplug: None,
            uncovered_cpus: FxHashSet::default(),
            cpus_checked: Instant::now(),
            changed: Instant::now(),
            opened_ns: boot_ns(),
            next_read: Some(Instant::now()),
            flushed_ns: 0,
            is_stopped: false,
        };
        sampler.attach()?;
        sampler.follow_watches();
        Ok(sampler)
    }

    fn follow_watches(&mut self) {
        let (unwinding, Attachments { equipment, events, .. }) = (&mut self.observer.unwinding, &mut self.attachments);
        for (pid, watched_file) in unwinding.processes.newly_attached.drain(..) {
            self.queue.lock().urgency.add_runtime(pid, boot_ns(), watched_file);
        }
        let Some(equipment) = equipment else { return };
        let follow = |it: &mut Equipment| it.follow(&mut unwinding.watches, &mut opened::lock(events), &self.queue);
        if let Err(errno) = equipment.as_mut().map_err(|errno| *errno).and_then(follow) {
            *equipment = Err(errno);
            unwinding.copier_fault = Some(format!(
                "the kernel refused BPF ({errno}): record as root, or with CAP_BPF, CAP_PERFMON and, before Linux 5.11, CAP_SYS_RESOURCE"
            ));
        }
    }

    /// As they are really sampled.
    pub fn events(&self) -> &[Event] {
        &self.plan.events
    }

    /// The next batch.
    pub fn read(&mut self) -> Result<Vec<Entry>> {
        self.flushed_ns = self.flushed_ns.max(self.queue.collect(&mut self.pending, false));
        let settled_ns = self.flushed_ns;
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_RECORDS
            && bytes < BATCH_BYTES
            && let Some(record) = self.pending.pop_front_if(|record| record.time_ns <= settled_ns)
        {
            bytes += record.size();
            if matches!(record.body, Body::Lost(..)) || !self.attachments.is_duplicate(&record) {
                if let Body::Task { tid, what: Happening::Forked(_) | Happening::Exited(_), .. } = record.body {
                    self.attachments.forget_thread(tid);
                }
                batch.push(record);
            }
        }
        self.queue.release(bytes);
        self.observer.observe(&self.plan, &batch);
        self.observer.forget_the_past(&batch).into_iter().for_each(|pid| self.queue.lock().urgency.forget(pid));
        self.follow_exits(&batch);
        self.follow_with_anchors(&batch);
        if batch.iter().any(|record| matches!(record.body, Body::Mapped(_) | Body::Task { .. })) {
            self.changed = Instant::now();
        }
        self.observer.hold(batch);
        self.follow_watches();
        if !self.is_stopped && self.cpus_checked.elapsed() >= CPU_CHECK_INTERVAL {
            self.follow_cpus()?;
        }

        let is_behind = self.pending.front().is_some_and(|record| record.time_ns <= settled_ns);
        if !is_behind && self.next_search.is_some_and(|due| due <= Instant::now()) {
            self.search()?;
        }
        let wait = match is_behind {
            true => Some(Duration::ZERO),
            false if self.is_stopped => None,
            false if self.plan.is_sparse => Some(SPARSE_READ_INTERVAL),
            false if !self.plan.options.probes.is_empty() => Some(PROBE_READ_INTERVAL),
            false if self.plan.is_system_wide || self.attachments.equipment.is_none() => Some(READ_INTERVAL),
            false => Some((self.changed.elapsed() / 4).clamp(SETTLING, READ_INTERVAL)),
        };
        self.next_read = wait.map(|wait| Instant::now() + wait);
        Ok(std::mem::take(&mut self.observer.entries))
    }

    /// Readable at the fill mark, and for a record that cannot wait.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.queue.bell()
    }

    /// When to read, whatever the descriptor says.
    pub fn due(&self) -> Option<Instant> {
        self.next_read.into_iter().chain(self.next_search).min()
    }

    /// Makes it due until all that has been sampled by now has been read.
    pub fn flush(&mut self) {
        self.flushed_ns = self.flushed_ns.max(boot_ns());
        self.next_read = Some(Instant::now());
    }

    /// Takes no more samples, and makes it due until it is empty.
    pub fn stop(&mut self) {
        if std::mem::replace(&mut self.is_stopped, true) {
            return;
        }
        // A CPU may have come since the last read, however long ago a busy plugin made that.
        if let Err(error) = self.follow_cpus() {
            self.observer.warnings.push(error.message);
        }
        self.attachments.set_enabled(false, |_| true);
        self.queue.collect(&mut self.pending, true);
        self.attachments.close();
        let events = self.attachments.lock();
        let is_unused = |probe: &usize| events.hits.get(probe).is_none_or(|&hits| hits == 0);
        for (spec, _) in
            (0..self.plan.probes.budgets.len()).filter(is_unused).map(|probe| &self.plan.probes.budgets[probe])
        {
            let warning = format!(
                "{spec} never fired: the target did not get there, or has that code inlined or in another file"
            );
            self.observer.warnings.extend((!spec.starts_with("tracepoint:")).then_some(warning));
        }
        let lost = events.lost;
        // The kernel reports a loss only in front of the next record.
        let mut shared = self.queue.lock();
        let unreported =
            CHANNELS.map(|channel| (channel, lost[channel as usize].saturating_sub(shared.lost[channel as usize])));
        for (channel, count) in unreported.into_iter().filter(|&(_, count)| count > 0) {
            let (time_ns, body) = (boot_ns(), Body::Lost(channel, count));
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
            match record.body {
                Body::Sample(_) => {
                    self.observer.losses.push(Loss {
                        cause: "the plugin ended before it had read them",
                        unit: "samples",
                        count: 1,
                    });
                }
                Body::Lost(channel, count) => _ = self.observer.count_overflow(channel, count),
                _ => {}
            }
        }
        self.queue.end() + self.observer.stacks.helper_cpu_time()
    }

    /// What a location's file is.
    pub fn file(&self, file: FileId) -> FileInfo {
        let info = self.observer.stacks.file(file).clone();
        match file {
            Names::RUNTIME => FileInfo { path: "[runtime]".into(), kind: FileKind::Jit, ..info },
            Names::REASONS => FileInfo { path: "[truncated]".into(), kind: FileKind::Jit, ..info },
            _ => info,
        }
    }

    /// One name for each location.
    pub fn names(&mut self, locations: &[Location], detail: Detail) -> Result<Vec<Name>> {
        check_count(locations, "names")?;
        if !self.plan.sees_kernel && locations.iter().any(|location| location.file == FileId::KERNEL) {
            return Err(ProbeError::denied("the plugin may not see kernel addresses"));
        }
        let native = self.observer.stacks.names(locations, detail).into_iter().zip(locations);
        Ok(native.map(|(name, &location)| self.observer.unwinding.names.get(location).unwrap_or(name)).collect())
    }

    /// What the samples of probes stand for.
    pub fn probes(&self) -> &Probes {
        &self.plan.probes.told
    }

    /// Samples that came without their frames, again.
    pub fn unwind(&mut self, moments: &[Moment]) -> Result<Vec<Option<Sample>>> {
        check_count(moments, "stacks").map(|()| self.observer.unwind_held(&self.plan, moments))
    }

    /// What each descriptor leads to.
    pub fn paths(&self, descriptors: &[Descriptor]) -> Result<Vec<String>> {
        check_count(descriptors, "paths")?;
        if !self.access.granted.arguments {
            return Err(ProbeError::denied("the plugin was not granted arguments"));
        }
        let path = |&Descriptor { pid, number }: &Descriptor| {
            let process = crate::target::Found::open(pid, false, &self.access).ok()?;
            let tid = hiprofiler_access::task::living_thread(pid)?;
            let path =
                std::fs::read_link(format!("/proc/{tid}/fd/{number}")).ok().filter(|_| process.still_has(tid))?;
            Some(path.to_string_lossy().into_owned())
        };
        Ok(descriptors.iter().map(|descriptor| path(descriptor).unwrap_or_default()).collect())
    }

    /// The processes that have been met or have begun a program, since this was last asked.
    pub fn take_new_processes(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.observer.new_processes)
    }

    /// For the user. Each is given once. Call it before [`take_losses`](Self::take_losses).
    pub fn take_warnings(&mut self) -> Vec<String> {
        for notice in std::mem::take(&mut self.attachments.lock().notices) {
            self.observer.warnings.push(notice);
            self.observer.losses.push(Loss {
                cause: "it fired too often, and was switched off",
                unit: "probes",
                count: 1,
            });
        }
        [std::mem::take(&mut self.observer.warnings), self.observer.stacks.take_warnings()].concat()
    }

    /// For the receipt. Each is given once.
    pub fn take_losses(&mut self) -> Vec<Loss> {
        std::mem::take(&mut self.observer.losses)
    }
}

fn check_count<T>(asked: &[T], what: &str) -> Result<()> {
    let refusal = || ProbeError::new(ErrorKind::TooLarge, format!("ask for at most {MOST_ASKED} {what} at once"));
    (asked.len() <= MOST_ASKED).then_some(()).ok_or_else(refusal)
}
