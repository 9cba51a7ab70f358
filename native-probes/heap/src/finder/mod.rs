//! Finds processes by their name or their group.

mod launches;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use hiprofiler_access::{group, task};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::haste::Haste;
use crate::target::{Target, numbered_entries};
use crate::{Shared, lock};
use launches::Launches;

/// How often to look without the kernel's help: while no process is hooked, and while one is.
const POLL: Duration = Duration::from_millis(4);
const SLOW_POLL: Duration = Duration::from_millis(50);
const LONGEST_COMM: usize = 15;
/// A process gets its name at `exec`, which is most often soon after its birth. Older ones are looked at this often.
const YOUTH: Duration = Duration::from_millis(500);

/// The process, if it has that name or is in the group, and the plugin may see it.
fn named(pid: u32, name: &str, shared: &Shared) -> Option<Target> {
    let is_sought = |target: &Target| match &shared.group {
        Some(wanted) => group::has(wanted, pid) && !task::is_profiler(pid, None),
        None => pid != std::process::id() && target.is_named(name),
    };
    let target = Target::open(pid).ok().filter(is_sought)?;
    (target.is_alive() && shared.access.check_process(&target.process).is_ok()).then_some(target)
}

pub fn running(name: &str, shared: &Shared) -> Vec<Target> {
    numbered_entries("/proc").into_iter().filter_map(|pid| named(pid, name, shared)).collect()
}

/// Gives each process that gets the name from now on, once.
pub struct Finder {
    /// Those that have the name, and are not to be given.
    known: FxHashSet<u32>,
    launches: Option<Launches>,
    heard: VecDeque<(u32, Vec<u8>)>,
    /// `None` for those that were there from the first.
    first_seen: FxHashMap<u32, Option<Instant>>,
    next_sweep: Instant,
}

impl Finder {
    pub fn new(known: Vec<u32>, is_by_name: bool) -> Self {
        Self {
            known: known.into_iter().collect(),
            launches: is_by_name.then(Launches::watch).flatten(),
            heard: VecDeque::new(),
            first_seen: numbered_entries("/proc").into_iter().map(|pid| (pid, None)).collect(),
            next_sweep: Instant::now() + YOUTH,
        }
    }

    /// `None` once the capture ends. The process is likely to be starting still, so the caller keeps the `Haste` until
    /// it is hooked.
    pub fn next(&mut self, shared: &Shared) -> Option<(Target, Haste)> {
        let name = &shared.options.name;
        // Such a one is recorded as a child, or else is not wanted.
        let is_worker = |target: &Target| {
            let parent = target.status("status", "PPid").and_then(|parent| parent.parse().ok());
            let parent = parent.filter(|parent| lock(&shared.kept).contains(parent));
            parent.is_some_and(|parent| named(parent, name, shared).is_some())
        };
        while !shared.is_stopping() {
            let (found, haste) = if self.launches.is_some() && Instant::now() < self.next_sweep {
                let haste = Haste::new();
                (self.listen(shared).filter(|target| !is_worker(target)), Some(haste))
            } else {
                (self.search(shared, |target| !is_worker(target)), None)
            };
            if let Some(target) = found {
                self.known.insert(target.pid);
                return Some((target, haste.unwrap_or_else(Haste::new)));
            }
        }
        None
    }

    fn listen(&mut self, shared: &Shared) -> Option<Target> {
        if self.heard.is_empty() {
            self.heard = self.launches.as_ref()?.wait(YOUTH / 5).into();
        }
        let mut fresh = std::iter::from_fn(|| self.heard.pop_front()).filter(|(pid, _)| !self.known.contains(pid));
        fresh.find_map(|(pid, comm)| being_named(pid, &comm, &shared.options.name, shared))
    }

    /// Looks at the young processes, and from time to time at all: the kernel does not tell of argv[0], which a
    /// program may also change later.
    fn search(&mut self, shared: &Shared, is_wanted: impl Fn(&Target) -> bool) -> Option<Target> {
        let (name, pids, now) = (&shared.options.name, numbered_entries("/proc"), Instant::now());
        let (sweeps, is_waiting) = (now >= self.next_sweep, lock(&shared.kept).is_empty());
        if sweeps {
            self.first_seen.retain(|pid, _| pids.binary_search(pid).is_ok());
            self.known.retain(|&pid| named(pid, name, shared).is_some());
        }
        let mut is_young = |pid| self.first_seen.entry(pid).or_insert(Some(now)).is_some_and(|at| now - at < YOUTH);
        let mut candidates = pids.into_iter().filter(|&pid| (is_young(pid) || sweeps) && !self.known.contains(&pid));
        let found = candidates.find_map(|pid| named(pid, name, shared).filter(&is_wanted));
        if found.is_none() && sweeps {
            self.next_sweep = now + if is_waiting { YOUTH } else { (100 * now.elapsed()).clamp(YOUTH, 10 * YOUTH) };
        } else if found.is_none() {
            std::thread::sleep(if is_waiting { POLL } else { SLOW_POLL });
        }
        found
    }
}

/// The process, if the comm that it has just got shows that it has that name.
fn being_named(pid: u32, comm: &[u8], name: &str, shared: &Shared) -> Option<Target> {
    let file = name.rsplit('/').next()?.as_bytes();
    let target = Target::open(Some(pid).filter(|_| comm == &file[..file.len().min(LONGEST_COMM)])?).ok()?;
    // A name that is longer than the comm is known only when `exec` has laid out the arguments.
    let began = Instant::now();
    while comm != name.as_bytes() && target.text("cmdline").is_empty() && began.elapsed() < YOUTH && target.is_alive() {
        std::thread::sleep(Duration::from_micros(20));
    }
    let is_named = comm == name.as_bytes() || target.is_named(name);
    (is_named && shared.access.check_process(&target.process).is_ok()).then_some(target)
}
