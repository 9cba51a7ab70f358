//! All that touches a network runs in a process of its own, with no privileges. This is the agent's side of it.
//!
//! That process opens none of the agent's files: each request brings its credentials. It parses whatever servers and
//! scrapers say, and only answers questions.

mod kubernetes;
mod post;
mod process;
mod scrapes;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};

pub use self::kubernetes::{Changes, Pod};
pub use self::post::{Dialect, Verdict};
pub use self::process::network_main;
pub use self::scrapes::Page;
use crate::Task;

/// The hidden option of `hiprofiler agent` that makes it that process.
pub const NETWORK_OPTION: &str = "internal-network";
const MOST_FRAME_BYTES: u32 = 64 << 20;

/// Where a request goes, with its credentials.
#[derive(Serialize, Deserialize)]
pub struct Access {
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub tls: Tls,
    pub timeout_ms: u32,
}

/// What connections differ in. The texts are PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Tls {
    pub is_used: bool,
    pub authorities: Option<String>,
    pub identity: Option<String>,
    pub is_grpc: bool,
}

/// Each says what its answer is.
#[derive(Serialize, Deserialize)]
pub enum Question {
    /// `()`, if the certificates and the key can be used.
    Check(Tls),
    /// A [`Verdict`].
    Post { to: Access, dialect: Dialect, is_gzipped: bool, body: ByteBuf },
    /// [`Changes`] to a node's pods since a version, once there are any, or else all of its pods.
    Pods { from: Access, node: String, since: Option<String> },
    /// What has been `Fetched` from a registry.
    Pull(Box<hiprofiler_client::installation::Order>),
    /// `Option<SocketAddr>`, where scrapes are now taken.
    Listen(Option<SocketAddr>),
    /// `()`, once a scrape waits. It gives a page to those that have waited for one.
    NextScrape(Option<Page>),
}

type Answer = Result<ByteBuf, String>;
type Asked = (Question, oneshot::Sender<Answer>);

/// The process is started for the first question, and again when it has ended.
pub struct Network {
    questions: mpsc::UnboundedSender<Asked>,
    _task: Task,
}

impl Network {
    pub fn new() -> Self {
        let (questions, mut unasked) = mpsc::unbounded_channel();
        let task = Task::spawn(async move {
            while let Some(first) = unasked.recv().await {
                if let Err(error) = converse(first, &mut unasked).await {
                    hiprofiler_client::messages::warning(&format!("the agent's network process has ended: {error:#}"));
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
        Self { questions, _task: task }
    }

    pub async fn ask<T: DeserializeOwned>(&self, question: Question) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        let _ = self.questions.send((question, answer));
        let answer = answered.await.ok().context("the network process has ended")?;
        Ok(rmp_serde::from_slice(&answer.map_err(|fault| anyhow!(fault))?)?)
    }
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        // Without the right to kill it, the closing of its socket ends it.
        let _ = self.0.kill();
        let _ = hiprofiler_client::child::wait_at_most(&mut self.0, Duration::from_secs(1));
    }
}

async fn converse(first: Asked, unasked: &mut mpsc::UnboundedReceiver<Asked>) -> Result<()> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("hiprofiler").args(["agent", &format!("--{NETWORK_OPTION}")]).current_dir("/");
    // In a group of its own, so that it outlives a Ctrl-C for long enough to send the last period.
    let _process = Running(command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).process_group(0).spawn()?);
    drop(command);
    ours.set_nonblocking(true)?;
    let (mut reader, mut writer) = tokio::net::UnixStream::from_std(ours)?.into_split();
    let (waiting, mut next) = (RefCell::new(HashMap::new()), Some(first));
    let ask = async {
        for number in 0_u64.. {
            let Some((question, answer)) = next else { break };
            waiting.borrow_mut().insert(number, answer);
            write_frame(&mut writer, &(number, question)).await?;
            next = unasked.recv().await;
        }
        Ok(())
    };
    let listen = async {
        loop {
            let (number, answer): (u64, Answer) = read_frame(&mut reader).await?;
            let _ = waiting.borrow_mut().remove(&number).context("it answered what was not asked")?.send(answer);
        }
    };
    tokio::select! { ended = ask => ended, ended = listen => ended }
}

async fn write_frame(to: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> Result<()> {
    let bytes = rmp_serde::to_vec(message)?;
    to.write_u32(bytes.len().try_into()?).await?;
    Ok(to.write_all(&bytes).await?)
}

async fn read_frame<T: DeserializeOwned>(from: &mut (impl AsyncRead + Unpin)) -> Result<T> {
    let length = from.read_u32().await?;
    ensure!(length <= MOST_FRAME_BYTES, "a message was over the limit");
    let mut bytes = vec![0; length as usize];
    from.read_exact(&mut bytes).await?;
    Ok(rmp_serde::from_slice(&bytes)?)
}
