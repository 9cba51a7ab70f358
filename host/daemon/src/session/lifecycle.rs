//! One session. It is created, started, stopped, perhaps started again, and closed.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hiprofiler_protos::upstream::ProfilerPluginConfig;
use hiprofiler_protos::v1;
use hiprofiler_writer::TraceWriter;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard, watch};
use tonic::Status;

use super::offline::Writing;
use crate::caller::Caller;
use crate::capture::{Capture, Feed, Plan};
use crate::catalog::Catalog;
use crate::lock;

/// How long a session with no keep-alive time outlives its last call, when nothing records to a file or reads it.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// How long a closing session waits for a reader to take its last records.
const LAST_READ_PATIENCE: Duration = Duration::from_secs(5);

/// How long a command may take nothing of a stopped capture before it counts as stuck.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(15);

/// Room for the schemas and receipts that a run begins and ends with.
const MIN_RESTART_BYTES: u64 = 256 << 10;

/// Who takes a session's records.
#[derive(Debug)]
pub enum Delivery {
    /// The `Capture` call that created it.
    Call,
    /// `FetchData`.
    Online,
    /// The daemon, which writes them to a file.
    Offline(Box<TraceWriter>),
}

#[derive(Debug)]
pub struct Session {
    pub id: u32,
    pub creator: Caller,
    pub is_call: bool,
    pub is_offline: bool,
    label: String,
    plugins: Vec<String>,
    /// Held through each change of state, which may take seconds.
    control: AsyncMutex<Control>,
    /// The present run, or the last.
    run: Mutex<Option<Run>>,
    /// Changed by every call, which restarts the timer.
    keep_alive: watch::Sender<Option<Duration>>,
    forgotten: watch::Sender<bool>,
}

#[derive(Debug)]
struct Control {
    plan: Plan,
    file: Option<Writing>,
    closed: bool,
}

#[derive(Debug, Clone)]
struct Run {
    capture: Arc<Capture>,
    /// Absent until the plugins are armed, and when the daemon writes the file.
    feed: Option<Arc<AsyncMutex<Feed>>>,
}

impl Session {
    pub(super) fn new(id: u32, plan: Plan, delivery: Delivery, label: String) -> Self {
        let is_call = matches!(delivery, Delivery::Call);
        let file = if let Delivery::Offline(writer) = delivery { Some(Writing::Idle(writer)) } else { None };
        Self {
            id,
            creator: plan.caller,
            is_call,
            is_offline: file.is_some(),
            label,
            plugins: plan.seats.iter().map(|seat| seat.plugin.name().to_owned()).collect(),
            control: AsyncMutex::new(Control { plan, file, closed: false }),
            run: Mutex::default(),
            keep_alive: watch::Sender::new(None),
            forgotten: watch::Sender::new(false),
        }
    }

    /// Run this in a task of its own: dropping it halfway would leave plugins running that nothing reads.
    pub async fn start(
        &self,
        catalog: &Arc<Catalog>,
        updates: &[ProfilerPluginConfig],
    ) -> Result<Arc<Capture>, Status> {
        let mut control = self.control.lock().await;
        let previous = self.capture().ok();
        if control.closed {
            return Err(Status::not_found(format!("session {} has been destroyed", self.id)));
        } else if previous.as_ref().is_some_and(|capture| !capture.is_stopping()) {
            return Err(Status::failed_precondition(format!("session {} is already running: stop it first", self.id)));
        }
        control.plan.update(updates)?;
        self.finish_run(&mut control).await?;
        if let Some(previous) = previous {
            self.let_reader_finish().await;
            previous.abandon("the session was started again before they were fetched");
        }
        let mut plan = control.plan.clone();
        // The runs share one file.
        plan.max_bytes =
            plan.max_bytes.map(|most| most.saturating_sub(self.capture().map_or(0, |last| last.fed_bytes())));
        if plan.max_bytes.is_some_and(|left| left < MIN_RESTART_BYTES) && self.capture().is_ok() {
            return Err(Status::resource_exhausted(format!("the file of session {} is full: create another", self.id)));
        }
        control.plan.max_bytes = plan.max_bytes;
        let capture = Capture::new(plan)?;
        *lock(&self.run) = Some(Run { capture: capture.clone(), feed: None });
        capture.start(catalog, None).await?;
        match control.file.take() {
            Some(file) => control.file = Some(file.write(&capture)),
            None => {
                let feed = Some(Arc::new(AsyncMutex::new(Feed::new(capture.clone()))));
                *lock(&self.run) = Some(Run { capture: capture.clone(), feed });
            }
        }
        Ok(capture)
    }

