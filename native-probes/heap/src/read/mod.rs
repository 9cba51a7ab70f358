//! Reads one program's ring. Nothing in it is believed: a target can spoil only its own part of the trace.

mod mappings;
mod names;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hiprofiler_stacks::{FileId, Location};
use rustc_hash::FxHashMap;
use rustix::time::ClockId;

use crate::clock::Timeline;
use crate::hook::BlindSpots;
use crate::layout::{Field, MAX_FRAMES, cut, kind};
use crate::ring::{Cell, Ring};
use crate::target::Target;
use crate::{Batch, Event, Kind, PERIOD, Thread, clock_ns, lock};
use mappings::Mappings;
pub use names::Names;

/// How long the heartbeat goes on while nothing is read.
const READER_PATIENCE: Duration = Duration::from_secs(10);
/// How long an unfinished cell may hold up the others, as when a signal handler has jumped out of the hook.
const CELL_PATIENCE: Duration = Duration::from_secs(5);
const BATCH_CELLS: u64 = 6144;
const BATCH_FRAMES: usize = 1024;
const MAX_THREAD_IDS: usize = 1 << 16;
/// The top byte of a pointer may be a tag, as with MTE, HWASan and scudo, and is no part of the address.
const UNTAGGED: u64 = u64::MAX >> 8;
const INVALID: &str = "the process damaged its shared memory";

/// Where each range of code begins, in the order of their addresses.
type Layout = Vec<(Range<u64>, Location)>;

/// What a keeper shares with the reader.
pub struct Feed {
    target: Arc<Target>,
    ring: Arc<Ring>,
    began_ns: u64,
    timeline: Timeline,
    first_resident_bytes: Option<u64>,
    /// As they were before the first event about them. The reader takes them then.
    first_mappings: Mutex<Mappings>,
    name: String,
    is_in_pid_namespace: bool,
    has_own_mounts: bool,
    /// By the number of the request that each answered.
    pub layouts: Mutex<VecDeque<(u64, Layout)>>,
    pub blind_spots: Mutex<BlindSpots>,
    last_progress: Mutex<Instant>,
    pub has_ended: AtomicBool,
    /// Set before `has_ended`, if no later program of the process is hooked.
    pub is_last: AtomicBool,
    /// Set before `has_ended`, if the process has exited: the real time at which it was last seen alive.
    pub exited_after_ns: AtomicU64,
}

impl Feed {
    pub fn new(target: Arc<Target>, ring: Arc<Ring>) -> Self {
        Self {
            began_ns: clock_ns(ClockId::Realtime),
            timeline: Timeline::new(),
            first_resident_bytes: target.resident_bytes(),
            first_mappings: Mutex::default(),
            name: target.name(),
            is_in_pid_namespace: target.status("status", "NSpid").is_some_and(|ids| ids.contains('\t')),
            has_own_mounts: ["ns/mnt", "root"].iter().any(|link| {
                let [theirs, ours] = [target.pid.to_string(), "self".into()]
                    .map(|of| std::fs::read_link(format!("/proc/{of}/{link}")).ok());
                theirs != ours
            }),
            layouts: Mutex::default(),
            blind_spots: Mutex::default(),
            last_progress: Mutex::new(Instant::now()),
            has_ended: AtomicBool::new(false),
            is_last: AtomicBool::new(false),
            exited_after_ns: AtomicU64::new(0),
            target,
            ring,
        }
    }

    pub fn list_mappings(&self) {
        *lock(&self.first_mappings) = Mappings::of(&self.target);
    }

    /// A plugin that has stopped reading must not hold a blocked target for ever.
    pub fn beat(&self) {
        if lock(&self.last_progress).elapsed() < READER_PATIENCE {
            self.ring.beat();
        }
    }
}

pub struct Reader {
    feed: Arc<Feed>,
    position: u64,
    timeline: Timeline,
    /// Where the ring's head was when the program ended.
    end: Option<u64>,
    stuck_since: Option<Instant>,
    /// The stack whose frames are arriving: its first cell, and its addresses so far.
    defining: Option<(Cell, Vec<u64>)>,
    /// Our numbers for the hook's stacks, and for the threads of a process in another pid namespace.
    stacks: Vec<u32>,
    tids: FxHashMap<u32, u32>,
    mappings: Option<Mappings>,
    last_measured: Option<Instant>,
    began: Instant,
    pub is_finished: bool,
}

impl Reader {
    pub fn new(feed: Arc<Feed>) -> Self {
        let ((stacks, tids), timeline) = (Default::default(), feed.timeline.clone());
        Self {
            feed,
            position: 0,
            timeline,
            end: None,
            stuck_since: None,
            defining: None,
            stacks,
            tids,
            mappings: None,
            last_measured: None,
            began: Instant::now(),
            is_finished: false,
        }
    }

    pub fn pid(&self) -> u32 {
        self.feed.target.pid
    }

    /// How many cells have been begun and not read.
    pub fn backlog(&self) -> u64 {
        self.feed.ring.get(Field::Head).saturating_sub(self.position).min(1 << self.feed.ring.cell_bits)
    }

