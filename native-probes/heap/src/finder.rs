//! Finds processes by name.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::Shared;
use crate::target::{Target, numbered_entries};

const POLL: Duration = Duration::from_millis(4);
/// A process gets its name at `exec`, which is most often soon after its birth. Older ones are looked at this often.
const YOUTH: Duration = Duration::from_millis(500);

/// The process, if it has that name and the plugin may see it.
fn named(pid: u32, name: &str, shared: &Shared) -> Option<Target> {
    let target = Target::open(pid).ok().filter(|target| pid != std::process::id() && target.is_named(name))?;
    (target.is_alive() && shared.access.check_process(&target.process).is_ok()).then_some(target)
}

pub fn running(name: &str, shared: &Shared) -> Vec<Target> {
    numbered_entries("/proc").into_iter().filter_map(|pid| named(pid, name, shared)).collect()
}

/// The next process to get that name, other than those in `known`. `None` if the capture ends first.
pub fn next_launch(name: &str, known: &[u32], shared: &Shared) -> Option<Target> {
    let mut first_seen = FxHashMap::<u32, Instant>::default();
    let mut last_sweep = Instant::now();
    while !shared.is_stopping() {
        let (pids, now) = (numbered_entries("/proc"), Instant::now());
        let sweeps = now - last_sweep > YOUTH;
        if sweeps {
            first_seen.retain(|pid, _| pids.binary_search(pid).is_ok());
            last_sweep = now;
        }
        let mut candidates = pids.into_iter().filter(|pid| !known.contains(pid));
        let found = candidates.find_map(|pid| {
            let is_young = now - *first_seen.entry(pid).or_insert(now) < YOUTH;
            (is_young || sweeps).then(|| named(pid, name, shared)).flatten()
        });
        if found.is_some() {
            return found;
        }
        std::thread::sleep(POLL);
    }
    None
}
