//! The apps of one capture, which the listener and the scanner add to.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::app::{App, Capture, LEASE_NS};
use super::memory::Memory;
use super::ring::Ring;
use crate::Batch;
use crate::clock::boot_time_ns;
use crate::selection::{Selection, UNCHECKED, Verdict};

const RENEW_NS: u64 = LEASE_NS / 10;
/// Each copy of the library in a process has a ring, and so has each program that the process has been.
const MAX_RINGS_OF_PROCESS: usize = 32;
const MAX_RINGS_OF_USER: usize = 2048;
const MAX_BYTES_OF_USER: usize = 2 << 30;
const MAX_RINGS: usize = 16_384;
const REMEMBERED: usize = 4096;
const MAX_CANDIDATES: usize = 256;

const TOO_MANY: &str = "a process or a user had too many marker rings";
const LAPSED: &str = "the daemon stalled for so long that apps stopped marking";
const UNREACHED: &str = "an app could not hand its markers over";
const FOUND_LATE: &str = "an app was found late, and its tags were off until then";

/// The last name that a process took, if the kernel told us.
pub type NameOf<'a> = dyn FnMut(u32) -> Option<String> + 'a;

/// How an app was met.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Meeting {
    /// It came to the socket, and turned its own tags on.
    HandedOver,
    FirstScan,
    LaterScan,
}

/// An app that marks for now, and that was left for its name. A process often takes its own only after it has started.
struct Candidate {
    app: App,
    met_ns: u64,
    judged_markers: u64,
}

pub struct Registry {
    pub capture: Capture,
    selection: Arc<Selection>,
    state: Mutex<State>,
}

pub struct State {
    pub apps: VecDeque<App>,
    /// Losses that wait for the next batch.
    pub notes: Batch,
    pub is_stopped: bool,
    /// The pids and inodes of rings that are done with, lest one that is found twice be read twice.
    closed: VecDeque<(u32, u64)>,
    candidates: VecDeque<Candidate>,
    /// Processes that came to the socket in vain. The scanner may yet find them.
    unreached: HashSet<u32>,
    renewed_ns: u64,
}

