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

use std::cell::RefCell;

use hiprofiler_seam::call::Load;
use hiprofiler_seam::probe_error::Kind;
use hiprofiler_seam::reply::Reply;
use hiprofiler_seam::request::Request;
use hiprofiler_seam::{Channel, ChannelError, FromWorker, MAX_REQUEST_BYTES, ProbeError, ToWorker};
use hiprofiler_seam::{from_worker, to_worker};
use prost::Message;
use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime::{Result, bail, ensure};

pub use core_bindings::exports::hiprofiler::plugin::callbacks::Wake;
pub use core_bindings::hiprofiler::plugin::types::{self, ErrorKind};
pub use core_bindings::{Plugin, PluginPre};

use crate::limiter::Limiter;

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

/// The data of a plugin's store.
pub struct State {
    /// In a cell, so that a record can be sent while the store lends it out of the plugin's memory.
    pub channel: RefCell<Channel>,
    pub limits: Load,
    pub limiter: Limiter,
    /// The last error logged in this call.
    pub last_error: Option<String>,
    open_handles: u32,
}

/// A reply that is not an error, and its bulk.
type Answer = (Option<Reply>, Vec<u8>);

impl State {
    pub fn new(channel: Channel) -> Self {
        Self {
            channel: RefCell::new(channel),
            limits: Load::default(),
            limiter: Limiter::default(),
            last_error: None,
            open_handles: 0,
        }
    }

    pub fn receive(&mut self) -> Result<(Option<to_worker::Message>, Vec<u8>), ChannelError> {
        let (ToWorker { message }, bulk_size) = self.channel.get_mut().receive(usize::MAX)?;
        let mut bulk = Vec::new();
        self.channel.get_mut().read_bulk(bulk_size, &mut bulk)?;
        Ok((message, bulk))
    }

    pub fn queue(&self, message: from_worker::Message, bulk: &[u8]) -> Result<(), ChannelError> {
        self.channel.borrow_mut().queue(&FromWorker { message: Some(message) }, bulk)
    }

    /// Asks the daemon. The outer error traps the plugin, and the inner one is handed to it.
    fn request(&mut self, request: Request) -> Result<Result<Answer, types::Error>> {
        let request = hiprofiler_seam::Request { request: Some(request) };
        let message = FromWorker { message: Some(from_worker::Message::Request(request)) };
        let size = message.encoded_len();
        ensure!(size <= MAX_REQUEST_BYTES, "it made a request of {size} bytes, over the limit of {MAX_REQUEST_BYTES}");
        self.channel.get_mut().send(&message, &[])?;
        match self.receive()? {
            (Some(to_worker::Message::Reply(hiprofiler_seam::Reply { reply })), bulk) => Ok(match reply {
                Some(Reply::Error(error)) => Err(error.into()),
                reply => Ok((reply, bulk)),
            }),
            (Some(to_worker::Message::Violation(rule)), _) => bail!("{rule}"),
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
