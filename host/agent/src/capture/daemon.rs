//! The one connection that all captures share.

use std::cell::Cell;

use anyhow::{Context, Result};
use hiprofiler_client::connection::{Client, Target};
use hiprofiler_client::messages::refusal;
use hiprofiler_daemon::Home;
use hiprofiler_protos::v1::GetDaemonRequest;

#[derive(Default)]
pub struct Daemon {
    client: tokio::sync::Mutex<Option<Client>>,
    /// An agent that has used the machine's daemon waits for it while it restarts, and does not start its own.
    pub is_shared: Cell<bool>,
    pub pid: Cell<Option<u32>>,
}

impl Daemon {
    pub async fn client(&self) -> Result<Client> {
        let mut known = self.client.lock().await;
        if let Some(client) = &mut *known
            && client.api.get_daemon(GetDaemonRequest {}).await.is_ok()
        {
            return Ok(client.clone());
        }
        *known = None;
        let running = Client::running(&Home::from_environment()).await?;
        self.is_shared.set(self.is_shared.get() || running.is_some());
        let mut client = match running {
            None if !self.is_shared.get() => Target::default().connect().await?,
            running => running.context("hiprofilerd is not running")?,
        };
        self.pid.set(Some(client.api.get_daemon(GetDaemonRequest {}).await.map_err(refusal)?.into_inner().pid));
        Ok(known.insert(client).clone())
    }
}
