//! Starts the daemon, serves until it is told to end, and finishes every file before it does.

mod connection;
mod doorman;
mod listen;

use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hiprofiler_protos::SERVICE_DESCRIPTORS;
use hiprofiler_protos::upstream::i_profiler_service_server::IProfilerServiceServer;
use hiprofiler_protos::v1::profiler_server::ProfilerServer;
use rustix::process::{Resource, Rlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::service::{InterceptorLayer, Routes};

use crate::catalog::Catalog;
use crate::service::{Daemon, OwnService, UpstreamService};
use crate::session::{OutputFolder, Sessions};
use crate::{Home, Settings};
use connection::Connection;
use doorman::{Doorman, Token};

const GOODBYE_PATIENCE: Duration = Duration::from_secs(2);
const MAX_STREAMS_PER_CONNECTION: u32 = 256;

/// Whom a daemon serves.
#[derive(Debug)]
pub enum Mode {
    /// Everyone who is admitted, until it is told to end.
    Shared {
        /// In place of the settings' address.
        listen: Option<SocketAddr>,
        /// Whether TCP clients with no token are admitted.
        no_auth: bool,
    },
    /// The command at the other end of this socket, until it closes.
    Private(UnixStream),
}

/// Runs a daemon. Its program must become a worker when it is given [`hiprofiler_sandbox::WORKER_FLAG`], and must
/// run this on a `LocalSet`.
pub async fn serve(home: Home, mode: Mode) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hang_up = signal(SignalKind::hangup())?;
    home.prepare()?;
    let settings = Settings::read(&home)?;
    // ftrace takes a descriptor for each CPU in each capture.
    let descriptors = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: descriptors, maximum: descriptors });
    listen::remove_stale_private_sockets(&home);
    // Fails without root or tracefs, and then no daemon of this user's has left any.
    for instance in hiprofiler_ftrace_probe::remove_stale_instances().unwrap_or_default() {
        tracing::info!("removed the tracefs instance {instance}, whose daemon was killed");
    }

    let is_shared = matches!(mode, Mode::Shared { .. });
    let (connections, incoming) = mpsc::channel(1);
    let (owner_present, owner_gone) = oneshot::channel::<()>();
    let mut doorman = Doorman {
        owner: rustix::process::geteuid().as_raw(),
        group: None,
        tracing_group: None,
        token: None,
        admit_anonymous: false,
    };
    let (unix, tcp) = match mode {
        Mode::Shared { listen, no_auth } => {
            doorman.group = settings.group.as_ref().map(|group| group.id()).transpose()?;
            doorman.tracing_group = settings.tracing_group.as_ref().map(|group| group.id()).transpose()?;
            doorman.admit_anonymous = no_auth;
            let unix = listen::shared_socket(&home, doorman.group)?;
            doorman.token = Some(Token::open(&home.path().join("token"))?);
            (Some(unix), listen::tcp(listen.or(settings.listen))?)
        }
        Mode::Private(socket) => {
            socket.set_nonblocking(true)?;
            connections.try_send(Connection::unix(tokio::net::UnixStream::from_std(socket)?, owner_present)).ok();
            (listen::private_socket(&home).ok(), None)
        }
    };
    let daemon = Arc::new(Daemon {
        home: home.clone(),
        limits: settings.limits,
        catalog: Arc::new(Catalog::new(&home, settings.limits)),
        // A private daemon's pid tells its session from those of the other daemons in this home.
        sessions: Sessions::new(if is_shared { 1 } else { std::process::id() }),
        output_folder: OutputFolder(home.path().join(settings.output_folder.unwrap_or_else(|| "output".into()))),
        tcp_address: tcp.as_ref().map(std::net::TcpListener::local_addr).transpose()?,
        installing: Semaphore::new(1),
        shutdown: Notify::new(),
    });

    let (unix, socket_file) = unix.unzip();
    if let Some(listener) = unix {
        listener.set_nonblocking(true)?;
        let listener = tokio::net::UnixListener::from_std(listener)?;
        let owner = doorman.owner;
        let accept = async move |slots: &Arc<Semaphore>| {
            let socket = listener.accept().await?.0;
            // Others must not be able to lock these two out.
            let is_limited = ![0, owner].contains(&socket.peer_cred()?.uid());
            let slot = is_limited.then(|| slots.clone().try_acquire_owned()).transpose();
            slot.ok().map(|slot| Connection::unix(socket, slot)).transpose()
        };
        tokio::task::spawn_local(listen::accept_all(accept, connections.clone()));
    }
    if let Some(listener) = tcp {
        tracing::info!("listening on {} and {}", home.socket().display(), listener.local_addr()?);
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let accept = async move |slots: &Arc<Semaphore>| {
            let slot = slots.clone().acquire_owned().await;
            Connection::tcp(listener.accept().await?.0, slot).map(Some)
        };
        tokio::task::spawn_local(listen::accept_all(accept, connections.clone()));
    }

    if is_shared {
        let daemon = daemon.clone();
        tokio::task::spawn_local(crate::rest::rest_when(move || daemon.sessions.is_empty()));
    }
    let (say_goodbye, goodbye) = oneshot::channel::<()>();
    let server = tonic::transport::Server::builder()
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .layer(InterceptorLayer::new(doorman))
        .add_routes(routes(&daemon).await?)
        .serve_with_incoming_shutdown(ReceiverStream::new(incoming), async { drop(goodbye.await) });
    let server = tokio::spawn(server);
    tokio::select! {
        _ = terminate.recv() => {}
        // Upstream's IDE interrupts by process name, and a private daemon runs its command's program.
        _ = interrupt.recv(), if is_shared => {}
        _ = hang_up.recv(), if is_shared => {}
        _ = owner_gone, if !is_shared => {}
        () = daemon.shutdown.notified() => {}
    }
    end_sessions(&daemon).await;
    drop((socket_file, say_goodbye));
    let _ = tokio::time::timeout(GOODBYE_PATIENCE, server).await;
    Ok(())
}

async fn routes(daemon: &Arc<Daemon>) -> Result<Routes> {
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<IProfilerServiceServer<UpstreamService>>().await;
    health.set_serving::<ProfilerServer<OwnService>>().await;
    let reflection = || {
        let builder =
            tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(SERVICE_DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(IProfilerServiceServer::new(UpstreamService(daemon.clone())))
        .add_service(ProfilerServer::new(OwnService(daemon.clone())))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}

async fn end_sessions(daemon: &Arc<Daemon>) {
    let mut ending = tokio::task::JoinSet::new();
    for session in daemon.sessions.close() {
        let daemon = daemon.clone();
        ending.spawn(async move {
            if let Ok(capture) = session.capture() {
                capture.stop_because("the daemon was told to exit");
            }
            if session.is_call && !session.hand_over().await {
                tracing::warn!("the command of session {} has not taken the end of its trace", session.id);
            }
            let _ = daemon.sessions.destroy(&session).await;
        });
    }
    ending.join_all().await;
}
