//! Keeps each capture running.

mod daemon;
mod feed;
pub mod jobs;
mod recorder;
mod rollout;
mod stream;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use hiprofiler_access::clock::boot_ns;
use hiprofiler_client::call::Call;
use hiprofiler_client::connection::Client;
use hiprofiler_client::live::why_ended;
use hiprofiler_client::messages::{self, DaemonGone};
use hiprofiler_protos::v1::FilePiece;
use hiprofiler_protos::v1::capture_event::Event;
use hiprofiler_protos::v1::file_piece::Piece;
use tokio::sync::watch;

pub use self::daemon::Daemon;
use self::feed::Feed;
use self::jobs::{Job, Role};
use crate::agent::Shared;
use crate::metrics::own;
use crate::{Task, Trouble};

/// A capture that has lasted this long has got over its earlier faults.
const HEALTHY: Duration = Duration::from_secs(60);
const STOP_PATIENCE: Duration = Duration::from_secs(15);
/// Looking for a daemon that is restarting costs next to nothing.
const DAEMON_PAUSE: Duration = Duration::from_secs(2);
/// The daemon, the plugin and the unwinder each remember something of every file and process until a capture ends.
const SAMPLER_LIFE: Duration = Duration::from_secs(3600);
/// On a large machine the sampler is soon large, and starting it again and again would be dearer.
const LEAST_LIFE: Duration = Duration::from_secs(300);

#[derive(Clone, PartialEq)]
pub enum State {
    Starting,
    Running,
    Failed(String),
    Ended,
}

pub struct Capture {
    pub job: Job,
    pub state: watch::Sender<State>,
    /// The boot time of its latest start.
    pub started_ns: Cell<u64>,
    /// It outlives the daemon's capture, for the sake of the last period.
    pub feed: RefCell<Feed>,
    is_stopping: watch::Sender<bool>,
}

impl Capture {
    pub fn start(job: Job, shared: &Rc<Shared>) -> (Rc<Self>, Task) {
        let (state, feed) = (watch::Sender::new(State::Starting), Feed::new(&job).into());
        let capture =
            Rc::new(Self { job, state, started_ns: Cell::new(0), feed, is_stopping: watch::Sender::new(false) });
        (capture.clone(), Task::spawn(capture.keep_running(shared.clone())))
    }

    pub fn is_running(&self) -> bool {
        *self.state.borrow() == State::Running
    }

    pub fn stop(&self) {
        self.is_stopping.send_replace(true);
    }

    /// After [`stop`](Self::stop), until its last records have been read.
    pub async fn ended(&self, shared: &Shared) {
        let mut state = self.state.subscribe();
        if tokio::time::timeout(STOP_PATIENCE, state.wait_for(|state| *state == State::Ended)).await.is_err() {
            messages::warning(&format!("the {} was too slow to stop, and its last records are lost", self.job.name));
            shared.metrics.borrow_mut().lose(&self.job.name, "ends of captures", "it was too slow to stop", 1);
            self.feed.borrow_mut().end(shared, true, true);
        }
    }

    async fn stopping(&self) {
        let _ = self.is_stopping.subscribe().wait_for(|&is_stopping| is_stopping).await;
    }

    async fn keep_running(self: Rc<Self>, shared: Rc<Shared>) {
        let (mut trouble, label) = (Trouble::default(), [("capture", &*self.job.name)]);
        shared.metrics.borrow_mut().add(&own::RESTARTS, &label, 0.0);
        while !*self.is_stopping.borrow() {
            let (began, was_troubled) = (Instant::now(), trouble.said.is_some());
            let result = self.run(&shared, was_troubled).await;
            self.feed.borrow_mut().end(&shared, self.is_running(), *self.is_stopping.borrow());
            if began.elapsed() > HEALTHY {
                trouble.clear();
            }
            let Err(error) = result else {
                self.state.send_replace(State::Starting);
                continue;
            };
            let was_starting = self.state.send_replace(State::Failed(format!("{error:#}"))) == State::Starting;
            shared.metrics.borrow_mut().add(&own::RESTARTS, &label, 1.0);
            if was_starting && self.started_ns.get() == 0 {
                // Gives the agent the chance to fail at its start, with this as its only message.
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            let pause =
                trouble.note(format!("the {} is not running, and will be tried again: {error:#}", self.job.name));
            let pause = if error.is::<DaemonGone>() { pause.min(DAEMON_PAUSE) } else { pause };
            let _ = tokio::time::timeout(pause, self.stopping()).await;
        }
        self.state.send_replace(State::Ended);
    }

    /// Succeeds when it was stopped, or is due for renewal.
    async fn run(&self, shared: &Shared, was_troubled: bool) -> Result<()> {
        let (client, mut call, session_id) = tokio::select! {
            opened = self.open(shared) => opened?,
            () = self.stopping() => return Ok(()),
        };
        self.started_ns.set(boot_ns());
        self.state.send_replace(State::Running);
        self.feed.borrow_mut().begin(shared);
        if was_troubled {
            messages::note(&format!("The {} is running again", self.job.name));
        }
        if let Role::Recorder(settings) = &self.job.role {
            return tokio::select! {
                ended = recorder::keep(settings, shared, client, call, session_id) => ended,
                () = self.stopping() => Ok(()),
            };
        }
        let began = Instant::now();
        let life = if self.job.role.is_sampler() { SAMPLER_LIFE } else { Duration::MAX };
        let over = async {
            match &self.job.origin {
                Some(origin) => origin.upgraded(client, shared).await,
                None => tokio::time::sleep(life).await,
            }
        };
        let (mut is_asked_to_stop, mut over) = (false, std::pin::pin!(over));
        loop {
            tokio::select! {
                event = call.next() => match event?.context("the daemon ended it")? {
                    Event::Trace(FilePiece { piece: Some(Piece::Records(records)) }) => {
                        self.feed.borrow_mut().take(&records, shared)?;
                        if is_asked_to_stop || !self.feed.borrow().has_grown || began.elapsed() < LEAST_LIFE {
                            continue;
                        }
                    }
                    Event::Finished(_) if is_asked_to_stop => {
                        call.close().await;
                        return Ok(());
                    }
                    Event::Finished(receipt) => bail!("{}", why_ended(&receipt)),
                    _ => continue,
                },
                () = self.stopping(), if !is_asked_to_stop => {}
                () = &mut over, if !is_asked_to_stop => {}
            }
            is_asked_to_stop = true;
            self.feed.borrow_mut().stopped_ns = Some(boot_ns());
            call.stop();
        }
    }

    async fn open(&self, shared: &Shared) -> Result<(Client, Call, u32)> {
        let mut client =
            shared.daemon.client().await.map_err(|error| anyhow::Error::msg(DaemonGone(format!("{error:#}"))))?;
        if let Some(origin) = &self.job.origin {
            origin.follow(&mut client, shared).await?;
        }
        let start = self.job.request(&mut client, false).await?;
        let mut call = Call::open(&mut client, start).await?;
        let Some(Event::Started(started)) = call.next().await? else { bail!("the daemon ended it at once") };
        Ok((client, call, started.session_id))
    }
}
