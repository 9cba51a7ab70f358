//! What each process had mapped, at each time.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::{Region, Space};

/// Every process's spaces over time. A change that is given out of order counts from the time of the one before it.
#[derive(Debug, Default)]
pub(crate) struct History {
    /// Each space holds from its time until the next one's.
    processes: FxHashMap<u32, Vec<(u64, Arc<Space>)>>,
}

impl History {
    /// A process's space at a time.
    pub fn at(&self, pid: u32, time_ns: u64) -> Option<&Space> {
        self.shared_at(pid, time_ns).map(Arc::as_ref)
    }

    fn shared_at(&self, pid: u32, time_ns: u64) -> Option<&Arc<Space>> {
        let spaces = self.processes.get(&pid)?;
        Some(&spaces[..spaces.partition_point(|(since_ns, _)| *since_ns <= time_ns)].last()?.1)
    }

    /// Whether anything is known of a process.
    pub fn knows(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    /// Adds a region to a process from a time on.
    pub fn map(&mut self, pid: u32, time_ns: u64, region: Region) {
        let spaces = self.processes.entry(pid).or_default();
        if spaces.last().is_none_or(|(since_ns, _)| *since_ns < time_ns) {
            spaces.push((time_ns, spaces.last().map(|(_, space)| space.clone()).unwrap_or_default()));
        }
        if let Some((_, space)) = spaces.last_mut() {
            Arc::make_mut(space).insert(region);
        }
    }

    /// Gives a process another space from a time on, as `exec` does.
    pub fn replace(&mut self, pid: u32, time_ns: u64, space: impl Into<Arc<Space>>) {
        let spaces = self.processes.entry(pid).or_default();
        let time_ns = spaces.last().map_or(time_ns, |(since_ns, _)| time_ns.max(*since_ns));
        spaces.pop_if(|(since_ns, _)| *since_ns == time_ns);
        spaces.push((time_ns, space.into()));
    }

    /// Starts a process with its parent's space.
    pub fn fork(&mut self, parent: u32, child: u32, time_ns: u64) {
        self.replace(child, time_ns, self.shared_at(parent, time_ns).cloned().unwrap_or_default());
    }

    /// The files in all spaces, many of them more than once.
    pub fn files(&self) -> impl Iterator<Item = crate::FileId> {
        self.processes.values().flatten().flat_map(|(_, space)| space.regions()).map(|region| region.location.file)
    }

    /// Forgets a process.
    pub fn remove(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    /// Drops the spaces that ended before a time.
    pub fn forget_before(&mut self, time_ns: u64) {
        for spaces in self.processes.values_mut() {
            spaces.drain(..spaces.partition_point(|(since_ns, _)| *since_ns <= time_ns).saturating_sub(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{FileId, Location};

    fn region(start: u64, end: u64, file: u32) -> Region {
        Region { start, end, location: Location { file: FileId(file), offset: 0 } }
    }

    fn find(history: &History, pid: u32, time_ns: u64, address: u64) -> Option<(u32, u64)> {
        history.at(pid, time_ns)?.locate(address).map(|location| (location.file.0, location.offset))
    }

    #[test]
    fn a_mapping_in_the_middle_of_another_splits_it_from_then_on() {
        let mut history = History::default();
        history.map(1, 10, region(100, 400, 5));
        history.map(1, 20, region(200, 300, 6));
        let at = |time_ns| [99, 150, 250, 350, 400].map(|address| find(&history, 1, time_ns, address));
        assert_eq!(at(9), [None; 5]);
        assert_eq!(at(19), [None, Some((5, 50)), Some((5, 150)), Some((5, 250)), None]);
        assert_eq!(at(20), [None, Some((5, 50)), Some((6, 50)), Some((5, 250)), None]);
    }

    #[test]
    fn a_child_keeps_its_parents_code_until_it_execs() {
        let mut history = History::default();
        history.map(1, 10, region(100, 200, 5));
        history.fork(1, 2, 20);
        history.map(1, 25, region(100, 200, 6));
        history.replace(2, 30, Space::default());
        assert_eq!([19, 29, 30].map(|time_ns| find(&history, 2, time_ns, 100)), [None, Some((5, 0)), None]);
        history.forget_before(26);
        assert_eq!([24, 26].map(|time_ns| find(&history, 1, time_ns, 100)), [None, Some((6, 0))]);
    }
}
