//! Reads the raw pages of an instance's CPUs, oldest first, and knows when to.
//!
//! Reading goes in passes. A pass notes the time, and ends when each CPU has been read up to then, so a CPU that is
//! never empty cannot hold it up. It always reads from the CPU that is furthest behind, so whoever puts the events in
//! order holds back only a few pages of each.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hiprofiler_access::task::proc_has_kernel_ids;
use hiprofiler_access::{ErrorKind, ProbeError};
use hiprofiler_ftrace_format::tables::CpuStatistics;
use hiprofiler_ftrace_format::{EventFormat, Page, PageBuilder, PageError, PageLayout, Record};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::cpu::{self, Cpu, cpus_that_are, possible_cpus};
use crate::local_ids::LocalIds;
use crate::{Instance, PageSpan, Result};

/// A batch ends with the read that takes it past this size. Each wakes four threads, which costs more than its bytes
/// do at half this size.
const BATCH_BYTES: usize = 640 << 10;
/// Below a batch, so that what arrives while the reader wakes still fits in one.
const FILL_MARK_KIB: u32 = 512;
/// An event gets its time before it can be read, so the latest ones may be missing from a CPU that seems empty.
const IN_FLIGHT_NS: u64 = 1_000_000;
/// How often to look for a CPU that came online and left again between two passes.
const BRIEF_CPU_CHECK: Duration = Duration::from_secs(1);
/// About the most that one CPU writes in a millisecond.
const FASTEST_KIB_PER_MS: u32 = 100;
/// Before Linux 6.1, `poll` ignores the fill mark. Waking at each event would make events of its own, for ever.
const EARLY_WAKES_TO_DISTRUST_POLL: u32 = 3;

/// What one [`PageReader::read`] gave.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Batch {
    /// The pages. Those of one CPU are in order.
    pub pages: Vec<PageSpan>,
    /// Every event up to this time, of every CPU, is in this batch or an earlier one.
    pub complete_until_ns: u64,
    /// Events that the kernel lost since the last batch.
    pub lost_events: u64,
    /// Whether a pass ended, so that another read would give little.
    pub caught_up: bool,
    /// Whether tracing has been stopped.
    pub stopped: bool,
}

impl Batch {
    /// Each event in the `bytes` that came with it, and its CPU. An error stands for the rest of a page.
    pub fn records<'a>(
        &'a self,
        layout: PageLayout,
        mut bytes: &'a [u8],
    ) -> impl Iterator<Item = (u32, std::result::Result<Record<'a>, PageError>)> {
        self.pages.iter().flat_map(move |span| {
            let page = bytes.split_off(..span.length as usize).and_then(|page| Page::parse(layout, page).ok());
            page.into_iter().flat_map(|page| page.records()).map(|record| (span.cpu, record))
        })
    }
}

/// The reader of one instance. Call [`read`](Self::read) when a descriptor is readable or the deadline has come.
#[derive(Debug)]
pub struct PageReader {
    // Before the instance, so that the pipes are closed when it is removed.
    cpus: Vec<Cpu>,
    instance: Arc<Instance>,
    layout: PageLayout,
    period: Duration,
    buffer_kib: u32,
    fill_mark_bytes: usize,
    /// The CPUs that this pass has yet to finish, as indices under how far they have been read.
    behind: BinaryHeap<Reverse<(u64, usize)>>,
    pass: Pass,
    hotplug_checked: Instant,
    early_wakes: u32,
    /// Inside a pid namespace.
    local_ids: Option<LocalIds>,
    stopped: bool,
}

#[derive(Debug)]
struct Pass {
    began: Instant,
    until_ns: u64,
    woken_by_poll: bool,
    bytes: usize,
}

impl PageReader {
    /// Opens the CPUs of an instance whose buffers have their final size. No event waits longer than `period`.
    pub fn open(instance: Arc<Instance>, period: Duration) -> Result<Self> {
        let layout = PageLayout::parse(&instance.read("events/header_page")?)
            .map_err(|error| ProbeError::new(ErrorKind::Unsupported, error.to_string()))?;
        let cpus = cpus_that_are("online").map_or_else(|| possible_cpus(&instance), Ok)?;
        let size = instance.read(&format!("per_cpu/cpu{}/buffer_size_kb", cpus.first().unwrap_or(&0)))?;
        let buffer_kib: u32 = size.split_whitespace().next().and_then(|kib| kib.parse().ok()).unwrap_or(1).max(1);
        // The rest of the buffer is for bursts, and for a reader that is slow to wake.
        let percent = (100 * FILL_MARK_KIB / buffer_kib).clamp(1, 25);
        let has_fill_mark = instance.write("buffer_percent", percent).is_ok();
        let now = Instant::now();
        let mut reader = Self {
            cpus: Vec::new(),
            local_ids: (!proc_has_kernel_ids()).then(|| LocalIds::open(&instance, layout)),
            instance,
            layout,
            period,
            buffer_kib,
            fill_mark_bytes: ((buffer_kib as usize) << 10) * percent as usize / 100,
            behind: BinaryHeap::new(),
            pass: Pass { began: now, until_ns: 0, woken_by_poll: false, bytes: 0 },
            hotplug_checked: now,
            early_wakes: if has_fill_mark { 0 } else { EARLY_WAKES_TO_DISTRUST_POLL },
            stopped: false,
        };
        cpus.into_iter().try_for_each(|number| reader.open_cpu(number))?;
        Ok(reader)
    }

