//! The captures that others run on a device, and the snapshots of any flight recorder.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Json;
use axum::extract::{Query, State};
use hiprofiler_home::Home;
use hiprofiler_protos::v1::{EndSessionRequest, ListSessionsRequest};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use ts_rs::TS;

use crate::captures::Captures;
use crate::devices::Device;
use crate::http::{Answer, Done};
use crate::library::{About, Claim};
use crate::links::{self, Links};
use crate::tally::Tally;
use crate::{contents, processes};
use hiprofiler_client::connection::Client;
use hiprofiler_client::messages::refusal;

/// A session's id is unique only in its daemon.
#[derive(Deserialize)]
pub struct Which {
    daemon: u32,
    session: u32,
    /// For a snapshot.
    #[serde(default)]
    name: String,
}

/// A capture that another program runs.
#[derive(Serialize, TS)]
pub struct Session {
    daemon: u32,
    session: u32,
    state: String,
    creator: String,
    output: String,
    elapsed_ms: u64,
    is_flight_recorder: bool,
    tally: Tally,
}

pub async fn list(
    State(home): State<Home>,
    State(links): State<Arc<Links>>,
    State(captures): State<Arc<Captures>>,
    device: Device,
) -> Answer<Vec<Session>> {
    let our_daemons = Vec::from_iter(captures.sessions_on(&device).into_iter().map(|(daemon, _)| daemon));
    let our_folder = home.path().join("captures");
    let mut others = Vec::new();
    for (daemon, mut client) in links.all(&device, &our_daemons).await? {
        let listed = timeout(links::PATIENCE, client.api.list_sessions(ListSessionsRequest { with_receipts: true }));
        // A private daemon may have just ended.
        let Ok(Ok(listed)) = listed.await else { continue };
        let ours = captures.sessions_on(&device);
        for session in listed.into_inner().sessions {
            let is_starting_here =
                session.state == "created" && our_folder.to_str().is_some_and(|it| session.label.starts_with(it));
            if ours.contains(&(daemon, session.id)) || is_starting_here || session.label == processes::LABEL {
                continue;
            }
            others.push(Session {
                daemon,
                session: session.id,
                state: session.state,
                creator: session.creator,
                output: session.label,
                elapsed_ms: session.elapsed_ms,
                is_flight_recorder: session.keep_last.is_some(),
                tally: session.receipt.unwrap_or_default().into(),
            });
        }
    }
    others.sort_by_key(|session| (session.daemon, session.session));
    Ok(Json(others))
}

/// Answers when the session's own command has its whole file.
pub async fn stop(State(links): State<Arc<Links>>, device: Device, Query(which): Query<Which>) -> Done {
    let request = EndSessionRequest { session_id: which.session };
    Ok(which.client(&links, &device).await?.api.end_session(request).await.map(drop).map_err(refusal)?)
}

/// Saves what a flight recorder holds as a finished capture, and answers with its id.
pub async fn snapshot(
    State(home): State<Home>,
    State(links): State<Arc<Links>>,
    device: Device,
    Query(which): Query<Which>,
) -> Answer<String> {
    let client = which.client(&links, &device).await?;
    let (mut claim, about) = (Claim::new(&home)?, About::new(&which.name, &device.address));
    let save = move || {
        let path = claim.folder.files().join(&about.file);
        hiprofiler_client::block_on(hiprofiler_client::snapshot::snapshot(client, which.session, &path))?;
        let mut about = About { has_ended: true, ..about };
        contents::describe(&path, true, &mut about);
        claim.keep(&about)?;
        anyhow::Ok(claim.folder.id.clone())
    };
    Ok(Json(tokio::task::spawn_blocking(save).await??))
}

impl Which {
    async fn client(&self, links: &Links, device: &Device) -> Result<Client> {
        let found = links.all(device, &[]).await?.into_iter().find(|(pid, _)| *pid == self.daemon);
        Ok(found.with_context(|| format!("session {} has ended, and so has its daemon", self.session))?.1)
    }
}