impl Registry {
    pub fn new(selection: Arc<Selection>) -> Self {
        let began_ns = boot_time_ns();
        let possible = std::fs::read_to_string("/sys/devices/system/cpu/possible").unwrap_or_default();
        let last_cpu = possible.trim().rsplit([',', '-']).next().and_then(|last| last.parse::<u32>().ok());
        let capture = Capture { tags: selection.tags, began_ns, cpu_count: last_cpu.map_or(1024, |last| last + 1) };
        let (apps, closed, candidates, unreached, notes) = Default::default();
        let state = State { apps, notes, is_stopped: false, closed, candidates, unreached, renewed_ns: began_ns };
        Self { capture, selection, state: Mutex::new(state) }
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a ring that the scanner found is worth opening.
    pub fn wants(&self, pid: u32, ring_inode: u64) -> bool {
        let is_known = self.lock().knows(pid, ring_inode);
        !is_known && self.selection.judge(pid, None) == Verdict::Take
    }

    /// Adds an app, if it is wanted. `pid` and `user` must come from the kernel. Returns whether the memory was an app's.
    pub fn admit(&self, pid: u32, user: u32, ring: Memory, switch: Memory, meeting: Meeting) -> bool {
        let Some((ring, header)) = Ring::new(ring) else { return false };
        let verdict = self.selection.judge_with_user(pid, Some(&header.process_name), Some(user));
        if verdict == Verdict::Leave && !self.selection.is_by_name() {
            return true;
        }
        let is_new = meeting == Meeting::HandedOver;
        let Some(app) = App::new(pid, user, (ring, header), switch, &self.capture, is_new) else { return false };
        let mut state = self.lock();
        match verdict {
            Verdict::Take => {
                let is_late = meeting == Meeting::LaterScan && app.has_found_off(self.capture.tags);
                if state.add(app, self.capture.tags) && is_late {
                    state.notes.lose(FOUND_LATE, "processes", 1);
                }
            }
            Verdict::Leave => {
                let surplus = (state.candidates.len() + 1).saturating_sub(MAX_CANDIDATES);
                state.candidates.drain(..surplus);
                state.candidates.push_back(Candidate { app, met_ns: boot_time_ns(), judged_markers: 0 });
            }
            Verdict::Unknown => state.notes.lose(UNCHECKED, "processes", 1),
        }
        true
    }

    /// Notes a process that came to the socket, and whose memory did not arrive.
    pub fn miss(&self, pid: u32, user: u32) {
        if self.selection.judge_with_user(pid, None, Some(user)) != Verdict::Leave {
            let mut state = self.lock();
            if !state.apps.iter().any(|app| app.pid == pid) {
                state.unreached.insert(pid);
            }
        }
    }

    /// Judges again each candidate that has marked since it was last judged.
    pub fn review(&self, name_of: &mut NameOf) {
        let candidates = std::mem::take(&mut self.lock().candidates);
        for mut candidate in candidates.into_iter().rev() {
            let app = &mut candidate.app;
            app.catch_up(false);
            let markers = app.ring.unread_markers();
            let has_marked = markers != std::mem::replace(&mut candidate.judged_markers, markers);
            let mut judge = || self.selection.judge_with_user(app.pid, name_of(app.pid).as_deref(), Some(app.user));
            if has_marked && judge() == Verdict::Take {
                self.lock().add(candidate.app, self.capture.tags);
            } else if !app.is_finished && boot_time_ns() - candidate.met_ns < LEASE_NS {
                self.lock().candidates.push_front(candidate);
            }
        }
    }

    /// Keeps the apps' tags on. Both the reader and the listener call it, so that either may stall.
    pub fn renew(&self) {
        let mut state = self.lock();
        let now_ns = boot_time_ns();
        let elapsed_ns = now_ns.saturating_sub(state.renewed_ns);
        if elapsed_ns < RENEW_NS || state.is_stopped {
            return;
        }
        if elapsed_ns > LEASE_NS && !state.apps.is_empty() {
            state.notes.lose(LAPSED, "milliseconds", (elapsed_ns - LEASE_NS).div_ceil(1_000_000));
        }
        state.renewed_ns = now_ns;
        state.apps.iter().for_each(|app| app.lease(self.capture.tags, now_ns));
    }
}

impl State {
    /// Counts as lost the processes that were missed, and for which `is_past_finding` holds.
    pub fn count_unreached(&mut self, is_past_finding: impl Fn(u32) -> bool) {
        let count = self.unreached.extract_if(|&pid| is_past_finding(pid)).count();
        self.notes.lose(UNREACHED, "processes", count as u64);
    }

    /// Returns whether it will be read, and was not before.
    fn add(&mut self, app: App, tags: u64) -> bool {
        self.unreached.remove(&app.pid);
        if self.is_stopped || self.knows(app.pid, app.ring.memory().inode) {
            return false;
        }
        let has_room = self.has_room_for(&app);
        if has_room {
            app.lease(tags, boot_time_ns());
            self.apps.push_back(app);
        } else {
            self.notes.lose(TOO_MANY, "rings", 1);
            self.close(&app);
        }
        has_room
    }

    pub fn close(&mut self, app: &App) {
        if self.closed.len() == REMEMBERED {
            self.closed.pop_front();
        }
        self.closed.push_back(key(app));
    }

    fn knows(&self, pid: u32, ring_inode: u64) -> bool {
        self.closed.contains(&(pid, ring_inode)) || self.apps.iter().any(|app| key(app) == (pid, ring_inode))
    }

    fn has_room_for(&self, new: &App) -> bool {
        let of_user = || self.apps.iter().filter(|app| app.user == new.user);
        let bytes: usize = of_user().map(|app| size_of_val(app.ring.memory().words())).sum();
        let user_has_room = of_user().count() < MAX_RINGS_OF_USER && bytes < MAX_BYTES_OF_USER;
        self.apps.len() < MAX_RINGS
            && self.apps.iter().filter(|app| app.pid == new.pid).count() < MAX_RINGS_OF_PROCESS
            && (new.is_trusted || user_has_room)
    }
}

fn key(app: &App) -> (u32, u64) {
    (app.pid, app.ring.memory().inode)
}
