//! One ring of one process: turns its tags on, and makes markers of its records.

use std::sync::atomic::Ordering::SeqCst;

use hiprofiler_access::clock::{ClockId, Offsets, now_ns};
use hiprofiler_marker_format::make_safe;

use super::memory::Memory;
use super::ring::{Header, Record, Ring};
use super::threads::{CreatorOf, Threads};
use crate::clock::boot_time_ns;
use crate::process::{self, Status, text_until_nul};
use crate::{Batch, Marker};

/// How long an app keeps a tag on without hearing from a capture. The library has the same figure.
pub const LEASE_NS: u64 = 5_000_000_000;
/// A ring made this shortly before the capture may be handed over after its first markers, so it is read whole.
const SET_UP_NS: u64 = 1_000_000_000;
const SWITCH_WORDS: usize = 65;
/// What checking a false claim costs, in the bytes by which reading is rationed.
const REFUSAL_COST: isize = 2048;

const OVERWRITTEN: &str = "an app wrote markers faster than they were read";
const FOREIGN_THREAD: &str = "a marker named a thread that was not known to be its app's";
const NONSENSE: &str = "a marker had an impossible time or kind";

pub struct App {
    pub pid: u32,
    pub user: u32,
    /// It runs as root or as the daemon's own user, and could forge anything by other means.
    pub is_trusted: bool,
    pub ring: Ring,
    /// Its ring will grow no further, as far as this capture goes.
    pub is_finished: bool,
    switch: Memory,
    name: String,
    start_ticks: Option<u64>,
    clock_offset_ns: i64,
    threads: Threads,
    has_warned: bool,
}

/// What holds for all the apps of a capture.
pub struct Capture {
    pub tags: u64,
    pub began_ns: u64,
    pub cpu_count: u32,
}

impl App {
    /// `None` if the memory is not what the library in that process would have made. The ring `is_new` if it is
    /// known to have been made for this capture.
    pub fn new(
        pid: u32,
        user: u32,
        (mut ring, header): (Ring, Header),
        switch: Memory,
        capture: &Capture,
        is_new: bool,
    ) -> Option<Self> {
        let (start_ticks, status) = (process::start_ticks(pid), Status::of_process(pid));
        let is_its_own =
            |status: &Status| status.ids.last() == Some(&header.pid) && (user == 0 || status.uids.contains(&user));
        if !status.as_ref().is_none_or(is_its_own)
            || header.switch_inode != switch.inode
            || switch.words().len() < SWITCH_WORDS
        {
            return None;
        }
        let clock_offset_ns = Offsets::of_process(pid).map_or_else(|| claimed_offset_ns(&header), |it| it.boot_ns);
        let created_ns = header.created_ns.saturating_sub_signed(clock_offset_ns);
        if !is_new && created_ns < capture.began_ns.saturating_sub(SET_UP_NS) {
            ring.skip_to_head();
        }
        let is_trusted = user == 0 || user == rustix::process::geteuid().as_raw();
        let is_nested = status.map_or(header.pid != pid, |status| status.ids.len() > 1);
        let threads = Threads::new(pid, is_nested.then_some(header.pid), is_trusted, boot_time_ns());
        let name = header.process_name;
        let (is_finished, has_warned) = (false, false);
        Some(Self {
            pid,
            user,
            is_trusted,
            ring,
            is_finished,
            switch,
            name,
            start_ticks,
            clock_offset_ns,
            threads,
            has_warned,
        })
    }

    /// Turns the tags on, or keeps them on. The times come first, since the app looks at them before it turns one off.
    pub fn lease(&self, tags: u64, now_ns: u64) {
        let (off, until) = (&self.switch.words()[0], &self.switch.words()[1..SWITCH_WORDS]);
        let until_ns = (now_ns + LEASE_NS).saturating_add_signed(self.clock_offset_ns);
        for (_, until) in until.iter().enumerate().filter(|(bit, _)| tags >> bit & 1 == 1) {
            until.fetch_max(until_ns, SeqCst);
        }
        off.fetch_and(!tags, SeqCst);
    }

    /// Whether the app has asked for one of these tags, and found it off.
    pub fn has_found_off(&self, tags: u64) -> bool {
        self.switch.words()[0].load(SeqCst) & tags != 0
    }

