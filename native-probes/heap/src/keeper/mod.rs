//! The thread that looks after one process: it hooks it, answers the hook, follows it through `exec` and into its
//! children, and lets it go. None of that waits for the plugin.

mod children;
mod code;
mod family;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use hiprofiler_access::{ErrorKind, ProbeError};
use rustix::time::ClockId;

use crate::finder::Finder;
use crate::hook::{Hook, launch};
use crate::layout::Field;
use crate::read::Feed;
use crate::target::Target;
use crate::{Shared, Statistics, clock_ns, lock, statistics};
use children::{Answer, Children};
use code::Code;
pub use family::Family;
use family::Place;

/// How often an old process is looked at. A young one, which is likelier to end or to `exec`, is looked at more often.
const TICK: Duration = Duration::from_millis(100);
/// How long a child that is on its way is waited for, once its parent's program has ended.
const CHILD_PATIENCE: Duration = Duration::from_secs(3);

/// `armed` gets an error, or is dropped once the process is hooked or will be at its launch.
pub fn keep(target: Target, family: &Family, armed: Sender<ProbeError>) {
    let (shared, mut armed) = (&family.shared, Some(armed));
    let Some(_place) = Place::new(shared, target.pid) else { return };
    let first = if target.is_held_launcher() {
        launch::at_next_exec(&target, target.pid, &shared.access, &shared.options, || {
            armed = None;
            !shared.is_stopping()
        })
    } else {
        Hook::attach(&target, &shared.access, &shared.options).map(Some)
    };
    match (first, armed) {
        (Err(error), Some(armed)) => drop(armed.send(error)),
        // The symbol helper ends with the thread that starts it, which must not be a child's.
        (first, armed) => keep_programs(target, first, family, |keeper| {
            keeper.list_code(0);
            drop(armed);
        }),
    }
}

/// Keeps the next process that gets the name, and leaves the search for those after it to a new thread.
pub fn keep_found(mut finder: Finder, family: &Family) {
    let shared = &family.shared;
    while let Some((target, haste)) = finder.next(shared) {
        let Some(_place) = Place::for_child(shared, target.pid) else { continue };
        let first = catch(&target, shared, "was found just after its start");
        drop(haste);
        match first {
            Err(error) if !shared.options.next_launch => shared.refuse(error),
            first => {
                let (finder, successor) = ((!shared.options.next_launch).then_some(finder), family.clone());
                return keep_programs(target, first, family, |keeper| {
                    keeper.list_code(0);
                    if let Some(finder) = finder {
                        family.spawn(move || keep_found(finder, &successor));
                    }
                });
            }
        }
    }
}

/// The child waits for `answer`, if it has not had it.
fn keep_child(
    target: Target,
    first: Next,
    family: &Family,
    _place: Place,
    parents_code: Arc<Mutex<Code>>,
    answer: Option<Answer>,
) {
    if let Ok(Some(hook)) = &first {
        note_if_late(hook, &target, &family.shared, "was hooked late");
    }
    let answer = answer.filter(|_| first.is_ok());
    keep_programs(target, first, family, move |keeper| {
        if keeper.hook.is_inherited() {
            let code = lock(&parents_code).clone();
            keeper.inherit_code(code);
        }
        drop(answer);
    });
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

/// For a program that has begun with nobody watching. It is missed even if it ends before it is hooked.
fn catch(target: &Target, shared: &Shared, how: &str) -> Next {
    let hook = Hook::catch(target, &shared.access, &shared.options).map_err(|error| match error.kind {
        ErrorKind::NotFound => ProbeError::new(ErrorKind::Failed, error.message),
        _ => error,
    })?;
    note_if_late(&hook, target, shared, how);
    Ok(Some(hook))
}

fn note_if_late(hook: &Hook, target: &Target, shared: &Shared, how: &str) {
    if !hook.is_from_start {
        shared.miss("they were hooked after their start, so their first allocations may be missing");
        shared.warn(format!("process {} {how}, and its first allocations may be missing", target.pid));
    }
}

/// A process that is not recorded may yet begin a program that can be.
fn catch_next_program(target: &Target, shared: &Shared, is_same_program: impl Fn() -> bool) -> Next {
    let began = Instant::now();
    while !shared.is_stopping() {
        if !is_same_program() {
            return if target.is_alive() { catch(target, shared, "began another program") } else { Ok(None) };
        }
        std::thread::sleep(tick(began));
    }
    Ok(None)
}

fn tick(since: Instant) -> Duration {
    (since.elapsed() / 8).clamp(TICK / 50, TICK)
}

fn keep_programs(target: Target, mut next: Next, family: &Family, when_hooked: impl FnOnce(&Keeper)) {
    let (target, shared, mut when_hooked) = (Arc::new(target), &*family.shared, Some(when_hooked));
    let (pid, mut is_refused) = (target.pid, false);
    loop {
        let hook = match next {
            Ok(Some(hook)) => hook,
            Err(error) if error.kind != ErrorKind::NotFound || target.is_alive() => {
                let refused = target.auxiliary_vector();
                if !std::mem::replace(&mut is_refused, true) {
                    shared.refuse(error);
                }
                next =
                    catch_next_program(&target, shared, || target.auxiliary_vector() == refused && target.is_alive());
                continue;
            }
            _ => break,
        };
        let feed = Arc::new(Feed::new(target.clone(), hook.ring.clone()));
        let code = Arc::default();
        let children = Children::new(family, &target, &hook, &code);
        let has_listed_mappings = !hook.is_inherited();
        if has_listed_mappings {
            feed.list_mappings();
        }
        let (seen_ns, has_listed_mappings) = (clock_ns(ClockId::Realtime).into(), has_listed_mappings.into());
        let keeper = Keeper { target: &target, shared, hook, feed, children, code, has_listed_mappings, seen_ns };
        lock(&shared.news).feeds.push(keeper.feed.clone());
        lock(&shared.beating).push(Arc::downgrade(&keeper.feed));
        when_hooked.take().into_iter().for_each(|when_hooked| when_hooked(&keeper));
        next = keeper.run();
        keeper.wait_for_children();
        is_refused = keeper.hook.ring.get(Field::LeftForSeccomp) != 0;
        if is_refused {
            let what = "set a seccomp filter or syscall user dispatch";
            shared.warn(format!("process {pid} {what}, so its heap is recorded only up to then"));
        }
        if !target.is_alive() {
            keeper.feed.exited_after_ns.store(keeper.seen_ns.load(Ordering::Relaxed), Ordering::Release);
        }
        keeper.feed.is_last.store(!matches!(next, Ok(Some(_))), Ordering::Release);
        keeper.feed.has_ended.store(true, Ordering::Release);
        shared.wake();
        if is_refused && matches!(next, Ok(None)) {
            next = catch_next_program(&target, shared, || keeper.hook.is_present());
        }
    }
    lock(&shared.news).ended.push(pid);
}

struct Keeper<'a> {
    target: &'a Target,
    shared: &'a Shared,
    hook: Hook,
    feed: Arc<Feed>,
    children: Children,
    code: Arc<Mutex<Code>>,
    has_listed_mappings: AtomicBool,
    /// When the program was last found to be running.
    seen_ns: AtomicU64,
}

