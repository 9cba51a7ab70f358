//! Empties the rings on a thread of its own.
//!
//! A sample with a stack takes 64 KiB of its ring, of which a tenth is filled, so a ring holds only milliseconds. To
//! read it between two plugin calls would lose samples whenever a binary's symbols are loaded.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use hiprofiler_access::{ErrorKind, ProbeError};
use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use super::plan::{Channel, Plan, least_pages, silent_event};
use super::record::{Body, Record, Writer};
use super::ring::Ring;
use crate::Result;
use crate::kernel::{self, Descriptor, Subject};

/// Beyond this the rings are left to overflow, and the kernel counts the loss.
const MOST_BYTES: usize = 128 << 20;
/// The reader is woken for this much. Each batch wakes four processes, and shrinks to a fiftieth when it is unwound.
const FILL_MARK_BYTES: usize = 1 << 20;
const TASK_PAGES: u32 = 64;
const SWITCH_PAGES: u32 = 128;
const HIGHEST_PRIORITY: i32 = -20;

pub struct Queue {
    shared: Arc<Mutex<Shared>>,
    /// Readable when the reader should come.
    bell: Arc<OwnedFd>,
    quit: Arc<OwnedFd>,
    thread: Option<JoinHandle<Duration>>,
}

pub struct Shared {
    rings: Vec<(Channel, u32, Ring)>,
    pub writers: FxHashMap<u64, Writer>,
    records: Vec<Record>,
    /// Of `records`, and of those that the reader has taken and not yet released.
    pub bytes: usize,
    /// How far CLOCK_BOOTTIME is ahead of the records' clock.
    suspended_ns: u64,
    /// The sum of the kernel's own reports of lost samples.
    pub lost_samples: u64,
}

impl Queue {
    pub fn open(plan: &Plan, warnings: &mut Vec<String>) -> Result<Self> {
        let rings = open_rings(plan, warnings)?;
        let failed = |error: std::io::Error| ProbeError::from_io("start to read samples", error);
        let descriptors = rings.iter().map(|(.., ring)| ring.as_fd().try_clone_to_owned());
        let descriptors = descriptors.collect::<std::io::Result<Vec<_>>>().map_err(failed)?;
        let event = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map(Arc::new).map_err(Into::into);
        let (bell, quit) = (event().map_err(failed)?, event().map_err(failed)?);
        let (writers, records) = (FxHashMap::default(), Vec::new());
        let shared = Shared { rings, writers, records, bytes: 0, suspended_ns: 0, lost_samples: 0 };
        let mut queue = Self { shared: Arc::new(Mutex::new(shared)), bell, quit, thread: None };
        let (shared, bell, quit) = (queue.shared.clone(), queue.bell.clone(), queue.quit.clone());
        let thread = std::thread::Builder::new().name("perf-rings".into());
        queue.thread = Some(thread.spawn(move || keep_draining(&shared, &descriptors, &bell, &quit)).map_err(failed)?);
        Ok(queue)
    }

    pub fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// Adds all that has been written to `pending`, and keeps that in order of time. `is_last` ignores the limit.
    pub fn collect(&self, pending: &mut VecDeque<Record>, is_last: bool) {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        let mut shared = self.lock();
        shared.drain(is_last);
        let records = std::mem::take(&mut shared.records);
        drop(shared);
        let Some(earliest) = records.iter().map(|record| record.time_ns).min() else { return };
        let settled = pending.partition_point(|record| record.time_ns <= earliest);
        let mut mixed: Vec<Record> = pending.drain(settled..).chain(records).collect();
        mixed.sort_by_key(|record| record.time_ns);
        pending.extend(mixed);
    }

    /// Makes room for as many bytes as the reader has dealt with.
    pub fn release(&self, bytes: usize) {
        self.lock().bytes -= bytes;
    }

