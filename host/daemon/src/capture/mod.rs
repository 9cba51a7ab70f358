//! One run of some plugins. Each has a thread (`driver`) that fills its lane, and one reader ([`Feed`]) empties them.

mod allowance;
mod buffers;
mod descriptors;
mod driver;
mod events;
mod feed;
mod lane;
mod ledger;
mod memory;
mod plan;
mod processes;
mod snapshot;
mod start;
mod transit;
mod unwinders;

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use hiprofiler_htrace::Envelope;
use hiprofiler_protos::record_name;
use hiprofiler_protos::v1::{ClockSnapshot, Gap, KeepLast, Loss, Receipt};
use prost::Message;
use tokio::sync::watch;

pub use allowance::Allowance;
use buffers::Buffers;
pub use events::Events;
pub use feed::Feed;
pub use ledger::Ledger;
pub use plan::{Plan, Seat};

use crate::caller::Caller;
use crate::clock::{self, StampClock};
use crate::{Limits, VERSION, lock};

/// How long a plugin with a full buffer waits for a reader that has not stalled before. A burst thus costs nothing,
/// while a reader that has stopped holds a capture up only once.
const READER_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Capture {
    plan: Plan,
    buffers: Mutex<Buffers>,
    /// Tells plugins that the reader has made room.
    room: Condvar,
    /// Tells readers that the buffers have changed.
    changed: watch::Sender<()>,
    /// An eventfd for each plugin's thread.
    bells: Vec<OwnedFd>,
    /// Read just before the plugins start.
    began: OnceLock<ClockSnapshot>,
    /// Set when every plugin is armed or has failed, which is when a reader can come.
    all_armed: AtomicBool,
    /// What the feed has handed over.
    fed_bytes: AtomicU64,
    /// The boot time of the first request to stop.
    stopped_ns: OnceLock<u64>,
    warnings: Mutex<Vec<String>>,
    events: Events,
    processes: Mutex<processes::Processes>,
    snapshots: snapshot::Channel,
    pub unwinders: unwinders::Unwinders,
}

impl Capture {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn caller(&self) -> Caller {
        self.plan.caller
    }

    pub fn limits(&self) -> &Limits {
        &self.plan.limits
    }

    pub fn events(&self) -> &Events {
        &self.events
    }

    pub fn is_flight_recorder(&self) -> bool {
        self.plan.keep_last.is_some()
    }

    /// Asks the plugins to finish, and returns at once.
    pub fn stop(&self) {
        if self.stopped_ns.set(clock::boot_ns()).is_ok() {
            if self.plan.discard_at_stop && !self.is_flight_recorder() {
                self.change(|buffers| buffers.drop_all("discard_cache_data was set"));
            }
            self.ring_all();
            self.end_events_when_finished();
        }
    }

    /// Stops, for a reason that the user did not ask for and should be told.
    pub fn stop_because(&self, reason: &str) {
        if !self.is_stopping() {
            self.warn(format!("the capture ended early: {reason}"));
            self.stop();
        }
    }

    /// Stops, and counts as lost all that is unread or yet to come.
    pub fn abandon(&self, cause: &'static str) {
        self.change(|buffers| {
            buffers.drop_all(cause);
            buffers.closed.get_or_insert(cause);
        });
        self.stop();
    }

    pub fn warn(&self, warning: String) {
        let mut warnings = lock(&self.warnings);
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopped_ns.get().is_some()
    }

    /// Whether every plugin has ended and its worker and probes are gone. Records may still wait to be read.
    pub fn is_finished(&self) -> bool {
        self.is_stopping() && lock(&self.buffers).all_finished()
    }

    pub async fn finished(&self) {
        self.events.ended().await;
    }

    pub fn fed_bytes(&self) -> u64 {
        self.fed_bytes.load(Ordering::Relaxed)
    }

    pub fn elapsed_ns(&self) -> u64 {
        let end = self.stopped_ns.get().copied().unwrap_or_else(clock::boot_ns);
        self.began.get().map_or(0, |began| end.saturating_sub(began.boot))
    }

