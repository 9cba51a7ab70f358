//! `IProfilerService`, as OpenHarmony's clients know it.

use std::sync::Arc;
use std::time::Duration;

use hiprofiler_htrace::Frames;
use hiprofiler_protos::upstream::i_profiler_service_server::IProfilerService;
use hiprofiler_protos::upstream::profiler_plugin_state::{Event, State};
use hiprofiler_protos::upstream::profiler_session_config::Mode;
use hiprofiler_protos::upstream::*;
use hiprofiler_protos::v1::file_piece::Piece;
use hiprofiler_writer::{Format, Naming, TraceWriter};
use prost::Message;
use tonic::{Request, Response, Status};

use super::{Daemon, Reply, Stream, caller_of, detached, streamed};
use crate::caller::Caller;
use crate::capture::Plan;
use crate::session::{Delivery, Session, write_status};

const KEEP_ALIVE_MS: std::ops::RangeInclusive<u32> = 1000..=3_600_000;
/// In the metadata of `CreateSession`'s answer: where an offline session's file really is.
const RESULT_FILE_KEY: &str = "hiprofiler-result-file-bin";

pub struct UpstreamService(pub Arc<Daemon>);

impl UpstreamService {
    /// Any call on a session restarts its expiry timer.
    fn session(&self, id: u32, caller: Caller) -> Result<Arc<Session>, Status> {
        let session = self.0.sessions.get(id, caller)?;
        if session.is_call {
            return Err(Status::failed_precondition(format!(
                "session {id} belongs to a running command: use `hiprofiler session`"
            )));
        }
        session.keep_alive(None);
        Ok(session)
    }

    /// "All" never reaches another user's capture, even for root.
    fn one_or_all(&self, all: bool, id: u32, caller: Caller) -> Result<Vec<Arc<Session>>, Status> {
        if !all {
            return Ok(vec![self.0.sessions.get(id, caller)?]);
        }
        Ok(self
            .0
            .sessions
            .visible_to(caller)
            .into_iter()
            .filter(|session| session.creator.uid() == caller.uid())
            .collect())
    }
}

#[tonic::async_trait]
impl IProfilerService for UpstreamService {
    async fn get_capabilities(&self, _: Request<GetCapabilitiesRequest>) -> Reply<GetCapabilitiesResponse> {
        let capabilities = self
            .0
            .catalog
            .names()
            .into_iter()
            .map(|name| ProfilerPluginCapability { path: format!("{name}.wasm"), name });
        Ok(Response::new(GetCapabilitiesResponse { status: 0, capabilities: capabilities.collect() }))
    }