    /// Ends the thread, and returns the CPU time that it used.
    pub fn end(&mut self) -> Duration {
        ring_bell(&self.quit);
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

    /// Returns whether the reader should come now.
    fn drain(&mut self, ignores_limit: bool) -> bool {
        // Read in this order, the difference is never too large, and it only grows.
        let boot_ns = now_ns(ClockId::Boottime);
        self.suspended_ns = self.suspended_ns.max(boot_ns.saturating_sub(now_ns(ClockId::Monotonic)));
        let (before, mut has_mapping) = (self.bytes, false);
        for (channel, _, ring) in &mut self.rings {
            let limit = if *channel == Channel::Tasks { 2 * MOST_BYTES } else { MOST_BYTES };
            if before >= limit && !ignores_limit {
                continue;
            }
            ring.drain(|kind, misc, bytes| {
                let writer_of = |id| self.writers.get(&id).copied();
                let Some(mut record) = Record::parse(*channel, kind, misc, bytes, writer_of) else { return };
                record.time_ns += self.suspended_ns;
                match record.body {
                    Body::Mapped(_) => has_mapping = true,
                    Body::Lost(Channel::Samples, count) => self.lost_samples += count,
                    _ => {}
                }
                self.bytes += record.size();
                self.records.push(record);
            });
        }
        // A mapped file must be opened while it can be.
        has_mapping || self.bytes / FILL_MARK_BYTES > before / FILL_MARK_BYTES
    }
}

fn keep_draining(shared: &Mutex<Shared>, rings: &[OwnedFd], bell: &OwnedFd, quit: &OwnedFd) -> Duration {
    // Only root may. The thread does nothing but copy.
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), HIGHEST_PRIORITY);
    let mut polled: Vec<_> = [quit].into_iter().chain(rings).map(|it| PollFd::new(it, PollFlags::IN)).collect();
    let has_ended = |polled: &[PollFd<'_>]| {
        !polled[0].revents().is_empty() || polled.iter().any(|ring| ring.revents().contains(PollFlags::HUP))
    };
    while matches!(poll(&mut polled, None), Ok(_) | Err(Errno::INTR)) && !has_ended(&polled) {
        if shared.lock().unwrap_or_else(PoisonError::into_inner).drain(false) {
            ring_bell(bell);
        }
    }
    Duration::from_nanos(now_ns(ClockId::ThreadCPUTime))
}

fn ring_bell(bell: &OwnedFd) {
    // Fails only when the count would overflow, and then it is readable anyway.
    let _ = rustix::io::write(bell, &1u64.to_ne_bytes());
}

pub fn now_ns(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Halves the rings until the limit on locked memory allows them all.
fn open_rings(plan: &Plan, warnings: &mut Vec<String>) -> Result<Vec<(Channel, u32, Ring)>> {
    const REMEDY: &str = "raise `ulimit -l` or the sysctl kernel.perf_event_mlock_kb";
    let mut pages = plan.options.buffer_pages;
    loop {
        if let Some(rings) = try_rings(plan, pages)? {
            if pages < plan.options.buffer_pages {
                warnings.push(format!("each CPU's buffer has shrunk to {pages} pages. If samples are lost, {REMEDY}"));
            }
            return Ok(rings);
        } else if pages <= least_pages(&plan.options) {
            return Err(ProbeError::new(ErrorKind::TooLarge, format!("cannot lock memory for samples: {REMEDY}")));
        }
        pages /= 2;
    }
}

fn try_rings(plan: &Plan, sample_pages: u32) -> Result<Option<Vec<(Channel, u32, Ring)>>> {
    let shrinking = 4 * sample_pages < plan.options.buffer_pages;
    let smaller = |pages: u32| if shrinking { pages.min(sample_pages / 4).max(2) } else { pages };
    let sizes = [
        (Channel::Tasks, smaller(TASK_PAGES)),
        (Channel::Switches, smaller(SWITCH_PAGES)),
        (Channel::Samples, sample_pages),
    ];
    let mut rings = Vec::new();
    for (channel, pages) in sizes.into_iter().filter(|size| plan.openings.iter().any(|it| it.channel == size.0)) {
        let mut attributes = silent_event();
        attributes.set_watermark(1);
        let fill_mark = pages * rustix::param::page_size() as u32 / 3;
        attributes.wakeup_watermark = if channel == Channel::Tasks { 1 } else { fill_mark };
        for &cpu in plan.cpus_of(channel) {
            // The ring of a target's event would hang up, and be ready for ever, once that thread had ended.
            let owner = Descriptor::open(attributes, Subject::ThisThread, Some(cpu));
            match Ring::map(owner.map_err(|errno| kernel::open_failure(Subject::ThisThread, errno))?, pages) {
                Ok(ring) => rings.push((channel, cpu, ring)),
                Err(Errno::PERM | Errno::NOMEM) => return Ok(None),
                Err(errno) => return Err(ProbeError::from_io("map a buffer for samples", errno)),
            }
        }
    }
    Ok(Some(rings))
}
