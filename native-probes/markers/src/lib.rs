//! The probe for trace markers. It merges two sources: apps that use the marker library, and writes to the kernel's
//! top-level `trace_marker`.

mod batch;
mod clock;
#[doc(hidden)]
pub mod fuzzing;
mod kernel;
mod library;
mod process;
mod selection;

use std::sync::Arc;
use std::time::{Duration, Instant};

use hiprofiler_access::{Access, ProbeError};

pub use batch::{Batch, Loss, Marker};
pub use hiprofiler_contract::markers::{Clock, Options};
use kernel::Kernel;
use library::Library;
use selection::Selection;

/// How often the sources are looked at. Apps never wake a reader, since that would change how they are scheduled.
const PERIOD: Duration = Duration::from_millis(25);
const IDLE_PERIOD: Duration = Duration::from_millis(100);
const BUSY_PERIOD: Duration = Duration::from_millis(3);
/// About how much each of the two sources adds to a batch.
const SOURCE_BYTES: usize = 128 << 10;

/// How soon a source wants to be read again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Backlog {
    /// It has no writer.
    Idle,
    Quiet,
    Busy,
    /// The batch had no room for all that it has.
    More,
}

/// One capture of markers.
pub struct MarkerProbe {
    library: Library,
    kernel: Option<Kernel>,
    clock: clock::Output,
    batch: Batch,
    deadline: Option<Instant>,
    is_stopped: bool,
}

impl MarkerProbe {
    /// Begins to capture. When it returns, the tags are on in the apps that are running.
    pub fn open(access: &Access, options: Options) -> Result<Self, ProbeError> {
        Self::open_with(access, options, false)
    }

    /// Likewise. `without_copy` reads `trace_marker` as on a kernel that lacks the `copy_trace_marker` option.
    pub fn open_with(access: &Access, options: Options, without_copy: bool) -> Result<Self, ProbeError> {
        let selection = Arc::new(Selection::new(access, options.tags, options.apps)?);
        let (clock, mut batch) = (clock::Output::new(options.clock)?, Batch::default());
        let kernel = Kernel::open(selection.clone(), without_copy)
            .inspect_err(|error| batch.warn(format!("writes to trace_marker will be missing: {error}")))
            .ok();
        let library = Library::open(selection, &mut batch)?;
        Ok(Self { library, kernel, clock, batch, deadline: Some(Instant::now()), is_stopped: false })
    }

    /// When to [`read`](Self::read). `None` once the probe is stopped and drained.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// The next batch, which may be empty. Never waits.
    pub fn read(&mut self) -> Batch {
        // A plugin reads all of its probes whenever one is due, which may be thousands of times a second.
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            self.collect();
        }
        std::mem::take(&mut self.batch)
    }

    /// Keeps the deadline in the past until all that has been written by now has been read.
    pub fn flush(&mut self) {
        self.kernel.iter_mut().for_each(Kernel::flush);
        self.deadline = self.deadline.map(|_| Instant::now());
    }

    /// Stops, and counts what is left unread as lost.
    pub fn abandon(&mut self) -> Batch {
        self.stop();
        let unread = self.library.unread() + self.kernel.as_mut().map_or(0, Kernel::unread);
        self.batch.lose("the plugin left markers unread", "markers", unread);
        std::mem::take(&mut self.batch)
    }

    /// Takes no later markers. Those up to now remain to be read.
    pub fn stop(&mut self) {
        if !std::mem::replace(&mut self.is_stopped, true) {
            self.library.stop(&mut |pid| self.kernel.as_mut()?.name_of(pid));
            self.kernel.iter_mut().for_each(Kernel::stop);
            self.deadline = Some(Instant::now());
        }
    }

    fn collect(&mut self) {
        let from_kernel = self.kernel.as_mut().map_or(Backlog::Idle, |kernel| kernel.read(&mut self.batch));
        self.library.review(&mut |pid| self.kernel.as_mut()?.name_of(pid));
        let mut creator_of = |tid| self.kernel.as_mut()?.creator_of(tid);
        let from_library = self.library.read(&mut self.batch, &mut creator_of);
        if !self.batch.markers.is_empty() {
            let offset_ns = self.clock.offset_ns();
            self.batch
                .markers
                .iter_mut()
                .for_each(|marker| marker.time_ns = marker.time_ns.saturating_add_signed(offset_ns));
        }
        self.deadline = match from_kernel.max(from_library) {
            Backlog::More => Some(Instant::now()),
            _ if self.is_stopped => None,
            Backlog::Busy => Some(Instant::now() + BUSY_PERIOD),
            Backlog::Quiet => Some(Instant::now() + PERIOD),
            Backlog::Idle => Some(Instant::now() + IDLE_PERIOD),
        };
    }
}