    /// Returns whether there is more to read at once.
    pub fn read(&mut self, names: &mut Names, batch: &mut Batch) -> bool {
        let (feed, start) = (self.feed.clone(), self.position);
        if self.last_measured.is_none() {
            batch.threads.push(Thread { pid: self.pid(), tid: self.pid(), name: feed.name.clone() });
            batch.events.push(Event { time_ns: feed.began_ns, ..self.notice(Kind::Begin, 0) });
            self.measure(feed.first_resident_bytes, batch);
        }
        if self.end.is_none() && feed.has_ended.load(Ordering::Acquire) {
            self.end = Some(start + self.backlog());
        }
        // Before the backlog, so that all that led to it is read first. A young process may be about to end.
        let period = (self.began.elapsed() / 8).min(Duration::from_secs(1));
        let is_due = self.end.is_none() && self.last_measured.is_some_and(|at| at.elapsed() >= period.max(PERIOD / 2));
        let resident_bytes = is_due.then(|| feed.target.resident_bytes());
        let available = self.end.unwrap_or(start + self.backlog());
        let mut is_stuck = false;
        self.timeline.calibrate();
        batch.events.reserve(available.saturating_sub(start).min(BATCH_CELLS) as usize + 1);
        let has_room = |names: &Names, batch: &Batch| {
            names.unnamed_count() < BATCH_FRAMES && batch.events.len() < 2 * BATCH_CELLS as usize
        };
        while self.position < available.min(start + BATCH_CELLS) && has_room(names, batch) {
            if self.take_blocks(&feed.ring, available.min(start + BATCH_CELLS), &mut batch.events) {
                continue;
            }
            match feed.ring.cell(self.position) {
                Some(cell) => {
                    self.stuck_since = None;
                    self.take(cell, names, batch);
                }
                None if self.end.is_some()
                    || self.stuck_since.get_or_insert_with(Instant::now).elapsed() > CELL_PATIENCE =>
                {
                    batch.lose("a thread did not finish writing them", "events", 1);
                }
                None => {
                    is_stuck = true;
                    break;
                }
            }
            self.position += 1;
        }
        feed.ring.set(Field::Tail, self.position);
        *lock(&feed.last_progress) = Instant::now();
        let full = "the shared memory was full: a larger smb_pages holds more";
        batch.lose(full, "events", feed.ring.take(Field::LostToFullRing).min(1 << 40));
        let busy = "a signal handler interrupted the hook, or thousands of threads were in it";
        batch.lose(busy, "events", feed.ring.take(Field::LostInHook).min(1 << 40));
        for path in std::mem::take(&mut lock(&feed.blind_spots).found) {
            batch.lose("a library calls its own malloc directly, and those calls are not seen", "allocators", 1);
            batch.warnings.push(format!("in process {}, {path:?} calls its own malloc out of sight", self.pid()));
        }
        if self.end == Some(self.position) {
            self.is_finished = true;
            names.give_back_room(self.stacks.len());
            names.forget(self.pid());
            let left = "the hook left when the process confined its system calls, so its later calls are missing";
            batch.lose(left, "recordings", feed.ring.get(Field::LeftForSeccomp).min(1));
            let end = self.notice(Kind::End, feed.is_last.load(Ordering::Acquire).into());
            batch.events.push(Event { address: feed.exited_after_ns.load(Ordering::Acquire), ..end });
        } else if let Some(bytes) = resident_bytes.filter(|_| self.position == available) {
            self.measure(bytes, batch);
        }
        self.position < available && !is_stuck
    }

    fn notice(&self, kind: Kind, size: u64) -> Event {
        Event {
            kind,
            pid: self.pid(),
            tid: self.pid(),
            stack: 0,
            time_ns: clock_ns(ClockId::Realtime),
            address: 0,
            size,
        }
    }

    fn measure(&mut self, resident_bytes: Option<u64>, batch: &mut Batch) {
        self.last_measured = Some(Instant::now());
        batch.events.extend(resident_bytes.map(|bytes| self.notice(Kind::Resident, bytes)));
    }

    /// Takes allocations and releases up to anything else, in a loop that keeps each in registers. Returns whether it took any.
    #[inline(never)]
    fn take_blocks(&mut self, ring: &Ring, end: u64, events: &mut Vec<Event>) -> bool {
        let (pid, before, mut timeline) = (self.pid(), events.len(), self.timeline.clone());
        events.extend((self.position..end).map_while(|position| {
            let Cell { kind, stack, tid, words: [stamp, address, size] } = ring.cell(position)?;
            if !matches!(kind, kind::ALLOCATE | kind::RELEASE) || size >> 57 != 0 {
                return None;
            }
            let (time_ns, stack) = (timeline.time_of(stamp), self.stacks.get(stack as usize).copied().unwrap_or(0));
            let (kind, address) =
                (if kind == kind::ALLOCATE { Kind::Allocate } else { Kind::Release }, address & UNTAGGED);
            (time_ns >> 63 == 0).then(|| Event { kind, pid, tid: self.tid(tid), stack, time_ns, address, size })
        }));
        let count = events.len() - before;
        (self.position, self.timeline) = (self.position + count as u64, timeline);
        self.stuck_since = self.stuck_since.filter(|_| count == 0);
        count > 0
    }

