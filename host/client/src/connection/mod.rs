//! A connection to a daemon: the one that runs here, a private one, or one on another machine.

pub mod board;
#[cfg(target_os = "linux")]
pub mod local;
pub mod pulse;
pub mod remote;
mod ssh;
mod tool;

use std::net::Shutdown;
use std::process::Child;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hiprofiler_home::Home;
use hiprofiler_protos::v1::profiler_client::ProfilerClient;
use hiprofiler_protos::v1::{
    EndSessionRequest, GetDaemonRequest, ListPluginsRequest, ListSessionsRequest, Plugin, Session,
};
use hyper_util::rt::TokioIo;
use prost_reflect::MessageDescriptor;
use socket2::Socket;
use tokio::net::tcp::OwnedWriteHalf;
use tonic::transport::{Channel, Endpoint};

use crate::child::wait_at_most;
use crate::messages::{self, DaemonGone, refusal};
#[cfg(not(target_os = "linux"))]
pub use crate::pc::local;
use pulse::{Peer, Pulse, Watched};

pub const NAME_A_TARGET: &str = "name a Linux machine with --target ssh://HOST, hdc:// or adb://";

/// Room for the largest record, and for the schemas and logs of many plugins.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// Large enough that a batch crosses in one frame, and that the daemon seldom waits for a window update.
const FRAME_BYTES: u32 = 1 << 20;
const WINDOW_BYTES: u32 = 4 << 20;
/// The pulse decides when to give up, so HTTP/2 must not.
const PING_PATIENCE: Duration = Duration::from_secs(365 * 24 * 3600);
/// How long a private daemon or ssh gets to exit, and how long once the user has given up.
const EXIT_PATIENCE: [Duration; 2] = [Duration::from_secs(20), Duration::from_secs(1)];
const RETRIES: u32 = 20;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The option that every command that talks to a daemon has.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Target {
    /// Work on another machine, through your own tool: ssh://[USER@]HOST[:PORT], hdc://[SERIAL] or adb://[SERIAL]
    #[arg(long = "target", value_name = "URL", global = true)]
    pub remote: Option<remote::Remote>,
}

impl Target {
    /// Whether this machine is meant, which a PC refuses to the named command.
    pub fn is_local(&self, command: &str) -> Result<bool> {
        let is_local = self.remote.is_none();
        anyhow::ensure!(hiprofiler_portable::IS_LINUX || !is_local, "`{command}` needs Linux: {NAME_A_TARGET}");
        Ok(is_local)
    }

    /// Refuses a command to launch on another machine.
    pub fn check_command(&self, command: &[std::ffi::OsString]) -> Result<()> {
        anyhow::ensure!(
            self.remote.is_none() || command.is_empty(),
            "the daemon launches nothing: start the command there yourself, and use -p or --app"
        );
        Ok(())
    }

    /// The daemon that is running, or else a private one.
    pub async fn connect(&self) -> Result<Client> {
        Client::over(match &self.remote {
            Some(remote) => remote.connect(None)?,
            None => local::running_or_private(&Home::from_environment())?,
        })
        .await
    }

    /// Connects, and starts a capture. If another command's `-k` ends the shared daemon meanwhile, it begins again.
    pub async fn start<T>(&self, start: impl AsyncFn(&mut Client) -> Result<T>) -> Result<(Client, T)> {
        for _ in (0..RETRIES).take_while(|_| self.remote.is_none()) {
            let Some(connection) = local::running(&Home::from_environment())? else { break };
            let attempt = async {
                let mut client = Client::over(connection).await?;
                start(&mut client).await.map(|started| (client, started))
            };
            match attempt.await {
                Err(error) if error.is::<DaemonGone>() => tokio::time::sleep(RETRY_PAUSE).await,
                result => return result,
            }
        }
        let mut client = self.connect().await?;
        start(&mut client).await.map(|started| (client, started))
    }

    /// Every daemon with its sessions: the shared one first, then those that commands started for themselves. One that
    /// cannot be asked does not hide the others, and its error comes second.
    pub async fn sessions(&self) -> Result<(Vec<(Client, Vec<Session>)>, Result<()>)> {
        let home = Home::from_environment();
        let (mut clients, private) = match &self.remote {
            None => (Vec::from_iter(Client::running(&home).await?), home.private_daemons()),
            Some(_) => {
                let mut client = self.connect().await?;
                let daemon = client.api.get_daemon(GetDaemonRequest {}).await.map_err(refusal)?.into_inner();
                (vec![client], daemon.private_daemons.into_iter().filter(|&pid| pid != daemon.pid).collect())
            }
        };
        let (mut daemons, mut completeness) = (Vec::new(), Ok(()));
        // A daemon that has just ended, or was killed, has no session.
        let mut note_unless_gone = |error: anyhow::Error| {
            if !error.is::<DaemonGone>() {
                completeness = Err(error);
            }
        };
        for pid in private {
            clients.extend(self.connect_private(pid).await.map_err(&mut note_unless_gone));
        }
        for mut client in clients {
            match client.api.list_sessions(ListSessionsRequest::default()).await {
                Ok(listed) => daemons.push((client, listed.into_inner().sessions)),
                Err(status) => note_unless_gone(refusal(status)),
            }
        }
        Ok((daemons, completeness))
    }

