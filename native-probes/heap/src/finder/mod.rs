//! Finds processes by name.

mod launches;

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::Shared;
use crate::target::{Target, numbered_entries};
use launches::Haste;
pub use launches::Launches;

const POLL: Duration = Duration::from_millis(4);
const LONGEST_COMM: usize = 15;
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

/// The next process to get that name, other than those in `known`. `None` if the capture ends first. It is likely to
/// be starting still, so the caller keeps the `Haste` until it is hooked.
pub fn next_launch(name: &str, known: &[u32], launches: Option<&Launches>, shared: &Shared) -> Option<(Target, Haste)> {
    let (mut first_seen, mut last_sweep) = (FxHashMap::<u32, Instant>::default(), Instant::now());
    while !shared.is_stopping() {
        let sweeps = last_sweep.elapsed() > YOUTH;
        if let Some(launches) = launches.filter(|_| !sweeps) {
            let haste = Haste::new();
            let mut heard = launches.wait(YOUTH / 5).into_iter().filter(|(pid, _)| !known.contains(pid));
            match heard.find_map(|(pid, comm)| being_named(pid, &comm, name, shared)) {
                Some(target) => return Some((target, haste)),
                None => continue,
            }
        }
        // The kernel does not tell of argv[0], which a program may also change later.
        let (pids, now) = (numbered_entries("/proc"), Instant::now());
        if sweeps {
            first_seen.retain(|pid, _| pids.binary_search(pid).is_ok());
            last_sweep = now;
        }
        let young = pids.into_iter().filter(|&pid| now - *first_seen.entry(pid).or_insert(now) < YOUTH || sweeps);
        let mut candidates = young.filter(|pid| !known.contains(pid));
        if let Some(target) = candidates.find_map(|pid| named(pid, name, shared)) {
            return Some((target, Haste::new()));
        } else if launches.is_none() {
            std::thread::sleep(POLL);
        }
    }
    None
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
