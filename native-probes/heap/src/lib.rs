//! The heap probe: hooks the allocator of processes, and hands over their events with named stacks.
//!
//! `hook` puts the code of `hiprofiler-heap-hook` into a process. A `keeper` thread looks after each process, and
//! `read` empties its ring when the plugin asks.

mod abi;
mod batch;
mod clock;
mod finder;
#[doc(hidden)]
pub mod fuzzing;
mod haste;
mod hook;
mod keeper;
mod layout;
mod nearby;
mod read;
mod ring;
mod statistics;
mod target;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use hiprofiler_access::{Access, ErrorKind, ProbeError};
use hiprofiler_stacks::Stacks;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{EventfdFlags, eventfd};

pub use batch::{Batch, Event, Frame, Kind, Line, Place, Statistics, Thread};
pub use hiprofiler_contract::heap::Options;
pub use hiprofiler_heap_hook::IMAGES;
pub use hook::{registers_of_sleeper, would_lose_rights};
use keeper::Family;
use read::{Feed, Names, Reader};
use target::Target;

const MAX_TARGETS: usize = 64;
const PERIOD: Duration = Duration::from_millis(100);
const MAX_WARNINGS: usize = 256;

fn ring_bytes(options: &Options) -> u64 {
    u64::from(if options.buffer_kib == 0 { 8 << 10 } else { options.buffer_kib.clamp(64, 256 << 10) }) << 10
}

/// What the probe's threads share.
struct Shared {
    access: Access,
    options: Options,
    group: Option<hiprofiler_manifest::Group>,
    stacks: Mutex<Stacks>,
    news: Mutex<News>,
    /// The processes that have a keeper.
    kept: Mutex<FxHashSet<u32>>,
    beating: Mutex<Vec<Weak<Feed>>>,
    bell: OwnedFd,
    stopping: AtomicBool,
}

/// What the keepers have for the next batch.
#[derive(Default)]
struct News {
    feeds: Vec<Arc<Feed>>,
    warnings: Vec<String>,
    statistics: Vec<Statistics>,
    ended: Vec<u32>,
    /// How many processes were not recorded, or not wholly, for each cause.
    missed: FxHashMap<&'static str, u64>,
}

impl Shared {
    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Acquire)
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    fn miss(&self, cause: &'static str) {
        *lock(&self.news).missed.entry(cause).or_default() += 1;
    }

    fn warn(&self, warning: String) {
        let warnings = &mut lock(&self.news).warnings;
        if warnings.len() < MAX_WARNINGS {
            warnings.push(warning);
        }
    }
}

/// The hooks of one plugin. Dropping it lets every process go.
pub struct HeapProbe {
    shared: Arc<Shared>,
    keepers: Vec<Keeper>,
    readers: Vec<Reader>,
    names: Names,
    /// Processes that `stacks` has yet to forget.
    ended: Vec<u32>,
    due: Option<Instant>,
}

/// The symbol helper ends with the thread that started it, so a keeper's thread stays until its keeper is dropped.
struct Keeper {
    /// Closed when the process and its descendants have been let go.
    working: mpsc::Receiver<()>,
    _keep_thread: mpsc::Sender<()>,
    _thread: JoinHandle<()>,
}

impl HeapProbe {
    /// Returns when every process is hooked, or will be at its launch. If one that was given by pid cannot be, none is.
    pub fn open(access: &Access, mut options: Options, stacks: Stacks) -> Result<Self, ProbeError> {
        let invalid = |message: String| Err(ProbeError::new(ErrorKind::Invalid, message));
        if !access.granted.heap {
            return Err(ProbeError::denied("the plugin was not granted the hooking of heaps"));
        } else if options.pids.is_empty() && options.name.is_empty() && options.group.is_empty() {
            return invalid("no process is named: give a pid or a name".into());
        }
        let group = (!options.group.is_empty()).then(|| hiprofiler_access::group::parse(&options.group)).transpose()?;
        options.name = group.as_ref().map_or(options.name, ToString::to_string);
        options.pids.sort_unstable();
        options.pids.dedup();
        options.max_frames = if options.max_frames == 0 { layout::MAX_FRAMES as u32 } else { options.max_frames };
        options.sample_interval = options.sample_interval.min(u32::MAX.into());
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|error| ProbeError::from_io("make an eventfd", error))?;
        let (news, kept, beating, stopping) = Default::default();
        let shared = Arc::new(Shared {
            access: access.clone(),
            options,
            group,
            stacks: Mutex::new(stacks),
            news,
            kept,
            beating,
            bell,
            stopping,
        });
        let Options { pids, name, next_launch, .. } = &shared.options;

        let mut named = if name.is_empty() { Vec::new() } else { finder::running(name, &shared) };
        let known: Vec<u32> = named.iter().map(|target| target.pid).chain(pids.iter().copied()).collect();
        let waits = !name.is_empty() && (*next_launch || named.is_empty());
        named.retain(|target| !waits && !pids.contains(&target.pid));
        if pids.len() + named.len() > MAX_TARGETS {
            return invalid(format!("at most {MAX_TARGETS} processes can be hooked at once: give fewer, by pid"));
        }
        let given = pids.iter().map(|&pid| Target::open(pid)).collect::<Result<Vec<_>, _>>()?;
        given.iter().try_for_each(|target| access.check_process(&target.process))?;

