//! The thread that looks after one process: it hooks it, answers the hook, keeps the heartbeat, follows it through
//! `exec`, and lets it go. None of that waits for the plugin.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Sender;
use std::sync::{Arc, TryLockError};
use std::time::{Duration, Instant};

use hiprofiler_access::ProbeError;

use crate::hook::{Hook, launch};
use crate::layout::Field;
use crate::read::{Feed, READER_PATIENCE};
use crate::target::Target;
use crate::{Shared, lock, statistics};

const TICK: Duration = Duration::from_millis(20);
/// After this long, an `exec` that the hook announced is taken to have failed.
const EXEC_PATIENCE: Duration = Duration::from_secs(2);
const MAX_KEPT_LAYOUTS: usize = 256;

/// `armed` gets an error, or is dropped once the process is hooked or will be at its launch.
pub fn keep(target: Target, shared: &Shared, armed: Sender<ProbeError>) {
    let (target, mut armed) = (Arc::new(target), Some(armed));
    let mut next = if target.is_held_launcher() {
        launch::at_next_exec(&target, &shared.access, &shared.options, || {
            armed = None;
            !shared.is_stopping()
        })
    } else {
        Hook::attach(&target, &shared.access, &shared.options).map(Some)
    };
    loop {
        match next {
            Ok(Some(hook)) => {
                let feed = Arc::new(Feed::new(target.clone(), hook.ring.clone()));
                let keeper = Keeper { target: &target, shared, hook, feed };
                lock(&shared.news).feeds.push(keeper.feed.clone());
                keeper.list_code(0);
                armed = None;
                next = keeper.run();
                if keeper.hook.ring.get(Field::LeftForSeccomp) != 0 {
                    let pid = target.pid;
                    shared.warn(format!("process {pid} set a seccomp filter, so its heap is recorded only up to then"));
                }
                keeper.feed.has_ended.store(true, Ordering::Release);
                shared.wake();
            }
            Ok(None) => return,
            Err(error) => {
                return armed
                    .map_or_else(|| shared.warn(error.message.clone()), |armed| drop(armed.send(error.clone())));
            }
        }
    }
}

struct Keeper<'a> {
    target: &'a Target,
    shared: &'a Shared,
    hook: Hook,
    feed: Arc<Feed>,
}

impl Keeper<'_> {
    /// Returns the hook of the process's next program, if it has one.
    fn run(&self) -> Result<Option<Hook>, ProbeError> {
        let (ring, Shared { access, options, .. }, pid) = (&self.hook.ring, self.shared, self.target.pid);
        while !self.shared.is_stopping() {
            let bell = ring.get(Field::Bell);
            self.serve();
            if ring.get(Field::ExecAsked) != ring.get(Field::ExecAnswered) {
                let began = Instant::now();
                let next = launch::at_next_exec(self.target, access, options, || {
                    // A search of the PATH makes several.
                    ring.set(Field::ExecAnswered, ring.get(Field::ExecAsked));
                    self.serve();
                    began.elapsed() < EXEC_PATIENCE
                });
                ring.set(Field::ExecAnswered, ring.get(Field::ExecAsked));
                match next {
                    Ok(None) => {}
                    Err(_) if self.hook.is_present() || !self.target.is_alive() => {}
                    next => return next,
                }
            }
            if !self.hook.is_present() {
                return self.after_the_program();
            } else if ring.get(Field::LeftForSeccomp) != 0 {
                break;
            }
            ring.wait(bell, TICK);
            if ring.get(Field::Bell) != bell {
                self.shared.wake();
                // A target that rings without end must not take a whole CPU.
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        if options.allocator_statistics {
            match statistics::collect(&self.hook, self.target, || self.serve()) {
                Ok(text) => lock(&self.shared.news).statistics.push((pid, text)),
                Err(why) => self.shared.warn(format!("process {pid} gave no allocator statistics: {why}")),
            }
        }
        if let Err(error) = self.hook.remove(self.target)
            && self.target.is_alive()
        {
            self.shared.warn(format!("the hook in process {pid} is off, but calls still pass through it: {error}"));
        }
        Ok(None)
    }

    fn after_the_program(&self) -> Result<Option<Hook>, ProbeError> {
        let pid = self.target.pid;
        if !self.target.is_alive() {
            if self.shared.options.allocator_statistics {
                self.shared.warn(format!("process {pid} gave no allocator statistics: it ended before the capture"));
            }
            return Ok(None);
        }
        self.shared.warn(format!("process {pid} began another program, whose first allocations are missing"));
        Hook::attach(self.target, &self.shared.access, &self.shared.options).map(Some)
    }

    fn serve(&self) {
        self.beat();
        let asked = self.hook.ring.get(Field::ModulesAsked);
        if asked != self.hook.ring.get(Field::ModulesAnswered) {
            self.list_code(asked);
        }
    }

    /// A plugin that has stopped reading must not hold a blocked target for ever.
    fn beat(&self) {
        if lock(&self.feed.last_progress).elapsed() < READER_PATIENCE {
            self.hook.ring.beat();
        }
    }

    /// Opens the program's files while the hook waits, so that even a short-lived library gets its names.
    fn list_code(&self, request: u64) {
        let mut patience = 0..1000;
        let layout = loop {
            match self.shared.stacks.try_lock() {
                Ok(mut stacks) => break stacks.seed(self.target.pid).ok(),
                Err(TryLockError::Poisoned(_)) => break None,
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
            }
            self.beat();
            // Naming a large file holds the lock for long. The hook can unwind meanwhile.
            if patience.next() == Some(999) {
                self.hook.list_code(self.target);
            }
        };
        // What was read may be of a later program, which nobody has checked the plugin's right to.
        if let Some(layout) = layout.filter(|_| self.hook.is_present()) {
            let layouts: &mut VecDeque<_> = &mut lock(&self.feed.layouts);
            if layouts.len() == MAX_KEPT_LAYOUTS {
                layouts.pop_front();
            }
            layouts
                .push_back((request, layout.into_iter().map(|(code, start)| (code.start..code.end, start)).collect()));
        }
        // Only now, since a hook that finds its code in the list does not wait.
        self.hook.list_code(self.target);
        self.hook.ring.set(Field::ModulesAnswered, request);
    }
}
