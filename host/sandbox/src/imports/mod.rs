//! What a plugin imports, one file for each WIT interface. Every import only speaks over the seam: the worker
//! decides nothing, and the daemon checks each limit again.

mod files;
mod ftrace;
mod heap;
mod host;
mod kernel_log;
mod markers;
mod outputs;
mod perf;
mod recorder;
mod unread;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hiprofiler_seam::call::Load;
use hiprofiler_seam::probe_error::Kind;
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::request::Request;
use hiprofiler_seam::{Channel, ChannelError, FromWorker, MAX_REQUEST_BYTES, ProbeError, ToWorker};
use hiprofiler_seam::{from_worker, to_worker};
use prost::Message;
use wasmtime::component::{ComponentNamedList, HasSelf, Lift, Linker, Lower, Resource};
use wasmtime::{Result, StoreContextMut, bail, ensure};

pub use core_bindings::exports::hiprofiler::plugin::callbacks::Wake;
pub use core_bindings::hiprofiler::plugin::types::{self, ErrorKind};
pub use core_bindings::{Plugin, PluginPre};

use crate::limiter::Limiter;
use unread::Unread;

mod core_bindings {
    wasmtime::component::bindgen!({
        path: "../../wit/plugin",
        inline: "package hiprofiler:worker; world plugin {
            include hiprofiler:plugin/plugin@1.0.0;
            import hiprofiler:plugin/types@1.0.0;
        }",
        imports: { default: trappable },
    });
}

pub fn linker() -> Result<Linker<State>> {
    let mut linker = Linker::new(crate::engine::engine());
    Plugin::add_to_linker::<State, HasSelf<State>>(&mut linker, |state| state)?;
    outputs::write_without_copying(&mut linker)?;
    files::add_to_linker(&mut linker)?;
    ftrace::add_to_linker(&mut linker)?;
    markers::add_to_linker(&mut linker)?;
    heap::add_to_linker(&mut linker)?;
    kernel_log::add_to_linker(&mut linker)?;
    perf::add_to_linker(&mut linker)?;
    recorder::add_to_linker(&mut linker)?;
    Ok(linker)
}

/// Shared, so that it can be used while the store lends out the plugin's memory.
#[derive(Clone)]
pub struct SharedChannel(Arc<Mutex<Channel>>);

impl SharedChannel {
    pub fn lock(&self) -> MutexGuard<'_, Channel> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The data of a plugin's store.
pub struct State {
    pub channel: SharedChannel,
    pub limits: Load,
    pub limiter: Limiter,
    /// The last error logged in this call.
    pub last_error: Option<String>,
    open_handles: u32,
}

/// A reply that is not an error, and its bulk.
type Answer<Bulk = Vec<u8>> = (Option<Reply>, Bulk);

impl State {
    pub fn new(channel: Channel) -> Self {
        Self {
            channel: SharedChannel(Arc::new(Mutex::new(channel))),
            limits: Load::default(),
            limiter: Limiter::default(),
            last_error: None,
            open_handles: 0,
        }
    }

    pub fn receive(&mut self) -> Result<(Option<to_worker::Message>, Vec<u8>), ChannelError> {
        let (ToWorker { message }, bulk_size) = self.channel.lock().receive(usize::MAX)?;
        Ok((message, self.read_bulk(bulk_size)?))
    }

    fn read_bulk(&self, size: usize) -> Result<Vec<u8>, ChannelError> {
        let mut bulk = Vec::new();
        self.channel.lock().read_bulk(size, &mut bulk).map(|()| bulk)
    }

    pub fn queue(&self, message: from_worker::Message, bulk: &[u8]) -> Result<(), ChannelError> {
        self.channel.lock().queue(&FromWorker { message: Some(message) }, bulk)
    }

    /// Asks the daemon. The outer error traps the plugin, and the inner one is handed to it.
    fn request(&mut self, request: Request) -> Result<Result<Answer, types::Error>> {
        Ok(match self.exchange(request)? {
            Ok((reply, bulk_size)) => Ok((reply, self.read_bulk(bulk_size)?)),
            Err(error) => Err(error),
        })
    }

    /// Likewise, for a bulk that is handed to the plugin as it is.
    fn request_list<E>(&mut self, request: Request) -> Result<Result<Answer<Unread<E>>, types::Error>> {
        Ok(self.exchange(request)?.map(|(reply, size)| (reply, Unread::new(self.channel.clone(), size))))
    }

    fn exchange(&mut self, request: Request) -> Result<Result<Answer<usize>, types::Error>> {
        let request = hiprofiler_seam::Request { request: Some(request) };
        let message = FromWorker { message: Some(from_worker::Message::Request(request)) };
        let size = message.encoded_len();
        ensure!(size <= MAX_REQUEST_BYTES, "it made a request of {size} bytes, over the limit of {MAX_REQUEST_BYTES}");
        let mut channel = self.channel.lock();
        channel.send(&message, &[])?;
        let (ToWorker { message }, bulk_size) = channel.receive(usize::MAX)?;
        match message {
            Some(to_worker::Message::Reply(hiprofiler_seam::Reply { reply })) => Ok(match reply {
                Some(Reply::Error(error)) => Err(error.into()),
                reply => Ok((reply, bulk_size)),
            }),
            Some(to_worker::Message::Violation(rule)) => bail!("{rule}"),
            _ => unexpected_reply(),
        }
    }

    /// Gives the plugin a resource that stands for one of the daemon's handles.
    fn new_resource<T: 'static>(&mut self, handle: u32) -> Result<Resource<T>> {
        self.open_handles += 1;
        ensure!(
            self.open_handles <= self.limits.handles,
            "it opened more than its limit of {} handles",
            self.limits.handles
        );
        Ok(Resource::new_own(handle))
    }

    /// The `drop` of a probe's resource.
    fn close_probe<T: 'static>(&mut self, resource: Resource<T>) -> Result<()> {
        self.open_handles -= 1;
        self.request(Request::Close(resource.rep())).map(drop)
    }
}

/// Puts a function of our own in place of a generated one. Any other name that is defined twice stays an error.
fn replace<Parameters, Results>(
    linker: &mut Linker<State>,
    interface: &str,
    name: &str,
    function: impl Fn(StoreContextMut<State>, Parameters) -> Result<Results> + Send + Sync + 'static,
) -> Result<()>
where
    Parameters: ComponentNamedList + Lift + 'static,
    Results: ComponentNamedList + Lower + 'static,
{
    linker.allow_shadowing(true).instance(interface)?.func_wrap(name, function)?;
    linker.allow_shadowing(false);
    Ok(())
}

fn replaced<T>() -> Result<T> {
    bail!("`add_to_linker` has replaced this function")
}

fn unexpected_reply<T>() -> Result<T> {
    bail!("the daemon's reply does not fit the request")
}

impl types::Host for State {}

impl From<ProbeError> for types::Error {
    fn from(error: ProbeError) -> Self {
        let kind = match error.kind() {
            Kind::Failed => ErrorKind::Failed,
            Kind::NotFound => ErrorKind::NotFound,
            Kind::Denied => ErrorKind::Denied,
            Kind::Unsupported => ErrorKind::Unsupported,
            Kind::Invalid => ErrorKind::Invalid,
            Kind::TooLarge => ErrorKind::TooLarge,
        };
        Self { kind, message: error.message }
    }
}
