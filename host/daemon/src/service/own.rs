//! `hiprofiler.v1.Profiler`.

use std::sync::Arc;
use std::time::Duration;

use hiprofiler_protos::v1::install_plugin_request::{Header, Part};
use hiprofiler_protos::v1::profiler_server::Profiler;
use hiprofiler_protos::v1::{self, *};
use tonic::{Code, Request, Response, Status, Streaming};

use super::{Daemon, Reply, Stream, caller_of, capture_call, detached, streamed};
use crate::VERSION;
use crate::capture::Plan;

/// How long an upload may pause, since it keeps others waiting.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(30);

pub struct OwnService(pub Arc<Daemon>);

#[tonic::async_trait]
impl Profiler for OwnService {
    async fn get_daemon(&self, request: Request<GetDaemonRequest>) -> Reply<v1::Daemon> {
        let is_administrator = caller_of(&request)?.is_administrator();
        Ok(Response::new(v1::Daemon {
            version: VERSION.to_owned(),
            pid: std::process::id(),
            tcp_ip: self.0.tcp_address.map(|address| address.ip().to_string()).unwrap_or_default(),
            tcp_port: self.0.tcp_address.map_or(0, |address| address.port().into()),
            max_upload_bytes: self.0.limits.upload_bytes(),
            private_daemons: if is_administrator { self.0.home.private_daemons() } else { Vec::new() },
        }))
    }

    async fn shutdown(&self, request: Request<ShutdownRequest>) -> Reply<ShutdownResponse> {
        caller_of(&request)?.require_administrator("stop the daemon")?;
        self.0.sessions.close_if_idle()?;
        self.0.shutdown.notify_one();
        Ok(Response::new(ShutdownResponse {}))
    }

    async fn list_plugins(&self, request: Request<ListPluginsRequest>) -> Reply<ListPluginsResponse> {
        let mut response = ListPluginsResponse::default();
        for name in self.0.catalog.names() {
            match self.0.catalog.look_up(&name) {
                Ok(found) => response
                    .plugins
                    .extend(found.map(|plugin| plugin.describe(request.get_ref().schemas_of.contains(&name)))),
                Err(status) => response.warnings.push(status.message().to_owned()),
            }
        }
        Ok(Response::new(response))
    }

    async fn review_plugin(&self, request: Request<ReviewPluginRequest>) -> Reply<ReviewPluginResponse> {
        caller_of(&request)?.require_administrator("install plugins")?;
        let catalog = self.0.catalog.clone();
        let review = tokio::task::spawn_blocking(move || catalog.review(request.get_ref()));
        review.await.map_err(|error| Status::internal(error.to_string()))?.map(Response::new)
    }

    async fn install_plugin(&self, request: Request<Streaming<InstallPluginRequest>>) -> Reply<InstallPluginResponse> {
        caller_of(&request)?.require_administrator("install plugins")?;
        let _turn = self.0.installing.acquire().await;
        let (header, file) = receive_upload(request.into_inner(), self.0.limits.upload_bytes()).await?;
        let catalog = self.0.catalog.clone();
        let installed = tokio::task::spawn_blocking(move || catalog.install(header, file));
        let plugin = installed.await.map_err(|error| Status::internal(error.to_string()))??;
        tracing::info!("installed {} {}", plugin.name(), plugin.package.digest);
        Ok(Response::new(InstallPluginResponse { plugin: Some(plugin.describe(false)) }))
    }

    async fn remove_plugin(&self, request: Request<RemovePluginRequest>) -> Reply<RemovePluginResponse> {
        caller_of(&request)?.require_administrator("remove plugins")?;
        self.0.catalog.remove(&request.get_ref().name)?;
        tracing::info!("removed {}", request.get_ref().name);
        Ok(Response::new(RemovePluginResponse {}))
    }

    async fn list_signers(&self, _: Request<ListSignersRequest>) -> Reply<ListSignersResponse> {
        let signers = self.0.catalog.trust().all()?.iter().map(|signer| signer.describe()).collect();
        Ok(Response::new(ListSignersResponse { signers }))
    }

    async fn add_signer(&self, request: Request<AddSignerRequest>) -> Reply<AddSignerResponse> {
        caller_of(&request)?.require_administrator("say whom to trust")?;
        let signer = request.into_inner().signer.unwrap_or_default();
        let name = signer.name.clone();
        self.0.catalog.trust().add(signer)?;
        tracing::info!("trusts the signer {name}");
        Ok(Response::new(AddSignerResponse {}))
    }

