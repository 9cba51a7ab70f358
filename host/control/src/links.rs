//! Connections to daemons, kept between requests so that ssh logs in once and a private daemon starts once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Json;
use axum::extract::{FromRef, FromRequestParts, State};
use axum::http::request::Parts;
use hiprofiler_protos::v1::{Daemon, GetDaemonRequest};
use hiprofiler_web::ApiError;
use serde::Serialize;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use ts_rs::TS;

use crate::devices::Device;
use crate::http::{Answer, lock};
use hiprofiler_client::connection::{Client, Target, local};
use hiprofiler_client::messages::refusal;

/// How long a daemon may take to answer a call that does no work, before its connection counts as lost.
pub const PATIENCE: Duration = Duration::from_secs(30);
const GOODBYE_PATIENCE: Duration = Duration::from_secs(5);

/// Opening and closing a connection both block, so each has a thread.
struct Link {
    /// Dropped first, so that the thread's clone is the last.
    client: Client,
    _keeps_thread: oneshot::Sender<()>,
}

#[derive(Default)]
struct OfDevice {
    main: Option<Link>,
    /// Other commands' daemons, by pid. `None` for one that did not answer, and is not asked again.
    private: HashMap<u32, Option<Link>>,
}

#[derive(Default)]
pub struct Links {
    by_address: Mutex<HashMap<String, Arc<tokio::sync::Mutex<OfDevice>>>>,
    /// Each thread holds a receiver.
    threads: watch::Sender<()>,
}

impl Links {
    /// The device's shared daemon, or else a private one. A lost connection is made again.
    pub async fn main(&self, device: &Device) -> Result<(Client, Daemon)> {
        let links = self.of(device);
        let mut links = links.lock().await;
        if let Some(Link { client, .. }) = &links.main
            && let Ok(daemon) = greet(client.clone()).await
            && !is_superseded(device, &daemon)
        {
            return Ok((client.clone(), daemon));
        }
        *links = OfDevice::default();
        let link = self.open(device.target.clone(), None).await?;
        let client = links.main.insert(link).client.clone();
        Ok((client.clone(), greet(client).await?))
    }

    /// Every daemon on the device with its pid, apart from the private ones in `skipped`.
    pub async fn all(&self, device: &Device, skipped: &[u32]) -> Result<Vec<(u32, Client)>> {
        let (main, daemon) = self.main(device).await?;
        let links = self.of(device);
        let private = &mut links.lock().await.private;
        private.retain(|pid, _| daemon.private_daemons.contains(pid));
        for &pid in daemon.private_daemons.iter().filter(|&pid| *pid != daemon.pid && !skipped.contains(pid)) {
            if let std::collections::hash_map::Entry::Vacant(entry) = private.entry(pid) {
                entry.insert(self.open(device.target.clone(), Some(pid)).await.ok());
            }
        }
        let others = private.iter().filter_map(|(&pid, link)| Some((pid, link.as_ref()?.client.clone())));
        Ok([(daemon.pid, main)].into_iter().chain(others).collect())
    }

    pub async fn close_all(&self) {
        lock(&self.by_address).clear();
        let _ = timeout(GOODBYE_PATIENCE, self.threads.closed()).await;
    }

    fn of(&self, device: &Device) -> Arc<tokio::sync::Mutex<OfDevice>> {
        lock(&self.by_address).entry(device.address.clone()).or_default().clone()
    }

    async fn open(&self, target: Target, private_daemon: Option<u32>) -> Result<Link> {
        let ((opened, link), is_alive) = (oneshot::channel(), self.threads.subscribe());
        let serve = async move {
            let client = match private_daemon {
                Some(pid) => target.connect_private(pid).await,
                None => target.connect().await,
            };
            let (kept, (_keeps_thread, dropped)) = (client.as_ref().ok().cloned(), oneshot::channel());
            drop(opened.send(client.map(|client| Link { client, _keeps_thread })));
            let _ = dropped.await;
            drop((kept, is_alive));
            Ok(())
        };
        std::thread::Builder::new().name("link".into()).spawn(|| hiprofiler_client::block_on(serve))?;
        link.await.context("cannot start a connection")?
    }
}

async fn greet(mut client: Client) -> Result<Daemon> {
    let answer = timeout(PATIENCE, client.api.get_daemon(GetDaemonRequest {})).await;
    Ok(answer.context("the daemon does not answer")?.map_err(refusal)?.into_inner())
}

fn is_private(daemon: &Daemon) -> bool {
    daemon.private_daemons.contains(&daemon.pid)
}

/// Whether the shared daemon has started since we made do with a private one.
fn is_superseded(device: &Device, daemon: &Daemon) -> bool {
    let is_running = || matches!(local::running(&hiprofiler_home::Home::from_environment()), Ok(Some(_)));
    device.target.remote.is_none() && is_private(daemon) && is_running()
}

/// The main daemon of a request's device.
pub struct Connected(pub Client);

impl<S: Sync> FromRequestParts<S> for Connected
where
    Arc<Links>: FromRef<S>,
{
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let device = Device::from_request_parts(parts, state).await?;
        Ok(Self(Arc::<Links>::from_ref(state).main(&device).await?.0))
    }
}

#[derive(Serialize, TS)]
#[ts(rename = "Daemon")]
pub struct Greeting {
    version: String,
    pid: u32,
    is_private: bool,
}

pub async fn describe(State(links): State<Arc<Links>>, device: Device) -> Answer<Greeting> {
    let (_, daemon) = links.main(&device).await?;
    Ok(Json(Greeting { is_private: is_private(&daemon), version: daemon.version, pid: daemon.pid }))
}

/// Captures have connections of their own, and go on.
pub async fn disconnect(State(links): State<Arc<Links>>, device: Device) {
    lock(&links.by_address).remove(&device.address);
}
