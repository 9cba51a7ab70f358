//! Empties the rings on a thread of its own.
//!
//! A sample with a stack takes 64 KiB of its ring, of which a tenth is filled, so a ring holds only milliseconds. To
//! read it between two plugin calls would lose samples whenever a binary's symbols are loaded.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use hiprofiler_access::clock::{ClockId, boot_ns, now_ns};
use hiprofiler_access::{ErrorKind, ProbeError};
use hiprofiler_ftrace_probe::Ring;
use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, epoll, eventfd};
use rustix::io::Errno;
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::SETTLING;
use super::plan::{CHANNELS, Channel, Plan, silent_event};
use super::record::{Body, COPY, Record, Writer};
use super::sizes::Sizes;
use super::urgency::Urgency;
use crate::copier::Copied;
use crate::kernel::{self, Descriptor, Subject};
use crate::{Result, machine};

/// Beyond this, or the machine's memory over `MEMORY_SHARE`, the rings are left to overflow. The kernel counts the loss.
const MOST_BYTES: usize = 128 << 20;
const MEMORY_SHARE: usize = 16;
/// The reader is woken for this much. Each batch wakes four processes, and shrinks to a fiftieth when it is unwound.
const FILL_MARK_BYTES: usize = 1 << 20;
const HIGHEST_PRIORITY: i32 = -20;
const LOCKING_REMEDY: &str = "raise `ulimit -l` or the sysctl kernel.perf_event_mlock_kb";
/// What the thread is woken by.
const RING: u64 = 0;
const QUIT: u64 = 1;

pub struct Queue {
    shared: Arc<Mutex<Shared>>,
    sizes: Sizes,
    /// A timer, readable when the reader should come.
    bell: Arc<OwnedFd>,
    /// `quit` with all rings, and with all but those of tasks.
    watched: Arc<[OwnedFd; 2]>,
    quit: OwnedFd,
    thread: Option<JoinHandle<Duration>>,
}

#[derive(Default)]
pub struct Shared {
    rings: Vec<(Channel, u32, Ring<Descriptor>)>,
    /// By ring: a thread, and what has been copied for its next record.
    copies: FxHashMap<(Channel, u32), (u32, Copied)>,
    pub writers: FxHashMap<u64, Writer>,
    records: Vec<Record>,
    pub urgency: Urgency,
    /// What the bell is set to.
    bell_ns: Option<u64>,
    /// Of `records`, and of those that the reader has taken and not yet released.
    pub bytes: usize,
    most_bytes: usize,
    /// How far CLOCK_BOOTTIME is ahead of the records' clock.
    suspended_ns: u64,
    /// For each channel, the sum of the kernel's own reports of losses.
    pub lost: [u64; CHANNELS.len()],
}