    pub fn receipt(&self, is_final: bool) -> Receipt {
        let system = rustix::system::uname();
        let mut warnings = self.plan.all_warnings();
        warnings.extend_from_slice(&lock(&self.warnings));
        let mut plugins: Vec<_> = self.plan.seats.iter().map(|seat| seat.ledger.receipt()).collect();
        plugins.extend(self.unwinders.receipts());
        // Not in the ledgers, since these stop being losses as they age.
        for gap in lock(&self.buffers).crowded_out() {
            warnings.push(self.shortness_warning(&gap));
            if let Some(plugin) = plugins.iter_mut().find(|plugin| plugin.plugin == gap.plugin) {
                plugin.losses.push(Loss { cause: gap.cause, unit: "records".into(), count: gap.records });
            }
        }
        Receipt {
            is_final,
            time_ns: clock::boot_ns(),
            plugins,
            warnings,
            command: self.plan.command(),
            processes: Vec::new(),
            daemon_version: VERSION.to_owned(),
            kernel_release: system.release().to_string_lossy().into_owned(),
            architecture: system.machine().to_string_lossy().into_owned(),
        }
    }

    fn shortness_warning(&self, crowded_out: &Gap) -> String {
        let KeepLast { milliseconds, bytes } = self.plan.keep_last.unwrap_or_default();
        let held_ns = self.stopped_ns.get().copied().unwrap_or_else(clock::boot_ns).saturating_sub(crowded_out.to_ns);
        let remedy = match bytes {
            0 => "its buffer is full. Give the config's buffers more pages".to_owned(),
            _ => format!("its {} are full. A larger --keep-last-mb holds more", hiprofiler_text::size(bytes)),
        };
        let (plugin, held, asked) = (&crowded_out.plugin, held_ns as f64 / 1e9, milliseconds as f64 / 1e3);
        format!("the flight recorder holds only {held:.1} s of {plugin}, and not the last {asked} s: {remedy}")
    }

    /// Takes a framed record from a plugin's thread, which it may block for a moment.
    pub fn store(&self, lane: usize, frame: Bytes, preamble: bool) {
        let waited = self.room.wait_timeout_while(lock(&self.buffers), READER_PATIENCE, |buffers| {
            !preamble && buffers.should_wait(lane, &frame)
        });
        let (mut buffers, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        buffers.reader_stalled |= wait.timed_out();
        if preamble {
            buffers.lanes[lane].preamble.push(frame);
        } else {
            buffers.push(lane, frame, clock::boot_ns());
        }
        let is_worth_reading = buffers.is_worth_reading(lane);
        drop(buffers);
        if is_worth_reading {
            self.changed.send_replace(());
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Buffers) -> T) -> T {
        let result = change(&mut lock(&self.buffers));
        self.room.notify_all();
        self.changed.send_replace(());
        result
    }

    /// Asks every plugin to hand over what it holds and end its segment. Returns the segment that each is then in.
    pub fn request_cut(&self) -> Vec<u64> {
        let cut = lock(&self.buffers).request_cut();
        self.ring_all();
        cut
    }

    fn ring_all(&self) {
        for bell in &self.bells {
            // Fails only when the count would overflow, and then the thread is woken anyway.
            let _ = rustix::io::write(bell, &1u64.to_ne_bytes());
        }
    }

    fn end_events_when_finished(&self) {
        if self.is_finished() {
            self.events.end();
            self.changed.send_replace(());
        }
    }

    /// What every file begins with: each plugin's config and schema.
    fn head(&self) -> Vec<Bytes> {
        let records = self.plan.seats.iter().flat_map(|seat| {
            let name = format!("{}{}", seat.plugin.name(), record_name::CONFIG_SUFFIX);
            let config =
                Envelope { name: &name, data: &seat.config, stamp: None, sample_interval: seat.sample_interval_ms };
            [own_record(record_name::SCHEMA, &seat.plugin.package.schema()), config.to_frame().into()]
        });
        records.collect()
    }

    /// The gaps with which a flight recorder's file begins.
    fn crowded_out_records(&self) -> Vec<Bytes> {
        lock(&self.buffers).crowded_out().iter().map(|gap| own_record(record_name::GAP, gap)).collect()
    }

    fn receipt_record(&self, is_final: bool) -> Bytes {
        let processes = if is_final { self.all_processes() } else { Vec::new() };
        own_record(record_name::RECEIPT, &Receipt { processes, ..self.receipt(is_final) })
    }
}

/// Frames one of the records that the daemon itself writes.
fn own_record(name: &str, message: &impl Message) -> Bytes {
    let stamp = Some(StampClock::default().stamp());
    Envelope { name, data: &message.encode_to_vec(), stamp, sample_interval: 0 }.to_frame().into()
}