    async fn remove_signer(&self, request: Request<RemoveSignerRequest>) -> Reply<RemoveSignerResponse> {
        caller_of(&request)?.require_administrator("say whom to trust")?;
        self.0.catalog.trust().remove(&request.get_ref().name)?;
        tracing::info!("no longer trusts the signer {}", request.get_ref().name);
        Ok(Response::new(RemoveSignerResponse {}))
    }

    async fn check_config(&self, request: Request<CheckConfigRequest>) -> Reply<CheckConfigResponse> {
        let (caller, request) = (caller_of(&request)?, request.into_inner().request.unwrap_or_default());
        let warnings = match Plan::new(&request, &self.0.catalog, caller, self.0.limits) {
            Ok(plan) => plan.all_warnings(),
            // The config may be right for another machine.
            Err(none_here) if none_here.code() == Code::NotFound => vec![none_here.message().to_owned()],
            Err(refusal) => return Err(refusal),
        };
        Ok(Response::new(CheckConfigResponse { warnings }))
    }

    type CaptureStream = Stream<CaptureEvent>;

    async fn capture(&self, request: Request<Streaming<CaptureRequest>>) -> Reply<Self::CaptureStream> {
        let (daemon, caller) = (self.0.clone(), caller_of(&request)?);
        streamed(|client| capture_call::serve(daemon, caller, request.into_inner(), client))
    }

    async fn list_sessions(&self, request: Request<ListSessionsRequest>) -> Reply<ListSessionsResponse> {
        let (caller, with_receipts) = (caller_of(&request)?, request.get_ref().with_receipts);
        let visible = self.0.sessions.visible_to(caller);
        let sessions = visible.iter().map(|session| session.describe(caller, with_receipts)).collect();
        Ok(Response::new(ListSessionsResponse { sessions }))
    }

    async fn end_session(&self, request: Request<EndSessionRequest>) -> Reply<EndSessionResponse> {
        let (daemon, id) = (self.0.clone(), request.get_ref().session_id);
        let session = daemon.sessions.get(id, caller_of(&request)?)?;
        let ended = detached(async move {
            let is_stuck = session.is_call && !session.hand_over().await;
            daemon.sessions.destroy(&session).await?;
            if is_stuck {
                return Err(Status::data_loss(format!(
                    "session {id} has ended, but its command had stopped reading, so its file is not complete"
                )));
            }
            Ok(())
        });
        ended.await.map(|()| Response::new(EndSessionResponse {}))
    }

    type SnapshotStream = Stream<FilePiece>;

    async fn snapshot(&self, request: Request<SnapshotRequest>) -> Reply<Self::SnapshotStream> {
        let (id, caller) = (request.get_ref().session_id, caller_of(&request)?);
        let capture = self.0.sessions.get(id, caller)?.capture()?;
        if !capture.is_flight_recorder() || capture.is_stopping() {
            let message = format!(
                "session {id} is not a running flight recorder: start one with `hiprofiler record --keep-last`"
            );
            return Err(Status::failed_precondition(message));
        }
        capture.admit_snapshot()?;
        let snapshot = capture.snapshot(format!("{caller} asked for it")).await?;
        streamed(|client| async move {
            for piece in snapshot {
                client.send(Ok(FilePiece { piece: Some(piece) })).await.ok()?;
            }
            Some(())
        })
    }
}

async fn receive_upload(mut upload: Streaming<InstallPluginRequest>, limit: u64) -> Result<(Header, Vec<u8>), Status> {
    let mut next = async || match tokio::time::timeout(UPLOAD_PATIENCE, upload.message()).await {
        Ok(message) => Ok(message?.and_then(|message| message.part)),
        Err(_) => Err(Status::deadline_exceeded("the upload stalled")),
    };
    let Some(Part::Header(header)) = next().await? else {
        return Err(Status::invalid_argument("an upload must begin with its header"));
    };
    if header.size > limit {
        let [size, limit] = [header.size, limit].map(hiprofiler_text::size);
        return Err(Status::resource_exhausted(format!(
            "the plugin is {size}, over the limit of {limit} (`upload_mib` in the settings)"
        )));
    }
    let mut file = Vec::new();
    while let Some(part) = next().await? {
        match part {
            Part::Content(content) if (file.len() + content.len()) as u64 <= header.size => {
                file.extend_from_slice(&content)
            }
            _ => {
                return Err(Status::invalid_argument(format!(
                    "the upload has more than the {} bytes that it announced",
                    header.size
                )));
            }
        }
    }
    if file.len() as u64 != header.size {
        return Err(Status::invalid_argument(format!(
            "the upload ended after {} of {} bytes",
            file.len(),
            header.size
        )));
    }
    Ok((header, file))
}
