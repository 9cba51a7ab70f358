//! The process and the name that each thread had at the time of each event.
//!
//! A record has only a thread's id, and by the time it is read the thread may have been renamed or be gone. So this
//! starts from the threads that live, and follows births and renamings in the events themselves, which come in order
//! of time. Only a thread whose birth was missed is looked up.

use hiprofiler_sdk::ftrace::format::{Location, until_nul};
use hiprofiler_sdk::ftrace::{Event, EventType, Thread, Threads};
use rustc_hash::FxHashMap;

/// They are enabled for this table's sake even when they were not asked for.
pub const FOLLOWED_EVENTS: [&str; 2] = ["task/task_newtask", "task/task_rename"];

const CLONE_THREAD: i64 = 0x10000;
const IDLE: i32 = 0;
/// No event says for sure that an id is free again, so beyond this many threads the quiet ones are forgotten.
const SMALLEST_LIMIT: usize = 1 << 12;

/// Where threads that no event tells of are looked up.
pub trait Directory {
    fn find(&self, tids: &[i32]) -> Vec<Thread>;
}

impl Directory for Threads {
    /// A thread that cannot be looked up keeps its events, without a name.
    fn find(&self, tids: &[i32]) -> Vec<Thread> {
        Threads::find(self, tids).unwrap_or_default()
    }
}

/// A thread's process and name.
#[derive(Debug, Clone)]
pub struct Identity {
    pub tgid: i32,
    pub name: [u8; 16],
    /// The record in which it was last given an id, and that id.
    pub id: (u32, u32),
}

impl Identity {
    /// A name is cut to the kernel's length.
    fn new(tgid: i32, given_name: &[u8]) -> Self {
        Self { tgid, name: std::array::from_fn(|at| given_name.get(at).copied().unwrap_or(0)), id: (0, 0) }
    }
}

/// What one kind of event tells of threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Clue {
    Nothing,
    /// The running thread's name is at this offset.
    Name(u16),
    Birth,
    Renaming,
}

impl Clue {
    pub fn of(kind: &EventType) -> Self {
        match (kind.name.as_str(), kind.format.field("prev_comm").map(|field| field.location)) {
            ("sched/sched_switch", Some(Location::Fixed { offset, size: 16 })) => Self::Name(offset),
            ("task/task_newtask", _) => Self::Birth,
            ("task/task_rename", _) => Self::Renaming,
            _ => Self::Nothing,
        }
    }
}

#[derive(Debug)]
struct Entry {
    identity: Identity,
    /// Since the names were last taken.
    was_seen: bool,
    /// It may have been renamed, or its id reused, in events that were lost.
    is_in_doubt: bool,
}

impl Entry {
    fn new(identity: Identity, was_seen: bool) -> Self {
        Self { identity, was_seen, is_in_doubt: false }
    }
}

#[derive(Debug)]
pub struct ThreadTable<D> {
    directory: D,
    entries: FxHashMap<i32, Entry>,
    limit: usize,
}

impl<D: Directory> ThreadTable<D> {
    pub fn new(directory: D, living: Vec<Thread>) -> Self {
        let mut table = Self { directory, entries: FxHashMap::default(), limit: SMALLEST_LIMIT.max(2 * living.len()) };
        table.entries.insert(IDLE, Entry::new(Identity::new(0, b""), false));
        table.add(living);
        table
    }

    /// The thread that was running.
    #[inline(always)]
    pub fn running(&mut self, event: &Event, clue: Clue) -> &mut Identity {
        let tid = event.common.tid;
        let entry = self.entries.entry(tid).or_insert_with(unknown);
        if entry.is_in_doubt {
            look_up(&self.directory, tid, entry);
        }
        entry.was_seen = true;
        if let Clue::Name(offset) = clue
            && let Some(name) = event.data.get(offset.into()..).and_then(<[u8]>::first_chunk::<16>)
            && u128::from_le_bytes(*name) != u128::from_le_bytes(entry.identity.name)
            && tid != IDLE
        {
            (entry.identity.name, entry.identity.id) = (*name, (0, 0));
        }
        &mut entry.identity
    }

