//! The thread that looks after one process: it hooks it, answers the hook, follows it through `exec` and into its
//! children, and lets it go. None of that waits for the plugin.

mod children;
mod family;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, TryLockError, Weak};
use std::time::{Duration, Instant};

use hiprofiler_access::{ErrorKind, ProbeError};
use rustix::time::ClockId;

use crate::hook::{Hook, launch};
use crate::layout::Field;
use crate::read::Feed;
use crate::target::Target;
use crate::{Shared, clock_ns, lock, statistics};
use children::Children;
pub use family::Family;
use family::Place;

/// How often an old process is looked at. A young one, which is likelier to end or to `exec`, is looked at more often.
const TICK: Duration = Duration::from_millis(100);
/// How long a child that is on its way is waited for, once its parent's program has ended.
const CHILD_PATIENCE: Duration = Duration::from_secs(3);
/// After this long, an `exec` that the hook announced is taken to have failed.
const EXEC_PATIENCE: Duration = Duration::from_secs(3);
const MAX_KEPT_LAYOUTS: usize = 256;

/// `armed` gets an error, or is dropped once the process is hooked or will be at its launch.
pub fn keep(target: Target, family: &Family, armed: Sender<ProbeError>) {
    let (shared, mut armed) = (&family.shared, Some(armed));
    let Some(_place) = Place::new(shared, target.pid) else { return };
    let first = if target.is_held_launcher() {
        launch::at_next_exec(&target, &shared.access, &shared.options, || {
            armed = None;
            !shared.is_stopping()
        })
    } else {
        Hook::attach(&target, &shared.access, &shared.options).map(Some)
    };
    // The symbol helper ends with the thread that starts it, which must not be a child's.
    let when_hooked = |keeper: &Keeper| {
        keeper.list_code(0);
        armed = None;
    };
    if let Err(error) = keep_programs(target, first, family, when_hooked) {
        armed.map_or_else(|| shared.warn(error.message.clone()), |armed| drop(armed.send(error.clone())));
    }
}

/// For a process that has just started. `haste` is dropped once it is hooked.
pub fn keep_found(target: Target, family: &Family, haste: impl Sized) {
    let shared = &family.shared;
    let Some(_place) = Place::new(shared, target.pid) else { return };
    let first = catch(&target, shared, "was found just after its start");
    drop(haste);
    if let Err(error) = keep_programs(target, first, family, |keeper| keeper.list_code(0)) {
        shared.warn(error.message);
    }
}

fn keep_child(target: Target, first: Next, family: &Family, _place: Place, when_hooked: impl FnOnce()) {
    if matches!(&first, Ok(Some(hook)) if !hook.is_from_start) {
        family.shared.warn(format!("process {} was hooked late, and its first allocations may be missing", target.pid));
    }
    match keep_programs(target, first, family, |_| when_hooked()) {
        Err(error) if error.kind != ErrorKind::NotFound => family.shared.warn(error.message),
        _ => {}
    }
}

/// Keeps every heartbeat, until the probe is gone. A keeper could not: it may be opening a large program's files.
pub fn beat(shared: &Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        lock(&shared.beating).retain(|feed| feed.upgrade().inspect(|feed| feed.beat()).is_some());
        drop(shared);
        std::thread::sleep(2 * TICK);
    }
}

/// The hook of a process's next program, if it has one.
type Next = Result<Option<Hook>, ProbeError>;

fn catch(target: &Target, shared: &Shared, how: &str) -> Next {
    let hook = Hook::catch(target, &shared.access, &shared.options)?;
    if !hook.is_from_start {
        shared.warn(format!("process {} {how}, and its first allocations may be missing", target.pid));
    }
    Ok(Some(hook))
}