impl Keeper<'_> {
    fn run(&self) -> Next {
        let hooked_at = Instant::now();
        let (ring, Shared { access, options, .. }, pid) = (&self.hook.ring, self.shared, self.target.pid);
        // Why an `exec` that was announced could not be watched.
        let mut unwatched = None;
        let filters = || self.target.status(&self.target.of_program("status"), "Seccomp_filters");
        let first_filters = filters();
        while !self.shared.is_stopping() {
            let bell = ring.get(Field::Bell);
            if let Some((tid, answer)) = self.children.take_announcements(true) {
                let mut answer = Some(answer);
                let next = launch::at_next_exec(self.target, tid, access, options, || {
                    answer = None;
                    self.serve();
                    !self.shared.is_stopping()
                });
                match next {
                    Ok(None) => unwatched = None,
                    Err(error) if self.hook.is_present() => unwatched = Some(error),
                    next => return next,
                }
                continue;
            }
            self.serve();
            // The hook sees only the filters that are set through libc.
            let has_new_filter = filters().is_some_and(|count| Some(count) != first_filters);
            if !self.hook.is_present() {
                return self.after_the_program(unwatched);
            } else if has_new_filter || ring.get(Field::LeftForSeccomp) != 0 {
                ring.set(Field::Closed, 1);
                ring.set(Field::LeftForSeccomp, 1);
                break;
            }
            self.seen_ns.store(clock_ns(ClockId::Realtime), Ordering::Relaxed);
            ring.wait(bell, tick(hooked_at));
            if ring.get(Field::Bell) != bell {
                self.shared.wake();
                // A target that rings without end must not take a whole CPU.
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        if let Some(error) = unwatched.filter(|_| !self.hook.is_present()) {
            return Err(error);
        } else if options.allocator_statistics && ring.get(Field::Closed) == 0 {
            match statistics::collect(&self.hook, self.target, || self.serve()) {
                Ok(text) => lock(&self.shared.news).statistics.push(Statistics { pid, text }),
                Err(why) => self.shared.warn(format!("process {pid} gave no allocator statistics: {why}")),
            }
        }
        if let Err(error) = self.hook.remove(self.target)
            && self.target.is_alive()
        {
            let why = error.message.split_once("): ").map_or(&*error.message, |(_, why)| why);
            self.shared.warn(format!("the hook in process {pid} is off, but calls still pass through it: {why}"));
        }
        Ok(None)
    }

    fn after_the_program(&self, unwatched: Option<ProbeError>) -> Next {
        let pid = self.target.pid;
        if !self.target.is_alive() {
            if self.shared.options.allocator_statistics {
                self.shared.warn(format!("process {pid} gave no allocator statistics: it ended before the capture"));
            }
            return unwatched.map_or(Ok(None), Err);
        }
        catch(self.target, self.shared, "began another program").map_err(|error| unwatched.unwrap_or(error))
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
        self.children.take_announcements(false);
        self.answer_about_code();
    }
}
