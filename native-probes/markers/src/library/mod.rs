//! Markers from apps that use the library. Each has a ring of its own, so one that floods overwrites only its own.
//!
//! Finding apps touches things that they control, and could be held up by one. So it happens on two threads of its
//! own, for which nothing waits without a limit.

pub mod app;
mod listener;
pub mod memory;
mod registry;
pub mod ring;
mod scanner;
mod threads;

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use hiprofiler_access::ProbeError;
use rustix::pipe::{PipeFlags, pipe_with};

use crate::process::living_thread;
use crate::selection::Selection;
use crate::{Backlog, Batch, SOURCE_BYTES};
use listener::{MEETING_PLACE, SocketPath};
use registry::{NameOf, Registry};
use threads::CreatorOf;

/// How many bytes of rings are read for each untrusted user in a second, and in one burst. Its apps share them equally.
const USER_BYTES_PER_S: f64 = (8 << 20) as f64;
/// How many more after the capture has stopped: the largest ring, or a hundred of the default size, with room to spare.
const USER_LAST_BYTES: isize = 128 << 20;
const LEAST_SHARE: isize = 4096;
const MAX_THREAD_WAIT: Duration = Duration::from_secs(5);
const HOUSEKEEPING: Duration = Duration::from_secs(1);

const OVER_LAST_RATION: &str = "a user's apps had too many markers waiting when the capture ended";

pub struct Library {
    registry: Arc<Registry>,
    listener: Option<Listening>,
    /// Dropping it ends the scanner.
    scanner: Option<Sender<()>>,
    /// How far each untrusted user is into its ration.
    spent: HashMap<u32, f64>,
    spent_since_stop: HashMap<u32, isize>,
    last_read: Instant,
    last_housekeeping: Instant,
}

struct Listening {
    path: SocketPath,
    /// Closing it ends the listener, which then disconnects `done`.
    stop: OwnedFd,
    done: Receiver<()>,
}

impl Library {
    /// An app maps its memory and then looks for sockets, and this listens and then looks for mappings. So whichever
    /// starts second finds the other.
    pub fn open(selection: Arc<Selection>, batch: &mut Batch) -> Result<Self, ProbeError> {
        let registry = Arc::new(Registry::new(selection));
        let listener = Listening::start(registry.clone()).inspect_err(|error| {
            batch.warn(format!(
                "apps that start later will lose their first markers: cannot listen in {MEETING_PLACE}: {error}"
            ));
        });
        let ((scanner, stop), (first_scan, scanned)) = (mpsc::channel(), mpsc::channel());
        let shared = registry.clone();
        spawn("marker-scanner", move || scanner::run(&shared, first_scan, &stop))
            .map_err(|error| ProbeError::from_io("start a thread", error))?;
        if scanned.recv_timeout(MAX_THREAD_WAIT) == Err(RecvTimeoutError::Timeout) {
            batch.warn("the search for running apps is slow, so their first markers may be missing".into());
        }
        let (listener, scanner, now) = (listener.ok(), Some(scanner), Instant::now());
        let (spent, spent_since_stop) = Default::default();
        Ok(Self { registry, listener, scanner, spent, spent_since_stop, last_read: now, last_housekeeping: now })
    }

    /// Takes in the apps that have got a wanted name since they were met.
    pub fn review(&self, name_of: &mut NameOf) {
        self.registry.review(name_of);
    }

    pub fn stop(&mut self, name_of: &mut NameOf) {
        self.scanner = None;
        if let Some(Listening { path, stop, done }) = self.listener.take() {
            drop((path, stop));
            let _ = done.recv_timeout(MAX_THREAD_WAIT);
        }
        self.registry.renew();
        self.registry.review(name_of);
        let mut state = self.registry.lock();
        state.count_unreached(|_| true);
        state.is_stopped = true;
        state.apps.iter_mut().for_each(app::App::finish);
    }

    pub fn unread(&self) -> u64 {
        self.registry.lock().apps.iter().map(|app| app.ring.unread_markers()).sum()
    }

    /// Gives each app that has written an equal share of the batch. Those that got none come first next time.
    pub fn read(&mut self, batch: &mut Batch, creator_of: &mut CreatorOf) -> Backlog {
        self.registry.renew();
        let is_housekeeping = self.advance_time();
        let mut state = self.registry.lock();
        if is_housekeeping {
            state.count_unreached(|pid| living_thread(pid).is_none());
        }
        batch.append(std::mem::take(&mut state.notes));
        state.apps.iter_mut().for_each(|app| app.catch_up(is_housekeeping));
        let mut writers: HashMap<u32, isize> = HashMap::new();
        state
            .apps
            .iter()
            .filter(|app| app.ring.has_unread())
            .for_each(|app| *writers.entry(app.user).or_default() += 1);
        let share = (SOURCE_BYTES as isize / writers.values().sum::<isize>().max(1)).max(LEAST_SHARE);
        let ration =
            |(user, count)| (user, (USER_BYTES_PER_S - self.spent.get(&user).unwrap_or(&0.0)) as isize / count);
        let rations: HashMap<u32, isize> = writers.into_iter().map(ration).collect();

        let mut backlog = if state.apps.is_empty() { Backlog::Idle } else { Backlog::Quiet };
        let mut room = SOURCE_BYTES as isize;
        for _ in 0..state.apps.len() {
            let Some(mut app) = state.apps.pop_front_if(|_| room > 0) else { return Backlog::More };
            if !app.is_trusted && self.spent_since_stop.get(&app.user).is_some_and(|&spent| spent >= USER_LAST_BYTES) {
                batch.lose(OVER_LAST_RATION, "markers", app.ring.unread_markers());
                app.ring.skip_to_head();
            }
            if app.ring.has_unread() {
                let is_rationed = !app.is_trusted && !state.is_stopped;
                let allowance = if is_rationed { share.min(rations[&app.user]) } else { share };
                let was_filling = app.ring.is_filling();
                let taken = app.read(allowance, &self.registry.capture, batch, creator_of);
                room -= taken;
                *self.spent.entry(app.user).or_default() += taken as f64;
                if state.is_stopped {
                    *self.spent_since_stop.entry(app.user).or_default() += taken;
                }
                if taken >= share && app.ring.has_unread() {
                    backlog = Backlog::More;
                } else if was_filling && allowance == share {
                    backlog = backlog.max(Backlog::Busy);
                }
            }
            if app.is_finished && !app.ring.has_unread() {
                state.close(&app);
            } else {
                state.apps.push_back(app);
            }
        }
        backlog
    }

    /// Refills the rations. Returns whether it is time to look for apps that have exited.
    fn advance_time(&mut self) -> bool {
        let now = Instant::now();
        let earned = (now - std::mem::replace(&mut self.last_read, now)).as_secs_f64() * USER_BYTES_PER_S;
        self.spent.values_mut().for_each(|spent| *spent -= earned);
        self.spent.retain(|_, spent| *spent > 0.0);
        let is_due = now - self.last_housekeeping >= HOUSEKEEPING;
        if is_due {
            self.last_housekeeping = now;
        }
        is_due
    }
}

impl Listening {
    fn start(registry: Arc<Registry>) -> std::io::Result<Self> {
        let (socket, path) = listener::listen(registry.capture.tags)?;
        let ((stopped, stop), (running, done)) = (pipe_with(PipeFlags::CLOEXEC)?, mpsc::channel());
        spawn("marker-listener", move || {
            listener::serve(&socket, &stopped, &registry);
            drop(running);
        })?;
        Ok(Self { path, stop, done })
    }
}

fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    std::thread::Builder::new().name(name.into()).spawn(run).map(drop)
}