fn keep_programs(
    target: Target,
    mut next: Next,
    family: &Family,
    when_hooked: impl FnOnce(&Keeper),
) -> Result<(), ProbeError> {
    let (target, shared, mut when_hooked) = (Arc::new(target), &*family.shared, Some(when_hooked));
    while let Some(hook) = next? {
        let (feed, children) = (Feed::new(target.clone(), hook.ring.clone()), Children::new(family, &target, &hook));
        let keeper = Keeper {
            target: &target,
            shared,
            hook,
            feed: Arc::new(feed),
            children,
            seen_ns: clock_ns(ClockId::Realtime).into(),
        };
        lock(&shared.news).feeds.push(keeper.feed.clone());
        lock(&shared.beating).push(Arc::downgrade(&keeper.feed));
        when_hooked.take().into_iter().for_each(|when_hooked| when_hooked(&keeper));
        next = keeper.run();
        keeper.wait_for_children();
        if keeper.hook.ring.get(Field::LeftForSeccomp) != 0 {
            let pid = target.pid;
            shared.warn(format!("process {pid} set a seccomp filter, so its heap is recorded only up to then"));
        }
        if !target.is_alive() {
            keeper.feed.exited_after_ns.store(keeper.seen_ns.load(Ordering::Relaxed), Ordering::Release);
        }
        keeper.feed.is_last.store(!matches!(next, Ok(Some(_))), Ordering::Release);
        keeper.feed.has_ended.store(true, Ordering::Release);
        shared.wake();
    }
    lock(&shared.news).ended.push(target.pid);
    Ok(())
}

struct Keeper<'a> {
    target: &'a Target,
    shared: &'a Shared,
    hook: Hook,
    feed: Arc<Feed>,
    children: Children,
    /// When the program was last found to be running.
    seen_ns: AtomicU64,
}

impl Keeper<'_> {
    fn run(&self) -> Next {
        let hooked_at = Instant::now();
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
            self.seen_ns.store(clock_ns(ClockId::Realtime), Ordering::Relaxed);
            ring.wait(bell, (hooked_at.elapsed() / 8).clamp(TICK / 50, TICK));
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
        // A thread that is about to spawn a child is traced by that child's keeper, for a moment more.
        let retry = |_| {
            std::thread::sleep(TICK);
            self.hook.remove(self.target)
        };
        if let Err(error) = self.hook.remove(self.target).or_else(retry)
            && self.target.is_alive()
        {
            self.shared.warn(format!("the hook in process {pid} is off, but calls still pass through it: {error}"));
        }
        Ok(None)
    }

    fn after_the_program(&self) -> Next {
        let pid = self.target.pid;
        if !self.target.is_alive() {
            if self.shared.options.allocator_statistics {
                self.shared.warn(format!("process {pid} gave no allocator statistics: it ended before the capture"));
            }
            return Ok(None);
        }
        catch(self.target, self.shared, "began another program")
    }

    /// They announce themselves in this ring, even when its program has ended. One that was killed never does, so the
    /// next program must not wait for this.
    fn wait_for_children(&self) {
        if !self.children.are_under_way() || self.shared.is_stopping() {
            return;
        }
        let (children, beating_feed) = (self.children.clone(), self.feed.clone());
        let wait = move || {
            children.wait_for(CHILD_PATIENCE);
            drop(beating_feed);
        };
        if std::thread::Builder::new().name("heap-keeper".into()).spawn(wait).is_err() {
            self.children.wait_for(CHILD_PATIENCE);
        }
    }

    fn serve(&self) {
        self.children.take_announcements();
        let asked = self.hook.ring.get(Field::ModulesAsked);
        if asked != self.hook.ring.get(Field::ModulesAnswered) {
            self.list_code(asked);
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
            // Naming a large file holds the lock for long. The hook can unwind meanwhile.
            if patience.next() == Some(999) {
                self.hook.list_code(self.target, &mut lock(&self.feed.blind_spots));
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
        self.hook.list_code(self.target, &mut lock(&self.feed.blind_spots));
        self.hook.ring.set(Field::ModulesAnswered, request);
    }
}
