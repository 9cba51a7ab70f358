//! The captures that the page starts. Each runs as a command's does, on a thread and a connection of its own.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use hiprofiler_home::Home;
use hiprofiler_protos::v1::capture_request::Start;
use hiprofiler_protos::v1::{GetDaemonRequest, KeepLast, ListSessionsRequest};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, oneshot, watch};
use ts_rs::TS;

use crate::configs::Subjects;
use crate::counters::{Counters, Selection, Shown};
use crate::devices::Device;
use crate::http::{Answer, Done, lock};
use crate::library::{About, Claim, Folder, Output};
use crate::tally::Tally;
use crate::{configs, contents, files};
use hiprofiler_client::capture::{Recording, SideFiles};
use hiprofiler_client::config::Config;
use hiprofiler_client::connection::Client;
use hiprofiler_client::messages::{self, refusal};

const TALLY_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Captures {
    /// By their folder's id.
    running: Mutex<BTreeMap<String, Arc<Running>>>,
    /// Each capture's thread holds a receiver.
    is_closing: watch::Sender<bool>,
}

struct Running {
    folder: Folder,
    about: Mutex<About>,
    /// The daemon's pid, and the id there.
    session: (u32, u32),
    duration_ms: u64,
    keep_last_ms: u64,
    stop: Notify,
    has_ended: watch::Sender<bool>,
    counters: Mutex<Counters>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Options {
    name: String,
    /// Unless it is zero, makes the capture a flight recorder.
    keep_last_ms: u64,
    /// The target as JSON, for the plugins that ask what the capture is of.
    aim: Option<String>,
}

impl Captures {
    pub async fn finish_all(&self) {
        self.is_closing.send_replace(true);
        self.is_closing.closed().await;
    }

    /// The daemon's pid and the session's id of each of ours on this device.
    pub fn sessions_on(&self, device: &Device) -> Vec<(u32, u32)> {
        let running = lock(&self.running);
        running.values().filter(|it| lock(&it.about).device == device.address).map(|it| it.session).collect()
    }