    fn take(&mut self, cell: Cell, names: &mut Names, batch: &mut Batch) {
        let [stamp, address, size] = [cell.words[0], cell.words[1] & UNTAGGED, cell.words[2]];
        let kind = match cell.kind {
            kind::ALLOCATE => Kind::Allocate,
            kind::RELEASE => Kind::Release,
            kind::MAP | kind::UNMAP | kind::RESERVE..=kind::MOVE_TO => Kind::Map,
            kind::NOTHING => return,
            kind::STACK if cell.words[0] <= MAX_FRAMES as u64 => return self.defining = Some((cell, Vec::new())),
            kind::FRAMES => return self.add_frames(cell, names, batch),
            kind::THREAD => {
                let name = cell.words[..2].iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0);
                let name = String::from_utf8_lossy(&name.collect::<Vec<_>>()).into_owned();
                self.learn_tid(cell.tid);
                return batch.threads.push(Thread { pid: self.pid(), tid: self.tid(cell.tid), name });
            }
            _ => return batch.lose(INVALID, "events", 1),
        };
        let time_ns = self.timeline.time_of(stamp);
        if size >> 57 != 0 || time_ns >> 63 != 0 {
            return batch.lose(INVALID, "events", 1);
        }
        let stack = self.stacks.get(cell.stack as usize).copied().unwrap_or(0);
        let event = Event { kind, pid: self.pid(), tid: self.tid(cell.tid), stack, time_ns, address, size };
        if kind != Kind::Map {
            return batch.events.push(event);
        }
        let first = || std::mem::take(&mut *lock(&self.feed.first_mappings));
        self.mappings.get_or_insert_with(first).take(cell.kind, event, batch);
    }

    #[cold]
    fn add_frames(&mut self, cell: Cell, names: &mut Names, batch: &mut Batch) {
        let Some((first, addresses)) = &mut self.defining else { return batch.lose(INVALID, "events", 1) };
        let ([count, request, why_cut], id) = (first.words, first.stack as usize);
        addresses.extend(cell.words);
        if addresses.len() < count as usize {
            return;
        }
        let too_deep = "they are deeper than 256 frames, and lack the outer ones";
        batch.lose(too_deep, "stacks", (why_cut == cut::TOO_DEEP).into());
        let unreadable = "they have one frame, as a seccomp filter fails both process_vm_readv and rt_sigprocmask";
        batch.lose(unreadable, "stacks", (why_cut == cut::UNREADABLE).into());
        let ruleless =
            "they lack their outer frames, as some 32-bit code has no unwind tables: build with -funwind-tables";
        batch.lose(ruleless, "stacks", (why_cut == cut::RULELESS).into());
        let mut layouts = lock(&self.feed.layouts);
        // Threads finish out of order, so a few older layouts stay.
        while layouts.get(8).is_some_and(|&(later, _)| later <= request) {
            layouts.pop_front();
        }
        let current = layouts.iter().rposition(|&(answered, _)| answered <= request).unwrap_or(0);
        let locate = |&address: &u64| {
            let call = address.wrapping_sub(1);
            let found = layouts.iter().skip(current).find_map(|(_, layout)| {
                let (range, start) = layout.get(layout.partition_point(|(range, _)| range.end <= call))?;
                range
                    .contains(&call)
                    .then(|| Location { offset: start.offset.wrapping_add(call - range.start), ..*start })
            });
            (address, found.unwrap_or(Location { file: FileId::UNKNOWN, offset: call }))
        };
        let ours = names.stack(
            self.feed.target.pid,
            self.feed.has_own_mounts,
            addresses[..count as usize].iter().map(locate),
            batch,
        );
        // Each stack takes a cell, and the writers are at most one ring ahead.
        if id as u64 > self.position + (1 << self.feed.ring.cell_bits) {
            batch.lose(INVALID, "events", 1);
        } else if id == 0 || !names.make_room((id + 1).saturating_sub(self.stacks.len())) {
            batch.lose("there were too many different stacks", "stacks", 1);
        } else {
            self.stacks.resize(self.stacks.len().max(id + 1), 0);
            self.stacks[id] = ours;
        }
        self.defining = None;
    }

    fn tid(&self, theirs: u32) -> u32 {
        if self.tids.is_empty() { theirs } else { self.tids.get(&theirs).copied().unwrap_or(theirs) }
    }

    /// A thread that has already ended keeps the id that it had in its namespace.
    fn learn_tid(&mut self, theirs: u32) {
        let target = &self.feed.target;
        if !self.feed.is_in_pid_namespace || self.tids.contains_key(&theirs) || self.tids.len() > MAX_THREAD_IDS {
            return;
        }
        self.tids.insert(theirs, theirs);
        self.tids.extend(target.threads().into_iter().map(|tid| (target.own_id_of(tid), tid)));
    }
}