    /// Returns when the plugins have ended and any file is complete.
    pub async fn stop(&self) -> Result<(), Status> {
        self.finish_run(&mut *self.control.lock().await).await
    }

    /// Stops a command's session, and waits for as long as the command keeps reading. Returns whether it finished.
    pub async fn hand_over(&self) -> bool {
        let _ = self.stop().await;
        let fed_bytes = || self.capture().map(|capture| capture.fed_bytes()).ok();
        loop {
            let before = fed_bytes();
            if tokio::time::timeout(HANDOVER_PATIENCE, self.forgotten()).await.is_ok() {
                return true;
            } else if fed_bytes() == before {
                return false;
            }
        }
    }

    /// The present run, or the last.
    pub fn capture(&self) -> Result<Arc<Capture>, Status> {
        lock(&self.run).as_ref().map(|run| run.capture.clone()).ok_or_else(|| self.not_started())
    }

    /// The records of the present run, for one reader at a time.
    pub fn feed(&self) -> Result<OwnedMutexGuard<Feed>, Status> {
        let feed = lock(&self.run).as_ref().and_then(|run| run.feed.clone()).ok_or_else(|| self.not_started())?;
        feed.try_lock_owned()
            .map_err(|_| Status::already_exists(format!("another call is already reading session {}", self.id)))
    }

    /// Restarts the expiry timer. A time replaces the one that it had.
    pub fn keep_alive(&self, time: Option<Duration>) {
        self.keep_alive.send_modify(|kept| *kept = time.or(*kept));
    }

    /// Returns true when the session has expired, and false when it was destroyed first.
    pub async fn expiry(&self) -> bool {
        let mut keep_alive = self.keep_alive.subscribe();
        loop {
            let time = *keep_alive.borrow_and_update();
            tokio::select! {
                () = self.forgotten() => return false,
                _ = keep_alive.changed() => {}
                () = tokio::time::sleep(time.unwrap_or(ABANDONED_AFTER)) => {
                    // A client that waits for a start or a stop is not idle.
                    let is_in_use = self.control.try_lock().is_err() || (time.is_none() && self.is_busy());
                    if !is_in_use {
                        return true;
                    }
                }
            }
        }
    }

    /// Returns when the session is gone.
    pub async fn forgotten(&self) {
        let _ = self.forgotten.subscribe().wait_for(|&forgotten| forgotten).await;
    }

    pub fn describe(&self, caller: Caller, with_receipt: bool) -> v1::Session {
        let capture = self.capture().ok();
        let capture = capture.as_deref();
        let receipt = capture.map(|capture| capture.receipt(false));
        v1::Session {
            id: self.id,
            state: capture
                .map_or("created", |capture| if capture.is_finished() { "stopped" } else { "running" })
                .into(),
            creator: self.creator.to_string(),
            mine: self.creator.uid() == caller.uid(),
            label: self.label.clone(),
            plugins: self.plugins.clone(),
            elapsed_ms: capture.map_or(0, |capture| capture.elapsed_ns() / 1_000_000),
            bytes: receipt.iter().flat_map(|receipt| &receipt.plugins).map(|plugin| plugin.bytes).sum(),
            keep_last: capture.and_then(|capture| capture.plan().keep_last),
            receipt: receipt.filter(|_| with_receipt),
        }
    }

    pub(super) async fn close(&self) -> Result<(), Status> {
        let mut control = self.control.lock().await;
        control.closed = true;
        let result = self.finish_run(&mut control).await;
        control.file = None;
        self.let_reader_finish().await;
        if let Ok(capture) = self.capture() {
            capture.abandon("the session was destroyed before they were fetched");
        }
        result
    }

    pub(super) fn forget(&self) {
        *lock(&self.run) = None;
        self.forgotten.send_replace(true);
    }

    async fn finish_run(&self, control: &mut Control) -> Result<(), Status> {
        if let Ok(capture) = self.capture() {
            capture.stop();
            capture.finished().await;
        }
        match &mut control.file {
            Some(file) => file.finish().await,
            None => Ok(()),
        }
    }

    async fn let_reader_finish(&self) {
        let feed = lock(&self.run).as_ref().and_then(|run| run.feed.clone());
        if let Some(feed) = feed {
            let _ = tokio::time::timeout(LAST_READ_PATIENCE, feed.lock()).await;
        }
    }

    fn is_busy(&self) -> bool {
        lock(&self.run).as_ref().is_some_and(|run| match &run.feed {
            Some(feed) => feed.try_lock().is_err(),
            None => !run.capture.is_finished(),
        })
    }

    fn not_started(&self) -> Status {
        Status::failed_precondition(format!("session {} has not been started", self.id))
    }
}
