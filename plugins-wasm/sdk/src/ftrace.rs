//! Any tracepoint of the kernel, with its fields by name. Name each in the manifest's `tracepoints`, and say whose
//! events the plugin sees in `processes`.
//!
//! ```
//! use hiprofiler_sdk::ftrace::Tracer;
//! use hiprofiler_sdk::{Plugin, Result, Wake, info};
//!
//! struct Programs(Tracer);
//!
//! impl Plugin for Programs {
//!     type Config = ();
//!     type Report = ();
//!
//!     fn start(_config: ()) -> Result<Self> {
//!         Ok(Self(Tracer::record(&["sched/sched_process_exec"])?))
//!     }
//!
//!     fn report(&mut self, _why: Wake) -> Result<Option<()>> {
//!         self.0.read(|event| info!("{:?} runs {:?}", event.integer("pid"), event.text("filename")))?;
//!         Ok(None)
//!     }
//! }
//! ```
//!
//! Events arrive in order of time, across all CPUs. Those that the kernel loses are counted in the receipt.

mod event;

use std::rc::Rc;

pub use hiprofiler_ftrace_format as format;

use format::{Content, EventFormat, Merger, PageLayout};

use crate::host::count_loss;
use crate::{ErrorKind, ProbeError};

#[allow(missing_docs, clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
mod bindings {
    wit_bindgen::generate!({
        path: ["../../wit/plugin", "../../wit/ftrace"],
        world: "hiprofiler:ftrace/ftrace-probe",
        with: { "hiprofiler:plugin/types@1.0.0": crate::bindings::hiprofiler::plugin::types },
    });
}

use bindings::hiprofiler::ftrace::ftrace as probe;
pub use event::{Constants, Event, EventType};
pub use probe::{Clock, CpuStatistics, Options, Thread, list_events};

type Result<T> = std::result::Result<T, ProbeError>;

const THREADS_PER_CALL: usize = 4096;
const NOT_ENABLED: u16 = u16::MAX;

impl Default for Options {
    fn default() -> Self {
        Self { buffer_kib: 0, clock: Clock::Boot, period_ms: 0 }
    }
}

/// What came with a batch of events.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Events that the kernel lost since the last batch. A plugin that pairs events should forget its open pairs.
    pub lost_events: u64,
    /// The CPUs whose buffers overflowed.
    pub overflowed_cpus: Vec<u32>,
    /// Whether everything that was waiting in the kernel has been read.
    pub caught_up: bool,
    /// Whether the capture has ended, so that these events are among the last.
    pub stopped: bool,
}

/// A recording of kernel events. A plugin may have one at a time.
#[derive(Debug)]
pub struct Tracer {
    probe: Rc<probe::Tracer>,
    layout: PageLayout,
    buffer_kib: u32,
    types: Vec<EventType>,
    /// An index into `types` for each of the kernel's ids.
    by_id: Vec<u16>,
    constants: Option<Constants>,
    merger: Merger,
    complete_until_ns: u64,
}

impl Tracer {
    /// Starts to record these events, each written `group/name`, on the boot clock. Fails if one cannot be.
    pub fn record(events: &[&str]) -> Result<Self> {
        let mut tracer = Self::open(Options::default())?;
        events.iter().try_for_each(|event| tracer.enable(event).map(drop))?;
        tracer.start()?;
        Ok(tracer)
    }

    /// The long way to [`record`](Self::record): [`enable`](Self::enable) and [`start`](Self::start) follow.
    pub fn open(options: Options) -> Result<Self> {
        let probe = probe::Tracer::open(options)?;
        let probe::Layout { page_header, buffer_kib } = probe.get_layout()?;
        Ok(Self {
            probe: Rc::new(probe),
            layout: PageLayout::parse(&page_header).map_err(unsupported)?,
            buffer_kib,
            types: Vec::new(),
            by_id: Vec::new(),
            constants: None,
            merger: Merger::default(),
            complete_until_ns: 0,
        })
    }

