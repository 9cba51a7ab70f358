//! Starts a capture in two steps, so that its plugins begin together however long one takes to compile.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::Duration;

use hiprofiler_protos::v1::plugin_receipt::State;
use hiprofiler_sandbox::Tap;
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::{mpsc, watch};
use tonic::Status;

use super::descriptors::{self, TooManyOpenFiles};
use super::driver::{Gates, drive};
use super::{Buffers, Capture, Events, Plan, snapshot};
use crate::catalog::Catalog;
use crate::clock;

const DESCRIPTOR_CHECK_PERIOD: Duration = Duration::from_secs(1);

impl Capture {
    pub fn new(plan: Plan) -> Result<Arc<Self>, Status> {
        let bells = plan.seats.iter().map(|_| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK));
        Ok(Arc::new(Self {
            bells: bells.collect::<Result<_, _>>().map_err(|error| cannot_start(&error))?,
            buffers: Mutex::new(Buffers::new(&plan)),
            room: Condvar::new(),
            changed: watch::Sender::new(()),
            began: OnceLock::new(),
            all_armed: AtomicBool::new(false),
            fed_bytes: AtomicU64::new(0),
            stopped_ns: OnceLock::new(),
            warnings: Mutex::default(),
            events: Events::default(),
            processes: Mutex::default(),
            snapshots: snapshot::Channel::default(),
            unwinders: Default::default(),
            plan,
        }))
    }

    /// Returns when every plugin is armed or has failed. Fails when none is left. `tap` is for the first plugin.
    pub async fn start(self: &Arc<Self>, catalog: &Arc<Catalog>, mut tap: Option<Tap>) -> Result<(), Status> {
        // Nothing is ever sent on these: each opens when the last of its senders is dropped.
        let (loaded, mut all_loaded) = mpsc::channel(1);
        let (armed, mut all_armed) = mpsc::channel(1);
        let mut releases = Vec::new();
        for (lane, seat) in self.plan.seats.iter().enumerate() {
            let (release, released) = std::sync::mpsc::channel();
            releases.push(release);
            let gates = Gates { loaded: Some(loaded.clone()), released, armed: Some(armed.clone()) };
            let (capture, catalog, tap) = (self.clone(), catalog.clone(), tap.take());
            seat.ledger.set_outcome(Ok(State::Running));
            let thread = std::thread::Builder::new().name("broker".into());
            if let Err(error) = thread.spawn(move || drive(&capture, lane, &catalog, gates, tap)) {
                self.retire(lane, Err(format!("its thread cannot be started: {error}").into()), false);
            }
        }
        drop((loaded, armed));
        self.note_target();
        all_loaded.recv().await;
        let spare_before = self.check_descriptors();
        self.began.get_or_init(clock::snapshot);
        drop(releases);
        all_armed.recv().await;

        if let Err(shortage) = spare_before.and(self.check_descriptors()) {
            self.abandon("the capture could not start");
            return Err(Status::resource_exhausted(shortage.to_string()));
        }
        let plugins = Vec::from_iter(self.plan.seats.iter().map(|seat| seat.ledger.receipt()));
        let failed = Vec::from_iter(plugins.iter().filter(|plugin| plugin.state() == State::Failed));
        if !failed.is_empty()
            && (failed.len() == plugins.len() || failed.iter().any(|it| self.plan.required.contains(&it.plugin)))
        {
            self.abandon("the capture could not start");
            let failures = failed.iter().map(|plugin| format!("{} cannot start: {}", plugin.plugin, plugin.failure));
            return Err(Status::failed_precondition(failures.collect::<Vec<_>>().join("; ")));
        }
        self.all_armed.store(true, Ordering::Relaxed);
        self.ring_all();
        tokio::spawn(self.clone().watch_descriptors());
        if let Some(duration) = self.plan.duration {
            let capture = self.clone();
            tokio::spawn(async move {
                let _ = tokio::time::timeout(duration, capture.finished()).await;
                capture.stop();
            });
        }
        Ok(())
    }

    fn check_descriptors(&self) -> Result<(), TooManyOpenFiles> {
        self.bells.first().map_or(Ok(()), descriptors::check_spare)
    }

    async fn watch_descriptors(self: Arc<Self>) {
        while tokio::time::timeout(DESCRIPTOR_CHECK_PERIOD, self.finished()).await.is_err() {
            if let Err(shortage) = self.check_descriptors() {
                return self.warn(format!("processes, threads or symbols may be missing, since {shortage}"));
            }
        }
    }
}

fn cannot_start(error: &dyn std::fmt::Display) -> Status {
    Status::resource_exhausted(format!("the daemon cannot start another capture: {error}"))
}