    /// The layout of its pages.
    pub fn layout(&self) -> PageLayout {
        self.layout
    }

    /// Inside a pid namespace, the ids in this event's fields are then ours too, and not only that of its thread.
    pub fn add_event(&mut self, format: &EventFormat) {
        self.local_ids.iter_mut().for_each(|ids| ids.add_event(format));
    }

    /// Gives the id that pages have for a thread, from the one that tracefs's text files have.
    pub fn local_ids(&mut self) -> impl Fn(i32) -> i32 {
        self.local_ids.iter_mut().for_each(LocalIds::learn);
        |host_id| self.local_ids.as_ref().map_or(host_id, |ids| ids.of(host_id))
    }

    /// The size of each CPU's buffer, as the kernel rounded it.
    pub fn buffer_kib(&self) -> u32 {
        self.buffer_kib
    }

    /// What to poll for reading. The set may change with each read.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cpus.iter().filter(|_| self.trusts_poll() && !self.stopped).map(Cpu::descriptor)
    }

    /// When to read even if no descriptor is ready. It has passed while a pass is unfinished, and is `None` once drained.
    pub fn deadline(&self) -> Option<Instant> {
        let time_to_fill = Duration::from_millis((self.buffer_kib / FASTEST_KIB_PER_MS).max(5).into());
        let period = if self.trusts_poll() { self.period } else { self.period.min(time_to_fill) };
        if self.behind.is_empty() { (!self.stopped).then(|| self.pass.began + period) } else { Some(self.pass.began) }
    }

    /// Begins a pass now, so that the deadline has passed until all that the kernel holds has been read.
    pub fn flush(&mut self) -> Result<()> {
        if !self.stopped {
            self.look_for_new_cpus();
            let now = self.cpus.first().map(|cpu| cpu.statistics(&self.instance)).transpose()?.unwrap_or_default();
            self.begin_pass(now.now_ns);
        }
        Ok(())
    }

    /// When the latest pass began, on the instance's clock.
    pub fn pass_began_ns(&self) -> u64 {
        self.pass.until_ns
    }

    /// The events that no batch has given or counted as lost. For a reader that is dropped before it is drained.
    pub fn unread_events(&self) -> Result<u64> {
        let unread = |(cpu, (_, now)): (&Cpu, (u32, CpuStatistics))| {
            (now.entries + now.lost_events()).saturating_sub(cpu.reported_lost)
        };
        Ok(self.cpus.iter().zip(self.statistics()?).map(unread).sum())
    }

    /// Begins the last pass, which reads all that is left. Stop the instance's writers first.
    pub fn finish(&mut self) {
        if !std::mem::replace(&mut self.stopped, true) {
            self.look_for_new_cpus();
            self.begin_pass(u64::MAX);
        }
    }

    /// Whether the last pass has begun.
    pub fn is_finishing(&self) -> bool {
        self.stopped
    }

    /// Whether the last pass has ended.
    pub fn is_drained(&self) -> bool {
        self.stopped && self.behind.is_empty()
    }

    /// The statistics of each CPU that has been online.
    pub fn statistics(&self) -> Result<Vec<(u32, CpuStatistics)>> {
        self.cpus.iter().map(|cpu| Ok((cpu.number, cpu.statistics(&self.instance)?))).collect()
    }

    /// Replaces `bytes` with the next pages. Never waits.
    pub fn read(&mut self, bytes: &mut Vec<u8>) -> Result<Batch> {
        bytes.clear();
        let mut batch = Batch { stopped: self.stopped, ..Batch::default() };
        if self.behind.is_empty() {
            self.flush()?;
        }
        let mut overflowed = Vec::new();
        while bytes.len() < BATCH_BYTES
            && let Some(Reverse((_, index))) = self.behind.pop()
        {
            let cpu = &mut self.cpus[index];
            let appended = cpu.append_pages(self.layout, bytes, &mut batch.pages)?;
            overflowed.extend(appended.follows_loss.then_some(index));
            cpu.read_until_ns = appended.reached_ns.unwrap_or(self.pass.until_ns);
            if cpu.read_until_ns < self.pass.until_ns {
                self.behind.push(Reverse((cpu.read_until_ns, index)));
            }
        }
        self.pass.bytes += bytes.len();
        batch.lost_events += self.local_ids.as_mut().map_or(0, |ids| ids.rewrite(self.layout, &mut batch.pages, bytes));
        batch.caught_up = self.behind.is_empty();
        let all_read_ns = self.pass.until_ns - if self.stopped { 0 } else { IN_FLIGHT_NS.min(self.pass.until_ns) };
        batch.complete_until_ns = self.behind.peek().map_or(all_read_ns, |next| next.0.0.min(all_read_ns));
        if batch.caught_up && self.pass.woken_by_poll {
            self.early_wakes = if self.pass.bytes < self.fill_mark_bytes / 4 { self.early_wakes + 1 } else { 0 };
        }
        if self.is_drained() {
            overflowed = (0..self.cpus.len()).collect();
        }
        for index in overflowed {
            batch.lost_events += self.newly_lost(index)?;
        }
        Ok(batch)
    }

    fn trusts_poll(&self) -> bool {
        self.early_wakes < EARLY_WAKES_TO_DISTRUST_POLL
    }

    fn begin_pass(&mut self, until_ns: u64) {
        let mut polled: Vec<_> = self.descriptors().map(|pipe| PollFd::from_borrowed_fd(pipe, PollFlags::IN)).collect();
        let woken_by_poll = rustix::event::poll(&mut polled, Some(&Timespec::default())).is_ok_and(|ready| ready > 0);
        self.pass = Pass { began: Instant::now(), until_ns, woken_by_poll, bytes: 0 };
        self.behind = self.cpus.iter().enumerate().map(|(index, cpu)| Reverse((cpu.read_until_ns, index))).collect();
    }

    fn newly_lost(&mut self, index: usize) -> Result<u64> {
        let statistics = self.cpus[index].statistics(&self.instance)?;
        // A write that was under way when tracing stopped may end after the last read.
        let lost = statistics.lost_events() + if self.is_drained() { statistics.entries } else { 0 };
        Ok(lost.saturating_sub(std::mem::replace(&mut self.cpus[index].reported_lost, lost)))
    }

    /// Before each pass, or a new CPU's events would come after later ones. One that cannot be opened is tried again.
    fn look_for_new_cpus(&mut self) {
        cpus_that_are("online").into_iter().flatten().for_each(|number| _ = self.open_cpu(number));
        if self.stopped || self.hotplug_checked.elapsed() >= BRIEF_CPU_CHECK {
            self.hotplug_checked = Instant::now();
            for number in cpus_that_are("present").into_iter().flatten() {
                let has_events = || cpu::statistics(&self.instance, number).is_ok_and(|now| now.entries > 0);
                if self.place_of(number).is_err() && has_events() {
                    _ = self.open_cpu(number);
                }
            }
        }
    }

    fn place_of(&self, number: u32) -> std::result::Result<usize, usize> {
        self.cpus.binary_search_by_key(&number, |cpu| cpu.number)
    }

    /// A CPU that goes offline keeps its buffer, and writes to it again when it returns. So it stays open.
    fn open_cpu(&mut self, number: u32) -> Result<()> {
        if let Err(place) = self.place_of(number) {
            self.cpus.insert(place, Cpu::open(&self.instance, number)?);
        }
        Ok(())
    }
}