impl Queue {
    pub fn open(plan: &Plan, warnings: &mut Vec<String>) -> Result<Self> {
        let bell = rustix::time::timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC).map_err(failed)?;
        let (bell, quit) = (Arc::new(bell), eventfd(0, EventfdFlags::CLOEXEC).map_err(failed)?);
        let set = || epoll::create(epoll::CreateFlags::CLOEXEC).map_err(failed);
        let watched = Arc::new([set()?, set()?]);
        watch(&watched[..], &quit, QUIT)?;
        let most_bytes = MOST_BYTES.min(machine::memory_bytes() / MEMORY_SHARE);
        let shared = Arc::new(Mutex::new(Shared { most_bytes, urgency: Urgency::new(plan), ..Shared::default() }));
        let sizes = Sizes::new(&plan.options, rustix::param::page_size());
        let mut queue = Self { shared, sizes, bell, watched, quit, thread: None };
        queue.open_rings(plan, warnings)?;
        let (shared, watched, bell) = (queue.shared.clone(), queue.watched.clone(), queue.bell.clone());
        let thread = std::thread::Builder::new().name("perf-rings".into());
        queue.thread = Some(thread.spawn(move || keep_draining(&shared, &watched, &bell)).map_err(failed)?);
        Ok(queue)
    }

    /// Halves the rings until the machine's memory, and the limit on locked memory, allow them all.
    fn open_rings(&mut self, plan: &Plan, warnings: &mut Vec<String>) -> Result<()> {
        let channels = |&cpu: &u32| CHANNELS.into_iter().filter(move |&channel| plan.has_ring(channel, cpu));
        self.sizes = self.sizes.within(machine::memory_bytes(), &Vec::from_iter(plan.cpus.iter().flat_map(channels)));
        let (asked, pages) = (plan.options.buffer_pages, self.sizes.pages());
        if asked != 0 && asked != pages {
            let why =
                if asked < pages { "to hold two stacks" } else { "as all of them together would pin too much memory" };
            warnings.push(format!("each CPU's buffer has {pages} pages, {why}"));
        }
        while let Err(error) = plan.cpus.iter().try_for_each(|&cpu| self.add_rings(plan, cpu)) {
            self.sizes = self.sizes.halved().filter(|_| error.message.ends_with(LOCKING_REMEDY)).ok_or(error)?;
            self.lock().rings.clear();
        }
        if self.sizes.pages() < pages {
            let pages = self.sizes.pages();
            warnings
                .push(format!("each CPU's buffer has shrunk to {pages} pages. If samples are lost, {LOCKING_REMEDY}"));
        }
        Ok(())
    }

    /// Those that the CPU does not have yet.
    pub fn add_rings(&self, plan: &Plan, cpu: u32) -> Result<()> {
        let is_missing = |&channel: &Channel| plan.has_ring(channel, cpu) && self.lock().ring(channel, cpu).is_none();
        for channel in CHANNELS.into_iter().filter(is_missing) {
            let (mut attributes, bytes) = (silent_event(), self.sizes.of(channel));
            attributes.set_watermark(1);
            attributes.wakeup_watermark =
                if channel == Channel::Tasks || plan.is_sparse { 1 } else { bytes as u32 / 3 };
            // The ring of a target's event would hang up, and be ready for ever, once that thread had ended.
            let owner = Descriptor::open(attributes, Subject::ThisThread, Some(cpu));
            let owner = owner.map_err(|errno| kernel::open_failure(Subject::ThisThread, errno))?;
            let ring = Ring::map(owner, bytes).map_err(|errno| match errno {
                Errno::PERM | Errno::NOMEM => {
                    ProbeError::new(ErrorKind::TooLarge, format!("cannot lock memory for samples: {LOCKING_REMEDY}"))
                }
                _ => ProbeError::from_io("map a buffer for samples", errno),
            })?;
            watch(&self.watched[..if channel == Channel::Tasks { 1 } else { 2 }], &ring, RING)?;
            self.lock().rings.push((channel, cpu, ring));
        }
        Ok(())
    }

    pub fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// Adds all that has been written to `pending`, and keeps that in order of time. `is_last` ignores the limit.
    /// Returns the time up to which they are to be handed over.
    pub fn collect(&self, pending: &mut VecDeque<Record>, is_last: bool) -> u64 {
        let (now_ns, mut shared) = (boot_ns(), self.lock());
        shared.drain(is_last);
        let (records, through_ns) = (std::mem::take(&mut shared.records), shared.urgency.take(now_ns));
        shared.set_bell(&self.bell);
        drop(shared);
        let Some(earliest) = records.iter().map(|record| record.time_ns).min() else { return through_ns };
        let settled = pending.partition_point(|record| record.time_ns <= earliest);
        let mut mixed: Vec<Record> = pending.drain(settled..).chain(records).collect();
        mixed.sort_by_key(|record| record.time_ns);
        pending.extend(mixed);
        through_ns
    }

    /// Makes room for as many bytes as the reader has dealt with.
    pub fn release(&self, bytes: usize) {
        self.lock().bytes -= bytes;
    }

    /// Ends the thread, and returns the CPU time that it used.
    pub fn end(&mut self) -> Duration {
        let _ = rustix::io::write(&self.quit, &1u64.to_ne_bytes());
        self.thread.take().and_then(|thread| thread.join().ok()).unwrap_or_default()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.end();
    }
}

