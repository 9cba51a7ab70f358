//! The gRPC services: upstream's `IProfilerService`, and our own `hiprofiler.v1.Profiler`.

mod capture_call;
mod own;
mod upstream;

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::{Notify, Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

pub use own::OwnService;
pub use upstream::UpstreamService;

use crate::caller::Caller;
use crate::catalog::Catalog;
use crate::session::{OutputFolder, Sessions};
use crate::{Home, Limits};

/// What the services share.
#[derive(Debug)]
pub struct Daemon {
    pub home: Home,
    pub limits: Limits,
    pub catalog: Arc<Catalog>,
    pub sessions: Sessions,
    pub output_folder: OutputFolder,
    pub tcp_address: Option<SocketAddr>,
    /// One upload is held in memory and compiled at a time.
    pub installing: Semaphore,
    pub shutdown: Notify,
}

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = ReceiverStream<Result<T, Status>>;
type Sender<T> = mpsc::Sender<Result<T, Status>>;

/// Set by the server's doorman, before any service sees the request.
fn caller_of<T>(request: &Request<T>) -> Result<Caller, Status> {
    request.extensions().get().copied().ok_or_else(|| Status::unauthenticated("the caller is not known"))
}

/// Answers with what a task sends. The channel holds one message, so a client that stops reading stops the task.
fn streamed<T: Send + 'static, F>(produce: impl FnOnce(Sender<T>) -> F) -> Reply<Stream<T>>
where
    F: Future<Output: Send> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(produce(sender));
    Ok(Response::new(ReceiverStream::new(receiver)))
}

/// Runs to its end even if the client goes away, which would otherwise drop it halfway.
async fn detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Status>> + Send + 'static,
) -> Result<T, Status> {
    tokio::spawn(work).await.map_err(|error| Status::internal(error.to_string()))?
}