/// Builds the pages anew, from what `copy` pushes for each event. A page of which nothing is left gets the length 0.
/// Returns how many could not be read to their end.
pub fn rebuild(
    layout: PageLayout,
    spans: &mut [PageSpan],
    bytes: &mut Vec<u8>,
    mut copy: impl FnMut(Record, &mut PageBuilder) -> bool,
) -> u64 {
    let raw = std::mem::replace(bytes, Vec::with_capacity(bytes.capacity()));
    let (mut rest, mut faults) = (raw.as_slice(), 0);
    for span in spans {
        let page = rest.split_off(..span.length as usize).and_then(|page| Page::parse(layout, page).ok());
        let mut builder = PageBuilder::new(layout, page.map_or(0, |page| page.timestamp_ns));
        let (follows_loss, mut has_any) = (page.is_some_and(|page| page.follows_loss), None);
        for record in page.iter().flat_map(Page::records) {
            match record {
                Ok(record) => *has_any.get_or_insert(false) |= copy(record, &mut builder),
                Err(_) => faults += 1,
            }
        }
        let rebuilt = if has_any == Some(false) && !follows_loss { Vec::new() } else { builder.finish(follows_loss) };
        span.length = rebuilt.len() as u32;
        bytes.extend(rebuilt);
    }
    faults
}