impl Shared {
    pub fn ring(&self, channel: Channel, cpu: u32) -> Option<BorrowedFd<'_>> {
        self.rings.iter().find(|ring| (ring.0, ring.1) == (channel, cpu)).map(|(.., ring)| ring.as_fd())
    }

    pub fn places(&self) -> Vec<(Channel, u32)> {
        self.rings.iter().map(|ring| (ring.0, ring.1)).collect()
    }

    fn set_bell(&mut self, bell: &OwnedFd) {
        let due_ns = self.urgency.due_ns;
        if std::mem::replace(&mut self.bell_ns, due_ns) != due_ns {
            // Zero disarms it, and either way it is no longer readable.
            let it_value = Duration::from_nanos(due_ns.unwrap_or(0)).try_into().unwrap_or_default();
            let time = Itimerspec { it_value, it_interval: Timespec::default() };
            let _ = rustix::time::timerfd_settime(bell, TimerfdTimerFlags::ABSTIME, &time);
        }
    }

    /// Returns whether there were records of tasks.
    fn drain(&mut self, ignores_limit: bool) -> bool {
        // Read in this order, the difference is never too large, and it only grows.
        let boot_ns = boot_ns();
        self.suspended_ns = self.suspended_ns.max(boot_ns.saturating_sub(now_ns(ClockId::Monotonic)));
        let (before, first, mut has_tasks) = (self.bytes, self.records.len(), false);
        for (channel, cpu, ring) in &mut self.rings {
            let limit = if *channel == Channel::Tasks { 2 * self.most_bytes } else { self.most_bytes };
            if before >= limit && !ignores_limit {
                continue;
            }
            ring.drain(|kind, misc, bytes| {
                let writer_of = |id| self.writers.get(&id).copied();
                let Some(mut record) = Record::parse(*channel, kind, misc, bytes, writer_of) else { return };
                let copied = self.copies.remove(&(*channel, *cpu)).filter(|&(tid, _)| tid == record.tid);
                if let Body::Sample(sample) = &mut record.body {
                    sample.copied = copied.unwrap_or_default().1;
                    if sample.event == COPY {
                        sample.copied.add(&sample.raw);
                        self.copies.insert((*channel, *cpu), (record.tid, std::mem::take(&mut sample.copied)));
                        return;
                    }
                }
                record.time_ns += self.suspended_ns;
                has_tasks |= *channel == Channel::Tasks;
                if let Body::Lost(channel, count) = record.body {
                    self.lost[channel as usize] += count;
                }
                self.bytes += record.size();
                self.records.push(record);
            });
        }
        self.records[first..].sort_by_key(|record| record.time_ns);
        self.records[first..].iter().for_each(|record| self.urgency.note(record));
        if self.bytes / FILL_MARK_BYTES > before / FILL_MARK_BYTES {
            self.urgency.call_now();
        }
        has_tasks
    }
}

fn keep_draining(shared: &Mutex<Shared>, watched: &[OwnedFd; 2], bell: &OwnedFd) -> Duration {
    // Only root may. The thread does nothing but copy.
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), HIGHEST_PRIORITY);
    let is_end = |epoll::Event { flags, data, .. }| data.u64() == QUIT || flags.contains(epoll::EventFlags::HUP);
    let (mut ready, mut pause) = (Vec::with_capacity(64), None::<Timespec>);
    loop {
        let set = &watched[usize::from(pause.is_some())];
        let waited = epoll::wait(set, rustix::buffer::spare_capacity(&mut ready), pause.as_ref());
        if !matches!(waited, Ok(_) | Err(Errno::INTR)) || ready.drain(..).any(is_end) {
            break;
        }
        let mut shared = shared.lock().unwrap_or_else(PoisonError::into_inner);
        // A program's start is a dozen records, which should not wake this thread a dozen times.
        pause = shared.drain(false).then(|| SETTLING.try_into().unwrap_or_default());
        shared.set_bell(bell);
    }
    Duration::from_nanos(now_ns(ClockId::ThreadCPUTime))
}

fn watch(sets: &[OwnedFd], source: impl AsFd, what: u64) -> Result<()> {
    let add = |set| epoll::add(set, &source, epoll::EventData::new_u64(what), epoll::EventFlags::IN);
    sets.iter().try_for_each(add).map_err(failed)
}

fn failed(error: impl Into<std::io::Error>) -> ProbeError {
    ProbeError::from_io("start to read samples", error.into())
}
