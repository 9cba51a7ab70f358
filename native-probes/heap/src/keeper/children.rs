//! Takes up what a process announces: its next program, and its children, which each get a keeper of their own.
//!
//! An announcement may be a lie. So a child counts only if it has its parent's ring mapped, and is then checked like
//! any process that the plugin names.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::code::Code;
use super::{Family, Next, Place};
use crate::hook::{Heritage, Hook, launch};
use crate::layout::{ANNOUNCEMENT_COUNT, Field, news};
use crate::lock;
use crate::ring::Ring;
use crate::target::{Target, numbered_entries};

/// How long a child whose last `exec` has failed may wait for us to be done with that one.
const RETRY_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Children {
    family: Family,
    parent: Arc<Target>,
    ring: Arc<Ring>,
    heritage: Heritage,
    code: Arc<Mutex<Code>>,
    /// Each announcement that is being dealt with holds a copy.
    open: Arc<()>,
}

/// Dropping it lets the thread that announced go on.
pub struct Answer {
    ring: Arc<Ring>,
    index: usize,
    _open: Arc<()>,
}

impl Drop for Answer {
    fn drop(&mut self) {
        self.ring.set_announcement(self.index, 0);
    }
}

impl Children {
    pub fn new(family: &Family, parent: &Arc<Target>, hook: &Hook, code: &Arc<Mutex<Code>>) -> Self {
        let (family, parent, ring) = (family.clone(), parent.clone(), hook.ring.clone());
        Self { family, parent, ring, heritage: hook.heritage(), code: code.clone(), open: Arc::default() }
    }

    /// Whether a child is about to announce itself, or waits for an answer.
    pub fn are_under_way(&self) -> bool {
        // A child announces itself and then lowers the count, so in this order it cannot be missed by both.
        let is_counted = self.ring.get(Field::ForksUnderWay).cast_signed() > 0;
        let is_announced = (0..ANNOUNCEMENT_COUNT).any(|index| self.ring.announcement(index) != 0);
        self.family.shared.options.children && (is_counted || is_announced)
    }

    pub fn wait_for(&self, patience: Duration) {
        let began = Instant::now();
        while self.are_under_way() && began.elapsed() < patience && !self.family.shared.is_stopping() {
            self.take_announcements(false);
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// If `may_exec`, returns a thread of the process itself that is about to `exec`. Otherwise that has to wait.
    pub fn take_announcements(&self, may_exec: bool) -> Option<(u32, Answer)> {
        let shared = &self.family.shared;
        for index in 0..ANNOUNCEMENT_COUNT {
            let word = self.ring.announcement(index);
            if word == 0 || word & news::TAKEN != 0 || Arc::strong_count(&self.open) > ANNOUNCEMENT_COUNT {
                continue;
            }
            let (news, id) = (word >> 32, word as u32);
            let own_exec = (news == news::EXECUTES).then(|| self.thread(id)).flatten();
            if own_exec.is_some() && !may_exec {
                continue;
            }
            self.ring.set_announcement(index, word | news::TAKEN);
            let answer = Answer { ring: self.ring.clone(), index, _open: self.open.clone() };
            if let Some(tid) = own_exec {
                return Some((tid, answer));
            } else if shared.options.children && !shared.is_stopping() {
                let children = Self { open: Arc::default(), ..self.clone() };
                self.family.spawn(move || children.follow(news, id, answer));
            }
        }
        None
    }

    /// `id` is of the parent's own pid namespace.
    fn thread(&self, id: u32) -> Option<u32> {
        let is_nested = self.parent.status("status", "NSpid").is_some_and(|ids| ids.contains('\t'));
        self.parent.threads().into_iter().find(|&tid| id == if is_nested { self.parent.own_id_of(tid) } else { tid })
    }

    fn follow(self, news: u64, id: u32, answer: Answer) {
        let mut answer = Some(answer);
        let hooked = self.hook(news, id, &mut answer);
        // The parent's ring is freed when its last holder lets go.
        let Self { family, parent, ring, code, .. } = self;
        drop((parent, ring));
        if let Some((place, child, hook)) = hooked {
            super::keep_child(child, hook, &family, place, code, answer);
        }
    }

    fn hook(&self, news: u64, id: u32, answer: &mut Option<Answer>) -> Option<Hooked> {
        let (shared, began) = (&self.family.shared, Instant::now());
        let (access, options) = (&shared.access, &shared.options);
        let is_patient = || {
            *answer = None;
            !shared.is_stopping()
        };
        if news == news::SPAWNS {
            let mut place = None;
            let admit = |pid| place.insert(Place::for_child(shared, pid)).is_some();
            let spawned = launch::at_next_spawn(&self.parent, self.thread(id)?, access, options, is_patient, admit);
            if spawned.is_err() && !shared.is_stopping() && self.parent.is_alive() {
                shared.miss("their parent could not be traced as it spawned them");
            }
            let (child, hook) = spawned.ok()??;
            return Some((place??, child, hook));
        }
        let Some(child) = self.find(id) else {
            if Target::open(id).is_ok_and(|child| child.is_alive() && child.areas().is_empty()) {
                shared.miss("they are not dumpable, so only root may trace them");
            }
            return None;
        };
        while news == news::EXECUTES && lock(&shared.kept).contains(&child.pid) && began.elapsed() < RETRY_PATIENCE {
            std::thread::sleep(Duration::from_micros(100));
        }
        let place = Place::for_child(shared, child.pid)?;
        let hook = match news {
            news::FORKED => self.heritage.hook(&child, access, options).map(Some),
            _ => launch::at_next_exec(&child, child.pid, access, options, is_patient),
        };
        Some((place, child, hook))
    }

    /// `id` is of the child's own pid namespace.
    fn find(&self, id: u32) -> Option<Target> {
        let has_ring = |it: &Target| it.areas_at(&[self.heritage.ring_address()]).iter().any(|it| self.ring.is_at(it));
        let is_it = |it: &Target| it.own_id_of(it.pid) == id && has_ring(it);
        let open = |pid| Target::open(pid).ok().filter(is_it);
        open(id).or_else(|| numbered_entries("/proc").into_iter().rev().find_map(open))
    }
}

type Hooked = (Place, Target, Next);
