//! Keeps a plugin at the version that its reference names. The daemon's trust policy decides whether that may run.

use std::time::Duration;

use anyhow::{Result, ensure};
use hiprofiler_client::connection::Client;
use hiprofiler_client::installation::registry::{Access, Reference};
use hiprofiler_client::installation::{Ensured, Outcome, ensure_installed};
use hiprofiler_client::messages;

use crate::agent::Shared;
use crate::network::Question;

const CHECK_INTERVAL: Duration = Duration::from_secs(300);

#[derive(Clone, PartialEq)]
pub struct Rollout {
    pub name: String,
    pub reference: Reference,
    pub plain_http: bool,
}

impl Rollout {
    /// Returns whether another version has been installed.
    pub async fn follow(&self, client: &mut Client, shared: &Shared) -> Result<bool> {
        let access = Access { plain_http: self.plain_http, ..Access::default() };
        let fetch = async |order| shared.network.ask(Question::Pull(Box::new(order))).await;
        let Ensured { name, version, outcome } = ensure_installed(client, &self.reference, &access, fetch).await?;
        ensure!(name == self.name, "{} is the plugin {name}: give it that name in the config", self.reference);
        match &outcome {
            Outcome::Installed => messages::note(&format!("Installed {name} {version} from {}", self.reference)),
            Outcome::Kept(why) => messages::warning(&format!("{name} {version} goes on: {why:#}")),
            Outcome::Current => {}
        }
        Ok(matches!(outcome, Outcome::Installed))
    }

    /// Until its tag has moved, and the new version is installed.
    pub async fn upgraded(&self, mut client: Client, shared: &Shared) {
        tokio::time::sleep(CHECK_INTERVAL).await;
        while !self.follow(&mut client, shared).await.unwrap_or(false) {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}
