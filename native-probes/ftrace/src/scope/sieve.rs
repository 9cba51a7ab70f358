//! A scope that is kept here: the kernel records every process, and the events of those outside are taken out.
//!
//! A second instance has the births and renames, which tell to the event when a process came in. It is read after
//! each batch, and by then holds all that led to the batch's events.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::RangeInclusive;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use hiprofiler_access::Access;
use hiprofiler_ftrace_format::{EventFormat, Field, PageLayout};
use rustc_hash::FxHashMap;
use rustix::fs::OFlags;

use super::RESCAN;
use crate::threads::all_ids;
use crate::{Batch, Clock, Instance, PageReader, Result, TaskEvent, TaskEvents, Tracefs, affordable_kib, pages};

const BUFFER_KIB: u32 = 1024;
/// The events that the kernel's own filter also gives to the thread in this field.
const PARTNERS: [(&str, &str); 4] =
    [("sched_switch", "next_pid"), ("sched_waking", "pid"), ("sched_wakeup", "pid"), ("sched_wakeup_new", "pid")];
/// The kernel is told to leave out a thread that writes this many events between two scans, all of them unwanted.
/// Otherwise it would be slowed for nothing, and would push the wanted ones out of the buffer.
const NOISY_EVENTS: u32 = 20_000;
const MUTED: &str = "set_event_notrace_pid";
const LEAST_TASKS_TO_PRUNE: usize = 4096;

#[derive(Debug)]
pub struct Sieve {
    _dead_mans_switch: Option<File>,
    reader: PageReader,
    decoder: TaskEvents,
    access: Access,
    /// Those that were written while a pass ran, and may lack their causes.
    early: Vec<TaskEvent>,
    lost_task_events: u64,
    /// For every thread but the first.
    process_of: FxHashMap<i32, i32>,
    /// When each process was in scope.
    spans: FxHashMap<i32, RangeInclusive<u64>>,
    /// Tasks that had gone at the last pruning. Their events have been read by the next.
    gone: Vec<i32>,
    tasks_at_pruning: usize,
    partners: FxHashMap<u16, Field>,
    noise: FxHashMap<i32, u32>,
    muted: BTreeSet<i32>,
}

impl Sieve {
    pub fn open(tracefs: &Tracefs, clock: Clock, access: Access) -> Result<Self> {
        let instance = Arc::new(Instance::create(tracefs, clock)?);
        instance.write("buffer_size_kb", affordable_kib(BUFFER_KIB))?;
        instance.set_option("disable_on_free", true)?;
        let mut reader = PageReader::open(instance.clone(), RESCAN)?;
        let decoder = TaskEvents::enable(&instance, &mut reader)?;
        instance.set_tracing(true)?;
        Ok(Self {
            _dead_mans_switch: instance.open_file("free_buffer", OFlags::WRONLY).ok(),
            reader,
            decoder,
            access,
            early: Vec::new(),
            lost_task_events: 0,
            process_of: all_ids().filter(|(pid, tid)| pid != tid).map(|(pid, tid)| (tid, pid)).collect(),
            spans: FxHashMap::default(),
            gone: Vec::new(),
            tasks_at_pruning: 0,
            partners: FxHashMap::default(),
            noise: FxHashMap::default(),
            muted: BTreeSet::new(),
        })
    }

    pub fn add_event(&mut self, format: &EventFormat) {
        let field = PARTNERS.iter().find(|(event, _)| *event == format.name).and_then(|(_, name)| format.field(name));
        self.partners.extend(field.map(|field| (format.id, field.clone())));
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.reader.descriptors()
    }

    pub fn holds(&self, tid: i32, time_ns: u64) -> bool {
        self.spans.get(&self.process(tid)).is_some_and(|span| span.contains(&time_ns))
    }

    /// Returns how many of the processes no event had told of.
    pub fn admit(&mut self, mut in_scope: BTreeSet<i32>) -> Result<u64> {
        self.noise.clear();
        self.catch_up()?;
        in_scope.retain(|&pid| !self.holds(pid, u64::MAX));
        self.spans.extend(in_scope.iter().map(|&pid| (pid, self.reader.pass_began_ns()..=u64::MAX)));
        Ok(in_scope.len() as u64)
    }