    /// Takes in a birth or a renaming, after its own event has been written.
    #[inline(never)]
    pub fn follow(&mut self, event: &Event, clue: Clue) {
        let text = |name: &str| event.kind.format.field(name).and_then(|field| field.location.bytes(event.data));
        let running = self.running(event, Clue::Nothing).clone();
        let subject = event.integer("pid").map(|tid| tid as i32);
        if let (Clue::Birth, Some(tid), Some(name)) = (clue, subject, text("comm")) {
            let is_thread = event.integer("clone_flags").is_some_and(|flags| flags & CLONE_THREAD != 0);
            let identity = Identity::new(if is_thread { running.tgid } else { tid }, until_nul(name));
            self.entries.insert(tid, Entry::new(identity, true));
        } else if let (Clue::Renaming, Some(old), Some(new)) = (clue, text("oldcomm"), text("newcomm")) {
            // Some kernels do not say which thread. It is nearly always the one that runs.
            let subject = subject.or((until_nul(old) == until_nul(&running.name)).then_some(event.common.tid));
            if let Some(entry) = subject.and_then(|tid| self.entries.get_mut(&tid)) {
                entry.identity = Identity::new(entry.identity.tgid, until_nul(new));
            }
        }
    }

    /// After a loss: each thread is looked up again when it next runs.
    pub fn doubt_all(&mut self) {
        self.entries.iter_mut().for_each(|(&tid, entry)| entry.is_in_doubt = tid != IDLE);
    }

    /// Whether [`take_names`](Self::take_names) should be called now, so that the table shrinks.
    pub fn is_full(&self) -> bool {
        self.entries.len() > self.limit
    }

    /// The names of the threads that were seen since the last call, and of their main threads, by rising id.
    pub fn take_names(&mut self) -> Vec<(i32, String)> {
        let seen = self.entries.iter().filter(|(_, entry)| entry.was_seen);
        let mut tids: Vec<i32> = seen.flat_map(|(&tid, entry)| [tid, entry.identity.tgid]).collect();
        tids.sort_unstable();
        tids.dedup();
        let missing: Vec<i32> = tids.iter().copied().filter(|tid| !self.entries.contains_key(tid)).collect();
        self.add(self.directory.find(&missing));

        let name = |tid| Some(until_nul(&self.entries.get(&tid)?.identity.name)).filter(|name| !name.is_empty());
        let names = tids.into_iter().filter_map(|tid| Some((tid, hiprofiler_proc::text::lossy(name(tid)?)))).collect();
        if self.is_full() {
            self.forget_quiet_threads();
        }
        self.entries.values_mut().for_each(|entry| entry.was_seen = false);
        names
    }

    /// Those that were seen stay for one more round, since some have just been born and would soon be looked up.
    fn forget_quiet_threads(&mut self) {
        self.entries.retain(|&tid, entry| entry.was_seen || tid == IDLE);
        self.limit = self.entries.len() + SMALLEST_LIMIT;
    }

    fn add(&mut self, threads: Vec<Thread>) {
        let entry = |thread: Thread| (thread.tid, Entry::new(Identity::new(thread.tgid, &thread.name), false));
        self.entries.extend(threads.into_iter().map(entry));
    }
}

#[cold]
fn unknown() -> Entry {
    Entry { is_in_doubt: true, ..Entry::new(Identity::new(0, b""), false) }
}

/// Keeps what was known where the directory knows nothing.
#[cold]
fn look_up(directory: &impl Directory, tid: i32, entry: &mut Entry) {
    entry.is_in_doubt = false;
    if let Some(found) = directory.find(&[tid]).pop() {
        let tgid = if found.tgid == 0 { entry.identity.tgid } else { found.tgid };
        entry.identity = Identity::new(tgid, if found.name.is_empty() { &entry.identity.name } else { &found.name });
    }
}