    /// Notes how far the ring has been written. A ring may outlive its process, but must not speak for the pid's heir.
    pub fn catch_up(&mut self, is_housekeeping: bool) {
        if self.is_finished {
            return;
        }
        self.ring.catch_up();
        if is_housekeeping {
            self.threads.forget_old(boot_time_ns());
        }
        if self.ring.has_unread() || is_housekeeping {
            let start_ticks = process::start_ticks(self.pid);
            if start_ticks.is_none() || start_ticks != self.start_ticks {
                self.finish();
            }
        }
    }

    pub fn finish(&mut self) {
        if !std::mem::replace(&mut self.is_finished, true) {
            self.ring.catch_up();
        }
    }

    /// Reads about `allowance` bytes of the ring, and returns how many it took.
    pub fn read(
        &mut self,
        allowance: isize,
        capture: &Capture,
        batch: &mut Batch,
        creator_of: &mut CreatorOf,
    ) -> isize {
        let (mut budget, now_ns) = (allowance, boot_time_ns());
        while let Some(record) = self.ring.read(&mut budget, self.is_finished) {
            let time_ns = record.time_ns.saturating_sub_signed(self.clock_offset_ns);
            // No true marker that is read is older.
            let earliest_ns = capture.began_ns.saturating_sub(LEASE_NS);
            if record.tags & capture.tags == 0 || (earliest_ns..capture.began_ns).contains(&time_ns) {
                continue;
            }
            let Some(text) = spell(&record, self.pid).filter(|_| (earliest_ns..=now_ns).contains(&time_ns)) else {
                batch.lose(NONSENSE, "markers", 1);
                continue;
            };
            let Some(thread) = self.threads.find(record.tid, time_ns, now_ns, creator_of) else {
                batch.lose(FOREIGN_THREAD, "markers", 1);
                budget -= REFUSAL_COST;
                continue;
            };
            let comm = thread.comm.clone().unwrap_or_else(|| text_until_nul(&record.thread_name));
            let cpu = Some(record.cpu.into()).filter(|cpu| *cpu < capture.cpu_count).unwrap_or(0);
            batch.markers.push(Marker { time_ns, cpu, tid: thread.tid, tgid: self.pid, comm, tags: record.tags, text });
        }
        let lost = self.ring.take_lost();
        batch.lose(OVERWRITTEN, "markers", lost);
        if lost > 0 && !std::mem::replace(&mut self.has_warned, true) {
            batch.warn(format!(
                "process {} ({:?}) wrote markers faster than they were read: mark less often, or build it with a larger \
                 HITRACE_RING_KIB",
                self.pid, self.name
            ));
        }
        allowance - budget
    }
}

/// How far the boot clock of an app that has gone was ahead of the kernel's. Clocks are read one after the other, so a
/// figure that is near a likely one is taken for that.
fn claimed_offset_ns(header: &Header) -> i64 {
    const NEAR_NS: u64 = 1_000_000_000;
    let own_ns = Offsets::own().boot_ns;
    let Some(wall_ns) = header.created_wall_ns else { return own_ns };
    let claim = || {
        let (before_ns, age_ns) = (boot_time_ns(), now_ns(ClockId::Realtime).wrapping_sub(wall_ns));
        (boot_time_ns() - before_ns, header.created_ns.wrapping_add(age_ns).wrapping_sub(before_ns) as i64)
    };
    let (_, claimed_ns) = claim().min(claim());
    [own_ns, 0].into_iter().find(|likely_ns| likely_ns.abs_diff(claimed_ns) < NEAR_NS).unwrap_or(claimed_ns)
}

/// The pid is ours to write, and a name cannot add fields or lines. It is the spelling without a label, in which
/// SmartPerf shows names as they were given.
fn spell(record: &Record, pid: u32) -> Option<String> {
    let name = text_until_nul(&record.name).replace(['|', '\n', '\r'], " ");
    Some(match record.phase {
        b'B' => make_safe(format!("B|{pid}|H:{name}\n").as_bytes()).into_owned(),
        b'E' => format!("E|{pid}|\n"),
        phase @ (b'S' | b'F' | b'C') => format!("{}|{pid}|H:{name}|{}\n", char::from(phase), record.value),
        _ => return None,
    })
}
