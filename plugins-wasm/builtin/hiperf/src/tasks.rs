//! Each process's threads and mappings, and which of them the present segment has been told.

use std::collections::BTreeMap;
use std::rc::Rc;

use hiprofiler_sdk::perf::{Frame, Location, Mapping, Task};

/// Stands for the mapping around an address whose own was not reported.
const PAGE_BYTES: u64 = 4096;

/// Ranges that never overlap, each with a value.
#[derive(Debug, Clone, Default)]
struct Ranges<T>(BTreeMap<u64, (u64, T)>);

impl<T: Copy> Ranges<T> {
    fn find(&self, address: u64) -> Option<(Mapping, T)> {
        let (&start, &(end, value)) = self.0.range(..=address).next_back()?;
        (address < end).then_some((Mapping { start, end }, value))
    }

    /// Keeps those parts of earlier ranges that it does not cover.
    fn insert(&mut self, Mapping { start, end }: Mapping, value: T) {
        for cut in [end, start] {
            if let Some((old, old_value)) = self.find(cut) {
                self.0.insert(old.start, (cut, old_value));
                self.0.insert(cut, (old.end, old_value));
            }
        }
        while let Some((&covered, _)) = self.0.range(start..end.max(start)).next() {
            self.0.remove(&covered);
        }
        if start < end {
            self.0.insert(start, (end, value));
        }
    }
}

#[derive(Debug, Default)]
struct Process {
    /// Shared with its parent until either changes.
    mapped: Rc<Ranges<()>>,
    /// What a reader believes: each range's file, and its offset less its address.
    told: Ranges<(u32, u64)>,
    threads: BTreeMap<u32, Thread>,
    /// It outlives the main thread.
    name: String,
}

#[derive(Debug, Default)]
struct Thread {
    name: String,
    is_told: bool,
}

#[derive(Debug, Default)]
pub struct Tasks(BTreeMap<u32, Process>);

impl Tasks {
    pub fn map(&mut self, pid: u32, mapping: Mapping) {
        Rc::make_mut(&mut self.0.entry(pid).or_default().mapped).insert(mapping, ());
    }

    pub fn rename(&mut self, Task { pid, tid }: Task, name: String) {
        let process = self.0.entry(pid).or_default();
        if pid == tid {
            process.name.clone_from(&name);
        }
        if process.threads.get(&tid).is_none_or(|thread| thread.name != name) {
            process.threads.insert(tid, Thread { name, is_told: false });
        }
    }

    pub fn exec(&mut self, pid: u32, name: String) {
        self.0.remove(&pid);
        self.rename(Task { pid, tid: pid }, name);
    }

    pub fn fork(&mut self, parent: Task, child: Task) {
        let name = self.thread_name(parent).to_owned();
        if parent.pid != child.pid {
            let mapped = self.0.get(&parent.pid).map(|parent| parent.mapped.clone()).unwrap_or_default();
            self.0.insert(child.pid, Process { mapped, ..Process::default() });
        }
        self.rename(child, name);
    }

    /// Only its last samples can still come.
    pub fn forget(&mut self, Task { pid, tid }: Task) {
        let Some(process) = self.0.get_mut(&pid) else { return };
        process.threads.remove(&tid);
        if process.threads.is_empty() {
            self.0.remove(&pid);
        }
    }

    pub fn process_name(&self, pid: u32) -> &str {
        self.0.get(&pid).map_or("", |process| &process.name)
    }

    pub fn thread_name(&self, Task { pid, tid }: Task) -> &str {
        self.0.get(&pid).map_or("", |process| process.threads.get(&tid).map_or(&process.name, |thread| &thread.name))
    }

    /// Whether this segment has named the thread.
    pub fn is_told(&self, Task { pid, tid }: Task) -> bool {
        self.0.get(&pid).and_then(|process| process.threads.get(&tid)).is_some_and(|thread| thread.is_told)
    }

    /// The thread's name, if the segment has yet to be told it.
    pub fn tell_name(&mut self, Task { pid, tid }: Task) -> Option<&str> {
        let thread = self.0.get_mut(&pid)?.threads.get_mut(&tid)?;
        (!std::mem::replace(&mut thread.is_told, true)).then_some(&thread.name)
    }

    /// The mapping that holds a frame, with the location of its start, if the segment has yet to be told it.
    pub fn tell_mapping(&mut self, pid: u32, Frame { address, location }: Frame) -> Option<(Mapping, Location)> {
        let process = self.0.entry(pid).or_default();
        let identity = (location.file, location.offset.wrapping_sub(address));
        if process.told.find(address).is_some_and(|(_, told)| told == identity) {
            return None;
        }
        let page = Mapping { start: address & !(PAGE_BYTES - 1), end: (address | (PAGE_BYTES - 1)).saturating_add(1) };
        let mapped = process.mapped.find(address).filter(|_| location.file != Location::UNKNOWN_FILE);
        let mut mapping = mapped.map_or(page, |(mapping, ())| mapping);
        // A library inside an archive can begin in the middle of a mapping.
        mapping.start = mapping.start.max(address.saturating_sub(location.offset));
        process.told.insert(mapping, identity);
        Some((mapping, Location { offset: location.offset - (address - mapping.start), ..location }))
    }

    pub fn begin_segment(&mut self) {
        for process in self.0.values_mut() {
            process.told = Ranges::default();
            process.threads.values_mut().for_each(|thread| thread.is_told = false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tell(tasks: &mut Tasks, pid: u32, address: u64, file: u32, offset: u64) -> Option<(u64, u64, u64)> {
        let told = tasks.tell_mapping(pid, Frame { address, location: Location { file, offset } });
        told.map(|(mapping, start)| (mapping.start, mapping.end, start.offset))
    }

    #[test]
    fn a_mapping_is_told_once_a_segment_and_again_when_another_file_takes_its_place() {
        let mut tasks = Tasks::default();
        tasks.map(1, Mapping { start: 100, end: 400 });
        assert_eq!(tell(&mut tasks, 1, 150, 5, 1050), Some((100, 400, 1000)));
        assert_eq!(tell(&mut tasks, 1, 350, 5, 1250), None);
        tasks.map(1, Mapping { start: 200, end: 300 });
        assert_eq!(tell(&mut tasks, 1, 250, 6, 50), Some((200, 300, 0)));
        assert_eq!(tell(&mut tasks, 1, 350, 5, 1250), None);
        tasks.begin_segment();
        assert_eq!(tell(&mut tasks, 1, 350, 5, 1250), Some((300, 400, 1200)));
    }

    #[test]
    fn a_child_has_its_parents_name_and_mappings_and_is_told_both() {
        let (mut tasks, parent, child) = (Tasks::default(), Task { pid: 1, tid: 1 }, Task { pid: 2, tid: 2 });
        tasks.exec(1, "shell".into());
        tasks.map(1, Mapping { start: 100, end: 400 });
        assert!(tell(&mut tasks, 1, 150, 5, 50).is_some());
        tasks.fork(parent, child);
        assert_eq!(tell(&mut tasks, 2, 150, 5, 50), Some((100, 400, 0)));
        assert_eq!(tasks.tell_name(child), Some("shell"));
        assert_eq!(tasks.tell_name(child), None);
    }
}