    /// Adds `group/name`. The error is `NotFound` when this kernel lacks it, and `Denied` when it was not granted.
    pub fn enable(&mut self, event: &str) -> Result<&EventType> {
        if let Some(index) = self.types.iter().position(|enabled| enabled.name == event) {
            return Ok(&self.types[index]);
        }
        let format = EventFormat::parse(&self.probe.enable(event)?, self.layout.long_size).map_err(unsupported)?;
        let points_at_text = format.fields.iter().any(|field| matches!(field.content, Content::TextPointer(_)));
        if points_at_text && self.constants.is_none() {
            self.constants = Some(self.probe.constants()?.into_iter().map(|it| (it.address, it.text)).collect());
        }
        let (id, index) = (usize::from(format.id), self.types.len());
        self.by_id.resize(self.by_id.len().max(id + 1), NOT_ENABLED);
        self.by_id[id] = index as u16;
        self.types.push(EventType { index, name: event.to_owned(), format });
        Ok(&self.types[index])
    }

    /// Begins to record.
    pub fn start(&self) -> Result<()> {
        self.probe.start()
    }

    /// Visits the next batch of events. Call it in each `report`: it never waits, and `report` is called again for as
    /// long as there is more.
    pub fn read(&mut self, visit: impl FnMut(&Event)) -> Result<Progress> {
        let progress = self.fetch()?;
        self.deliver(false, visit);
        Ok(progress)
    }

    /// The first half of [`read`](Self::read), for a plugin that wants to know of a loss before it sees the events.
    pub fn fetch(&mut self) -> Result<Progress> {
        let batch = self.probe.read()?;
        let (bytes, mut at, mut overflowed_cpus, mut faults) = (Rc::new(batch.bytes), 0, Vec::new(), 0);
        for span in batch.pages {
            match self.merger.push(span.cpu as u16, self.layout, &bytes, at..at + span.length as usize) {
                Ok(follows_loss) => overflowed_cpus.extend(follows_loss.then_some(span.cpu)),
                Err(_) => faults += 1,
            }
            at += span.length as usize;
        }
        count(MALFORMED, "pages", faults);
        self.complete_until_ns = batch.complete_until_ns;
        Ok(Progress {
            lost_events: batch.lost_events,
            overflowed_cpus,
            caught_up: batch.caught_up,
            stopped: batch.stopped,
        })
    }

    /// The second half of [`read`](Self::read). The latest few events wait for the next batch, in case another CPU has
    /// earlier ones, or until the capture ends. `even_the_latest` visits them now, which suits a checkpoint.
    #[inline]
    pub fn deliver(&mut self, even_the_latest: bool, mut visit: impl FnMut(&Event)) {
        let none = Constants::default();
        let (types, by_id) = (self.types.as_slice(), self.by_id.as_slice());
        let constants = self.constants.as_ref().unwrap_or(&none);
        let mut unknown = 0;
        let until_ns = if even_the_latest { u64::MAX } else { self.complete_until_ns };
        let faults = self.merger.drain(until_ns, |cpu, format::Record { timestamp_ns, common, data }| {
            match by_id.get(usize::from(common.id)).and_then(|&index| types.get(usize::from(index))) {
                Some(kind) => visit(&Event { kind, cpu, timestamp_ns, common, data, constants }),
                None => unknown += 1,
            }
        });
        count(MALFORMED, "pages", faults);
        count("the kernel recorded what was not asked for", "events", unknown);
    }

    /// The size that each CPU's buffer has, which may not be what was asked for.
    pub fn buffer_kib(&self) -> u32 {
        self.buffer_kib
    }

    /// The kernel's counts for each CPU.
    pub fn statistics(&self) -> Result<Vec<CpuStatistics>> {
        self.probe.statistics()
    }

    /// A way to name threads, which can be used while events are being visited.
    pub fn threads(&self) -> Threads {
        Threads(self.probe.clone())
    }
}

/// The processes and names of the threads that the plugin may observe, as they are now. Each call asks the daemon.
#[derive(Debug, Clone)]
pub struct Threads(Rc<probe::Tracer>);

impl Threads {
    /// The living ones, up to 65,536 of them.
    pub fn living(&self) -> Result<Vec<Thread>> {
        self.0.living_threads()
    }

    /// Those of `tids` that live, or that the kernel remembers.
    pub fn find(&self, tids: &[i32]) -> Result<Vec<Thread>> {
        let found = tids.chunks(THREADS_PER_CALL).map(|tids| self.0.find_threads(tids));
        Ok(found.collect::<Result<Vec<_>>>()?.concat())
    }
}

const MALFORMED: &str = "the kernel's data was malformed";

fn count(cause: &str, unit: &str, count: u64) {
    if count > 0 {
        count_loss(cause, unit, count);
    }
}

fn unsupported(error: format::FormatError) -> ProbeError {
    ProbeError { kind: ErrorKind::Unsupported, message: error.to_string() }
}