    async fn create_session(&self, request: Request<CreateSessionRequest>) -> Reply<CreateSessionResponse> {
        let (caller, request) = (caller_of(&request)?, request.into_inner());
        let config = request.session_config.clone().unwrap_or_default();
        let keep_alive = keep_alive_time(config.keep_alive_time)?;
        let mut plan = Plan::new(&request, &self.0.catalog, caller, self.0.limits)?;
        let (delivery, label) = match Mode::try_from(config.session_mode) {
            Err(_) => return Err(Status::invalid_argument("session_mode must be OFFLINE or ONLINE")),
            Ok(Mode::Online) => {
                (plan.duration, plan.split_at_bytes, plan.max_bytes) = (None, None, None);
                (Delivery::Online, String::new())
            }
            Ok(Mode::Offline) if config.result_file.is_empty() => {
                return Err(Status::invalid_argument("an OFFLINE session needs a result_file"));
            }
            Ok(Mode::Offline) => {
                let room = self.0.output_folder.room_for(caller, &self.0.limits)?;
                plan.max_bytes = plan.max_bytes.into_iter().chain(room).min();
                let destination = self.0.output_folder.resolve(&config.result_file, caller)?;
                plan.is_compact = destination.format == Format::Hiprof;
                let label = destination.path().display().to_string();
                let naming = if config.split_file { Naming::Split(config.split_file_max_num) } else { Naming::Single };
                let mut writer = TraceWriter::create(destination, naming).map_err(write_status)?;
                let folder = self.0.output_folder.clone();
                writer.allow_side_files(move |path| {
                    folder.resolve(&path.to_string_lossy(), caller).map_err(|status| status.message().to_owned())
                });
                (Delivery::Offline(Box::new(writer)), label)
            }
        };
        let loaded = plan.seats.iter().map(|seat| ProfilerPluginState {
            name: seat.plugin.name().to_owned(),
            state: State::Loaded.into(),
            event: Event::PluginLoadSucc.into(),
            version: seat.plugin.package.manifest.version.clone(),
            ..ProfilerPluginState::default()
        });
        let plugin_status = loaded.chain(missing(&plan)).collect();
        let session = self.0.sessions.create(plan, delivery, label.clone())?;
        session.keep_alive(keep_alive);
        let mut response = Response::new(CreateSessionResponse { status: 0, session_id: session.id, plugin_status });
        if session.is_offline {
            response
                .metadata_mut()
                .insert_bin(RESULT_FILE_KEY, tonic::metadata::MetadataValue::from_bytes(label.as_bytes()));
        }
        let daemon = self.0.clone();
        tokio::spawn(async move {
            if session.expiry().await {
                tracing::info!("session {} has expired", session.id);
                session.capture().inspect(|capture| capture.stop_because("the session was not kept alive")).ok();
                let _ = daemon.sessions.destroy(&session).await;
            }
        });
        Ok(response)
    }

    async fn start_session(&self, request: Request<StartSessionRequest>) -> Reply<StartSessionResponse> {
        let session = self.session(request.get_ref().session_id, caller_of(&request)?)?;
        let catalog = self.0.catalog.clone();
        let capture = detached(async move {
            let started = session.start(&catalog, &request.get_ref().update_configs).await;
            session.keep_alive(None);
            started
        });
        let capture = capture.await?;
        let at_start = |state: &ProfilerPluginState| matches!(state.event(), Event::PluginLoadSucc | Event::PluginErr);
        let plugin_status =
            capture.events().all().into_iter().filter(at_start).chain(missing(capture.plan())).collect();
        Ok(Response::new(StartSessionResponse { status: 0, plugin_status }))
    }

    type FetchDataStream = Stream<FetchDataResponse>;

    async fn fetch_data(&self, request: Request<FetchDataRequest>) -> Reply<Self::FetchDataStream> {
        let session = self.session(request.get_ref().session_id, caller_of(&request)?)?;
        session.capture()?;
        if session.is_offline {
            return streamed(|_| async {});
        }
        let mut feed = session.feed()?;
        streamed(|client| async move {
            let mut response_id = 0u32;
            // Room first, so that no record is taken out of its buffer for a client that has gone.
            while let Ok(room) = client.reserve().await {
                let piece = tokio::select! {
                    piece = feed.next() => piece,
                    () = client.closed() => break,
                };
                let plugin_data = match &piece {
                    Some(Piece::Records(records)) => Frames::new(records)
                        .filter_map(|body| ProfilerPluginData::decode(records.slice_ref(body)).ok())
                        .collect(),
                    Some(_) => continue,
                    None => Vec::new(),
                };
                response_id = response_id.wrapping_add(1);
                room.send(Ok(FetchDataResponse { status: 0, response_id, has_more: piece.is_some(), plugin_data }));
                if piece.is_none() {
                    return;
                }
            }
            feed.start_over();
        })
    }

    type SubscribeProfilerEvtStream = Stream<SubscribeProfilerEvtResponse>;

