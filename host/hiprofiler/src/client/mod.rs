//! A connection to a daemon: the one that runs here, a private one, or one at the other end of ssh.

pub mod local;
pub mod ssh;

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hiprofiler_daemon::Home;
use hiprofiler_protos::v1::profiler_client::ProfilerClient;
use hiprofiler_protos::v1::{GetDaemonRequest, ListPluginsRequest, Plugin};
use hyper_util::rt::TokioIo;
use prost_reflect::MessageDescriptor;
use tonic::transport::{Channel, Endpoint};

use crate::messages::{self, DaemonGone, refusal};

/// Room for the largest record, and for the schemas and logs of many plugins.
const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// Large enough that a batch crosses in one frame, and that the daemon seldom waits for a window update.
const FRAME_BYTES: u32 = 1 << 20;
const WINDOW_BYTES: u32 = 4 << 20;
const RETRIES: u32 = 20;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// The option that every command that talks to a daemon has.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Target {
    /// Work on another machine, through your own ssh
    #[arg(long = "target", value_name = "ssh://[USER@]HOST[:PORT]", global = true)]
    pub remote: Option<ssh::Remote>,
}

impl Target {
    /// Refuses a command to launch on another machine.
    pub fn check_command(&self, command: &[std::ffi::OsString]) -> Result<()> {
        anyhow::ensure!(
            self.remote.is_none() || command.is_empty(),
            "the daemon launches nothing: start the command over ssh yourself, and use -p or --app"
        );
        Ok(())
    }

    /// The daemon that is running, or else a private one.
    pub async fn connect(&self) -> Result<Client> {
        let (socket, child) = match &self.remote {
            Some(remote) => remote.connect(None).map(|(socket, ssh)| (socket, Some(ssh)))?,
            None => local::running_or_private(&Home::from_environment())?,
        };
        Client::over(socket, child).await
    }

    /// Connects, and starts a capture. If another command's `-k` ends the shared daemon meanwhile, it begins again.
    pub async fn start<T>(&self, start: impl AsyncFn(&mut Client) -> Result<T>) -> Result<(Client, T)> {
        for _ in (0..RETRIES).take_while(|_| self.remote.is_none()) {
            let Some(socket) = local::running(&Home::from_environment())? else { break };
            let attempt = async {
                let mut client = Client::over(socket, None).await?;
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

    /// Every daemon that may have sessions: the shared one first, then those that commands started for themselves.
    pub async fn connect_all(&self) -> Result<Vec<Client>> {
        let home = Home::from_environment();
        let (mut clients, private) = match &self.remote {
            None => (Vec::from_iter(Client::running(&home).await?), home.private_daemons()),
            Some(_) => {
                let mut client = self.connect().await?;
                let daemon = client.api.get_daemon(GetDaemonRequest {}).await.map_err(refusal)?.into_inner();
                (vec![client], daemon.private_daemons.into_iter().filter(|&pid| pid != daemon.pid).collect())
            }
        };
        for pid in private {
            // One that does not answer has just ended, or was killed.
            clients.extend(self.connect_private(pid).await.ok());
        }
        Ok(clients)
    }

    /// The daemon with this pid, which a command started for itself.
    pub async fn connect_private(&self, pid: u32) -> Result<Client> {
        let (socket, child) = match &self.remote {
            Some(remote) => remote.connect(Some(pid)).map(|(socket, ssh)| (socket, Some(ssh)))?,
            None => (Home::connect(&Home::from_environment().private_socket(pid))?, None),
        };
        Client::over(socket, child).await
    }
}

/// Clones share the connection, which works while the runtime that made it runs.
#[derive(Clone)]
pub struct Client {
    pub api: ProfilerClient<Channel>,
    _connection: Arc<Connection>,
}

struct Connection {
    socket: UnixStream,
    /// A private daemon or ssh, either of which ends when the socket closes.
    child: Option<Child>,
}

impl Client {
    /// The shared daemon, if one is running.
    pub async fn running(home: &Home) -> Result<Option<Self>> {
        match local::running(home)? {
            Some(socket) => Self::over(socket, None).await.map(Some),
            None => Ok(None),
        }
    }

    pub async fn over(socket: UnixStream, child: Option<Child>) -> Result<Self> {
        socket.set_nonblocking(true)?;
        let mut unused = Some(socket.try_clone()?);
        // Only once: a daemon that is reached again would not be the one that has the session.
        let connector = tower::service_fn(move |_| {
            let socket = unused.take().ok_or(io::Error::from(io::ErrorKind::NotConnected));
            std::future::ready(socket.and_then(tokio::net::UnixStream::from_std).map(TokioIo::new))
        });
        let endpoint = Endpoint::from_static("http://localhost")
            .max_frame_size(FRAME_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES);
        let channel = endpoint
            .connect_with_connector(connector)
            .await
            .context(DaemonGone("the daemon does not answer".into()))?;
        let api = ProfilerClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Self { api, _connection: Arc::new(Connection { socket, child }) })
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
        let _ = self.socket.shutdown(Shutdown::Both);
        if let Some(child) = &mut self.child {
            // So that its workers and tracefs instances are gone when the command returns.
            let _ = child.wait();
        }
    }
}

/// The message of the named plugin's config, when the list has its schema.
pub fn config_type(plugins: &[Plugin], name: &str) -> Option<MessageDescriptor> {
    let schema = plugins.iter().find(|plugin| plugin.name == name)?.schema.as_ref()?;
    hiprofiler_schema::decode(&schema.descriptors).ok()?.get_message_by_name(&schema.config_type)
}
