//! Takes up the children that a process announces. Each gets a keeper of its own.
//!
//! An announcement may be a lie. So a child counts only if it has its parent's ring mapped, and is then checked like
//! any process that the plugin names.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hiprofiler_access::ProbeError;

use super::{EXEC_PATIENCE, Family, Place};
use crate::hook::{Heritage, Hook, launch};
use crate::layout::{ANNOUNCEMENT_COUNT, Field, news};
use crate::lock;
use crate::ring::Ring;
use crate::target::{Target, numbered_entries};

#[derive(Clone)]
pub struct Children {
    family: Family,
    parent: Arc<Target>,
    ring: Arc<Ring>,
    heritage: Heritage,
    /// Each announcement that is being dealt with holds a copy.
    open: Arc<()>,
}

/// Dropping it lets the thread that announced go on.
struct Answer {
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
    pub fn new(family: &Family, parent: &Arc<Target>, hook: &Hook) -> Self {
        let (family, parent, ring) = (family.clone(), parent.clone(), hook.ring.clone());
        Self { family, parent, ring, heritage: hook.heritage(), open: Arc::default() }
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
            self.take_announcements();
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn take_announcements(&self) {
        let shared = &self.family.shared;
        for index in 0..if shared.options.children { ANNOUNCEMENT_COUNT } else { 0 } {
            let word = self.ring.announcement(index);
            if word == 0 || word & news::TAKEN != 0 || Arc::strong_count(&self.open) > ANNOUNCEMENT_COUNT {
                continue;
            }
            self.ring.set_announcement(index, word | news::TAKEN);
            let answer = Answer { ring: self.ring.clone(), index, _open: self.open.clone() };
            let children = Self { open: Arc::default(), ..self.clone() };
            let thread = std::thread::Builder::new().name("heap-keeper".into());
            if !shared.is_stopping() && thread.spawn(move || children.follow(word >> 32, word as u32, answer)).is_err()
            {
                shared.miss_child();
            }
        }
    }

    fn follow(self, news: u64, id: u32, answer: Answer) {
        let mut answer = Some(answer);
        let hooked = self.hook(news, id, &mut answer);
        // The parent's ring is freed when its last holder lets go.
        let Self { family, parent, ring, .. } = self;
        drop((parent, ring));
        if let Some((place, child, hook)) = hooked {
            super::keep_child(child, hook, &family, place, move || drop(answer));
        }
    }

    fn hook(&self, news: u64, id: u32, answer: &mut Option<Answer>) -> Option<Hooked> {
        let (shared, began) = (&self.family.shared, Instant::now());
        let (access, options) = (&shared.access, &shared.options);
        let is_patient = || {
            *answer = None;
            began.elapsed() < EXEC_PATIENCE && !shared.is_stopping()
        };
        if news == news::SPAWNS {
            let tid = self.parent.threads().into_iter().find(|&tid| self.parent.own_id_of(tid) == id)?;
            let mut place = None;
            let admit = |pid| place.insert(Place::for_child(shared, pid)).is_some();
            let spawned = launch::at_next_spawn(&self.parent, tid, access, options, is_patient, admit);
            if place.is_none() && !shared.is_stopping() && self.parent.is_alive() {
                lock(&shared.news).untraced_children += 1;
            }
            let (child, hook) = spawned?;
            return Some((place??, child, hook));
        }
        let child = self.find(id)?;
        let place = Place::for_child(shared, child.pid)?;
        let hook = match news {
            news::FORKED => self.heritage.hook(&child, access, options).map(Some),
            _ => launch::at_next_exec(&child, access, options, is_patient),
        };
        Some((place, child, hook))
    }

    /// `id` is of the child's own pid namespace.
    fn find(&self, id: u32) -> Option<Target> {
        let is_it = |it: &Target| it.own_id_of(it.pid) == id && it.areas().iter().any(|area| self.ring.is_at(area));
        let open = |pid| Target::open(pid).ok().filter(is_it);
        open(id).or_else(|| numbered_entries("/proc").into_iter().rev().find_map(open))
    }
}

type Hooked = (Place, Target, Result<Option<Hook>, ProbeError>);