    async fn subscribe_profiler_evt(
        &self,
        request: Request<SubscribeProfilerEvtRequest>,
    ) -> Reply<Self::SubscribeProfilerEvtStream> {
        let capture = self.session(request.get_ref().session_id, caller_of(&request)?)?.capture()?;
        streamed(|client| async move {
            let mut seen = 0;
            for response_id in 1.. {
                let plugin_state = tokio::select! {
                    events = capture.events().after(seen) => events,
                    () = client.closed() => return,
                };
                seen += plugin_state.len();
                let has_more = !plugin_state.is_empty();
                let response = SubscribeProfilerEvtResponse { status: 0, response_id, has_more, plugin_state };
                if client.send(Ok(response)).await.is_err() || !has_more {
                    return;
                }
            }
        })
    }

    async fn stop_session(&self, request: Request<StopSessionRequest>) -> Reply<StopSessionResponse> {
        let StopSessionRequest { stop_all, session_id, .. } = *request.get_ref();
        let sessions = self.one_or_all(stop_all, session_id, caller_of(&request)?)?;
        let plugin_status = for_each(sessions, |session| async move {
            let stopped = session.stop().await;
            session.keep_alive(None);
            stopped
        });
        Ok(Response::new(StopSessionResponse { status: 0, plugin_status: plugin_status.await? }))
    }

    async fn destroy_session(&self, request: Request<DestroySessionRequest>) -> Reply<DestroySessionResponse> {
        let DestroySessionRequest { destroy_all, session_id, .. } = *request.get_ref();
        let sessions = self.one_or_all(destroy_all, session_id, caller_of(&request)?)?;
        let plugin_status = for_each(sessions, |session| {
            let daemon = self.0.clone();
            // A command's session ends with its call, once the command has finished its file.
            async move { if session.is_call { session.stop().await } else { daemon.sessions.destroy(&session).await } }
        });
        Ok(Response::new(DestroySessionResponse { status: 0, plugin_status: plugin_status.await? }))
    }

    async fn keep_session(&self, request: Request<KeepSessionRequest>) -> Reply<KeepSessionResponse> {
        let time = keep_alive_time(request.get_ref().keep_alive_time)?;
        self.session(request.get_ref().session_id, caller_of(&request)?)?.keep_alive(time);
        Ok(Response::new(KeepSessionResponse { status: 0 }))
    }
}

/// Ends all the sessions at once, and returns the plugins that had failed in them, or the first error.
async fn for_each<F>(
    sessions: Vec<Arc<Session>>,
    end: impl Fn(Arc<Session>) -> F,
) -> Result<Vec<ProfilerPluginState>, Status>
where
    F: Future<Output = Result<(), Status>> + Send + 'static,
{
    let captures: Vec<_> = sessions.iter().filter_map(|session| session.capture().ok()).collect();
    let tasks: Vec<_> = sessions.into_iter().map(|session| tokio::spawn(end(session))).collect();
    let mut result = Ok(());
    for task in tasks {
        result = result.and(task.await.unwrap_or_else(|error| Err(Status::internal(error.to_string()))));
    }
    let events = captures.iter().flat_map(|capture| capture.events().all());
    result.map(|()| events.filter(|state| matches!(state.event(), Event::PluginErr | Event::RunningErr)).collect())
}

fn missing(plan: &Plan) -> impl Iterator<Item = ProfilerPluginState> {
    plan.missing.iter().map(|name| ProfilerPluginState {
        name: name.clone(),
        event: Event::PluginErr.into(),
        error_code: Event::PluginErr.as_str_name().into(),
        event_detail: "it is not available here".into(),
        ..ProfilerPluginState::default()
    })
}

fn keep_alive_time(milliseconds: u32) -> Result<Option<Duration>, Status> {
    match milliseconds {
        0 => Ok(None),
        _ if KEEP_ALIVE_MS.contains(&milliseconds) => Ok(Some(Duration::from_millis(milliseconds.into()))),
        _ => Err(Status::invalid_argument(format!(
            "keep_alive_time is {milliseconds}, and must be 0 or from {} to {} ms",
            KEEP_ALIVE_MS.start(),
            KEEP_ALIVE_MS.end()
        ))),
    }
}