        let (heart, weak) = (std::thread::Builder::new().name("heap-heartbeat".into()), Arc::downgrade(&shared));
        heart.spawn(move || keeper::beat(&weak)).map_err(|error| ProbeError::from_io("start a thread", error))?;
        let (keepers, readers, names, ended) = Default::default();
        let mut probe = Self { shared: shared.clone(), keepers, readers, names, ended, due: Some(Instant::now()) };
        given.into_iter().try_for_each(|target| probe.hook(target))?;
        let count = named.len();
        let refusals: Vec<_> = named.into_iter().filter_map(|target| probe.hook(target).err()).collect();
        if let Some(refusal) = refusals.first().filter(|_| refusals.len() == count && pids.is_empty()) {
            return Err(refusal.clone());
        }
        refusals.into_iter().for_each(|refusal| shared.refuse(refusal));
        if waits {
            let how = if shared.group.is_some() { "of" } else { "named" };
            shared.warn(format!("waiting for a process {how} {name:?} to start"));
        }
        if !name.is_empty() {
            let finder = finder::Finder::new(known, shared.group.is_none());
            probe.spawn(move |family| keeper::keep_found(finder, family))?;
        }
        Ok(probe)
    }

    fn hook(&mut self, target: Target) -> Result<(), ProbeError> {
        let (armed, refused) = mpsc::channel();
        self.spawn(move |family| keeper::keep(target, family, armed))?;
        refused.recv().map_or(Ok(()), Err)
    }

    fn spawn(&mut self, work: impl FnOnce(&Family) + Send + 'static) -> Result<(), ProbeError> {
        let (shared, (is_working, working), (keep_thread, kept)) =
            (self.shared.clone(), mpsc::channel(), mpsc::channel());
        let thread = std::thread::Builder::new().name("heap-keeper".into()).spawn(move || {
            work(&Family { shared, _is_working: is_working });
            let _ = kept.recv();
        });
        let thread = thread.map_err(|error| ProbeError::from_io("start a thread", error))?;
        self.keepers.push(Keeper { working, _keep_thread: keep_thread, _thread: thread });
        Ok(())
    }

    /// About 256 KiB of events at most, and perhaps none.
    pub fn read(&mut self) -> Batch {
        let _ = rustix::io::read(&self.shared.bell, &mut [0; 8]);
        let is_working = self.keepers.iter().any(|keeper| keeper.working.try_recv() == Err(mpsc::TryRecvError::Empty));
        let News { feeds, warnings, statistics, ended, missed } = std::mem::take(&mut *lock(&self.shared.news));
        self.readers.extend(feeds.into_iter().map(Reader::new));
        let mut batch = Batch { warnings, statistics, ..Batch::default() };
        missed.into_iter().for_each(|(cause, count)| batch.lose(cause, "processes", count));
        self.ended.extend(ended);
        let (mut has_more, mut busy, mut served) = (false, Vec::new(), Vec::new());
        for reader in &mut self.readers {
            // A process's next program waits until all of the last has been read.
            if busy.contains(&reader.pid()) {
                continue;
            } else if batch.events.len() > 2048 {
                has_more = true;
                break;
            }
            has_more |= reader.read(&mut self.names, &mut batch);
            busy.extend((!reader.is_finished).then_some(reader.pid()));
            served.push(reader.pid());
        }
        self.readers.retain(|reader| !reader.is_finished);
        // The others come first next time. The sort keeps the order of one process's programs.
        self.readers.sort_by_key(|reader| served.contains(&reader.pid()));
        if self.names.unnamed_count() > 0 || self.ended.len() > MAX_TARGETS {
            let mut stacks = lock(&self.shared.stacks);
            self.names.name_new_frames(&mut stacks, &mut batch);
            let now_ns = clock_ns(rustix::time::ClockId::Boottime);
            self.ended.drain(..).for_each(|pid| stacks.exit(pid, now_ns));
            stacks.forget_before(now_ns);
        }
        let is_active = is_working || !self.readers.is_empty();
        self.due = match self.shared.is_stopping() {
            _ if has_more => Some(Instant::now()),
            true => {
                // Keepers that are letting go may need the rings to be read meanwhile.
                std::thread::sleep(Duration::from_millis(if is_working { 2 } else { 0 }));
                is_active.then(Instant::now)
            }
            false => is_active.then(|| Instant::now() + PERIOD),
        };
        batch
    }

    /// The build id of a frame's file. Empty if it has none, or if there is no such frame.
    pub fn build_id(&self, frame: u32) -> Vec<u8> {
        self.names.file_of(frame).map_or(Vec::new(), |file| lock(&self.shared.stacks).file(file).build_id.clone())
    }

    /// More of each frame of the latest batch that had any.
    pub fn places(&self) -> &[Place] {
        &self.names.places
    }

    /// Readable when a ring is filling.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.shared.bell.as_fd()
    }

    /// When to read, whatever the descriptor says.
    pub fn deadline(&self) -> Option<Instant> {
        self.due
    }

    /// Makes the probe due until what it holds has been read.
    pub fn flush(&mut self) {
        self.due = Some(Instant::now());
    }

    /// Begins to let every process go. The probe is due until that is done and all is read.
    pub fn stop(&mut self) {
        self.shared.stopping.store(true, Ordering::Release);
        self.flush();
    }

    /// Lets every process go, and returns how many events were left unread.
    pub fn close(&mut self) -> u64 {
        self.stop();
        self.keepers.iter().for_each(|keeper| _ = keeper.working.recv());
        self.readers.extend(lock(&self.shared.news).feeds.drain(..).map(Reader::new));
        self.readers.drain(..).map(|reader| reader.backlog()).sum()
    }
}

impl Drop for HeapProbe {
    fn drop(&mut self) {
        self.close();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn clock_ns(clock: rustix::time::ClockId) -> u64 {
    hiprofiler_access::clock::now_ns(clock)
}
