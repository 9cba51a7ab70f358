//! Follows the names of threads and processes.

use std::collections::{BTreeMap, VecDeque};

use crate::perf::{Entry, Happening};
use crate::stacks::Thread;

/// A thread is still sampled for a moment after its exit is reported.
const LINGER_NS: u64 = 1_000_000_000;

/// One thread.
#[derive(Debug, Default)]
pub struct Known {
    /// Under its present names.
    pub thread: Thread,
    /// The writer's, under its present names.
    pub id: Option<u32>,
    /// Whether any of its entries has been written.
    pub has_events: bool,
    exited_ns: Option<u64>,
}

/// The threads that a sampler's entries have told of.
#[derive(Debug, Default)]
pub struct Threads {
    /// By pid and tid.
    known: BTreeMap<(u32, u32), Known>,
    exited: VecDeque<(u64, (u32, u32))>,
}

impl Threads {
    /// The thread of an entry that is an event of the stack model.
    pub fn follow(&mut self, &Entry { time_ns, pid, tid, ref what, .. }: &Entry) -> Option<&mut Known> {
        while let Some((exited_ns, key)) = self.exited.pop_front_if(|(exited_ns, _)| *exited_ns + LINGER_NS < time_ns) {
            // Its ids may be another thread's by now.
            if self.known.get(&key).is_some_and(|known| known.exited_ns == Some(exited_ns)) {
                self.known.remove(&key);
            }
        }
        match what {
            Happening::Mapped(_) => {}
            Happening::Named(name) => self.rename(pid, tid, name),
            Happening::Executed(name) => {
                self.get(pid, pid).exited_ns = None;
                self.rename(pid, pid, name);
            }
            Happening::Forked(parent) => {
                let name = self.known.get(&(parent.pid, parent.tid)).map(|it| it.thread.name.clone());
                self.known.remove(&(pid, tid));
                self.rename(pid, tid, &name.unwrap_or_default());
            }
            Happening::Exited(_) => {
                self.exited.push_back((time_ns, (pid, tid)));
                let known = self.get(pid, tid);
                known.exited_ns = Some(time_ns);
                return Some(known);
            }
            _ => return Some(self.get(pid, tid)),
        }
        None
    }

    /// A new one is named after its process, whose name outlives the main thread.
    pub fn get(&mut self, pid: u32, tid: u32) -> &mut Known {
        if !self.known.contains_key(&(pid, tid)) {
            let sibling = self.known.range((pid, 0)..=(pid, u32::MAX)).next();
            let name = sibling.map(|(_, sibling)| sibling.thread.process_name.clone()).unwrap_or_default();
            let thread = Thread { process_name: name.clone(), ..Thread::new(pid, tid, name) };
            self.known.insert((pid, tid), Known { thread, ..Known::default() });
        }
        self.known.entry((pid, tid)).or_default()
    }

    fn rename(&mut self, pid: u32, tid: u32, name: &str) {
        let known = self.get(pid, tid);
        (known.thread.name, known.id) = (name.into(), None);
        if pid == tid {
            for (_, known) in self.known.range_mut((pid, 0)..=(pid, u32::MAX)) {
                (known.thread.process_name, known.id) = (name.into(), None);
            }
        }
    }

    /// Call it with [`StackWriter::forget`](crate::stacks::StackWriter::forget).
    pub fn forget_ids(&mut self) {
        self.known.values_mut().for_each(|known| known.id = None);
    }
}

#[test]
fn a_thread_has_its_parents_name_and_a_process_keeps_its_own_when_its_first_thread_has_gone() {
    use crate::perf::Task;
    let mut threads = Threads::default();
    let mut follow = |seconds: u64, pid, tid, what| {
        let known = threads.follow(&Entry { time_ns: seconds * 1_000_000_000, pid, tid, cpu: 0, what })?;
        Some(format!("{}/{}", known.thread.process_name, known.thread.name))
    };
    follow(0, 1, 1, Happening::Executed("app".into()));
    follow(0, 1, 2, Happening::Forked(Task { pid: 1, tid: 1 }));
    follow(0, 1, 2, Happening::Named("worker".into()));
    follow(1, 1, 1, Happening::Exited(Task { pid: 0, tid: 0 }));
    follow(5, 3, 3, Happening::Forked(Task { pid: 1, tid: 2 }));
    assert_eq!(follow(5, 1, 2, Happening::SwitchedIn).unwrap(), "app/worker");
    assert_eq!(follow(5, 3, 3, Happening::SwitchedIn).unwrap(), "worker/worker");
}