    /// The daemon with this pid, which a command started for itself.
    pub async fn connect_private(&self, pid: u32) -> Result<Client> {
        let gone = || DaemonGone(format!("the daemon {pid} has ended"));
        Client::over(match &self.remote {
            // The first login has worked, so it is this daemon that is missing.
            Some(remote) => remote.connect(Some(pid)).with_context(gone)?,
            None => local::listening(&Home::from_environment().private_socket(pid))?.with_context(gone)?,
        })
        .await
    }
}

/// Clones share the connection, which works while the runtime that made it runs.
#[derive(Clone)]
pub struct Client {
    pub api: ProfilerClient<Channel>,
    connection: Arc<Connection>,
}

/// A socket that leads to a daemon.
pub struct Connection {
    pub socket: Socket,
    /// A private daemon, ssh or a board's shell, each of which ends when the socket closes.
    child: Option<Child>,
    tunnel: Option<board::Tunnel>,
    pub pulse: Arc<Pulse>,
}

impl Connection {
    fn new(socket: impl Into<Socket>, peer: Peer, child: Option<Child>) -> Self {
        Self { socket: socket.into(), child, tunnel: None, pulse: Pulse::new(peer) }
    }

    /// For use in a runtime.
    pub fn halves(&self) -> Result<(Watched, OwnedWriteHalf)> {
        let socket = self.socket.try_clone().and_then(|socket| socket.set_nonblocking(true).map(|()| socket));
        // It is only read and written, so its family does not matter.
        let socket = socket.and_then(|socket| tokio::net::TcpStream::from_std(socket.into()));
        let (reader, writer) = socket.context("cannot connect to the daemon")?.into_split();
        Ok((Watched::new(reader, self.pulse.clone()), writer))
    }

    /// A board's forward closes both directions when one ends.
    pub fn can_half_close(&self) -> bool {
        self.tunnel.is_none()
    }

    /// Closes it, and gives the exit status of its process. Ours to wait for, so that a private daemon's workers and
    /// tracefs instances are gone when the command returns.
    pub fn close(&mut self) -> Option<i32> {
        let _ = self.socket.shutdown(Shutdown::Both);
        let mut child = self.child.take()?;
        self.pulse.wake();
        let status = wait_at_most(&mut child, EXIT_PATIENCE[usize::from(self.pulse.is_abandoned())]).ok()?;
        // A daemon that answers is still letting go of its targets, and exits by itself.
        if status.is_none() && (self.pulse.is_silent() || matches!(self.pulse.peer, Peer::Remote(_))) {
            let _ = child.kill().and_then(|()| wait_at_most(&mut child, EXIT_PATIENCE[1]));
        }
        self.tunnel.take().map_or(status.and_then(|status| status.code()), board::Tunnel::status)
    }
}

impl Client {
    /// The shared daemon, if one is running.
    pub async fn running(home: &Home) -> Result<Option<Self>> {
        match local::running(home)? {
            Some(connection) => Self::over(connection).await.map(Some),
            None => Ok(None),
        }
    }

    async fn over(connection: Connection) -> Result<Self> {
        let ((reader, writer), pulse) = (connection.halves()?, connection.pulse.clone());
        let mut unused = Some(tokio::io::join(reader, writer));
        // Only once: a daemon that is reached again would not be the one that has the session.
        let connector = tower::service_fn(move |_| {
            std::future::ready(unused.take().map(TokioIo::new).ok_or_else(|| pulse.error()))
        });
        let endpoint = Endpoint::from_static("http://localhost")
            .max_frame_size(FRAME_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .http2_keep_alive_interval(pulse::TICK)
            .keep_alive_while_idle(true)
            .keep_alive_timeout(PING_PATIENCE);
        let channel = endpoint.connect_with_connector(connector).await;
        let channel = channel.context(DaemonGone("the daemon has closed the connection".into()))?;
        let api = ProfilerClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Self { api, connection: Arc::new(connection) })
    }

    pub fn pulse(&self) -> Arc<Pulse> {
        self.connection.pulse.clone()
    }

    /// Returns when the session's file is complete.
    pub async fn end_session(&mut self, session_id: u32) -> Result<(), tonic::Status> {
        let ended = self.api.end_session(EndSessionRequest { session_id });
        messages::saying_if_slow(&format!("Waiting for session {session_id} to finish its trace"), ended)
            .await
            .map(drop)
    }

    /// The daemon's plugins, with the schemas of those named.
    pub async fn plugins(&mut self, schemas_of: Vec<String>) -> Result<Vec<Plugin>> {
        let listed = self.api.list_plugins(ListPluginsRequest { schemas_of }).await.map_err(refusal)?.into_inner();
        listed.warnings.iter().for_each(|warning| messages::warning(warning));
        Ok(listed.plugins)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

/// The message of the named plugin's config, when the list has its schema.
pub fn config_type(plugins: &[Plugin], name: &str) -> Option<MessageDescriptor> {
    let schema = plugins.iter().find(|plugin| plugin.name == name)?.schema.as_ref()?;
    hiprofiler_schema::decode(&schema.descriptors).ok()?.get_message_by_name(&schema.config_type)
}