    /// Takes the events of other processes out of a batch of `instance`. Returns how many processes had been muted
    /// when they came into scope.
    pub fn sift(
        &mut self,
        instance: &Instance,
        layout: PageLayout,
        batch: &mut Batch,
        bytes: &mut Vec<u8>,
    ) -> Result<u64> {
        self.catch_up()?;
        let (mut noise, mut noisy) = (std::mem::take(&mut self.noise), Vec::new());
        batch.lost_events += pages::rebuild(layout, &mut batch.pages, bytes, |record, page| {
            let partner = || self.partners.get(&record.common.id)?.integer(record.data);
            let is_wanted = self.holds(record.common.tid, record.timestamp_ns)
                || partner().is_some_and(|tid| self.holds(tid as i32, record.timestamp_ns));
            if is_wanted {
                page.push(record.timestamp_ns, record.data);
            } else {
                let count = noise.entry(record.common.tid).or_default();
                *count += 1;
                noisy.extend((*count == NOISY_EVENTS).then_some(record.common.tid));
            }
            is_wanted
        });
        batch.pages.retain(|page| page.length > 0);
        self.noise = noise;
        if batch.caught_up {
            self.prune();
        }
        self.mute(instance, noisy)
    }

    pub fn take_lost_task_events(&mut self) -> u64 {
        std::mem::take(&mut self.lost_task_events)
    }

    fn process(&self, tid: i32) -> i32 {
        self.process_of.get(&tid).copied().unwrap_or(tid)
    }

    fn catch_up(&mut self) -> Result<()> {
        let (mut events, mut bytes) = (std::mem::take(&mut self.early), Vec::new());
        loop {
            let batch = self.reader.read(&mut bytes)?;
            let records = batch.records(self.reader.layout(), &bytes);
            events.extend(records.filter_map(|(_, record)| self.decoder.decode(record.ok()?)));
            self.lost_task_events += batch.lost_events;
            if batch.caught_up {
                break;
            }
        }
        events.sort_by_key(|event| event.time_ns);
        self.early = events.split_off(events.partition_point(|event| event.time_ns <= self.reader.pass_began_ns()));
        events.into_iter().for_each(|event| self.follow(event));
        Ok(())
    }

    fn follow(&mut self, TaskEvent { time_ns, tid, name, creator, is_new_thread }: TaskEvent) {
        if let Some(creator) = creator {
            // The id may have been another task's.
            if let Some(span) = self.spans.get_mut(&tid) {
                *span = *span.start()..=time_ns.min(*span.end());
            }
            self.process_of.remove(&tid);
            self.process_of.extend(is_new_thread.then_some((tid, self.process(creator))));
        }
        let enters = creator.is_some_and(|creator| self.holds(creator, u64::MAX)) || self.access.covers_name(&name);
        if enters && self.process(tid) == tid && !self.holds(tid, u64::MAX) {
            self.spans.insert(tid, time_ns..=u64::MAX);
        }
    }

    /// The idle tasks, which all have the id 0, may be muted too.
    fn mute(&mut self, instance: &Instance, mut noisy: Vec<i32>) -> Result<u64> {
        let entered = self.muted.iter().filter(|&&tid| self.holds(tid, u64::MAX));
        let late: BTreeSet<i32> = entered.map(|&tid| self.process(tid)).collect();
        noisy.retain(|tid| !self.muted.contains(tid));
        // It needs Linux 5.7.
        if (!late.is_empty() || !noisy.is_empty()) && instance.has(MUTED) {
            let is_outside = |&tid: &i32| !self.holds(tid, u64::MAX) && (tid == 0 || exists(tid));
            self.muted = self.muted.iter().copied().chain(noisy).filter(is_outside).collect();
            instance.open_file(MUTED, OFlags::WRONLY | OFlags::TRUNC)?;
            instance.write(MUTED, String::from_iter(self.muted.iter().map(|tid| format!("{tid} "))))?;
        }
        Ok(late.len() as u64)
    }

    /// Forgets the tasks that have exited, whenever there are many more than the last time.
    fn prune(&mut self) {
        if self.process_of.len() + self.spans.len() < self.tasks_at_pruning + LEAST_TASKS_TO_PRUNE {
            return;
        }
        let living: BTreeSet<i32> = all_ids().map(|(_, tid)| tid).collect();
        for tid in self.gone.iter().filter(|tid| !living.contains(tid)) {
            self.process_of.remove(tid);
            self.spans.remove(tid);
        }
        self.gone =
            self.process_of.keys().chain(self.spans.keys()).copied().filter(|tid| !living.contains(tid)).collect();
        self.tasks_at_pruning = self.process_of.len() + self.spans.len();
    }
}

fn exists(tid: i32) -> bool {
    std::fs::exists(format!("/proc/{tid}")).unwrap_or(false)
}