    fn find(&self, id: &str) -> Option<Arc<Running>> {
        lock(&self.running).get(id).cloned()
    }
}

#[derive(Serialize, TS)]
pub struct CaptureList {
    running: Vec<RunningCapture>,
    finished: Vec<FinishedCapture>,
}

#[derive(Serialize, TS)]
struct RunningCapture {
    id: String,
    about: About,
    daemon: u32,
    session: u32,
    duration_ms: u64,
    keep_last_ms: u64,
}

#[derive(Serialize, TS)]
struct FinishedCapture {
    id: String,
    about: About,
    path: String,
    files: Vec<Output>,
    has_config: bool,
}

/// Ours on every device: the running ones, and the finished ones with the latest first.
pub async fn list(State(home): State<Home>, State(captures): State<Arc<Captures>>) -> Answer<CaptureList> {
    let running = lock(&captures.running).clone();
    let describe = |it: &Arc<Running>| {
        let Running { session: (daemon, session), duration_ms, keep_last_ms, .. } = **it;
        RunningCapture {
            id: it.folder.id.clone(),
            about: lock(&it.about).clone(),
            daemon,
            session,
            duration_ms,
            keep_last_ms,
        }
    };
    let folders = Folder::all(&home)?.into_iter().filter(|it| !running.contains_key(&it.id) && !it.is_claimed());
    let mut finished: Vec<_> = folders.map(|folder| (folder.about(), folder)).collect();
    finished.sort_by_key(|(about, _)| std::cmp::Reverse(about.started_ms));
    let finished = finished.into_iter().map(|(about, folder)| FinishedCapture {
        path: folder.trace(&about).display().to_string(),
        files: folder.outputs(),
        has_config: folder.config().exists(),
        id: folder.id,
        about,
    });
    Ok(Json(CaptureList { running: running.values().map(describe).collect(), finished: finished.collect() }))
}

/// The body is the config. Answers with the id once every plugin is armed.
pub async fn start(
    State(home): State<Home>,
    State(captures): State<Arc<Captures>>,
    device: Device,
    Query(options): Query<Options>,
    body: Body,
) -> Answer<String> {
    let text = configs::read_text(body).await?;
    let ((started, outcome), is_closing) = (oneshot::channel(), captures.is_closing.subscribe());
    let record = async move {
        match Started::begin(&home, &device, &options, &text).await {
            Ok(capture) => {
                let id = capture.running.folder.id.clone();
                lock(&captures.running).insert(id.clone(), capture.running.clone());
                let _ = started.send(Ok(id));
                capture.finish(&captures, is_closing).await;
            }
            Err(error) => drop(started.send(Err(error))),
        }
        Ok(())
    };
    std::thread::Builder::new().name("capture".into()).spawn(|| hiprofiler_client::block_on(record))?;
    Ok(Json(outcome.await.context("cannot start a capture")??))
}

/// Answers when the file is complete.
pub async fn stop(State(home): State<Home>, State(captures): State<Arc<Captures>>, Path(id): Path<String>) -> Done {
    let Some(running) = captures.find(&id) else {
        let is_elsewhere = Folder::find(&home, &id)?.is_claimed();
        return if is_elsewhere {
            Err(anyhow!("another `hiprofiler view` runs the capture {id}").into())
        } else {
            Ok(())
        };
    };
    running.stop.notify_one();
    running.has_ended.subscribe().wait_for(|has_ended| *has_ended).await?;
    Ok(())
}

pub async fn counters(
    State(home): State<Home>,
    State(captures): State<Arc<Captures>>,
    Path(id): Path<String>,
    Query(wanted): Query<Selection>,
) -> Answer<Shown> {
    let Some(running) = captures.find(&id) else {
        // It has just ended, which the page has yet to learn.
        return Ok(Json(Folder::find(&home, &id).map(|_| Counters::default().select(&wanted))?));
    };
    let read = move || {
        let trace = running.folder.trace(&lock(&running.about));
        let mut counters = lock(&running.counters);
        // A flight recorder has no file until its end.
        if running.keep_last_ms != 0 {
            return Ok(counters.select(&wanted));
        }
        counters.catch_up(&trace).map(|()| counters.select(&wanted))
    };
    Ok(Json(tokio::task::spawn_blocking(read).await??))
}

struct Started {
    recording: Recording,
    client: Client,
    claim: Claim,
    running: Arc<Running>,
}

impl Started {
    async fn begin(home: &Home, device: &Device, options: &Options, text: &[u8]) -> Result<Self> {
        let config = Config::parse("the config".into(), text)?;
        let mut client = device.target.connect().await?;
        let daemon = client.api.get_daemon(GetDaemonRequest {}).await.map_err(refusal)?.into_inner().pid;
        let request = config.to_request(&mut client).await?;
        ensure!(!request.plugin_configs.is_empty(), "there is nothing to record: choose a preset, or add a plugin");
        let duration_ms = request.session_config.as_ref().map_or(0, |session| session.sample_duration.into());
        let &Options { ref name, keep_last_ms, ref aim } = options;
        let aim: Option<Subjects> = aim.as_deref().map(serde_json::from_str).transpose().context("the target")?;
        let subject = aim.clone().map(|aim| aim.resolved(device.target.remote.is_none())).transpose()?;
        let known = client.plugins(Vec::new()).await?;
        let names = request.plugin_configs.iter().map(|config| config.name.clone());
        let skipped = names.filter(|name| !known.iter().any(|plugin| plugin.name == *name)).collect();
        let keep_last = (keep_last_ms != 0).then_some(KeepLast { milliseconds: keep_last_ms, bytes: 0 });

        let (mut claim, about) = (Claim::new(home)?, About { aim, skipped, ..About::new(name, &device.address) });
        files::write(&claim.folder.config(), text)?;
        let target = subject.map(|subject| subject.target(&[]));
        let start = Start { request: Some(request), keep_last, duration_ms, target, ..Start::default() };
        let recording =
            Recording::start(&mut client, start, &claim.folder.files().join(&about.file), SideFiles::BesideTrace)
                .await?;
        claim.keep(&about)?;
        let running = Arc::new(Running {
            folder: claim.folder.clone(),
            about: Mutex::new(about),
            session: (daemon, recording.session_id),
            duration_ms,
            keep_last_ms,
            stop: Notify::new(),
            has_ended: watch::Sender::new(false),
            counters: Mutex::default(),
        });
        Ok(Self { recording, client, claim, running })
    }

    async fn finish(self, captures: &Captures, mut is_closing: watch::Receiver<bool>) {
        let (Self { recording, client, mut claim, running }, began) = (self, Instant::now());
        let told_to_stop = async {
            tokio::select! {
                () = running.stop.notified() => {}
                _ = is_closing.wait_for(|is_closing| *is_closing) => {}
                () = running.keep_tally(client.clone()) => {}
            }
        };
        let outcome = recording.finish(told_to_stop).await;

        let mut about = lock(&running.about).clone();
        about.has_ended = true;
        about.elapsed_ms = began.elapsed().as_millis() as u64;
        if running.duration_ms != 0 {
            about.elapsed_ms = about.elapsed_ms.min(running.duration_ms);
        }
        about.error = outcome.as_ref().inspect_err(|error| messages::error(error)).err().map(|it| format!("{it:#}"));
        about.tally = outcome.map_or_else(|_| Tally::of_trace(&running.folder.trace(&about)), Tally::from);
        contents::describe(&running.folder.trace(&about), running.keep_last_ms != 0, &mut about);
        claim.keep(&about).unwrap_or_else(|error| messages::error(&error));
        drop(claim);
        lock(&captures.running).remove(&running.folder.id);
        running.has_ended.send_replace(true);
        drop(client);
    }
}

impl Running {
    /// Never ends. A lost connection is for the recording to report.
    async fn keep_tally(&self, mut client: Client) {
        loop {
            let listed = client.api.list_sessions(ListSessionsRequest { with_receipts: true }).await;
            let mut sessions = listed.into_iter().flat_map(|listed| listed.into_inner().sessions);
            if let Some(session) = sessions.find(|session| session.id == self.session.1) {
                let mut about = lock(&self.about);
                (about.elapsed_ms, about.tally) = (session.elapsed_ms, session.receipt.unwrap_or_default().into());
            }
            tokio::time::sleep(TALLY_INTERVAL).await;
        }
    }
}
