//! The apps of one capture, which the listener and the scanner add to.

use std::collections::VecDeque;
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

const TOO_MANY: &str = "a process or a user had too many marker rings";
const LAPSED: &str = "the daemon stalled for so long that apps stopped marking";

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
    renewed_ns: u64,
}

impl Registry {
    pub fn new(selection: Arc<Selection>) -> Self {
        let began_ns = boot_time_ns();
        let possible = std::fs::read_to_string("/sys/devices/system/cpu/possible").unwrap_or_default();
        let last_cpu = possible.trim().rsplit([',', '-']).next().and_then(|last| last.parse::<u32>().ok());
        let capture = Capture { tags: selection.tags, began_ns, cpu_count: last_cpu.map_or(1024, |last| last + 1) };
        let (apps, closed) = (VecDeque::new(), VecDeque::new());
        let state = State { apps, notes: Batch::default(), is_stopped: false, closed, renewed_ns: began_ns };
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

    /// Adds an app, if it is wanted. `pid` and `user` must come from the kernel.
    pub fn admit(&self, pid: u32, user: u32, ring: Memory, switch: Memory) {
        let inode = ring.inode;
        let Some((ring, header)) = Ring::new(ring) else { return };
        match self.selection.judge(pid, Some(&header.process_name)) {
            Verdict::Take => {}
            Verdict::Leave => return,
            Verdict::Unknown => return self.lock().notes.lose(UNCHECKED, "processes", 1),
        }
        let Some(app) = App::new(pid, user, (ring, header), switch, &self.capture) else { return };
        let mut state = self.lock();
        if state.is_stopped || state.knows(pid, inode) {
            return;
        }
        if state.has_room_for(&app) {
            app.lease(self.capture.tags, boot_time_ns());
            state.apps.push_back(app);
        } else {
            state.notes.lose(TOO_MANY, "rings", 1);
            state.close(&app);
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
